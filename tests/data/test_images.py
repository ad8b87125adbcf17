import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from multibox.data.images import read_image, verify_image
from multibox.errors import ImageError
from tests.data.builders import encode, save

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8))


def test_every_kind_of_source_gives_the_same_pixels(tmp_path):
    path = save(tmp_path / "猫 é.jpg", encode(NOISE, "PNG"))
    for source in (path, str(path), path.read_bytes(), NOISE, np.array(NOISE)):
        decoded = read_image(source)
        assert decoded.size == (40, 24)
        np.testing.assert_array_equal(decoded.pixels, NOISE)


def test_an_rgb_array_is_not_copied():
    array = np.array(NOISE)
    assert read_image(array, min_size=(4, 4)).pixels is array


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_as_pillow_does(format, orientation):
    encoded = encode(NOISE, format, orientation)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(encoded)))
    for source in (encoded, Image.open(io.BytesIO(encoded))):
        decoded = read_image(source)
        np.testing.assert_array_equal(decoded.pixels, expected)
        assert decoded.size == expected.size == verify_image(encoded, name="it")[0]


@pytest.mark.parametrize("value", [0, 9, 65537])
def test_a_senseless_orientation_is_ignored(value):
    tiff = b"II*\0" + struct.pack("<IHHHIII", 8, 1, 0x0112, 4, 1, value, 0)
    buffer = io.BytesIO()
    NOISE.save(buffer, "JPEG", exif=b"Exif\0\0" + tiff)
    assert read_image(buffer.getvalue()).size == (40, 24)


@pytest.mark.parametrize(
    ("mode", "color", "format", "expected"),
    [
        ("L", 90, "JPEG", (90, 90, 90)),
        ("1", 1, "PNG", (255, 255, 255)),
        ("LA", (90, 10), "PNG", (90, 90, 90)),
        ("RGBA", (10, 20, 30, 40), "PNG", (10, 20, 30)),
        ("P", (10, 20, 30), "GIF", (10, 20, 30)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("I;16", 0x8040, "PNG", (128, 128, 128)),
        ("I;16", 0x8040, "TIFF", (128, 128, 128)),
        ("RGB", (10, 20, 30), "BMP", (10, 20, 30)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_every_mode_becomes_rgb(mode, color, format, expected):
    encoded = encode(Image.new(mode, (8, 6), color), format)
    np.testing.assert_array_equal(read_image(encoded).pixels, np.full((6, 8, 3), expected))
    assert verify_image(encoded, name="it") == ((8, 6), 1)


@pytest.mark.filterwarnings("error")
def test_a_palette_with_transparency_gives_no_warning():
    encoded = encode(Image.new("RGBA", (8, 6), (10, 20, 30, 40)).quantize(), "PNG")
    assert read_image(encoded).pixels[0, 0].tolist() == [10, 20, 30]


def test_grey_deep_and_alpha_arrays_follow_the_same_rules():
    for array in (np.full((3, 5), 0x8040, np.uint16), np.full((3, 5, 4), 128, np.uint8)):
        np.testing.assert_array_equal(read_image(array).pixels, np.full((3, 5, 3), 128))


def test_a_jpeg_is_reduced_but_never_below_the_size_asked_for():
    encoded = encode(Image.new("RGB", (1600, 800)), orientation=6)
    decoded = read_image(encoded, min_size=(100, 300))
    assert (decoded.pixels.shape, decoded.size) == ((400, 200, 3), (800, 1600))
    own = Image.open(io.BytesIO(encoded))
    read_image(own, min_size=(100, 300))
    assert own.size == (1600, 800)


def png_header(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">4sIIBBBBB", b"IHDR", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode(NOISE)[:-300], "truncated"),
        (encode(NOISE, "PNG")[:-300], "truncated"),
        (bytes(64) + encode(NOISE), "not a JPEG"),
        (b"", "not a JPEG"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 5 5\n", "not a JPEG"),
        (png_header(60_000, 60_000), "over the limit"),
        (encode(Image.new("F", (4, 4)), "TIFF"), "floating-point"),
    ],
    ids=["cut-jpeg", "cut-png", "nulls", "empty", "postscript", "huge", "float"],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    with pytest.raises(ImageError, match=rf"bad\.jpg.*{cause}"):
        read_image(save(tmp_path / "bad.jpg", content))
    with pytest.raises(ImageError, match=cause):
        verify_image(content, name="it")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((3, 20, 20), np.uint8), r"\[3, 20, 20\]"),
        (np.zeros((0, 4, 3), np.uint8), r"\[0, 4, 3\]"),
        (np.zeros((4, 4, 3), np.float32), "float32"),
        (None, "NoneType"),
        ("absent.jpg", "absent.jpg cannot be opened"),
    ],
)
def test_a_bad_source_is_refused(source, cause):
    with pytest.raises(ImageError, match=cause):
        read_image(source)
