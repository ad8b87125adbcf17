"""Resampling and colours against OpenCV, and boxes against the pixels they belong to."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from multibox.augment.color import distort, scale_saturation, turn_hue
from multibox.augment.dice import Dice, dice_per_image
from multibox.augment.pipeline import Augmenter, Images
from multibox.augment.settings import Augmentation, Distortion, Expansion
from multibox.models.spec import Preprocessing
from multibox.ssd.targets import Targets
from multibox.training.defaults import PAPER_AUGMENTATION

PLAIN = Preprocessing()
NOISE = np.random.default_rng(0).integers(60, 196, (45, 70, 3), dtype=np.uint8)


def augment(pictures, boxes, settings, size, preprocessing=PLAIN):
    """Runs pictures with one object each, whose label is the picture's position."""
    slots = torch.full((len(pictures), 3, 130, 130), 77, dtype=torch.uint8)
    for slot, picture in zip(slots, pictures, strict=True):
        slot[:, : picture.shape[0], : picture.shape[1]] = torch.from_numpy(picture).permute(2, 0, 1)
    sizes = torch.tensor([picture.shape[1::-1] for picture in pictures]).float()
    valid = torch.ones(len(pictures), 1, dtype=torch.bool)
    fractions = torch.tensor(boxes)[:, None] / sizes.repeat(1, 2)[:, None]
    targets = Targets(fractions, torch.arange(len(pictures))[:, None], valid, ~valid)
    dice = torch.rand(len(pictures), dice_per_image(settings))
    pixels, shown = Augmenter(settings, preprocessing, size)(
        Images(slots, sizes, sizes), targets, dice
    )
    return pixels.permute(0, 2, 3, 1).numpy(), shown


@pytest.mark.parametrize("size", [(31, 23), (101, 97)])
@pytest.mark.parametrize(
    ("mode", "flag"),
    [
        ("linear", cv2.INTER_LINEAR),
        ("area", cv2.INTER_AREA),
        ("nearest", cv2.INTER_NEAREST_EXACT),
        ("cubic", cv2.INTER_CUBIC),
        ("lanczos", cv2.INTER_LANCZOS4),
    ],
)
def test_interpolation_equals_opencv(mode, flag, size):
    pixels, _ = augment([NOISE], [[0, 0, 9, 9]], Augmentation(interpolations=(mode,)), size)
    error = np.abs(pixels[0] - cv2.resize(NOISE.astype(np.float32), size, interpolation=flag))
    # The middle column falls exactly between two pixels, where `nearest` may take either.
    assert np.delete(error, size[0] // 2, axis=1).max() < 0.05


@pytest.mark.parametrize(
    ("mode", "border"),
    [
        ("constant", cv2.BORDER_CONSTANT),
        ("edge", cv2.BORDER_REPLICATE),
        ("mirror", cv2.BORDER_REFLECT),
    ],
)
def test_padding_equals_opencv(mode, border):
    preprocessing = Preprocessing(resize="pad", pad_mode=mode, pad_color=(1, 2, 3))
    pixels, shown = augment([NOISE], [[0, 0, 70, 45]], Augmentation(), (70, 65), preprocessing)
    expected = cv2.copyMakeBorder(NOISE, 10, 10, 0, 0, border, value=(1, 2, 3))
    assert np.abs(pixels[0] - expected).max() < 0.05
    assert shown.boxes[0, 0].tolist() == pytest.approx([0, 10 / 65, 1, 55 / 65])


def test_cover_keeps_the_aspect_and_floors_the_free_side():
    pixels, _ = augment(
        [NOISE], [[0, 0, 9, 9]], Augmentation(), (30, 30), Preprocessing(resize="cover")
    )
    assert pixels.shape == (1, 30, 46, 3)


@pytest.mark.parametrize(("factor", "degrees"), [(0.5, -36), (1.5, 20), (4, 170)])
def test_saturation_and_hue_equal_opencv(factor, degrees):
    picture = np.random.default_rng(1).integers(0, 256, (30, 30, 3)).astype(np.float32)
    picture[0, :3] = [[0, 0, 0], [90, 90, 90], [10, 200, 200]]
    hsv = cv2.cvtColor(picture, cv2.COLOR_RGB2HSV)
    hsv[..., 0] = (hsv[..., 0] + degrees) % 360
    hsv[..., 1] = np.minimum(hsv[..., 1] * factor, 1)

    pixels = scale_saturation(
        torch.from_numpy(picture).permute(2, 0, 1)[None], torch.tensor(factor)
    )
    pixels = turn_hue(pixels, torch.tensor(degrees))
    assert (
        np.abs(pixels[0].permute(1, 2, 0).numpy() - cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)).max()
        < 0.01
    )


@pytest.mark.parametrize(
    ("settings", "lowest", "highest"),
    [
        (Distortion(brightness_probability=0.5), 200 - 32, 200 + 32),
        (Distortion(contrast_probability=0.5), 100, 255),
        (Distortion(shuffle_probability=0.6), 10, 200),
    ],
)
def test_each_distortion_has_its_probability_and_range(settings, lowest, highest):
    torch.manual_seed(0)
    pixels = torch.tensor([200.0, 90, 10]).view(1, 3, 1, 1).repeat(3000, 1, 1, 1)
    changed = distort(pixels.clone(), settings, Dice(torch.rand(3000, 20)))
    assert (changed != pixels).any(dim=1).float().mean() == pytest.approx(0.5, abs=0.03)
    assert [changed[:, 0].min(), changed[:, 0].max()] == pytest.approx([lowest, highest], abs=1)


@pytest.mark.parametrize("fill", ["mean", "image_mean", "random"])
def test_the_canvas_is_filled(fill):
    torch.manual_seed(3)
    settings = Augmentation(expansion=Expansion(probability=1), fill=fill)
    picture = np.full((40, 40, 3), (9, 8, 7), np.uint8)
    bgr = Preprocessing(channels="bgr", mean=(104, 117, 123))
    pixels, _ = augment([picture] * 2, [[0, 0, 40, 40]] * 2, settings, (64, 64), bgr)
    first, second = (
        {tuple(p) for p in each.round().reshape(-1, 3)} - {(9, 8, 7)} for each in pixels
    )
    if fill == "random":
        assert len(first) == len(second) == 1
        assert first != second
    else:
        assert first == second == ({(123, 117, 104)} if fill == "mean" else set())


SETTINGS = st.builds(
    Augmentation,
    expansion=st.builds(Expansion, probability=st.sampled_from([0, 1]), max_ratio=st.just(3)),
    samplers=st.sampled_from([(), PAPER_AUGMENTATION.samplers]),
    zoom=st.sampled_from([1, 1.5]),
    fill=st.sampled_from(["mean", "image"]),
    emit=st.sampled_from(["center", "min_overlap"]),
    interpolations=st.sampled_from([("linear",), PAPER_AUGMENTATION.interpolations]),
    mirror=st.booleans(),
)


@given(SETTINGS, st.sampled_from(["warp", "pad"]), st.integers(0, 2**31))
def test_boxes_follow_pixels(settings, resize, seed):
    """Each picture's object is a bright patch in a colour channel of its own."""
    torch.manual_seed(seed)
    chance, pictures, boxes = np.random.default_rng(seed), [], []
    for channel in range(3):
        (width, height), (x, y) = chance.integers(90, 130, 2), chance.integers(0, 40, 2)
        boxes.append([x, y, x + chance.integers(30, 50), y + chance.integers(30, 50)])
        pictures.append(np.zeros((height, width, 3), np.uint8))
        pictures[-1][y : boxes[-1][3], x : boxes[-1][2], channel] = 255

    pixels, shown = augment(pictures, boxes, settings, (96, 80), Preprocessing(resize=resize))

    for image, found, labels, valid in zip(pixels, *shown[:3], strict=True):
        for position, box in enumerate((found * torch.tensor([96, 80, 96, 80])).tolist()):
            if not valid[position] or min(box[2] - box[0], box[3] - box[1]) < 3:
                continue
            rows, columns = np.nonzero(image[..., labels[position]] > 100)
            lit = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            if position == 0:
                assert lit == pytest.approx(box, abs=1.3)
            else:  # An object of the image behind may be partly hidden.
                assert np.all((np.subtract(lit, box) * [-1, -1, 1, 1]) < 1.3)
                assert len(rows) > 0.55 * (box[2] - box[0]) * (box[3] - box[1])
