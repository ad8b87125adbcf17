"""What the trainer takes as its images: whole ones or, for small objects, tiles of them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from multibox.data.dataset import Sample, Samples
from multibox.inference.tiling import OVERLAP, Window, tile_windows
from multibox.ssd.targets import Targets

# An object that a tile cuts is learnt if this much of it shows, and is otherwise ignored.
_LEAST_VISIBLE = 0.3
# Tiles of pure background are kept up to this share of the others, lest they take over the run.
_BACKGROUND_SHARE = 0.2
_MOST_REPEATS = 8


class View(NamedTuple):
    sample: int
    window: Window


class Views:
    """The training images and their objects, by position.

    Args:
        labels: For each class of the data, the model's index of it.
        tile: The side of the tiles in image pixels, the same ones that prediction uses.
        use_difficult: If false, difficult objects are ignored, as crowds always are.
    """

    def __init__(
        self, samples: Samples, labels: Sequence[int], *, tile: int | None, use_difficult: bool
    ) -> None:
        self.samples, self._labels, self._use_difficult = samples, np.array(labels), use_difficult
        self.all = _tiles(samples, tile) if tile else _whole(samples)
        windows = np.array([view.window for view in self.all])
        self.sizes = windows[:, 2:] - windows[:, :2]
        self._owners = np.array([view.sample for view in self.all])

    def __len__(self) -> int:
        return len(self.all)

    def sample(self, index: int) -> Sample:
        return self.samples[self.all[index].sample]

    def siblings(self, index: int) -> range:
        """The positions of all views of the same image."""
        owner = self._owners[index]
        return range(*np.searchsorted(self._owners, [owner, owner + 1]))

    def targets(self, indices: Sequence[int], *, round_up: bool = False) -> Targets:
        """The objects of these views, padded to the largest count or to a power of two above it."""
        rows = [self._objects(index) for index in indices]
        count = max(1, *(len(boxes) for boxes, _, _ in rows))
        count = max(8, 1 << (count - 1).bit_length()) if round_up else count
        boxes = np.zeros((len(rows), count, 4), np.float32)
        labels = np.zeros((len(rows), count), np.int64)
        valid, ignored = np.zeros((2, len(rows), count), bool)
        for row, (found, names, learnt) in enumerate(rows):
            used = (row, slice(len(found)))
            boxes[used], labels[used], valid[used], ignored[used] = found, names, learnt, ~learnt
        return Targets(*map(torch.from_numpy, (boxes, labels, valid, ignored)))

    def object_sides(self, input_size: tuple[int, int], most_images: int = 2000) -> NDArray:
        """The square roots of the objects' areas, in pixels once a view is resized to the input."""
        spread = range(0, len(self), max(1, len(self) // most_images))
        boxes = np.concatenate([boxes[learnt] for boxes, _, learnt in map(self._objects, spread)])
        return np.sqrt(((boxes[:, 2:] - boxes[:, :2]) * input_size).prod(axis=1))

    def _objects(self, index: int) -> tuple[NDArray, NDArray, NDArray]:
        sample = self.sample(index)
        boxes, visible = _crop(sample.boxes, self.all[index].window)
        learnt = (visible >= _LEAST_VISIBLE) & ~sample.crowd
        learnt &= self._use_difficult | ~sample.difficult
        present = visible > 0
        return boxes[present], self._labels[sample.labels[present]], learnt[present]


def _whole(samples: Samples) -> list[View]:
    return [View(index, (0, 0, *image.size)) for index, image in enumerate(samples.images)]


def _tiles(samples: Samples, tile: int) -> list[View]:
    labelled: dict[View, set[int]] = {}
    background: list[View] = []
    for index, sample in enumerate(samples):
        windows = tile_windows(sample.size, tile)
        # Prediction looks for what tiles may cut in the whole frame, so that is learnt too.
        if len(windows) > 1 and (sample.boxes[:, 2:] - sample.boxes[:, :2] > tile * OVERLAP).any():
            windows.append((0, 0, *sample.size))
        for window in windows:
            shown = sample.labels[_crop(sample.boxes, window)[1] >= _LEAST_VISIBLE]
            if len(shown):
                labelled[View(index, window)] = set(shown.tolist())
            else:
                background.append(View(index, window))
    kept = np.random.default_rng(0).permutation(len(background))
    kept = kept[: round(_BACKGROUND_SHARE * len(labelled))]
    return sorted(_favouring_rare_classes(labelled) + [background[index] for index in kept])


def _favouring_rare_classes(classes_of: dict[View, set[int]]) -> list[View]:
    """Tiling dilutes a class that has one object an image, so its tiles are taken more often."""
    tiles_with = Counter(label for labels in classes_of.values() for label in labels)
    commonest = max(tiles_with.values(), default=0)
    return [
        view
        for view, labels in classes_of.items()
        for _ in range(min(_MOST_REPEATS, round(commonest / min(tiles_with[c] for c in labels))))
    ]


def _crop(boxes: NDArray, window: Window) -> tuple[NDArray, NDArray]:
    """Pixel boxes in fractions of `window` and clipped to it, and the share of each left."""
    x1, y1, x2, y2 = window
    whole = (boxes - [x1, y1, x1, y1]) / ([x2 - x1, y2 - y1] * 2)
    clipped = whole.clip(0, 1)
    before, after = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (whole, clipped))
    return clipped, after / before
