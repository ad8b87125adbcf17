from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from multibox.inference.cpu_engine import network_input
from multibox.inference.fitting import fit_image
from multibox.inference.resize import resize
from multibox.models.presets import preset_spec
from multibox.models.spec import Preprocessing

sizes = st.tuples(st.integers(1, 700), st.integers(1, 500))


def noise(size):
    return np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)


def spec_with(**preprocessing):
    return replace(preset_spec("nano", size=(96, 64)), preprocessing=Preprocessing(**preprocessing))


@given(sizes, sizes, st.sampled_from(["plain", "flipped", "window", "planar", "same size"]))
def test_resize_follows_opencv_however_the_array_is_laid_out(size, new_size, layout):
    image = noise(size)
    if layout == "flipped":
        image = image[..., ::-1]
    elif layout == "window":
        image = image[size[1] // 3 :, size[0] // 3 :]
    elif layout == "planar":
        image = np.ascontiguousarray(image.transpose(2, 0, 1)).transpose(1, 2, 0)
    elif layout == "same size":
        image, new_size = image[..., ::-1], size
    errors = resize(image, new_size).astype(int) - cv2.resize(image.copy(), new_size)
    assert abs(errors).max() <= 2 * (layout != "same size")
    assert (abs(errors) > 1).sum() <= 1e-3 * errors.size


@pytest.mark.parametrize(
    ("mode", "border"),
    [
        ("constant", cv2.BORDER_CONSTANT),
        ("mirror", cv2.BORDER_REFLECT_101),
        ("edge", cv2.BORDER_REPLICATE),
    ],
)
def test_padding_is_caffes(mode, border):
    spec, image = spec_with(resize="pad", pad_mode=mode, pad_color=(1, 2, 3)), noise((41, 64))
    expected = cv2.copyMakeBorder(image, 0, 0, 27, 28, border, value=(1, 2, 3))
    assert np.array_equal(network_input(image, fit_image((41, 64), spec), spec), expected)


@given(sizes, st.sampled_from(["warp", "pad", "cover"]))
def test_the_image_s_place_in_the_input_maps_back_to_the_whole_image(size, mode):
    fit = fit_image(size, spec_with(resize=mode))
    slack = np.subtract(fit.resized, (96, 64))
    assert 0 in slack and {"warp": slack == 0, "pad": slack <= 0, "cover": slack >= 0}[mode].all()
    low = np.array(fit.corner)
    boxes = np.array([[*low, *(low + np.divide(fit.resized, 2))], [-9e3, -9e3, 9e6, 9e6]])
    found = fit.to_pixels((boxes / (fit.canvas * 2)).astype(np.float32), size)
    assert np.allclose(found, [[0, 0, size[0] / 2, size[1] / 2], [0, 0, *size]], atol=0.02)
