"""Matching: which prior answers for which object (section 2.2 of the paper).

Every (prior, object) pair gets one integer, its *rank*: the larger, the better the pair. Higher
IoU comes first, then the lower prior index, then the lower object index, which are Caffe's rules
for ties. No two pairs share a rank, so "the best pair" is always a plain maximum.

No shape depends on a value and nothing is read back from a GPU, so a CUDA graph can hold it all.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from multibox.ssd.boxes import area, intersection, pairwise_iou
from multibox.ssd.settings import Matching
from multibox.ssd.targets import Targets

SHORTLIST = 128
"""The most priors that an object keeps in view during bipartite matching."""
PAIRS_AT_ONCE_CPU = 2**18
PAIRS_AT_ONCE_GPU = 2**25
"""Objects are compared in groups, so memory is bounded. A CPU's group stays in its cache."""

# A rank holds the bits of a float32 IoU, which sort as the IoU does, above 32 bits for ties.
_TIES = 2**32
# Caffe does not count a pair with an IoU of 1e-6 or less. This is the highest rank of those.
_NO_PAIR = (struct.unpack("i", struct.pack("f", 1e-6))[0] + 1) * _TIES - 1


class Matches(NamedTuple):
    """What matching found out about each prior. All fields are `[B, P]`."""

    positive: Tensor
    """Bool: the prior has an object to predict."""
    objects: Tensor
    """Int64: that object's row in the targets. Elsewhere it is some row, to be masked out."""
    best_iou: Tensor
    """Float: the prior's highest IoU with any object."""
    outside: Tensor
    """Bool: set aside by `ignore_cross_boundary`."""
    on_ignored: Tensor
    """Bool: half or more of it lies in an ignored region, so it may not be called background."""


@torch.no_grad()
def match(candidates: Tensor, targets: Targets, settings: Matching) -> Matches:
    """Pair priors with objects: first one prior for each object, then all that overlap enough.

    Args:
        candidates: The boxes that stand for the priors: the priors themselves, `[P, 4]`, or the
            predictions decoded from them, `[B, P, 4]`.
        targets: The objects. An image with none has no positives.
        settings: Its `kind`, `iou_threshold` and `ignore_cross_boundary` apply here.
    """
    batch, count = targets.valid.shape
    outside = ((candidates < 0) | (candidates > 1)).any(dim=-1) & settings.ignore_cross_boundary
    on_ignored = on_ignored_regions(candidates, targets)
    # An empty box overlaps nothing, which takes padding and boxes set aside out of the contest.
    objects = torch.where(targets.valid[..., None], targets.boxes.float(), 0)
    candidates = _planar(torch.where(outside[..., None], 0, candidates.float()))

    favourite, shortlist = _survey(candidates, objects)
    best_iou = (favourite // _TIES).int().view(torch.float32)
    pair = _bipartite(candidates, objects, shortlist)
    if settings.kind == "per_prediction":
        joins = (pair == _NO_PAIR) & (best_iou >= settings.iou_threshold)
        pair = torch.where(joins, favourite, pair)
    return Matches(
        positive=pair > _NO_PAIR,
        objects=(_TIES - 1 - pair % _TIES) % count,
        best_iou=best_iou,
        outside=outside.expand(batch, -1),
        on_ignored=on_ignored,
    )


def on_ignored_regions(boxes: Tensor, targets: Targets) -> Tensor:
    """Bool `[B, P]`: which of `[P, 4]` or `[B, P, 4]` have half their area in one ignored region.

    IoU would not do: a box on one person is tiny beside the crowd that the person stands in.
    """
    regions = torch.where(targets.ignored[..., None], targets.boxes, 0)
    if regions.is_cpu:  # only here is it free to look, and most batches have no such region
        regions = regions[:, targets.ignored.any(dim=0)]
    boxes = _planar(boxes)
    shared = boxes.new_zeros(len(regions), boxes.shape[-2])
    for rows in _groups(regions, boxes):
        each = intersection(regions[:, rows, None], boxes[..., None, :, :])
        shared = torch.maximum(shared, each.amax(dim=1))
    return (shared > 0) & (shared >= area(boxes) / 2)


class _Shortlist(NamedTuple):
    """Each object's best pairs, `[B, G, K]`."""

    ranks: Tensor
    priors: Tensor


def _bipartite(candidates: Tensor, objects: Tensor, shortlist: _Shortlist) -> Tensor:
    """Greedy one-to-one matching. Returns each prior's pair as a rank, `[B, P]`, or `_NO_PAIR`.

    Caffe takes the best pair whose prior and object are both free, again and again. An auction
    ends in the same pairs and serves all objects at once: each object bids for the best prior
    on which it is not outbid, and each prior keeps its highest bid. After round `n`, Caffe's
    first `n` pairs are final, so one round per object is always enough. A few usually are.
    """
    batch, count, length = shortlist.ranks.shape
    held = shortlist.ranks.new_full((batch, candidates.shape[-2]), _NO_PAIR)
    for done in range(min(count, held.shape[1])):
        # K rounds settle K pairs, and none of those lies deeper than K in its object's list.
        if done and done % length == 0:
            _, shortlist = _survey(candidates, objects, held)
        ranks, priors = shortlist
        to_beat = held.gather(1, priors.flatten(1)).view_as(ranks)
        bids, choice = torch.where(ranks >= to_beat, ranks, 0).max(dim=2, keepdim=True)
        wanted = priors.gather(2, choice)
        before, held = held, held.scatter_reduce(1, wanted[..., 0], bids[..., 0], "amax")
        # Asking whether anything changed would stall a GPU, so it runs every round.
        if held.is_cpu and torch.equal(held, before):
            needs_longer_list = (bids[..., 0] == 0) & (ranks.amin(dim=2) > _NO_PAIR)
            if not needs_longer_list.any():
                break
    return held


def _survey(
    candidates: Tensor, objects: Tensor, held: Tensor | None = None
) -> tuple[Tensor, _Shortlist]:
    """Rank all pairs, or those not outbid by `held`: each prior's best, and each object's best."""
    batch, count, _ = objects.shape
    prior_count, device = candidates.shape[-2], objects.device
    by_prior = _TIES - 1 - count * torch.arange(prior_count, device=device)
    by_object = torch.arange(count, device=device)[:, None]
    favourite = by_prior.new_zeros(batch, prior_count)
    lists = []
    for rows in _groups(objects, candidates):
        bits = pairwise_iou(objects[:, rows], candidates).view(torch.int32)  # [B, rows, P]
        ranks = torch.add(by_prior - by_object[rows], bits, alpha=_TIES)
        if held is not None:
            ranks = torch.where(ranks >= held[:, None], ranks, 0)
        favourite = torch.maximum(favourite, ranks.amax(dim=1))
        lists.append(ranks.topk(min(SHORTLIST, count, prior_count), sorted=False))
    return favourite, _Shortlist(*(torch.cat(part, dim=1) for part in zip(*lists, strict=True)))


def _groups(objects: Tensor, candidates: Tensor) -> Iterator[slice]:
    """Slices of the objects' rows, each small enough to compare with every candidate at once."""
    batch, count, _ = objects.shape
    budget = PAIRS_AT_ONCE_CPU if objects.is_cpu else PAIRS_AT_ONCE_GPU
    size = max(1, budget // (batch * candidates.shape[-2]))
    return (slice(start, start + size) for start in range(0, count, size))


def _planar(boxes: Tensor) -> Tensor:
    """The same boxes, stored one coordinate after another so that arithmetic on them vectorises."""
    return boxes.mT.contiguous().mT
