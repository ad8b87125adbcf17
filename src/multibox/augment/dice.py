"""The random numbers of a batch, thrown beforehand.

That makes augmentation a pure function of its inputs: it is the same on every device, it can be
captured in a CUDA graph, and a resumed run has no generator state to restore.
"""

import math

from torch import Tensor

from multibox.augment.settings import Augmentation

_OUTSIDE_SAMPLERS = 48


def dice_per_image(settings: Augmentation) -> int:
    """How many numbers augmenting one image can take."""
    return _OUTSIDE_SAMPLERS + 5 * sum(sampler.max_trials for sampler in settings.samplers)


class Dice:
    """Deals out the columns of `[B, N]` numbers that are uniform in [0, 1)."""

    def __init__(self, values: Tensor) -> None:
        self._values = values

    def uniform(self, low: float = 0.0, high: float = 1.0, shape: tuple[int, ...] = ()) -> Tensor:
        """`[B, *shape]`."""
        count = math.prod(shape)
        taken, self._values = self._values[:, :count], self._values[:, count:]
        return low + (high - low) * taken.reshape(len(taken), *shape)

    def chance(self, probability: float) -> Tensor:
        """Bool `[B]`."""
        return self.uniform() < probability
