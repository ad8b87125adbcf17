"""The plan that the published networks share: a backbone, extra layers, and two heads per tap."""

from collections import OrderedDict
from collections.abc import Callable, Mapping

from torch import Tensor, nn

from multibox.models.network import Network
from multibox.models.spec import ModelSpec
from multibox.settings import require


class TappedNetwork(Network):
    """One chain of layers that shrinks the image step by step, and is read at several depths.

    Args:
        spec: Gives the number of priors a cell on each map, and of score columns.
        backbone: The layers of an ImageNet classifier, by name.
        extras: The layers that SSD appends, to get ever coarser maps.
        taps: The layers whose outputs are the feature maps, each with its number of channels.
        head: Makes a prediction layer, given its input and output channels.
    """

    def __init__(
        self,
        spec: ModelSpec,
        *,
        backbone: Mapping[str, nn.Module],
        extras: Mapping[str, nn.Module],
        taps: Mapping[str, int],
        head: Callable[[int, int], nn.Module],
    ) -> None:
        super().__init__(spec.columns)
        require(
            len(spec.priors) == len(taps),
            f"{spec.name} has {len(taps)} feature maps but {len(spec.priors)} levels of priors. "
            "Give one level per map.",
        )
        self.backbone = nn.Sequential(OrderedDict(backbone))
        self.extras = nn.Sequential(OrderedDict(extras))
        self.offset_heads = nn.ModuleDict()
        self.class_heads = nn.ModuleDict()
        for (name, channels), level in zip(taps.items(), spec.priors, strict=True):
            self.offset_heads[name] = head(channels, len(level.shapes) * 4)
            self.class_heads[name] = head(channels, len(level.shapes) * spec.columns)

    def features(self, images: Tensor) -> dict[str, Tensor]:
        """The feature maps, finest first, by the name of their tap."""
        features, current = {}, images
        for name, layer in (*self.backbone.named_children(), *self.extras.named_children()):
            current = layer(current)
            if name in self.class_heads:
                features[name] = current
        return features

    def maps(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        features = self.features(images).items()
        return (
            [self.offset_heads[name](feature) for name, feature in features],
            [self.class_heads[name](feature) for name, feature in features],
        )

    def class_layers(self) -> list[str]:
        return [
            [*head.named_modules(prefix=f"class_heads.{name}")][-1][0]
            for name, head in self.class_heads.items()
        ]

    def backbone_stages(self) -> list[list[nn.Module]]:
        stages: dict[int, list[nn.Module]] = {}
        stride = 1
        for layer in self.backbone:
            if any(getattr(part, "stride", 1) in (2, (2, 2)) for part in layer.modules()):
                stride *= 2
            # VGG's first two convolutions, at stride 1, count with the first stage.
            stages.setdefault(max(stride, 2), []).append(layer)
        return list(stages.values())

    def fill(self, filler: Callable[[Tensor], object]) -> None:
        """Draw the weight of every convolution with `filler`, and zero its bias."""
        for layer in self.modules():
            # A dry build has nothing to fill, and drawing there makes torch import its compiler.
            if isinstance(layer, nn.Conv2d) and not layer.weight.is_meta:
                filler(layer.weight)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)


def conv_relu(
    inputs: int,
    outputs: int,
    kernel: int,
    *,
    stride: int = 1,
    padding: int | tuple[int, int] = 0,
    dilation: int = 1,
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation), nn.ReLU(inplace=True)
    )


def conv_norm(
    inputs: int,
    outputs: int,
    kernel: int,
    activation: type[nn.ReLU | nn.ReLU6 | nn.Hardswish] | None,
    *,
    stride: int = 1,
    groups: int = 1,
    epsilon: float = 1e-5,
) -> nn.Sequential:
    """A padded convolution, BatchNorm and, unless it is None, an activation."""
    unit = nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs, eps=epsilon),
    )
    # Only ReLU's gradient follows from its output; in place, the others would copy their input.
    return unit.append(activation(inplace=activation is nn.ReLU)) if activation else unit
