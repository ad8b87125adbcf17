"""Resampling. Windows are upright, so each axis is a weighted sum of a few source lines."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from multibox.augment.settings import Interpolation

_TAPS = {"nearest": 2, "linear": 2, "cubic": 4, "area": 8, "lanczos": 8}


class Taps(NamedTuple):
    """For each of `N` output lines of each image, `T` source lines and their weights."""

    indices: Tensor
    """Int64 `[B, N, T]`."""
    weights: Tensor
    """Float `[B, N, T]`."""


def make_taps(
    positions: Tensor,
    spacing: Tensor,
    length: Tensor,
    modes: tuple[Interpolation, ...],
    choice: Tensor,
) -> Taps:
    """Interpolate as OpenCV does, repeating the edge.

    Args:
        positions: `[B, N]`, the centres of the output lines in fractions of the source.
        spacing: `[B]`, the distance between them.
        length: `[B]`, the source's size in pixels.
        choice: `[B]`, an index into `modes`.
    """
    count = max(_TAPS[mode] for mode in modes)
    length = length[:, None, None]
    center = positions[..., None] * length - 0.5
    lines = center.floor() + torch.arange(1 - count // 2, 1 + count // 2, device=center.device)
    weights = torch.zeros_like(lines)
    for index, mode in enumerate(modes):
        kernel = _kernel(mode, lines - center, spacing[:, None, None] * length)
        weights = kernel.where((choice == index)[:, None, None], weights)
    indices = lines.clamp(min=0).minimum(length - 1).long()
    return Taps(indices, weights / weights.sum(dim=-1, keepdim=True))


def warp(images: Tensor, across: Taps, down: Taps) -> Tensor:
    """Resample `[B, 3, H, W]` to float `[B, 3, len(down), len(across)]`.

    It is quickest on images whose columns are contiguous, which is how the cache keeps them.
    """
    columns = _blend_rows(images.transpose(2, 3).float(), across)
    return _blend_rows(columns.transpose(2, 3), down)


def _blend_rows(planes: Tensor, taps: Taps) -> Tensor:
    batch, channels, height, width = planes.shape
    starts = torch.arange(batch * channels, device=planes.device).view(batch, channels, 1, 1)
    indices = taps.indices[:, None] + starts * height
    weights = taps.weights[:, None].expand_as(indices)
    # An embedding bag is a weighted sum of rows in one kernel, with nothing stored in between.
    blended = functional.embedding_bag(
        indices.flatten(0, 2),
        planes.contiguous().view(-1, width),
        per_sample_weights=weights.flatten(0, 2).contiguous(),
        mode="sum",
    )
    return blended.view(batch, channels, -1, width)


def _kernel(mode: Interpolation, offset: Tensor, footprint: Tensor) -> Tensor:
    """The weight of a source line `offset` pixels from an output line `footprint` pixels wide."""
    distance = offset.abs()
    if mode == "nearest":
        return (offset - 1e-4).abs().le(0.5).float()
    if mode == "linear":
        return (1 - distance).clamp(min=0)
    if mode == "area":
        return (
            (offset + 0.5).minimum(footprint / 2) - (offset - 0.5).maximum(-footprint / 2)
        ).relu()
    if mode == "lanczos":
        # On CUDA, `sinc` is compiled at its first call, by a library that not every system finds.
        angle = math.pi * distance.clamp(min=1e-6)
        return 4 * angle.sin() * (angle / 4).sin() / angle**2
    # Keys' cubic with a = −0.75.
    near = (1.25 * distance - 2.25) * distance**2 + 1
    far = -0.75 * (distance - 1) * (distance - 2) ** 2
    return near.where(distance <= 1, far * (distance < 2))
