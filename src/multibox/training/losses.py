"""Keeping an eye on the loss without making the host wait for a GPU at every step."""

import math
from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

from multibox.console import warn
from multibox.errors import TrainingError

_FAILURES, _AMONG_STEPS = 8, 20


class LossWatch:
    """Holds each step's losses until they are read, and speaks up about those that are not finite.

    Args:
        image_names: The images of a step.
        warns: Whether this process prints.
    """

    def __init__(self, image_names: Callable[[int], list[str]], *, warns: bool) -> None:
        self._image_names, self._warns = image_names, warns
        self._unread: dict[int, Tensor] = {}
        self._failed: deque[bool] = deque(maxlen=_AMONG_STEPS)

    def add(self, step: int, losses: Tensor) -> None:
        self._unread[step] = losses

    @property
    def is_due(self) -> bool:
        """Reading is free on a CPU; on a GPU it is done in bunches."""
        return len(self._unread) >= 10 or any(each.is_cpu for each in self._unread.values())

    def read(self) -> list[list[float]]:
        """The location and confidence losses of each sound step since the last call."""
        unread, self._unread, sound = self._unread, {}, []
        values = torch.stack(list(unread.values())).tolist() if unread else []
        for step, losses in zip(unread, values, strict=True):
            self._failed.append(not math.isfinite(sum(losses)))
            if self._failed[-1]:
                self._report(step)
            else:
                sound.append(losses)
        return sound

    def _report(self, step: int) -> None:
        names = ", ".join(dict.fromkeys(self._image_names(step)))
        message = f"The loss was not finite at step {step + 1}, on {names}."
        if sum(self._failed) >= _FAILURES:
            raise TrainingError(
                f"{message}\nThat makes {_FAILURES} of the last {len(self._failed)} steps; none "
                "reached the weights, and what was saved is intact. Look at those images, or "
                "lower recipe.optimizer.rate with --config."
            )
        if self._warns:
            warn(f"{message} That batch is left out.")
