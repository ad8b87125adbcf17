"""Narrowing a table of scores to the part that suppression needs to see.

Most priors and most classes have nothing above the threshold. And whether a box survives depends
only on better ones, so a higher threshold that fills the output gives the same result, sooner.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from multibox.inference.fitting import Floats
from multibox.ssd.settings import Suppression

Indices = NDArray[np.int64]

# In multiples of the detections wanted: how many candidates are worth a try with fewer, and those.
_CROWD, _TRIES = 8, (4, 16)


class Candidates(NamedTuple):
    """Every score above `threshold` is of one of these priors and one of these classes."""

    threshold: float
    priors: Indices
    classes: Indices


def candidates(scores: Floats, threshold: float, rules: Suppression) -> Iterator[Candidates]:
    """Ever larger parts of `scores [P, C]`. The last holds all that is above `threshold`."""
    cells = np.flatnonzero(scores > threshold)
    if not len(cells):
        return
    wanted = rules.keep_top_k
    if wanted and len(cells) > _CROWD * wanted and _count(cells, scores, rules) > _CROWD * wanted:
        values = scores.take(cells)
        for count in (wanted * each for each in _TRIES if len(cells) > 2 * wanted * each):
            cut = float(np.partition(values, -count)[-count])
            if len(above := cells[values > cut]):
                yield _around(above, cut, scores)
    yield _around(cells, threshold, scores)


def _count(cells: Indices, scores: Floats, rules: Suppression) -> int:
    """How many of `cells` are left once each class is cut to its best."""
    return int(np.bincount(cells % scores.shape[1]).clip(max=rules.top_k or len(cells)).sum())


def _around(cells: Indices, threshold: float, scores: Floats) -> Candidates:
    rows = cells // scores.shape[1]
    priors, classes = (
        np.bincount(each).nonzero()[0] for each in (rows, cells - rows * scores.shape[1])
    )
    return Candidates(threshold, priors, classes)
