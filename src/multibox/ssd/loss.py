"""The MultiBox loss, equation 1 of the paper: (confidence + weight × location) / positives."""

import torch
import torch.nn.functional as F
from torch import Tensor

from multibox.ssd.coding import decode, encode
from multibox.ssd.matching import match
from multibox.ssd.mining import mine
from multibox.ssd.priors import Priors
from multibox.ssd.settings import Activation, BoxCoding, MultiBoxLoss
from multibox.ssd.targets import LossSums, Targets


def multibox_loss(
    offsets: Tensor,
    logits: Tensor,
    priors: Priors,
    targets: Targets,
    settings: MultiBoxLoss,
    *,
    coding: BoxCoding,
    activation: Activation,
    has_background: bool,
) -> LossSums:
    """Match, mine and sum the loss of a batch, in float32. Minimise the result's `total`.

    Args:
        offsets: The network's `[B, P, 4]`.
        logits: The network's `[B, P, C]`.
        priors: What the offsets are relative to.
        targets: The objects. Whoever makes them applies `use_difficult`, through `valid`.
        settings: Matching, mining, weighting and normalisation.
        coding: The model's, like `activation` and `has_background`.
    """
    offsets, logits = offsets.float(), logits.float()
    by_prior = settings.matching.against == "priors"
    candidates = priors.boxes if by_prior else decode(offsets.detach(), priors, coding)
    matches = match(candidates, targets, settings.matching)

    boxes = targets.boxes.gather(1, matches.objects[..., None].expand_as(offsets))
    error = offsets - encode(boxes, priors, coding)
    if coding.variance_in_target:
        error = error / priors.variances
    location = _location_loss(torch.where(matches.positive[..., None], error, 0), settings)

    # Background is -1 here. That makes it column 0 if the model has one, and no column if not.
    labels = torch.where(matches.positive, targets.labels.gather(1, matches.objects), -1)
    confidence = _confidence_loss(logits, labels + int(has_background), activation)

    has_objects = targets.valid.any(dim=1)
    positive, negative = mine(confidence, location, matches, has_objects, settings.mining)
    return LossSums(
        location=settings.location_weight * (location * positive).sum(),
        confidence=settings.confidence_weight * (confidence * (positive | negative)).sum(),
        normalizer=_normalizer(positive, settings),
    )


def _location_loss(error: Tensor, settings: MultiBoxLoss) -> Tensor:
    """`[B, P]` from `[B, P, 4]`. Smooth L1 is L2 up to an error of 1 and a straight line beyond."""
    if settings.location == "l2":
        return error.square().sum(dim=2) / 2
    return F.smooth_l1_loss(error, torch.zeros_like(error), reduction="none").sum(dim=2)


def _confidence_loss(logits: Tensor, columns: Tensor, activation: Activation) -> Tensor:
    """The cross-entropy `[B, P]` of each prior, given the column that should be on."""
    if activation == "softmax":
        return -logits.log_softmax(dim=2).gather(2, columns[..., None]).squeeze(2)
    one_hot = columns[..., None] == torch.arange(logits.shape[2], device=logits.device)
    return F.binary_cross_entropy_with_logits(logits, one_hot.float(), reduction="none").sum(dim=2)


def _normalizer(positive: Tensor, settings: MultiBoxLoss) -> Tensor:
    if settings.normalization == "valid":
        return positive.sum(dtype=torch.float32)
    # `none` counts 0, not 1: it stays 0 when parts are added up, and `total` divides by at least 1.
    counts = {"full": positive.numel(), "batch_size": len(positive), "none": 0}
    return positive.new_full((), counts[settings.normalization], dtype=torch.float32)
