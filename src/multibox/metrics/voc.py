"""Precision-recall curves, and the three ways in which VOC-style AP sums one up."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from multibox.metrics.matching import Matches
from multibox.metrics.tables import Floats, Objects, Predictions

VocMetric = Literal["voc07", "voc12", "integral"]


@dataclass(frozen=True)
class Curve:
    """One class's precision at each true positive: the k-th lies at a recall of k / `objects`."""

    precision: Floats
    objects: int

    @property
    def envelope(self) -> Floats:
        """The best precision at each recall or beyond."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def sampled(self, steps: int) -> Floats:
        """The envelope at the recalls 0, 1 / `steps`, ..., 1, and 0 at those it never reaches."""
        # Whole numbers, because in floats a recall of exactly 0.3 or 0.7 can miss its own level.
        needed = np.maximum(-(-np.arange(steps + 1) * self.objects // steps), 1)
        return np.append(self.envelope, 0.0)[np.minimum(needed - 1, len(self.precision))]

    def average_precision(self, metric: VocMetric) -> float:
        """The 11-point mean, the area under the envelope, or the area under the raw curve."""
        if not self.objects:
            return float("nan")
        if metric == "voc07":
            return float(self.sampled(10).mean())
        return float((self.envelope if metric == "voc12" else self.precision).sum() / self.objects)


def class_curves(
    objects: Objects, predictions: Predictions, matches: Matches, class_count: int
) -> list[Curve]:
    """One curve per class, pooled over all images."""
    true = matches.true
    ranked = matches.ranking[(true | matches.false)[matches.ranking]]
    ranked = ranked[np.argsort(predictions.labels[ranked], kind="stable")]
    ends = np.searchsorted(predictions.labels[ranked], np.arange(1, class_count))
    counts = np.bincount(objects.labels[matches.required], minlength=class_count)
    curves = []
    for verdicts, count in zip(np.split(true[ranked], ends), counts.tolist(), strict=True):
        ranks = np.flatnonzero(verdicts) + 1
        curves.append(Curve(np.arange(1, len(ranks) + 1) / ranks, count))
    return curves


def voc_ap(curves: Sequence[Curve], metric: VocMetric) -> Floats:
    """The AP of each class; NaN for a class with no object to find."""
    return np.array([curve.average_precision(metric) for curve in curves])
