"""MobileNet-SSD: chuanqi305's Caffe network, and qfgaohao's variant that Jetson users train."""

from functools import partial

from torch import nn

from multibox.models.classic.base import TappedNetwork, conv_norm, conv_relu
from multibox.models.spec import ModelSpec

# Per block: width and stride.
_BLOCKS = (
    *((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2)),
    *((512, 1),) * 5,
    *((1024, 2), (1024, 1)),
)


class MobileNetSsd(TappedNetwork):
    def __init__(self, spec: ModelSpec, *, jetson: bool) -> None:
        extras: dict[str, nn.Module] = {}
        taps = {"conv11": 512, "conv13": 1024}
        channels = taps["conv13"]
        for number, width in enumerate((512, 256, 256, 256 if jetson else 128), start=14):
            if jetson:
                narrow = conv_relu(channels, width // 2, 1)
                shrink = conv_relu(width // 2, width, 3, stride=2, padding=1)
            else:
                narrow = conv_norm(channels, width // 2, 1, nn.ReLU)
                shrink = conv_norm(width // 2, width, 3, nn.ReLU, stride=2)
            extras |= {f"conv{number}_1": narrow, f"conv{number}_2": shrink}
            taps[f"conv{number}_2"] = channels = width
        kernel = 3 if jetson else 1
        head = partial(nn.Conv2d, kernel_size=kernel, padding=kernel // 2)
        super().__init__(spec, backbone=_backbone(), extras=extras, taps=taps, head=head)
        self.fill(nn.init.kaiming_normal_)  # Caffe's `msra`


def _backbone() -> dict[str, nn.Module]:
    channels = 32
    layers: dict[str, nn.Module] = {"conv0": conv_norm(3, channels, 3, nn.ReLU, stride=2)}
    for number, (width, stride) in enumerate(_BLOCKS, start=1):
        layers[f"conv{number}"] = nn.Sequential(
            conv_norm(channels, channels, 3, nn.ReLU, stride=stride, groups=channels),
            conv_norm(channels, width, 1, nn.ReLU),
        )
        channels = width
    return layers
