"""The network of `nano` and `small`: a timm backbone, a light feature pyramid and SSD's heads."""

import math

from torch import Tensor, nn
from torch.nn import functional

from multibox.models.architectures import PYRAMID_STRIDES, Pyramid
from multibox.models.backbones import feature_extractor, group_by_stride, probe
from multibox.models.network import Network
from multibox.models.spec import ModelSpec

# Nearly every prior is background, so scores start low and the first steps are not spent on that.
_INITIAL_SCORE = 0.01


class PyramidNetwork(Network):
    fewest_images = 1  # attention layers cannot reshape an empty batch

    def __init__(self, spec: ModelSpec, *, pretrained: bool) -> None:
        super().__init__(spec.columns)
        shape = spec.architecture
        assert isinstance(shape, Pyramid)
        self._input_size = spec.input_size
        self.backbone = feature_extractor(shape.backbone, spec.input_size, pretrained=pretrained)
        width, levels = shape.width, len(PYRAMID_STRIDES)
        channels = [each.shape[1] for each in self._coarsest(probe(self.backbone, spec.input_size))]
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
        features = self._coarsest(self.backbone(images))
        maps = [
            _at_stride(lateral(each), images, stride)
            for lateral, each, stride in zip(self.laterals, features, PYRAMID_STRIDES, strict=True)
        ]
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
        return group_by_stride(self.backbone, self._input_size)

    def class_layers(self) -> list[str]:
        return [f"class_heads.{level}" for level in range(len(self.class_heads))]

    def _coarsest(self, features: list[Tensor]) -> list[Tensor]:
        """The backbone's last three maps, channels first."""
        is_channels_last = getattr(self.backbone, "output_fmt", "NCHW") == "NHWC"
        chosen = features[-len(PYRAMID_STRIDES) :]
        return [each.permute(0, 3, 1, 2) if is_channels_last else each for each in chosen]


def _at_stride(feature: Tensor, images: Tensor, stride: int) -> Tensor:
    """Most backbones have their maps at these strides already; a transformer has only one."""
    size = [-(-side // stride) for side in images.shape[2:]]
    return feature if list(feature.shape[2:]) == size else functional.interpolate(feature, size)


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
