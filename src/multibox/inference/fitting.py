"""Where an image lands in the network's input, and how boxes find their way back."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from multibox.models.spec import ModelSpec, Preprocessing

Pixels = NDArray[np.uint8]
Floats = NDArray[np.float32]


class Fit(NamedTuple):
    """Sizes are `(width, height)` in pixels of the network's input."""

    resized: tuple[int, int]
    canvas: tuple[int, int]
    """The network's input: the resized image, centred, with any odd pixel right or below."""
    unit: tuple[int, int]
    """What the network's boxes are fractions of."""

    @property
    def corner(self) -> tuple[int, int]:
        return (self.canvas[0] - self.resized[0]) // 2, (self.canvas[1] - self.resized[1]) // 2

    def pad(self, resized: Pixels, preprocessing: Preprocessing) -> Pixels:
        """The resized image `[h, w, 3]` on its canvas."""
        if self.resized == self.canvas:
            return resized
        (left, top), (width, height) = self.corner, self.resized
        if preprocessing.pad_mode == "constant":
            canvas = np.empty((self.canvas[1], self.canvas[0], 3), np.uint8)
            canvas[:] = np.tile(np.round(preprocessing.pad_color), (self.canvas[0], 1))
            canvas[top : top + height, left : left + width] = resized
            return canvas
        right, bottom = self.canvas[0] - width - left, self.canvas[1] - height - top
        margins = ((top, bottom), (left, right), (0, 0))
        return np.pad(resized, margins, "reflect" if preprocessing.pad_mode == "mirror" else "edge")

    def to_pixels(self, boxes: Floats, size: tuple[int, int]) -> Floats:
        """The network's `[N, 4]` boxes in an image of `size`, clipped to it."""
        unit, corner, resized, limits = np.array(
            [self.unit * 2, self.corner * 2, self.resized * 2, (*size, *size)], np.float32
        )
        return np.minimum(np.maximum((boxes * unit - corner) * (limits / resized), 0), limits)


def fit_image(size: tuple[int, int], spec: ModelSpec) -> Fit:
    """How the model's preprocessing places an image of `size`."""
    target, mode = spec.input_size, spec.preprocessing.resize
    if mode == "warp":
        return Fit(target, target, target)
    is_wider = size[0] * target[1] > size[1] * target[0]
    if is_wider == (mode == "pad"):
        resized = target[0], max(1, size[1] * target[0] // size[0])
    else:
        resized = max(1, size[0] * target[1] // size[1]), target[1]
    if mode == "pad":
        return Fit(resized, target, target)
    return Fit(resized, resized, spec.priors[0].image_size or resized)
