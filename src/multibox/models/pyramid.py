"""The network of `nano` and `small`: a timm backbone, a light feature pyramid and SSD's heads."""

import math

from torch import Tensor, nn
from torch.nn import functional

from multibox.models.architectures import Pyramid
from multibox.models.backbones import create_timm, group_by_stride
from multibox.models.network import Network
from multibox.models.spec import ModelSpec

# Nearly every prior is background, so scores start low and the first steps are not spent on that.
_INITIAL_SCORE = 0.01


class PyramidNetwork(Network):
    def __init__(self, spec: ModelSpec, *, pretrained: bool) -> None:
        super().__init__(spec.columns)
        shape = spec.architecture
        assert isinstance(shape, Pyramid)
        self.backbone = create_timm(
            shape.backbone, pretrained=pretrained, features_only=True, out_indices=(2, 3, 4)
        )
        width, levels = shape.width, len(spec.priors)
        channels = self.backbone.feature_info.channels()
        self.laterals = nn.ModuleList(_convolution(each, width) for each in channels)
        self.top_down = nn.ModuleList(_separable(width) for _ in range(levels - 1))
        self.shrink = nn.ModuleList(_separable(width, stride=2) for _ in range(levels - 1))
        self.bottom_up = nn.ModuleList(_separable(width) for _ in range(levels - 1))
        self.towers = nn.ModuleList(
            nn.Sequential(*(_separable(width) for _ in range(shape.head_depth)))
            for _ in range(levels)
        )
        per_cell = [len(level.shapes) for level in spec.priors]
        self.offset_heads = nn.ModuleList(_head(width, count * 4, 0.0) for count in per_cell)
        bias = math.log(_INITIAL_SCORE / (1 - _INITIAL_SCORE))
        self.class_heads = nn.ModuleList(_head(width, n * spec.columns, bias) for n in per_cell)

    def maps(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        features = self.backbone(images)
        maps = [lateral(each) for lateral, each in zip(self.laterals, features, strict=True)]
        for level in reversed(range(len(maps) - 1)):
            coarser = functional.interpolate(maps[level + 1], size=maps[level].shape[2:])
            maps[level] = self.top_down[level](maps[level] + coarser)
        for level in range(1, len(maps)):
            finer = self.shrink[level - 1](maps[level - 1])
            maps[level] = self.bottom_up[level - 1](maps[level] + finer)
        maps = [tower(each) for tower, each in zip(self.towers, maps, strict=True)]
        return (
            [head(each) for head, each in zip(self.offset_heads, maps, strict=True)],
            [head(each) for head, each in zip(self.class_heads, maps, strict=True)],
        )

    def backbone_stages(self) -> list[list[nn.Module]]:
        return group_by_stride(self.backbone)

    def class_layers(self) -> list[str]:
        return [f"class_heads.{level}" for level in range(len(self.class_heads))]


def _convolution(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    )


def _separable(width: int, stride: int = 1) -> nn.Sequential:
    depthwise = nn.Conv2d(width, width, 3, stride, padding=1, groups=width, bias=False)
    return nn.Sequential(depthwise, *_convolution(width, width))


def _head(inputs: int, outputs: int, bias: float) -> nn.Conv2d:
    head = nn.Conv2d(inputs, outputs, 1)
    nn.init.normal_(head.weight, std=0.01)
    assert head.bias is not None
    nn.init.constant_(head.bias, bias)
    return head
