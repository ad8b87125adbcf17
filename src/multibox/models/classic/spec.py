"""The shape of the published networks, as stored in a spec."""

from dataclasses import dataclass
from typing import Literal

from multibox.settings import Settings, require


@dataclass(frozen=True, kw_only=True)
class Classic(Settings):
    """One of the published SSD networks."""

    kind: Literal["classic"] = "classic"
    network: Literal["vgg300", "vgg512", "mobilenet_v1", "mobilenet_v1_jetson", "ssdlite"]
    """`vgg512` has one map more than `vgg300`. `mobilenet_v1_jetson` is qfgaohao's `mb1-ssd`,
    which has 3×3 heads and no BatchNorm in its extra layers."""
    halved_tail: bool = False
    """`ssdlite`: the backbone's last stage is half as wide, as in torchvision's COCO weights.
    timm's ImageNet weights need the full width."""
    norm_epsilon: float = 1e-5
    """`ssdlite`: what BatchNorm adds to the variance. timm trains with 1e-5, torchvision 1e-3."""

    def __post_init__(self) -> None:
        require(self.norm_epsilon > 0, "norm_epsilon must be positive.")
