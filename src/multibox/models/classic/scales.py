"""How large the priors of each feature map are, in the paper and in its released models."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from multibox.settings import require
from multibox.ssd.settings import PriorLevel


def paper_scales(maps: int, smallest: float = 0.2, largest: float = 0.9) -> list[float]:
    """Equation 4 of the paper: one scale per map, evenly spaced, as fractions of the input."""
    require(maps >= 2, "The paper's scales need at least two feature maps.")
    return [smallest + (largest - smallest) * k / (maps - 1) for k in range(maps)]


def released_sizes(side: int, maps: int, *, first: int, second: int) -> list[int]:
    """The `maps + 1` sizes, in pixels, of the released VGG models.

    The first map is set apart at `first` percent of the input's `side`. The others follow
    `paper_scales` from `second` to 90 percent, except that Caffe rounds the spacing down to a
    whole percent and each size down to a whole pixel.
    """
    spacing = (90 - second) // (maps - 2)
    percents = [first, *(second + spacing * k for k in range(maps))]
    return [side * percent // 100 for percent in percents]


def prior_levels(
    sizes: Sequence[float],
    aspect_ratios: Sequence[tuple[float, ...]],
    *,
    steps: Sequence[float] | None = None,
    clip: Literal["none", "corners", "size", "center_size"] = "none",
) -> tuple[PriorLevel, ...]:
    """One level per entry of `aspect_ratios`. Map `k` spans `sizes[k]` to `sizes[k + 1]` pixels."""
    return tuple(
        PriorLevel(
            min_sizes=(float(low),),
            max_sizes=(float(high),),
            aspect_ratios=ratios,
            step=(float(steps[k]), float(steps[k])) if steps else None,
            clip=clip,
        )
        for k, ((low, high), ratios) in enumerate(zip(pairwise(sizes), aspect_ratios, strict=True))
    )
