"""The shape of the default networks, as stored in a spec."""

from dataclasses import dataclass
from typing import Literal

from multibox.settings import Settings, require

PYRAMID_STRIDES = (8, 16, 32)


@dataclass(frozen=True, kw_only=True)
class Pyramid(Settings):
    """A timm backbone, a light feature pyramid and separable heads: `nano` and `small`."""

    kind: Literal["pyramid"] = "pyramid"
    backbone: str
    """A timm model name."""
    width: int = 64
    """Channels in the pyramid and the heads."""
    head_depth: int = 2
    """Separable blocks before each prediction layer."""

    def __post_init__(self) -> None:
        require(0 < self.width <= 2048, "The pyramid's width must be from 1 to 2048.")
        require(0 <= self.head_depth <= 16, "head_depth must be from 0 to 16.")
