"""Box geometry. Functions broadcast over leading axes; the last axis holds the four numbers.

The measures of overlap take tensors or NumPy arrays, and import no torch: scoring and tiling use
them too.
"""

from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

Array = TypeVar("Array", "Tensor", "ndarray")

_TINY = 1e-12


def area(boxes: Array) -> Array:
    """Zero for an inverted box."""
    x1, y1, x2, y2 = _coordinates(boxes)
    return (x2 - x1).clip(min=0) * (y2 - y1).clip(min=0)


def intersection(first: Array, second: Array) -> Array:
    """The area that two boxes share."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = _coordinates(first), _coordinates(second)
    width = ax2.clip(max=bx2) - ax1.clip(min=bx1)
    height = ay2.clip(max=by2) - ay1.clip(min=by1)
    return width.clip(min=0) * height.clip(min=0)


def iou(first: Array, second: Array) -> Array:
    """Intersection over union; zero where neither box has an area."""
    shared = intersection(first, second)
    return shared / (area(first) + area(second) - shared).clip(min=_TINY)


def pairwise_iou(first: Array, second: Array) -> Array:
    """The IoU of each of `[..., N, 4]` with each of `[..., M, 4]`, as `[..., N, M]`."""
    return iou(first[..., :, None, :], second[..., None, :, :])


def share_covered(boxes: Array, cover: Array) -> Array:
    """How much of each box's own area lies in `cover`."""
    return intersection(boxes, cover) / area(boxes).clip(min=_TINY)


def generalized_iou(first: Array, second: Array) -> Array:
    """IoU less the share of the enclosing box that is empty, so disjoint boxes have a slope."""
    shared = intersection(first, second)
    union = (area(first) + area(second) - shared).clip(min=_TINY)
    span = first[..., 2:].clip(min=second[..., 2:]) - first[..., :2].clip(max=second[..., :2])
    enclosing = (span[..., 0] * span[..., 1]).clip(min=_TINY)
    return shared / union - (enclosing - union) / enclosing


def to_center_size(xyxy: "Tensor") -> "Tensor":
    """Corners to `(cx, cy, w, h)`."""
    low, high = xyxy[..., :2], xyxy[..., 2:]
    return _joined((low + high) / 2, high - low)


def to_corners(cxcywh: "Tensor") -> "Tensor":
    """`(cx, cy, w, h)` to corners."""
    center, half = cxcywh[..., :2], cxcywh[..., 2:] / 2
    return _joined(center - half, center + half)


def _coordinates(boxes: Array) -> list[Array]:
    return [boxes[..., index] for index in range(4)]


def _joined(first: "Tensor", second: "Tensor") -> "Tensor":
    import torch

    return torch.cat([first, second], dim=-1)
