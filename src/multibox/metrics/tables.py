"""A whole split's boxes as flat columns, so that no metric loops over images."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class BoxTable:
    """One row per box, in any order. Ties are settled in favour of the earlier row."""

    images: Integers
    """The number of each box's image, from 0."""
    labels: Integers
    """The number of each box's class, from 0."""
    boxes: Floats
    """Pixel xyxy, `[N, 4]`."""

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, rows: Flags | Integers) -> Self:
        return replace(self, **{name: column[rows] for name, column in vars(self).items()})

    def as_one_class(self) -> Self:
        return replace(self, labels=np.zeros_like(self.labels))


@dataclass(frozen=True, kw_only=True)
class Objects(BoxTable):
    """The ground truth."""

    difficult: Flags
    crowd: Flags
    """The box covers a group of objects that were not labelled one by one."""
    areas: Floats
    """What COCO sorts into small, medium and large by: the mask's area, or else the box's."""


@dataclass(frozen=True, kw_only=True)
class Predictions(BoxTable):
    scores: Floats


def box_areas(boxes: NDArray[np.floating]) -> Floats:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1, dtype=float)


def mean_of_known(values: Floats) -> float:
    """The mean over the classes that have ground truth; the others are NaN, as is an empty mean."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else float("nan")
