"""SSD300 and SSD512 on VGG16: the paper's networks. Layers are named as in its Caffe files."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from multibox.models.classic.base import TappedNetwork, conv_relu
from multibox.models.spec import ModelSpec

# Per stage: the number of 3×3 convolutions, and their width.
_STAGES = ((2, 64), (2, 128), (3, 256), (3, 512), (3, 512))

# Per extra map: a 1×1 convolution to half the width, then (width, kernel, stride, padding).
EXTRAS_300 = ((512, 3, 2, 1), (256, 3, 2, 1), (256, 3, 1, 0), (256, 3, 1, 0))
EXTRAS_512 = ((512, 3, 2, 1), (256, 3, 2, 1), (256, 3, 2, 1), (256, 3, 2, 1), (256, 4, 1, 1))


class VggSsd(TappedNetwork):
    def __init__(self, spec: ModelSpec, plan: tuple[tuple[int, int, int, int], ...]) -> None:
        extras: dict[str, nn.Module] = {}
        taps = {"conv4_3": 512, "fc7": 1024}
        channels = taps["fc7"]
        rows, columns = (math.ceil(side / 16) for side in reversed(spec.input_size))
        for number, (width, kernel, stride, padding) in enumerate(plan, start=6):
            pad_y, rows = _padding_and_output(rows, kernel, stride, padding)
            pad_x, columns = _padding_and_output(columns, kernel, stride, padding)
            extras[f"conv{number}_1"] = conv_relu(channels, width // 2, 1)
            extras[f"conv{number}_2"] = conv_relu(
                width // 2, width, kernel, stride=stride, padding=(pad_y, pad_x)
            )
            taps[f"conv{number}_2"] = channels = width
        head = partial(nn.Conv2d, kernel_size=3, padding=1)
        super().__init__(spec, backbone=_backbone(), extras=extras, taps=taps, head=head)
        self.conv4_3_norm = L2Norm(taps["conv4_3"])
        self.fill(partial(nn.init.kaiming_uniform_, nonlinearity="linear"))  # Caffe's `xavier`

    def features(self, images: Tensor) -> dict[str, Tensor]:
        features = super().features(images)
        return features | {"conv4_3": self.conv4_3_norm(features["conv4_3"])}


class L2Norm(nn.Module):
    """Gives each cell's feature vector length 1, then scales each channel by a learned factor.

    VGG has no BatchNorm, and conv4_3's activations are far larger than those of the later maps.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.full((channels,), 20.0))

    def forward(self, features: Tensor) -> Tensor:
        features = features.float()  # the squares overflow float16
        # Caffe adds 1e-10. Here it is a floor, since ONNX's optimiser drops so small an addition.
        length = (features * features).sum(dim=1, keepdim=True).clamp(min=1e-10).sqrt()
        return features / length * self.weight.view(1, -1, 1, 1)


def _backbone() -> dict[str, nn.Module]:
    layers: dict[str, nn.Module] = {}
    channels = 3
    for stage, (depth, width) in enumerate(_STAGES, start=1):
        for number in range(1, depth + 1):
            layers[f"conv{stage}_{number}"] = conv_relu(channels, width, 3, padding=1)
            channels = width
        layers[f"pool{stage}"] = nn.MaxPool2d(2, ceil_mode=True)
    # The classifier's dense layers become convolutions. pool5 no longer halves the map, so fc6 is
    # dilated to see as much of the image as it did.
    layers["pool5"] = nn.MaxPool2d(3, stride=1, padding=1)
    layers["fc6"] = conv_relu(channels, 1024, 3, padding=6, dilation=6)
    layers["fc7"] = conv_relu(1024, 1024, 1)
    return layers


def _padding_and_output(side: int, kernel: int, stride: int, padding: int) -> tuple[int, int]:
    """The published padding, or more where a small input would leave no cell; the cells left."""
    padding = max(padding, math.ceil((kernel - side) / 2))
    return padding, (side + 2 * padding - kernel) // stride + 1
