"""Priors fitted to a data set's objects."""

import numpy as np
import pytest

from multibox.models.fitting import with_fitted_priors
from multibox.models.presets import preset_spec


@pytest.mark.parametrize(
    ("sides", "expected"),
    [
        ([], [32, 64, 128]),
        ([20, 22, 40, 50, 200], [22, 50, 200]),
        ([3, 4, 5], [16, 64, 128]),
        ([300], [32, 64, 256]),
    ],
)
def test_each_level_takes_the_median_of_its_objects(sides, expected):
    spec = with_fitted_priors(preset_spec("nano"), np.array(sides, float))
    assert [level.min_sizes[0] for level in spec.priors] == expected
