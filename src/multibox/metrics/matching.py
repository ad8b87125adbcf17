"""The VOC rule for which detections are right, applied to a whole split at once.

The rule is usually written as a loop: by descending score, a detection takes the object of its
class and image that it overlaps most, and is false if that object is already taken. Which object
a detection aims at does not depend on the other detections, so all aims are found together, and
each object then goes to the best-scored detection that aims at it.
"""

from dataclasses import dataclass

import numpy as np

from multibox.metrics.tables import Flags, Floats, Integers, Objects, Predictions
from multibox.ssd.boxes import iou, share_covered

NONE = -1

# Bounds memory on images with thousands of boxes, and keeps the temporaries in the CPU's cache.
_PAIRS_AT_ONCE = 1 << 16


@dataclass(frozen=True, kw_only=True)
class Matches:
    """The verdict on each prediction. One that is neither true nor false counts as nothing."""

    found: Integers
    """The row of the object that a true positive found, `NONE` for the other predictions."""
    false: Flags
    ranking: Integers
    """The predictions' rows by descending score."""
    required: Flags
    """For each object, whether it counts towards recall."""

    @property
    def true(self) -> Flags:
        return self.found != NONE


def match(
    objects: Objects,
    predictions: Predictions,
    *,
    iou_threshold: float = 0.5,
    count_difficult: bool = False,
    pixel_rule: bool = True,
) -> Matches:
    """Judge every prediction. The defaults are those of the VOC development kit.

    VOC has no crowds. Here, as in COCO, a crowd need not be found, and it excuses an otherwise
    false detection of its class if it covers `iou_threshold` of that detection's area.

    Args:
        iou_threshold: The least overlap of a true positive.
        count_difficult: Treat difficult objects like any other. Otherwise they need not be found,
            and a detection of one counts as nothing.
        pixel_rule: Add 1 to every width and height, as if corners named pixels inclusively.
    """
    margin = float(pixel_rule)
    required = ~objects.crowd & (count_difficult | ~objects.difficult)
    ranking = np.argsort(-predictions.scores, kind="stable")

    aims = _best_overlaps(objects, ~objects.crowd, predictions, iou_threshold, margin)
    aiming = ranking[aims[ranking] != NONE]
    counted = required[aims[aiming]]
    contenders = aiming[counted]
    taken, first = np.unique(aims[contenders], return_index=True)
    found = np.full(len(predictions), NONE)
    found[contenders[first]] = taken

    false = found == NONE
    false[aiming[~counted]] = False
    if objects.crowd.any():
        false &= _best_overlaps(objects, objects.crowd, predictions, iou_threshold, margin) == NONE
    return Matches(found=found, false=false, ranking=ranking, required=required)


def _best_overlaps(
    objects: Objects, eligible: Flags, predictions: Predictions, least: float, margin: float
) -> Integers:
    """The row of the object that each prediction overlaps most, `NONE` if by under `least`."""
    # Once sorted by image and class, the objects that a prediction may match form one run.
    stride = 1 + max(objects.labels.max(initial=0), predictions.labels.max(initial=0))
    keys = objects.images * stride + objects.labels
    rows = np.flatnonzero(eligible)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    wanted = predictions.images * stride + predictions.labels
    starts = np.searchsorted(keys[rows], wanted, side="left")
    lengths = np.searchsorted(keys[rows], wanted, side="right") - starts

    best = np.full(len(predictions), NONE)
    hopeful = np.flatnonzero(lengths)
    cuts = np.flatnonzero(np.diff(np.cumsum(lengths[hopeful]) // _PAIRS_AT_ONCE)) + 1
    for chunk in np.split(hopeful, cuts):
        runs = lengths[chunk]
        paired = np.repeat(chunk, runs)
        place_in_run = np.arange(len(paired)) - np.repeat(np.cumsum(runs) - runs, runs)
        partners = rows[starts[paired] + place_in_run]
        overlaps = _overlap(
            predictions.boxes.take(paired, axis=0),
            objects.boxes.take(partners, axis=0),
            objects.crowd[partners],
            margin,
        )
        close = np.flatnonzero(overlaps >= least)
        close = close[np.argsort(-overlaps[close], kind="stable")]
        matched, first = np.unique(paired[close], return_index=True)
        best[matched] = partners[close[first]]
    return best


def _overlap(predicted: Floats, truth: Floats, crowd: Flags, margin: float) -> Floats:
    """The IoU of each pair of rows; for a crowd, the share of the predicted box that it covers."""
    growth = np.array([0, 0, margin, margin])
    predicted, truth = predicted + growth, truth + growth
    overlaps = iou(predicted, truth)
    overlaps[crowd] = share_covered(predicted[crowd], truth[crowd])
    return overlaps
