"""Fitting a pyramid's priors to a data set's objects."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from multibox.models.architectures import PYRAMID_STRIDES
from multibox.models.spec import ModelSpec

# The finest map has three quarters of the priors, so it answers for the smaller half of objects.
_QUANTILES = (0.25, 0.65, 0.9)
# A map cannot place what is far smaller than its cells, nor see all of what is far larger.
_FEWEST_CELLS, _MOST_CELLS = 2, 8


def with_fitted_priors(spec: ModelSpec, sides: NDArray) -> ModelSpec:
    """Size each level's square after its share of the objects. `sides` are in input pixels."""
    if not len(sides):
        return spec
    strides = np.array(PYRAMID_STRIDES)
    sizes = np.quantile(sides, _QUANTILES).clip(_FEWEST_CELLS * strides, _MOST_CELLS * strides)
    levels = zip(spec.priors, sizes.round().tolist(), strict=True)
    return replace(spec, priors=tuple(replace(level, min_sizes=(size,)) for level, size in levels))
