"""The learning rate as a function of progress, which runs from 0 to 1 in steps or in wall time."""

import math
from dataclasses import dataclass

from multibox.training.recipe import Schedule

_LOSS_SMOOTHING = 0.1


@dataclass
class Plateau:
    """What the `plateau` policy remembers: Caffe's, with the loss smoothed over about ten steps."""

    loss: float | None = None
    lowest: float = math.inf
    since: float = 0.0
    falls: int = 0

    def observe(self, schedule: Schedule, progress: float, loss: float) -> None:
        self.loss = loss if self.loss is None else self.loss + _LOSS_SMOOTHING * (loss - self.loss)
        step = progress * schedule.steps
        if self.loss < self.lowest:
            self.lowest, self.since = self.loss, step
        elif step - self.since >= [*schedule.milestones, math.inf][self.falls]:
            self.falls, self.since = self.falls + 1, step


def rate_factor(schedule: Schedule, progress: float, *, plateau_falls: int = 0) -> float:
    """The rate at `progress`, as a share of the optimiser's."""
    # Rounding takes out the error of a division, so that a milestone falls on its own step.
    step, gamma = round(progress * schedule.steps, 6), schedule.gamma
    match schedule.policy:
        case "cosine":
            factor = (1 + math.cos(math.pi * progress)) / 2
        case "fixed":
            factor = 1.0
        case "step":
            factor = gamma ** (step // schedule.step_size)
        case "multistep":
            factor = gamma ** sum(step >= milestone for milestone in schedule.milestones)
        case "exp":
            factor = gamma**step
        case "inv":
            factor = (1 + gamma * step) ** -schedule.power
        case "poly":
            factor = (1 - progress) ** schedule.power
        case "sigmoid":
            factor = (1 + math.tanh(gamma * (step - schedule.step_size) / 2)) / 2
        case "plateau":
            factor = gamma**plateau_falls
    # The climb starts above 0, so that a run of a few steps does not waste its first.
    return factor * min(1, 0.05 + progress / schedule.warmup) if schedule.warmup else factor
