"""What scoring returns. Scores run from 0 to 1; one that is undefined is NaN, and null in JSON."""

import math
from dataclasses import dataclass, field, fields
from typing import Any

from multibox.data.dataset import Sample, counted
from multibox.inference.detections import Detections
from multibox.metrics.mistakes import Sweep
from multibox.metrics.tables import Integers
from multibox.metrics.voc import Curve

SCORE_COLUMNS = {
    "ap": ("COCO", "AP"),
    "ap50": ("COCO", "AP50"),
    "ap75": ("COCO", "AP75"),
    "voc07": ("VOC07", "11-point"),
    "voc12": ("VOC12", "all-point"),
    "precision": ("", "Precision"),
    "recall": ("", "Recall"),
}
"""The scores that tables show, each with a heading of two lines."""


@dataclass(frozen=True, kw_only=True)
class Scores:
    """The numbers that are given both for each class and for all of them."""

    ap: float
    """COCO AP: the mean over the IoU thresholds 0.5, 0.55, ..., 0.95."""
    ap50: float
    ap75: float
    voc07: float
    """11-point AP at IoU 0.5."""
    voc12: float
    """All-point AP at IoU 0.5."""
    integral: float
    """All-point AP with no envelope, which is Caffe's default."""
    precision: float
    recall: float
    """These two are taken at the evaluation's `threshold`, by the VOC rule."""
    objects: int
    """Labelled boxes, difficult ones included and crowds not."""


@dataclass(frozen=True, kw_only=True)
class ClassScores(Scores):
    curve: Curve = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Example:
    """One image that went badly."""

    sample: Sample
    truth: Detections
    found: Detections
    missed: int
    false: int


@dataclass(frozen=True, kw_only=True)
class Evaluation(Scores):
    """A detector's scores on one split. APs are means over the classes that have objects."""

    classes: dict[str, ClassScores] = field(repr=False)
    """Every class of the model, in the model's order."""
    images: int
    ap_small: float
    ap_medium: float
    ap_large: float
    suggested_score: float | None
    """The score threshold with the best F1; `None` if no detection is right."""
    threshold: float
    """The score above which mistakes are counted: the suggested one, where there is one."""
    background_images: int
    """Images with no labelled box."""
    false_positives_per_background_image: float
    only_in_model: tuple[str, ...]
    only_in_data: tuple[str, ...]
    """Classes that one side lacks. They enter no score."""
    split: str | None = None
    notes: tuple[str, ...] = ()
    """What a reader must know before trusting the numbers."""
    sweep: Sweep = field(repr=False)
    confusion: Integers = field(repr=False)
    """True class by predicted class, in the order of `classes`, and then background."""
    worst: tuple[Example, ...] = field(repr=False)
    """The images with the most mistakes, worst first."""

    @property
    def shared_classes(self) -> dict[str, ClassScores]:
        """Those of `classes` that the data set has too."""
        return {name: row for name, row in self.classes.items() if name not in self.only_in_model}

    @property
    def scope(self) -> str:
        """What was scored, in a few words."""
        counts = f"{counted(self.images, 'image')}, {counted(self.objects, 'object')}"
        if self.split is None:
            return counts
        part = "whole data set" if self.split == "all" else f"{self.split} split"
        return f"The {part}: {counts}"

    def to_dict(self) -> dict[str, Any]:
        """What `multibox eval --json` prints, as plain values."""
        return _plain(self) | {"classes": {name: _plain(row) for name, row in self.classes.items()}}


def percent(value: float) -> str:
    """A score as the papers print it, and a dash for an undefined one."""
    return "-" if math.isnan(value) else f"{100 * value:.1f}"


def _plain(scores: Scores) -> dict[str, Any]:
    values = {entry.name: getattr(scores, entry.name) for entry in fields(scores) if entry.repr}
    return {
        name: None if isinstance(value, float) and math.isnan(value) else value
        for name, value in values.items()
    }
