"""The shape of the default networks, as stored in a spec."""

from dataclasses import dataclass
from typing import Literal

from multibox.settings import Settings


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
