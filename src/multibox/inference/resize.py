"""Bilinear resizing without antialiasing, within one grey level of `cv2.resize`.

Pillow always antialiases, which Caffe's weights were not trained for, and the runtimes' own resize
operators are two to ten times slower on bytes than this.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from multibox.inference.fitting import Pixels

Words = NDArray[np.uint16]
Indices = NDArray[np.intp]

# Strips of this many values stay in a core's cache through all their passes.
_STRIP = 256 * 1024


def resize(image: Pixels, size: tuple[int, int]) -> Pixels:
    """uint8 `[H, W, 3]` at `(width, height)`."""
    if image.shape[1::-1] == size and image.strides[2] > 0:
        return np.ascontiguousarray(image)
    # `bgr[..., ::-1]` is slow to copy, so it is read as stored and turned by the column lookup.
    is_flipped = image.strides[2] < 0
    image = image[..., ::-1] if is_flipped else image
    rows, down = _taps(image.shape[0], size[1], (0,))
    columns, across = _taps(image.shape[1], size[0], (2, 1, 0) if is_flipped else (0, 1, 2))
    resized = np.empty((size[1], size[0] * 3), np.uint8)
    step = max(1, _STRIP // (3 * max(image.shape[1], size[0])))
    for first in range(0, size[1], step):
        strip = slice(first, first + step)
        resized[strip] = _strip(image, rows[:, strip], down[:, strip], columns, across)
    return resized.reshape(size[1], size[0], 3)


def _strip(image: Pixels, rows: Indices, down: Words, columns: Indices, across: Words) -> Words:
    count, source_width, width = rows.shape[1], image.shape[1] * 3, columns.shape[1]
    # malloc hands several large blocks back to the system after each call, and faulting them in
    # again takes twice as long as the resizing. A single block it keeps.
    scratch = np.empty(2 * count * (source_width + width), np.uint16)
    row_pairs, column_pairs = scratch[: 2 * count * source_width], scratch[-2 * count * width :]
    row_pairs.reshape(2, count, -1, 3)[:] = image[rows]
    # Halves round down here and up below, so that the two passes add no bias.
    lines = _blend(row_pairs.reshape(2, count, -1), down[..., None], 127)
    column_pairs = column_pairs.reshape(2, count, -1)
    for side, sources in zip(column_pairs, columns, strict=True):
        lines.take(sources, axis=1, out=side, mode="wrap")  # The quickest mode; no index wraps.
    return _blend(column_pairs, across[:, None], 128)


def _blend(pairs: Words, weights: Words, rounding: int) -> Words:
    """The weighted means along the first axis, computed in place."""
    pairs *= weights
    means = pairs[0]
    means += pairs[1]
    means += rounding
    means >>= 8
    return means


@lru_cache(maxsize=64)
def _taps(length: int, new_length: int, channels: tuple[int, ...]) -> tuple[Indices, Words]:
    """Each output value's two sources along an axis, and their weights out of 256: `[2, N]`."""
    centres = ((np.arange(new_length) + 0.5) * (length / new_length) - 0.5).clip(0, length - 1)
    low = centres.astype(np.intp)
    pixels = np.stack([low, np.minimum(low + 1, length - 1)])
    share = ((centres - low) * 256).round().astype(np.uint16).repeat(len(channels))
    sources = (pixels[..., None] * len(channels) + channels).reshape(2, -1)
    return sources, np.stack([256 - share, share])
