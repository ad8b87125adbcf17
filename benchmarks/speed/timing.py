"""Timers, and the row that every speed topic yields."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One piece of work, timed for multibox and for a peer. Times are in seconds."""

    work: str
    ours: float
    peer_name: str | None = None
    peer: float | None = None
    goal: float | None = None
    """The least `peer / ours` that meets the goal."""
    note: str = ""


def median_seconds(work: Callable[[], object], *, budget: float = 1.0, warmup: int = 2) -> float:
    """Repeat `work` for about `budget` seconds, and at least three times."""
    for _ in range(warmup):
        work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        times.append(seconds(work))
    return statistics.median(times)


def taking_turns(*works: Callable[[], object], rounds: int = 5) -> list[float]:
    """Each work's median time. They take turns, so that a slow spell of the machine hits all."""
    times = [[median_seconds(work, budget=0.25) for work in works] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def python_seconds(*arguments: object) -> float:
    """The wall time of a new Python process, start included."""
    command = [sys.executable, *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True, timeout=120))


def command_seconds(*arguments: object) -> float:
    """The wall time of `multibox ARGUMENTS`, process start included."""
    return python_seconds("-m", "multibox", *arguments)
