"""Every setting of the method. Defaults are the paper's."""

import math
from dataclasses import dataclass
from typing import Literal

from multibox.settings import Settings, require, require_sensible, require_within

Activation = Literal["softmax", "sigmoid"]


@dataclass(frozen=True, kw_only=True)
class PriorLevel(Settings):
    """The priors centred on each cell of one feature map. Lengths are in input pixels."""

    min_sizes: tuple[float, ...]
    """Each gives a square of that side, and one box of the same area per aspect ratio."""
    max_sizes: tuple[float, ...] = ()
    """None, or one per min size. Each adds a square of side sqrt(min × max)."""
    aspect_ratios: tuple[float, ...] = ()
    """Width over height. A ratio of 1 is always present."""
    flip: bool = True
    """Each ratio also yields its reciprocal."""
    clip: Literal["none", "corners", "size", "center_size"] = "none"
    """What is clamped to the image. Caffe clamps `corners`; the PyTorch ports clamp the others."""
    variance: tuple[float, float, float, float] = (0.1, 0.1, 0.2, 0.2)
    """Divides the four encoded offsets."""
    step: tuple[float, float] | None = None
    """The distance between cell centres, x then y. Unset, it is input size over map size."""
    offset: float = 0.5
    """A prior's centre, as a fraction of a step from its cell's top-left corner."""
    image_size: tuple[int, int] | None = None
    """The width and height that lengths are divided by. Unset, the input's."""

    def __post_init__(self) -> None:
        require(self.min_sizes, "A prior level needs at least one min size.")
        counts = (len(self.min_sizes), len(self.aspect_ratios))
        require(max(counts) <= 32, "A prior level takes at most 32 min sizes and 32 ratios.")
        lengths = (*self.min_sizes, *self.aspect_ratios, *self.variance, *(self.step or ()))
        require(min(lengths) > 0, "Prior sizes, ratios, variances and steps must be positive.")
        require(
            len(self.max_sizes) in (0, len(self.min_sizes))
            and all(
                big > small for small, big in zip(self.min_sizes, self.max_sizes, strict=False)
            ),
            f"max_sizes {self.max_sizes} must be empty, or hold one larger size for each of "
            f"min_sizes {self.min_sizes}.",
        )

    @property
    def shapes(self) -> list[tuple[float, float]]:
        """Width and height of a cell's priors, in the order of the head's channels."""
        ratios = [1.0]
        for ratio in self.aspect_ratios:
            if all(abs(ratio - listed) >= 1e-6 for listed in ratios):
                ratios += [ratio, 1 / ratio] if self.flip else [ratio]
        shapes = []
        for index, size in enumerate(self.min_sizes):
            shapes.append((size, size))
            if self.max_sizes:
                side = (size * self.max_sizes[index]) ** 0.5
                shapes.append((side, side))
            shapes += [(size * ratio**0.5, size / ratio**0.5) for ratio in ratios[1:]]
        return shapes


@dataclass(frozen=True, kw_only=True)
class BoxCoding(Settings):
    """How a box is written as four offsets from a prior."""

    kind: Literal["center_size", "corner", "corner_size"] = "center_size"
    variance_in_target: bool = False
    """The network predicts offsets that were not divided by the variances."""


@dataclass(frozen=True, kw_only=True)
class Suppression(Settings):
    """How scored priors become detections: threshold, top-k, per-class NMS, keep-top-k."""

    score_threshold: float = 0.01
    """Only scores above this are considered."""
    top_k: int | None = 400
    """Candidates per class that enter NMS. Unset, all."""
    iou_threshold: float = 0.45
    """A box goes if it overlaps a better box of its class by more than this."""
    keep_top_k: int | None = 200
    """Detections kept per image, across classes. Unset, all."""
    clip_first: bool = False
    """Clip boxes to the image before NMS, as torchvision does and Caffe does not."""

    def __post_init__(self) -> None:
        require(0 <= self.iou_threshold <= 1, "iou_threshold must be between 0 and 1.")
        limits = (self.top_k, self.keep_top_k)
        require(all(k is None or k > 0 for k in limits), "top_k and keep_top_k must be positive.")


@dataclass(frozen=True, kw_only=True)
class Matching(Settings):
    """How priors are paired with objects."""

    kind: Literal["per_prediction", "bipartite"] = "per_prediction"
    """`bipartite` gives each object one prior; `per_prediction` adds all that overlap enough."""
    iou_threshold: float = 0.5
    """The least IoU at which `per_prediction` adds a prior."""
    against: Literal["priors", "predictions"] = "priors"
    """Which boxes are compared with the objects."""
    use_difficult: bool = True
    """Train on objects marked difficult."""
    ignore_cross_boundary: bool = False
    """Neither match nor mine a candidate that reaches outside the image."""

    def __post_init__(self) -> None:
        require_within(self, 0, 1, "iou_threshold")


@dataclass(frozen=True, kw_only=True)
class Mining(Settings):
    """Which priors enter the loss."""

    kind: Literal["max_negative", "hard_example", "none"] = "max_negative"
    negative_ratio: float = 3.0
    """`max_negative`: negatives taken per positive."""
    negative_iou: float = 0.5
    """`max_negative`: only a prior whose best IoU is below this can be a negative."""
    min_negatives: int = 16
    """A floor per image, so that one without objects still teaches. 0 is the original."""
    sample_size: int = 64
    """`hard_example`: priors taken per image."""

    def __post_init__(self) -> None:
        require_within(self, 0, 1, "negative_iou")
        require_within(self, 0, math.inf, "negative_ratio", "min_negatives", "sample_size")


@dataclass(frozen=True, kw_only=True)
class MultiBoxLoss(Settings):
    """The paper's loss. Scores use softmax or logistic loss, following the model's activation."""

    kind: Literal["multibox"] = "multibox"
    matching: Matching = Matching()
    mining: Mining = Mining()
    location: Literal["smooth_l1", "l2"] = "smooth_l1"
    location_weight: float = 1.0
    confidence_weight: float = 1.0
    normalization: Literal["valid", "full", "batch_size", "none"] = "valid"
    """Divide by the batch's positives, by all its priors, by its images, or by nothing."""

    def __post_init__(self) -> None:
        require_within(self, 0, math.inf, "location_weight", "confidence_weight")


@dataclass(frozen=True, kw_only=True)
class AlignedLoss(Settings):
    """Task-aligned assignment, quality focal loss and GIoU loss, for models with sigmoid scores."""

    kind: Literal["aligned"] = "aligned"
    top_k: int = 10
    """Priors given to each object."""
    score_power: float = 0.5
    iou_power: float = 3.0
    """Candidates are ranked by score ** score_power × IoU ** iou_power."""
    min_side: float = 12.0
    """An object's candidates are the priors centred in it, once widened to this many pixels."""
    class_weight: float = 2.0
    box_weight: float = 3.0

    def __post_init__(self) -> None:
        require_sensible(
            self.top_k > 0 and self.iou_power > 0, "top_k and iou_power must be positive."
        )
        require_within(self, 0, math.inf, "score_power", "min_side", "class_weight", "box_weight")
