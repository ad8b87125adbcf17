"""Bilinear resizing without antialiasing, within one grey level of `cv2.resize`.

Pillow always antialiases, which Caffe's weights were not trained for, and the runtimes' own resize
operators are two to ten times slower on bytes than this.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from multibox.inference.fitting import Pixels

Words = NDArray[np.uint16]

# Strips of this many values stay in a core's cache through all their passes.
_STRIP = 256 * 1024


def resize(image: Pixels, size: tuple[int, int]) -> Pixels:
    """uint8 `[H, W, 3]` at `(width, height)`."""
    if image.shape[1::-1] == size and image.strides[2] > 0:
        return np.ascontiguousarray(image)
    # `bgr[..., ::-1]` is slow to copy, so it is read as stored and turned by the column lookup.
    is_flipped = image.strides[2] < 0
    image = image[..., ::-1] if is_flipped else image
    above, below, down = _taps(image.shape[0], size[1], (0,))
    left, right, across = _taps(image.shape[1], size[0], (2, 1, 0) if is_flipped else (0, 1, 2))
    resized = np.empty((size[1], size[0] * 3), np.uint8)
    step = max(1, _STRIP // (image.shape[1] * 3))
    for first in range(0, size[1], step):
        strip = slice(first, first + step)
        upper, lower = (image[rows[strip]].astype(np.uint16, "C") for rows in (above, below))
        # Halves round down here and up below, so that the two passes add no bias.
        rows = _blend(upper, lower, down[:, strip, None, None], 127).reshape(len(upper), -1)
        pair = rows.take(left, 1, mode="wrap"), rows.take(right, 1, mode="wrap")
        resized[strip] = _blend(*pair, across, 128)
    return resized.reshape(size[1], size[0], 3)


def _blend(first: Words, second: Words, weights: Words, rounding: int) -> Words:
    first *= weights[0]
    second *= weights[1]
    first += second
    first += rounding
    first >>= 8
    return first


@lru_cache(maxsize=64)
def _taps(
    length: int, new_length: int, channels: tuple[int, ...]
) -> tuple[NDArray[np.intp], NDArray[np.intp], Words]:
    """For each output value along an axis: its two sources, and their weights out of 256."""
    centres = ((np.arange(new_length) + 0.5) * (length / new_length) - 0.5).clip(0, length - 1)
    low = centres.astype(np.intp)
    share = ((centres - low) * 256).round().astype(np.uint16).repeat(len(channels))
    first, second = (
        (pixel[:, None] * len(channels) + channels).ravel()
        for pixel in (low, np.minimum(low + 1, length - 1))
    )
    return first, second, np.stack([256 - share, share])
