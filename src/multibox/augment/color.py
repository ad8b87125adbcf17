"""Photometric distortion, on float RGB `[B, 3, H, W]` from 0 to 255."""

import torch
from torch import Tensor

from multibox.augment.dice import Dice
from multibox.augment.settings import Distortion


def distort(pixels: Tensor, settings: Distortion, dice: Dice) -> Tensor:
    """Brightness; then contrast either before or after saturation and hue; then channel order.

    `pixels` is overwritten: these are the largest tensors of augmentation.
    """

    def draw(probability: float, low: float, high: float, neutral: float) -> Tensor:
        return dice.uniform(low, high).where(dice.chance(probability), neutral)[:, None, None, None]

    brightness = draw(settings.brightness_probability, -settings.brightness, settings.brightness, 0)
    contrast = draw(settings.contrast_probability, *settings.contrast, 1)
    saturation = draw(settings.saturation_probability, *settings.saturation, 1)
    hue = draw(settings.hue_probability, -settings.hue, settings.hue, 0)
    contrast_first = dice.chance(0.5)[:, None, None, None]

    pixels = pixels.add_(brightness).clamp_(0, 255)
    if settings.saturation_probability or settings.hue_probability:
        pixels = pixels.mul_(contrast.where(contrast_first, 1)).clamp_(max=255)
        contrast = contrast.where(~contrast_first, 1)
    if settings.saturation_probability:
        pixels = scale_saturation(pixels, saturation)
    if settings.hue_probability:
        pixels = turn_hue(pixels, hue)
    pixels = pixels.mul_(contrast).clamp_(max=255)
    if settings.shuffle_probability:
        shuffled = dice.chance(settings.shuffle_probability)[:, None]
        order = (dice.uniform(shape=(3,)) * shuffled).argsort(dim=1, stable=True)
        pixels = pixels.take_along_dim(order[:, :, None, None], dim=1)
    return pixels


def scale_saturation(pixels: Tensor, factor: Tensor) -> Tensor:
    """Multiply HSV saturation, up to 1. That moves each channel away from the brightest one."""
    value, chroma = _value_and_chroma(pixels)
    return torch.lerp(value, pixels, (value / chroma).minimum(factor))


def turn_hue(pixels: Tensor, degrees: Tensor) -> Tensor:
    """Add to HSV hue, wrapping around."""
    value, chroma = _value_and_chroma(pixels)
    red, green, blue = pixels.split(1, dim=1)
    # Hue is in sixths of a turn, with red at 0, green at 2 and blue at 4.
    hue = (4 + (red - green) / chroma).where(blue > green, 2 + (blue - red) / chroma)
    hue = ((green - blue) / chroma).where(red == value, hue) + degrees / 60
    # A channel is at its brightest within one sixth of its own hue, and darkest beyond two.
    turns = (hue - torch.arange(0, 6, 2, device=hue.device).view(3, 1, 1)) / 6
    sixths = turns.sub_(turns.round()).abs_().mul_(6)
    return value - sixths.sub_(1).clamp_(0, 1).mul_(chroma)


def _value_and_chroma(pixels: Tensor) -> tuple[Tensor, Tensor]:
    red, green, blue = pixels.split(1, dim=1)
    value = red.maximum(green).maximum(blue)
    return value, (value - red.minimum(green).minimum(blue)).clamp_(min=1e-6)
