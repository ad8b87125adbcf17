"""The one way from a file, bytes, a PIL image or an array to upright 8-bit RGB pixels."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from multibox.errors import ImageError

ImageSource: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif"}
    | {".ppm", ".pgm", ".pnm", ".jp2", ".avif"}
)
MAX_PIXELS = 1_000_000_000

# Naming the formats keeps out those that Pillow hands to another program, such as PostScript.
_RARER_FORMATS = ("BMP", "WEBP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class DecodedImage(NamedTuple):
    pixels: NDArray[np.uint8]
    """RGB `[h, w, 3]`, upright, and perhaps reduced."""
    size: tuple[int, int]
    """Width and height of the full upright image."""


def read_image(
    source: ImageSource, *, min_size: tuple[int, int] | None = None, name: str | None = None
) -> DecodedImage:
    """Decode by content, whatever a file is called, and apply its EXIF orientation.

    Grey, palette and CMYK become RGB, alpha is dropped, and 16-bit values keep their top 8 bits.
    An RGB uint8 array is passed through without a copy.

    Args:
        min_size: Width and height. A JPEG may be decoded smaller than it is, but not below this.
        name: What an error calls the image, where that is not its path.
    """
    if isinstance(source, np.ndarray):
        pixels = _rgb_from_array(source)
        return DecodedImage(pixels, (pixels.shape[1], pixels.shape[0]))
    with _opened(source, name) as image:
        orientation = _orientation(image)
        size = turned(image.size, orientation)
        # A draft would shrink a caller's own PIL image for good.
        if min_size and image is not source:
            image.draft(None, turned((max(min_size[0], 1), max(min_size[1], 1)), orientation))
        upright = image if orientation == 1 else image.transpose(_TO_UPRIGHT[orientation])
        return DecodedImage(_rgb_from_pil(upright), size)


def verify_image(encoded: bytes, *, name: str) -> tuple[tuple[int, int], int]:
    """Decode to the last row, as cheaply as can be; return the upright size and the orientation."""
    with _opened(encoded, name) as image:
        orientation = _orientation(image)
        size = turned(image.size, orientation)
        image.draft("L", (1, 1))
        image.load()
        if image.mode not in ("L", "RGB"):
            _rgb_from_pil(image.crop((0, 0, 1, 1)))
        return size, orientation


def turned(size: tuple[int, int], orientation: int) -> tuple[int, int]:
    """A stored size as it is when upright, and the other way round."""
    return (size[1], size[0]) if orientation >= 5 else size


@contextmanager
def _opened(source: ImageSource, name: str | None) -> Iterator[Image.Image]:
    name = name or (os.fspath(source) if isinstance(source, str | os.PathLike) else "The image")
    try:
        if isinstance(source, Image.Image):
            yield source
        elif isinstance(source, bytes | bytearray | memoryview):
            yield _parse_header(io.BytesIO(source))
        elif isinstance(source, str | os.PathLike):
            with Path(source).open("rb") as file:
                yield _parse_header(file)
        else:
            raise ValueError(f"a {type(source).__name__} is no path, bytes, PIL image or array")
    except UnidentifiedImageError:
        raise ImageError(
            f"{name} is not a JPEG, PNG, WebP, TIFF, BMP or other known image. Save it as one."
        ) from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise ImageError(f"{name} cannot be opened: {error.strerror}.") from None
    except Exception as error:  # Pillow's decoders raise nearly every built-in kind on bad bytes.
        cause = str(error).rstrip(".") or type(error).__name__
        raise ImageError(f"{name} cannot be decoded: {cause}.") from None


def _parse_header(file: BinaryIO) -> Image.Image:
    signature = file.read(4)
    file.seek(0)
    # `Image.open` refuses aerial photographs as too large, unless told otherwise process-wide.
    image: Image.Image
    if signature.startswith(b"\xff\xd8\xff"):
        image = JpegImagePlugin.JpegImageFile(file)
    elif signature == b"\x89PNG":
        image = PngImagePlugin.PngImageFile(file)
    else:
        image = Image.open(file, formats=_RARER_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(
            f"{image.width}x{image.height} is over the limit of {MAX_PIXELS:,} pixels; cut it up"
        )
    return image


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation, 1 to 8. Viewers show an image with a senseless one as it is stored."""
    if image.format == "TIFF":  # Pillow turns these itself.
        return 1
    if image.format == "PNG":  # Its EXIF may follow the pixels, whose faults must not be hidden.
        image.load()
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:
        return 1
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def _rgb_from_pil(image: Image.Image) -> NDArray[np.uint8]:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):  # Pillow's own conversion would clip these to white.
        return _rgb_from_array(np.asarray(image).clip(0, 65535).astype(np.uint16))
    if "transparency" in image.info and image.mode == "P":
        image = image.convert("RGBA")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _rgb_from_array(array: np.ndarray) -> NDArray[np.uint8]:
    pixels = array[..., None] if array.ndim == 2 else array
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise ImageError(
            f"An image array must be [height, width] or [height, width, 1, 3 or 4 channels], "
            f"not {list(array.shape)}. Give several images as a list."
        )
    if pixels.dtype == np.uint16:
        pixels = (pixels >> 8).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise ImageError(
            f"An image array must be uint8 or uint16, not {array.dtype}. "
            "Scale it to 0 to 255 and call .astype('uint8')."
        )
    if pixels.shape[2] == 3:
        return pixels
    return pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3].copy()
