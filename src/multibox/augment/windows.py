"""Which part of each image to show. Expansion, cropping and zoom compose into one window.

A window is an xyxy box in fractions of its image. It may reach outside the image, which is all that
expansion is: the paper's 4× canvas is never built.
"""

import math

import torch
from torch import Tensor

from multibox.augment.dice import Dice
from multibox.augment.settings import Augmentation, CropSampler, Expansion
from multibox.ssd.boxes import area, iou, share_covered
from multibox.ssd.targets import Targets


def draw_windows(targets: Targets, settings: Augmentation, dice: Dice) -> Tensor:
    """One window per image, `[B, 4]`."""
    window = _expand(settings.expansion, dice)
    if settings.samplers:
        on_canvas = seen_from(window[:, None], targets.boxes)
        crop = sample_crops(on_canvas, targets.valid | targets.ignored, settings.samplers, dice)
        window = placed_in(window, crop)
    zoom = (dice.uniform(-1, 1, (1,)) * math.log(settings.zoom)).exp()
    return placed_in(window, _anywhere(zoom.expand(-1, 2), dice))


def seen_from(window: Tensor, boxes: Tensor) -> Tensor:
    """`boxes` in fractions of `window`."""
    origin, size = _origin_and_size(window)
    return (boxes - origin) / size


def placed_in(window: Tensor, boxes: Tensor) -> Tensor:
    """The inverse of `seen_from`."""
    origin, size = _origin_and_size(window)
    return origin + boxes * size


def crop_targets(targets: Targets, window: Tensor, settings: Augmentation) -> Targets:
    """The objects as `window` `[B, 4]` shows them: clipped, and dropped if too little is left."""
    whole = seen_from(window[:, None], targets.boxes)
    clipped = whole.clamp(0, 1)
    visible = area(clipped) > 0
    if settings.emit == "center":
        center = (whole[..., :2] + whole[..., 2:]) / 2
        emitted = ((center >= 0) & (center <= 1)).all(dim=-1)
    else:
        emitted = area(clipped) > settings.emit_overlap * area(whole)
    valid = targets.valid & emitted & visible
    return Targets(clipped, targets.labels, valid, targets.ignored & visible)


def sample_crops(
    boxes: Tensor, present: Tensor, samplers: tuple[CropSampler, ...], dice: Dice
) -> Tensor:
    """Run every trial of every sampler at once, and pick one accepted crop per image.

    Args:
        boxes: `[B, G, 4]`.
        present: Bool `[B, G]`, false for padding.

    Returns:
        `[B, 4]`; the whole image where no trial was accepted.
    """
    trials = [draw_trials(sampler, dice) for sampler in samplers]
    accepted = [
        accept_trials(crops, boxes, present, sampler)
        for crops, sampler in zip(trials, samplers, strict=True)
    ]
    crops, eligible = torch.cat(trials, dim=1), torch.cat(accepted, dim=1)  # [B, T, 4], [B, T]
    # The highest of independent draws is a uniform choice among the eligible.
    lottery = dice.uniform(shape=(crops.shape[1],)).where(eligible, -1)
    picked = crops.take_along_dim(lottery.argmax(dim=1)[:, None, None], dim=1)[:, 0]
    whole = torch.cat([torch.zeros_like(picked[:, :2]), torch.ones_like(picked[:, 2:])], dim=1)
    return picked.where(eligible.any(dim=1, keepdim=True), whole)


def draw_trials(sampler: CropSampler, dice: Dice) -> Tensor:
    """`[B, max_trials, 4]`: crops that lie inside the image."""
    scale = dice.uniform(*sampler.scale, (sampler.max_trials,))
    aspect = dice.uniform(*sampler.aspect_ratio, (sampler.max_trials,))
    stretch = aspect.clamp(scale**2, scale**-2).sqrt()
    return _anywhere(torch.stack([scale * stretch, scale / stretch], dim=-1), dice)


def accept_trials(crops: Tensor, boxes: Tensor, present: Tensor, sampler: CropSampler) -> Tensor:
    """Bool `[B, T]`: the first `max_samples` crops for which some object meets the bounds."""
    if sampler.measure is None:
        meets = torch.ones_like(crops[..., 0], dtype=torch.bool)
    else:
        crop, box = crops[:, :, None], boxes[:, None]
        if sampler.measure == "iou":
            measured = iou(crop, box)
        else:
            pair = (crop, box) if sampler.measure == "crop_coverage" else (box, crop)
            measured = share_covered(*pair)
        low, high = sampler.bounds
        meets = ((measured >= low) & (measured <= high) & present[:, None]).any(dim=2)
    if sampler.max_samples is None:
        return meets
    return meets & (meets.cumsum(dim=1) <= sampler.max_samples)


def _expand(expansion: Expansion, dice: Dice) -> Tensor:
    chosen = dice.chance(expansion.probability)
    ratio = dice.uniform(1, expansion.max_ratio).where(chosen, 1)
    return _anywhere(ratio[:, None].expand(-1, 2), dice)


def _anywhere(size: Tensor, dice: Dice) -> Tensor:
    """Windows of `size` `[B, ..., 2]`: inside the image if smaller, and around it if larger."""
    origin = (1 - size) * dice.uniform(shape=tuple(size.shape[1:]))
    return torch.cat([origin, origin + size], dim=-1)


def _origin_and_size(window: Tensor) -> tuple[Tensor, Tensor]:
    origin, size = window[..., :2], window[..., 2:] - window[..., :2]
    return torch.cat([origin, origin], dim=-1), torch.cat([size, size], dim=-1)
