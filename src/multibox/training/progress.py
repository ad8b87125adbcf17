"""How far a run has come, and what it has seen on the way."""

import math
from dataclasses import dataclass, field
from typing import Any

from multibox.training.recipe import Recipe
from multibox.training.schedule import Plateau


@dataclass
class Progress:
    """With the weights and the optimiser, this is all that a resumed run needs."""

    step: int = 0
    done: float = 0.0
    """The share of the run that lies behind, which is what the schedule follows."""
    seconds: float = 0.0
    validated_step: int = 0
    validation_seconds: float | None = None
    best_score: float = -1.0
    plateau: Plateau = field(default_factory=Plateau)
    unlogged: list[list[float]] = field(default_factory=list)
    """The two losses of each step since the last row of `history`."""
    history: list[dict[str, Any]] = field(default_factory=list)


def total_steps(recipe: Recipe, images: int) -> int | None:
    """None for a run that is measured in minutes."""
    if recipe.minutes:
        return None
    if recipe.epochs:
        return math.ceil(recipe.epochs * images / (recipe.batch * recipe.accumulate))
    return recipe.schedule.steps


def done_after(done: float, *, step_seconds: float, seconds_left: float) -> float:
    """Progress in a timed run: a step is worth its share of the time that was left before it.

    Time lost to validation, or to a slow start, thus squeezes the rest of the schedule evenly.
    """
    if seconds_left <= step_seconds / 2:
        return 1.0
    return done + (1 - done) * step_seconds / (step_seconds + seconds_left)


def crossed(before: float, after: float, every: float) -> bool:
    """Whether a multiple of `every` lies in `(before, after]`."""
    return math.floor(after / every + 1e-9) > math.floor(before / every + 1e-9)
