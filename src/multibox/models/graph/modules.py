"""The torch module for each kind of layer, in forms that every ONNX runtime reads alike."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from multibox.models.graph import layers


def build_module(layer: layers.Layer, channels: int, *, in_place: bool) -> nn.Module:
    """The module for `layer`, whose first input has `channels` and may be overwritten or not."""
    match layer:
        case layers.Convolution():
            assert layer.channels is not None
            return (nn.ConvTranspose2d if layer.transposed else nn.Conv2d)(
                channels,
                layer.channels,
                layer.kernel,
                stride=layer.stride,
                padding=layer.padding,
                dilation=layer.dilation,
                groups=layer.groups,
                bias=layer.bias,
            )
        case layers.BatchNorm():
            kind = FrozenBatchNorm if layer.frozen else nn.BatchNorm2d
            return kind(channels, layer.epsilon, affine=layer.affine is not None)
        case layers.Activation():
            return _activation(layer, channels, in_place)
        case layers.Pooling():
            return Pooling(layer)
        case layers.Scale():
            return Scale(channels, layer.bias)
        case layers.Normalize():
            return Normalize(layer, channels)
        case layers.Dropout():
            return nn.Dropout(layer.ratio)
        case layers.Power():
            return Power(layer)
        case layers.Shuffle():
            return Shuffle(layer)
        case layers.Slice():
            return Slice(layer)
        case layers.Crop():
            return Crop(layer)
        case layers.Concat():
            return Concat()
        case layers.Elementwise():
            return Elementwise(layer)


def _activation(layer: layers.Activation, channels: int, in_place: bool) -> nn.Module:
    match layer.function:
        case "relu":
            return nn.LeakyReLU(layer.slope) if layer.slope else nn.ReLU(in_place)
        case "relu6":
            return nn.ReLU6(in_place)
        case "elu":
            return nn.ELU(layer.slope)
        case "sigmoid":
            return nn.Sigmoid()
        case "tanh":
            return nn.Tanh()
        case "prelu" | "shared_prelu":
            return nn.PReLU(channels if layer.function == "prelu" else 1)


def _shape(maps: Tensor) -> layers.Shape:
    """Plain integers, which a trace keeps as constants. OpenCV cannot follow shape arithmetic."""
    return layers.Shape(*map(int, maps.shape[1:]))


class FrozenBatchNorm(nn.BatchNorm2d):
    """Keeps its statistics in training. Its scale and shift still learn."""

    def forward(self, maps: Tensor) -> Tensor:
        statistics = self.running_mean, self.running_var
        return F.batch_norm(maps, *statistics, self.weight, self.bias, eps=self.eps)


class Scale(nn.Module):
    def __init__(self, channels: int, bias: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels)) if bias else None

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps * self.weight.view(1, -1, 1, 1)
        return maps if self.bias is None else maps + self.bias.view(1, -1, 1, 1)


class Normalize(Scale):
    def __init__(self, layer: layers.Normalize, channels: int) -> None:
        super().__init__(1 if layer.shared_factor else channels, bias=False)
        self.layer = layer

    def forward(self, maps: Tensor) -> Tensor:
        # Squares of raw-pixel activations overflow float16, hence the cast.
        squares = maps.float().pow(2).sum(1, keepdim=True)
        if self.layer.whole_map:
            # One sum over three axes would be fused by OpenCV 4 into a norm per cell.
            squares = squares.mean((2, 3), keepdim=True) * math.prod(_shape(maps)[1:])
        # A floor and not a sum: the ONNX optimiser takes adding 1e-10 for adding 0, and drops it.
        return super().forward(maps / squares.clamp(min=self.layer.epsilon).sqrt())


class Pooling(nn.Module):
    def __init__(self, layer: layers.Pooling) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, maps: Tensor) -> Tensor:
        kernel, stride, padding = self.layer.kernel, self.layer.stride, self.layer.padding
        sides = _shape(maps)[1:]
        if kernel is None:
            is_max = self.layer.method == "max"
            return F.max_pool2d(maps, sides) if is_max else maps.mean((2, 3), keepdim=True)
        counts = self.layer.shape([_shape(maps)])[1:]
        # How far the last window reaches past the map. Runtimes disagree on the corner cases of
        # rounding up, so it is asked for only where it adds a window.
        beyond = [(counts[i] - 1) * stride[i] + kernel[i] - padding[i] - sides[i] for i in (0, 1)]
        round_up = any(beyond[i] > padding[i] for i in (0, 1))
        if self.layer.method == "max":
            return F.max_pool2d(maps, kernel, stride, padding, ceil_mode=round_up)
        if any(padding):
            bottom, right = (max(0, min(beyond[i], padding[i])) for i in (0, 1))
            maps = F.pad(maps, (padding[1], right, padding[0], bottom))
        return F.avg_pool2d(maps, kernel, stride, ceil_mode=round_up, count_include_pad=False)


class Power(nn.Module):
    def __init__(self, layer: layers.Power) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps * self.layer.scale
        maps = maps + self.layer.shift if self.layer.shift else maps
        return maps if self.layer.power == 1 else maps**self.layer.power


class Shuffle(nn.Module):
    def __init__(self, layer: layers.Shuffle) -> None:
        super().__init__()
        self.groups = layer.groups

    def forward(self, maps: Tensor) -> Tensor:
        channels, rows, columns = _shape(maps)
        grouped = maps.reshape(-1, self.groups, channels // self.groups, rows * columns)
        return grouped.transpose(1, 2).reshape(-1, channels, rows, columns)


class Slice(nn.Module):
    def __init__(self, layer: layers.Slice) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, maps: Tensor) -> Tensor:
        stop = self.layer.stop or _shape(maps)[self.layer.axis - 1]
        return maps.narrow(self.layer.axis, self.layer.start, stop - self.layer.start)


class Crop(nn.Module):
    def __init__(self, layer: layers.Crop) -> None:
        super().__init__()
        self.offset = layer.offset

    def forward(self, maps: Tensor, like: Tensor) -> Tensor:
        for axis, start, length in zip((2, 3), self.offset, _shape(like)[1:], strict=True):
            if start or _shape(maps)[axis - 1] != length:
                maps = maps.narrow(axis, start, length)
        return maps


class Concat(nn.Module):
    def forward(self, *maps: Tensor) -> Tensor:
        return torch.cat(maps, dim=1)


_OPERATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "sum": operator.add,
    "product": operator.mul,
    "max": torch.maximum,
}


class Elementwise(nn.Module):
    def __init__(self, layer: layers.Elementwise) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, *maps: Tensor) -> Tensor:
        if self.layer.factors:
            maps = tuple(map(operator.mul, maps, self.layer.factors))
        return reduce(_OPERATIONS[self.layer.operation], maps)
