"""Boxes as offsets from priors. `encode` and `decode` are each other's inverse."""

import math

import torch
from torch import Tensor

from multibox.ssd.boxes import to_center_size, to_corners
from multibox.ssd.priors import Priors
from multibox.ssd.settings import BoxCoding

# An untrained head can ask for a size that overflows `exp`. No real box is 62 times its prior.
MAX_LOG_GROWTH = math.log(1000 / 16)


def encode(boxes: Tensor, priors: Priors, coding: BoxCoding) -> Tensor:
    """The offsets `[..., P, 4]` that a network should predict for `boxes` `[..., P, 4]`."""
    center, size = to_center_size(priors.boxes).chunk(2, dim=-1)
    if coding.kind == "center_size":
        box_center, box_size = to_center_size(boxes).chunk(2, dim=-1)
        # The floor keeps padding, which has no size, from putting an infinity into a masked sum.
        growth = (box_size / size).clamp(min=1e-9).log()
        offsets = torch.cat([(box_center - center) / size, growth], dim=-1)
    elif coding.kind == "corner_size":
        offsets = (boxes - priors.boxes) / torch.cat([size, size], dim=-1)
    else:
        offsets = boxes - priors.boxes
    return offsets if coding.variance_in_target else offsets / priors.variances


def decode(offsets: Tensor, priors: Priors, coding: BoxCoding) -> Tensor:
    """The boxes `[..., P, 4]` that `offsets` stand for: float32, and not clipped."""
    offsets = offsets.float() if coding.variance_in_target else offsets.float() * priors.variances
    center, size = to_center_size(priors.boxes).chunk(2, dim=-1)
    if coding.kind == "center_size":
        shift, growth = offsets[..., :2], offsets[..., 2:].clamp(max=MAX_LOG_GROWTH)
        return to_corners(torch.cat([center + shift * size, growth.exp() * size], dim=-1))
    if coding.kind == "corner_size":
        return priors.boxes + offsets * torch.cat([size, size], dim=-1)
    return priors.boxes + offsets
