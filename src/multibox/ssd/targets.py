"""What a loss takes and what it gives back."""

from typing import NamedTuple

from torch import Tensor


class Targets(NamedTuple):
    """The objects of a batch, padded to one count `G` of at least 1."""

    boxes: Tensor
    """Float `[B, G, 4]`, xyxy in fractions of the input."""
    labels: Tensor
    """Int64 `[B, G]`: the class, counted from 0 with no background among them."""
    valid: Tensor
    """Bool `[B, G]`: the objects to learn."""
    ignored: Tensor
    """Bool `[B, G]`: regions, such as crowds, that are not background either. Rows that are
    neither valid nor ignored are padding."""


class LossSums(NamedTuple):
    """A loss before its division, so that parts of a batch, and ranks, can be added up first."""

    location: Tensor
    confidence: Tensor
    normalizer: Tensor

    @property
    def total(self) -> Tensor:
        return (self.location + self.confidence) / self.normalizer.clamp(min=1)
