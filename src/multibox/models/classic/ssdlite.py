"""SSDLite on MobileNetV3-Large (arXiv 1905.02244): every large convolution is made separable."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import Tensor, nn

from multibox.models.classic.base import TappedNetwork, conv_norm
from multibox.models.spec import ModelSpec

_Unit = Callable[..., nn.Sequential]


class _Block(NamedTuple):
    """A row of the MobileNetV3 paper's table 1."""

    kernel: int
    expanded: int
    width: int
    stride: int
    squeezed: int | None
    """The channels inside its squeeze-and-excitation, if it has one."""
    activation: type[nn.Module]


_BODY = (
    _Block(3, 16, 16, 1, None, nn.ReLU),
    _Block(3, 64, 24, 2, None, nn.ReLU),
    _Block(3, 72, 24, 1, None, nn.ReLU),
    _Block(5, 72, 40, 2, 24, nn.ReLU),
    _Block(5, 120, 40, 1, 32, nn.ReLU),
    _Block(5, 120, 40, 1, 32, nn.ReLU),
    _Block(3, 240, 80, 2, None, nn.Hardswish),
    _Block(3, 200, 80, 1, None, nn.Hardswish),
    _Block(3, 184, 80, 1, None, nn.Hardswish),
    _Block(3, 184, 80, 1, None, nn.Hardswish),
    _Block(3, 480, 112, 1, 120, nn.Hardswish),
    _Block(3, 672, 112, 1, 168, nn.Hardswish),
)


class SsdLite(TappedNetwork):
    def __init__(self, spec: ModelSpec, *, halved_tail: bool, epsilon: float) -> None:
        unit = partial(conv_norm, epsilon=epsilon)
        tail = 80 if halved_tail else 160
        extras: dict[str, nn.Module] = {}
        taps = {"expand13": 672, "top": 6 * tail}
        channels = taps["top"]
        for number, width in enumerate((512, 256, 256, 128), start=1):
            half = width // 2
            extras[f"extra{number}"] = nn.Sequential(
                unit(channels, half, 1, nn.ReLU6),
                unit(half, half, 3, nn.ReLU6, stride=2, groups=half),
                unit(half, width, 1, nn.ReLU6),
            )
            taps[f"extra{number}"] = channels = width

        def head(inputs: int, outputs: int) -> nn.Module:
            depthwise = unit(inputs, inputs, 3, nn.ReLU6, groups=inputs)
            return nn.Sequential(depthwise, nn.Conv2d(inputs, outputs, 1))

        super().__init__(spec, backbone=_backbone(unit, tail), extras=extras, taps=taps, head=head)
        self.fill(partial(nn.init.normal_, std=0.03))


class Residual(nn.Sequential):
    def forward(self, features: Tensor) -> Tensor:
        return features + super().forward(features)


class SqueezeExcite(nn.Module):
    """Weighs each channel by a gate computed from the mean of the whole map."""

    def __init__(self, channels: int, squeezed: int) -> None:
        super().__init__()
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, squeezed, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(squeezed, channels, 1),
            nn.Hardsigmoid(),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features * self.gate(features)


def _backbone(unit: _Unit, tail: int) -> dict[str, nn.Module]:
    channels = 16
    layers: dict[str, nn.Module] = {"stem": unit(3, channels, 3, nn.Hardswish, stride=2)}
    last = _Block(5, 6 * tail, tail, 1, 6 * tail // 4, nn.Hardswish)
    blocks = (*_BODY, _Block(5, 672, tail, 2, 168, nn.Hardswish), last, last)
    for number, block in enumerate(blocks, start=1):
        parts = _inverted_bottleneck(unit, channels, block)
        if number == 13:
            # The first map is read inside this block: widened, but not yet at stride 32.
            layers["expand13"] = parts.pop(0)
        keeps_shape = block.stride == 1 and block.width == channels
        layers[f"block{number}"] = Residual(*parts) if keeps_shape else nn.Sequential(*parts)
        channels = block.width
    layers["top"] = unit(channels, 6 * tail, 1, nn.Hardswish)
    return layers


def _inverted_bottleneck(unit: _Unit, channels: int, block: _Block) -> list[nn.Module]:
    """Widen, filter each channel alone, gate, and narrow again with no activation."""
    wide = block.expanded
    parts: list[nn.Module] = [unit(channels, wide, 1, block.activation)] if wide > channels else []
    parts.append(unit(wide, wide, block.kernel, block.activation, stride=block.stride, groups=wide))
    if block.squeezed:
        parts.append(SqueezeExcite(wide, block.squeezed))
    return [*parts, unit(wide, block.width, 1, None)]
