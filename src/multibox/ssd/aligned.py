"""The loss of `nano` and `small`: priors are chosen by how well they already predict an object.

The paper pairs priors with objects by IoU, which leaves a small or thin object with one poor prior.
Here each object takes the priors whose predictions are both confident and accurate (task-aligned
assignment; Feng et al., 2021), and a score is trained to equal its box's IoU (quality focal loss;
Li et al., 2020), so that NMS keeps the best-placed box. Nothing needs mining: the loss of an easy
negative fades by itself.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from multibox.ssd.boxes import generalized_iou, iou, pairwise_iou, to_center_size
from multibox.ssd.coding import decode
from multibox.ssd.priors import Priors
from multibox.ssd.settings import AlignedLoss, BoxCoding
from multibox.ssd.targets import LossSums, Targets

# Objects are ranked a few at a time, so that memory is bounded and the work stays in cache.
_OBJECTS_AT_ONCE = 32


class Assignment(NamedTuple):
    objects: Tensor
    """Int64 `[B, P]`: the object of each prior, or −1."""
    ignored: Tensor
    """Bool `[B, P]`: priors with no object that lie in an ignored region."""


def aligned_loss(
    offsets: Tensor,
    logits: Tensor,
    priors: Priors,
    targets: Targets,
    settings: AlignedLoss,
    *,
    coding: BoxCoding,
    input_size: tuple[int, int],
) -> LossSums:
    """The loss of `offsets [B, P, 4]` and sigmoid `logits [B, P, C]`, which have no background."""
    boxes, logits = decode(offsets, priors, coding), logits.float()
    scores = logits.sigmoid()
    with torch.no_grad():
        objects, ignored = assign(boxes, scores, priors, targets, settings, input_size)
        index = objects.clamp(min=0)
        truth = targets.boxes.take_along_dim(index[..., None], dim=1)
        quality = iou(boxes, truth) * (objects >= 0)  # [B, P]
        labels = targets.labels.take_along_dim(index, dim=1)
        wanted = torch.zeros_like(scores).scatter_(2, labels[..., None], quality[..., None])

    error = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    focal = error * (scores - wanted).square() * (~ignored).float()[..., None]
    location = (1 - generalized_iou(boxes, truth)) * quality
    return LossSums(
        settings.box_weight * location.sum(), settings.class_weight * focal.sum(), quality.sum()
    )


def assign(
    boxes: Tensor,
    scores: Tensor,
    priors: Priors,
    targets: Targets,
    settings: AlignedLoss,
    input_size: tuple[int, int],
) -> Assignment:
    """Give each object its `top_k` best predictions among the priors centred in it.

    A prior that several objects want goes to the one that its prediction overlaps most.

    Args:
        boxes: The decoded predictions, `[B, P, 4]`.
        scores: Their probabilities, `[B, P, C]`.
    """
    center_x, center_y = to_center_size(priors.boxes).T[:2].contiguous()
    # The same order as score ** a × IoU ** b, with the power taken on the smaller tensor.
    confidence = scores.transpose(1, 2).contiguous() ** (settings.score_power / settings.iou_power)
    # One coordinate after the other in memory, which is how IoU reads them.
    boxes = boxes.transpose(1, 2).contiguous().transpose(1, 2)
    images = torch.arange(len(boxes), device=boxes.device)[:, None]
    count = min(settings.top_k, len(center_x))

    crowded = torch.zeros_like(boxes[..., 0])
    picks, overlaps = [], []
    for part in map(
        Targets._make, zip(*(t.split(_OBJECTS_AT_ONCE, 1) for t in targets), strict=True)
    ):
        x, y, width, height = to_center_size(part.boxes)[..., None].unbind(-2)  # [B, G, 1]
        # An object smaller than a cell may hold no centre at all, so it counts as a little larger.
        margin_x = width.clamp(min=settings.min_side / input_size[0]) / 2 - (center_x - x).abs_()
        margin_y = height.clamp(min=settings.min_side / input_size[1]) / 2 - (center_y - y).abs_()
        inside = margin_x.minimum(margin_y).sign_().relu_()  # [B, G, P]
        crowded += (part.ignored.float()[:, None] @ inside)[:, 0]

        overlap = pairwise_iou(part.boxes, boxes)
        merit = (overlap * confidence[images, part.labels]).add_(1e-9).mul_(inside)
        best, picked = merit.topk(count, dim=2, sorted=False)
        picks.append(picked)
        overlaps.append(overlap.gather(2, picked).where((best > 0) & part.valid[..., None], -1))

    picked, overlap = (torch.cat(each, 1).flatten(1) for each in (picks, overlaps))  # [B, G × K]
    highest = torch.zeros_like(crowded).scatter_reduce_(1, picked, overlap, "amax")
    claimant = torch.arange(picked.shape[1], device=picked.device) // count
    winner = claimant.where(overlap == highest.gather(1, picked), -1)
    objects = torch.full_like(crowded, -1, dtype=torch.int64).scatter_reduce_(
        1, picked, winner, "amax"
    )
    return Assignment(objects, (crowded > 0) & (objects < 0))
