"""Fitting a pyramid's priors to a data set's objects."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from multibox.models.architectures import PYRAMID_STRIDES
from multibox.models.spec import ModelSpec

# A map cannot place what is far smaller than its cells, nor see all of what is far larger.
_FEWEST_CELLS, _MOST_CELLS = 2, 8


def with_fitted_priors(spec: ModelSpec, sides: NDArray) -> ModelSpec:
    """Size each level's square after the median of the objects that are nearest to it.

    Sharing the objects out evenly would leave a data set's few large ones with no prior near them.

    Args:
        sides: The square roots of the objects' areas, in input pixels.
    """
    squares = np.array([level.min_sizes[0] for level in spec.priors])
    nearest = np.abs(np.log(sides[:, None] / squares)).argmin(axis=1)
    levels = list(spec.priors)
    for index in np.unique(nearest):
        stride, median = PYRAMID_STRIDES[index], np.median(sides[nearest == index])
        size = np.clip(median.round(), _FEWEST_CELLS * stride, _MOST_CELLS * stride)
        levels[index] = replace(levels[index], min_sizes=(float(size),))
    return replace(spec, priors=tuple(levels))
