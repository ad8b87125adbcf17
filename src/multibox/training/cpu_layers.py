"""Layers whose gradients are slow or wrong on the CPU, and their replacements.

oneDNN has fast kernels for every depthwise forward pass, but backwards only for 3×3 filters, and in
bfloat16 only at stride 1. The other cases take 10 to 100 times as long, which is half of a
MobileNet's training step. Both gradients are rewritten here as the fast cases.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.grad import conv2d_weight

_TIMM_SQUEEZE = "timm.models._efficientnet_blocks.SqueezeExcite"


def adapt_to_cpu(network: nn.Module) -> None:
    """Switch such layers over, in place. Their weights and what they compute stay as they are."""
    for layer in network.modules():
        if type(layer) is nn.AdaptiveAvgPool2d and layer.output_size == 1:
            layer.forward = _average  # type: ignore[assignment]
        if f"{type(layer).__module__}.{type(layer).__name__}" == _TIMM_SQUEEZE:
            layer.forward = partial(_squeeze_and_excite, layer)
        if type(layer) is not nn.Conv2d or max(layer.kernel_size) == 1:
            continue
        is_depthwise = (
            layer.groups == layer.in_channels == layer.out_channels > 1
            and layer.dilation == (1, 1)
            and layer.padding_mode == "zeros"
            and layer.padding == tuple(side // 2 for side in layer.kernel_size)
            and all(side % 2 for side in layer.kernel_size)
        )
        if not is_depthwise:
            layer.__class__ = _GuardedConv2d
        elif max(layer.kernel_size) > 3 or max(layer.stride) > 1:
            layer.__class__ = _DepthwiseConv2d


def _average(maps: Tensor) -> Tensor:
    """Global pooling with a channels-last gradient. Adding torch's to another is far slower."""
    return maps.permute(0, 2, 3, 1).mean(dim=(1, 2))[:, :, None, None]


def _squeeze_and_excite(layer: Any, maps: Tensor) -> Tensor:
    return maps * layer.gate(layer.conv_expand(layer.act1(layer.conv_reduce(_average(maps)))))


class _GuardedConv2d(nn.Conv2d):
    """In bfloat16, oneDNN can leave garbage as the gradient of taps that only ever meet padding."""

    def forward(self, images: Tensor) -> Tensor:
        reach = max(self.kernel_size) // 2 * max(self.dilation)
        if min(images.shape[2:]) > reach:
            return super().forward(images)
        with torch.autocast("cpu", enabled=False):
            return super().forward(images.to(self.weight.dtype)).to(images.dtype)


class _DepthwiseConv2d(nn.Conv2d):
    def forward(self, images: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            images = images.to(torch.get_autocast_dtype("cpu"))
        maps = _Depthwise.apply(images, self.weight.to(images.dtype), self.stride)
        return maps if self.bias is None else maps + self.bias.to(maps.dtype)[:, None, None]


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, stride: tuple[int, int]) -> Tensor:
        context.save_for_backward(images, weight)
        context.stride = stride
        return _convolve(images, weight, stride)

    @staticmethod
    def backward(context: Any, slope: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        images, weight = context.saved_tensors
        wants_images, wants_weight, _ = context.needs_input_grad
        return (
            _images_gradient(slope, images, weight, context.stride) if wants_images else None,
            _weight_gradient(slope, images, weight, context.stride) if wants_weight else None,
            None,
        )


def _convolve(images: Tensor, weight: Tensor, stride: tuple[int, int]) -> Tensor:
    padding = (weight.shape[2] // 2, weight.shape[3] // 2)
    return functional.conv2d(images, weight, None, stride, padding, groups=len(weight))


def _images_gradient(
    slope: Tensor, images: Tensor, weight: Tensor, stride: tuple[int, int]
) -> Tensor:
    """A forward pass with the filter turned around, over the slope spread out with zeros."""
    if stride != (1, 1):
        spread = torch.zeros_like(images)
        spread[:, :, :: stride[0], :: stride[1]] = slope
        slope = spread
    return _convolve(slope, weight.flip(2, 3), (1, 1))


def _weight_gradient(
    slope: Tensor, images: Tensor, weight: Tensor, stride: tuple[int, int]
) -> Tensor:
    """The gradient of each 3×3 piece of the filter, from a shifted view of the images."""
    channels, _, height, width = weight.shape
    if (height, width) == (3, 3):
        return conv2d_weight(images, weight.shape, slope, stride, 1, groups=channels)
    padded = functional.pad(images, (width // 2, width // 2 + 2, height // 2, height // 2 + 2))
    rows, columns = ((slope.shape[2 + axis] - 1) * stride[axis] + 3 for axis in (0, 1))
    gradient = weight.new_empty(channels, 1, height + 2, width + 2)
    for top in range(0, height, 3):
        for left in range(0, width, 3):
            shifted = padded[:, :, top : top + rows, left : left + columns]
            gradient[:, :, top : top + 3, left : left + 3] = conv2d_weight(
                shifted.contiguous(memory_format=torch.channels_last),
                (channels, 1, 3, 3),
                slope,
                stride,
                groups=channels,
            )
    return gradient[:, :, :height, :width]
