"""Box geometry. Functions broadcast over leading axes; the last axis holds the four numbers."""

import torch
from torch import Tensor

_TINY = 1e-12


def to_center_size(xyxy: Tensor) -> Tensor:
    """Corners to `(cx, cy, w, h)`."""
    low, high = xyxy[..., :2], xyxy[..., 2:]
    return torch.cat([(low + high) / 2, high - low], dim=-1)


def to_corners(cxcywh: Tensor) -> Tensor:
    """`(cx, cy, w, h)` to corners."""
    center, half = cxcywh[..., :2], cxcywh[..., 2:] / 2
    return torch.cat([center - half, center + half], dim=-1)


def area(boxes: Tensor) -> Tensor:
    """Zero for an inverted box."""
    x1, y1, x2, y2 = boxes.unbind(-1)
    return (x2 - x1).clamp(min=0) * (y2 - y1).clamp(min=0)


def intersection(first: Tensor, second: Tensor) -> Tensor:
    """The area that two boxes share."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = first.unbind(-1), second.unbind(-1)
    width = (torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)).clamp(min=0)
    height = (torch.minimum(ay2, by2) - torch.maximum(ay1, by1)).clamp(min=0)
    return width * height


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union; zero where neither box has an area."""
    shared = intersection(first, second)
    return shared / (area(first) + area(second) - shared).clamp(min=_TINY)


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """The IoU of each of `[..., N, 4]` with each of `[..., M, 4]`, as `[..., N, M]`."""
    return iou(first[..., :, None, :], second[..., None, :, :])


def generalized_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU less the share of the enclosing box that is empty, so disjoint boxes have a slope."""
    shared = intersection(first, second)
    union = (area(first) + area(second) - shared).clamp(min=_TINY)
    span = torch.maximum(first[..., 2:], second[..., 2:])
    span = span - torch.minimum(first[..., :2], second[..., :2])
    enclosing = (span[..., 0] * span[..., 1]).clamp(min=_TINY)
    return shared / union - (enclosing - union) / enclosing
