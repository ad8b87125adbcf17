"""From scored priors to detections: threshold, top-k, per-class suppression, keep-top-k.

Whether a box survives depends only on better boxes. So the best few candidates can be settled
without looking at the rest, and both routes here stop once enough of them have survived.
"""

import torch
from torch import Tensor
from torch.nn import functional

from multibox.ssd.boxes import pairwise_iou
from multibox.ssd.coding import decode
from multibox.ssd.priors import Priors
from multibox.ssd.settings import Activation, BoxCoding, Suppression


def nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, labels: Tensor | None = None
) -> Tensor:
    """Greedy non-maximum suppression: drop each box that overlaps a better, surviving one.

    Args:
        boxes: `[N, 4]`, xyxy in any unit.
        scores: `[N]`. Of two equal scores, the earlier counts as better.
        iou_threshold: A box goes if its IoU with a survivor is above this.
        labels: Int64 `[N]`. If given, only boxes with the same label compete.

    Returns:
        The indices of the survivors, best first.
    """
    # Importing torchvision takes a second, which converting a Caffe model need not pay.
    from torchvision.ops import nms as greedy

    boxes = boxes.double()
    if labels is not None and len(boxes):
        # Each class moves to a region of its own; in float64 that leaves its overlaps as they were.
        reach = boxes.nan_to_num(0, 0, 0).abs().max().ceil()
        boxes = boxes + labels[:, None] * (2 * reach + 1)
    return greedy(boxes, scores.double(), iou_threshold)


def class_scores(logits: Tensor, activation: Activation, has_background: bool) -> Tensor:
    """Logits `[..., C]` as float32 probabilities of the real classes."""
    scores = logits.float().softmax(-1) if activation == "softmax" else logits.float().sigmoid()
    return scores[..., 1:] if has_background else scores


def most_detections(suppression: Suppression, priors: int, classes: int) -> int:
    """`K`, the number of detections that one image can yield."""
    candidates = classes * min(suppression.top_k or priors, priors)
    return min(suppression.keep_top_k or candidates, candidates)


@torch.no_grad()
def detect(
    offsets: Tensor,
    logits: Tensor,
    priors: Priors,
    *,
    coding: BoxCoding,
    activation: Activation,
    has_background: bool,
    suppression: Suppression,
) -> tuple[Tensor, Tensor, Tensor]:
    """Turn a network's `offsets [B, P, 4]` and `logits [B, P, C]` into detections.

    Returns:
        `boxes [B, K, 4]`, xyxy in fractions of the input and unclipped unless `clip_first` is set;
        `scores [B, K]`, descending, with ties in order of class and then of prior; and int64
        `labels [B, K]`, counted from 0 without background. Unused rows are 0 in all three.
    """
    all_scores = class_scores(logits, activation, has_background)
    images, prior_count, classes = all_scores.shape
    limit = most_detections(suppression, prior_count, classes)
    best_boxes = all_scores.new_zeros(images, limit, 4)
    best_scores = all_scores.new_zeros(images, limit)
    best_labels = torch.zeros_like(best_scores, dtype=torch.int64)
    for image, by_prior in enumerate(all_scores):
        labels, places = (by_prior > suppression.score_threshold).T.nonzero().unbind(1)
        scores, order = by_prior[places, labels].sort(descending=True, stable=True)
        in_top_k = _in_top_k(labels[order], suppression)
        scores, order = scores[in_top_k], order[in_top_k]
        count = 4 * limit
        while True:
            best = order[:count]
            boxes = _boxes_at(places[best], offsets[image, places[best]], priors, coding)
            boxes = boxes.clamp(0, 1) if suppression.clip_first else boxes
            kept = nms(boxes, scores[:count], suppression.iou_threshold, labels[best])[:limit]
            if len(kept) == limit or count >= len(order):
                break
            count *= 4
        best_boxes[image, : len(kept)] = boxes[kept]
        best_scores[image, : len(kept)] = scores[kept]
        best_labels[image, : len(kept)] = labels[best[kept]]
    return best_boxes, best_scores, best_labels


@torch.no_grad()
def detect_fixed(
    offsets: Tensor,
    scores: Tensor,
    priors: Priors,
    *,
    coding: BoxCoding,
    suppression: Suppression,
    threshold: Tensor,
    candidates: int = 1024,
    rounds: int = 12,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`detect` with fixed shapes and no read back to the host, so that a CUDA graph can hold it.

    It takes `class_scores` in place of logits and the score threshold as a tensor, looks at each
    image's best `candidates`, and follows chains of overlapping boxes up to `rounds` long.

    Returns:
        What `detect` returns, and bool `[B]`: true where that was enough for the exact answer.
    """
    _, prior_count, classes = scores.shape
    limit = most_detections(suppression, prior_count, classes)
    flat = scores.transpose(1, 2).flatten(1)
    count = min(candidates, flat.shape[1])
    # `topk` leaves ties in any order. Floats from 0 up sort as their bits do, so the index can
    # ride below them in one integer.
    index = torch.arange(flat.shape[1], device=flat.device)
    order = (flat.view(torch.int32).long() * 2**32 - index).topk(count).indices
    scores, labels, places = flat.gather(1, order), order // prior_count, order % prior_count
    boxes = _boxes_at(
        places, offsets.gather(1, places[..., None].expand(-1, -1, 4)), priors, coding
    )
    boxes = boxes.clamp(0, 1) if suppression.clip_first else boxes

    eligible = (scores > threshold) & _in_top_k(labels, suppression)
    same_class = labels[:, :, None] == labels[:, None, :]
    beats = ((pairwise_iou(boxes, boxes) > suppression.iou_threshold) & same_class).triu(1).float()
    # Greedy NMS is the one fixed point of "keep what no kept box beats".
    kept = before = eligible
    for _ in range(rounds):
        before, kept = kept, eligible & ((kept[:, None].float() @ beats)[:, 0] == 0)
    saw_enough = (kept.sum(1) >= limit) | ((flat > threshold).sum(1) <= count)
    is_exact = (kept == before).all(1) & saw_enough

    first = kept.int().argsort(dim=1, descending=True, stable=True)[:, :limit]
    unused, padding = ~kept.gather(1, first), (0, max(0, limit - count))
    boxes = boxes.gather(1, first[..., None].expand(-1, -1, 4)).masked_fill(unused[..., None], 0)
    return (
        functional.pad(boxes, (0, 0, *padding)),
        functional.pad(scores.gather(1, first).masked_fill(unused, 0), padding),
        functional.pad(labels.gather(1, first).masked_fill(unused, 0), padding),
        is_exact,
    )


def _boxes_at(places: Tensor, offsets: Tensor, priors: Priors, coding: BoxCoding) -> Tensor:
    return decode(offsets, Priors(priors.boxes[places], priors.variances[places]), coding)


def _in_top_k(labels: Tensor, suppression: Suppression) -> Tensor:
    """Of `labels [..., N]`, best first, those among the first `top_k` of their class."""
    grouped, order = labels.sort(stable=True)
    position = torch.arange(labels.shape[-1], device=labels.device)
    rank = position - torch.searchsorted(grouped, grouped)
    is_early = rank < (suppression.top_k or labels.shape[-1])
    return torch.zeros_like(is_early).scatter(-1, order, is_early)
