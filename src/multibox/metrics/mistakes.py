"""What a score threshold does: which one is best, and what goes wrong at it."""

from dataclasses import dataclass

import numpy as np

from multibox.metrics.matching import Matches, match
from multibox.metrics.tables import Flags, Floats, Integers, Objects, Predictions

THRESHOLDS = np.arange(1, 100) / 100


@dataclass(frozen=True, kw_only=True)
class Sweep:
    """Precision, recall and F1 over all classes, for scores above each of `THRESHOLDS`."""

    precision: Floats
    """NaN where no detection is left."""
    recall: Floats
    f1: Floats

    @property
    def best_threshold(self) -> float | None:
        """The one with the best F1; `None` if no detection is right."""
        if not self.f1.any():
            return None
        # The middle of a plateau is furthest from the scores that would change the result.
        tied = np.flatnonzero(self.f1 == self.f1.max())
        return float(THRESHOLDS[tied[len(tied) // 2]])


@dataclass(frozen=True, kw_only=True)
class Mistakes:
    missed: Flags
    """For each object, whether it should have been found and was not."""
    false: Flags
    """For each prediction, whether it is above the threshold and wrong."""
    confusion: Integers
    """Counts by true class (rows) and predicted class (columns), `[C + 1, C + 1]`. The last column
    holds the objects that nothing found; the last row, the detections that found no free object."""


def sweep_thresholds(predictions: Predictions, matches: Matches) -> Sweep:
    # Matching goes by descending score, so a threshold changes no verdict on what stays above it.
    def count_above(rows: Flags) -> Integers:
        scores = np.sort(predictions.scores[rows])
        return len(scores) - np.searchsorted(scores, THRESHOLDS, side="right")

    true, objects = count_above(matches.true), matches.required.sum()
    kept = true + count_above(matches.false)
    return Sweep(
        precision=share(true, kept),
        recall=share(true, objects),
        f1=2 * true / np.maximum(kept + objects, 1),
    )


def find_mistakes(
    objects: Objects, predictions: Predictions, matches: Matches, class_count: int, threshold: float
) -> Mistakes:
    """Sort out the predictions that score above `threshold`, given their `matches` at IoU 0.5."""
    kept = predictions.scores > threshold
    true, false = kept & matches.true, kept & matches.false
    missed = matches.required.copy()
    missed[matches.found[true]] = False

    # A false detection that would have found a missed object but for its class is a confusion.
    lost, stray = objects[missed], predictions[false]
    second = match(lost.as_one_class(), stray.as_one_class(), count_difficult=True)
    confused = second.found[second.true]

    confusion = np.zeros((class_count + 1, class_count + 1), dtype=np.int64)
    np.add.at(confusion, (predictions.labels[true], predictions.labels[true]), 1)
    np.add.at(confusion, (lost.labels[confused], stray.labels[second.true]), 1)
    np.add.at(confusion[:, -1], np.delete(lost.labels, confused), 1)
    np.add.at(confusion[-1], stray.labels[~second.true], 1)
    return Mistakes(missed=missed, false=false, confusion=confusion)


def share(part: Integers, whole: Integers | np.integer) -> Floats:
    """`part / whole`, and NaN where the whole is 0."""
    return np.divide(part, whole, out=np.full(np.shape(part), np.nan), where=whole > 0)
