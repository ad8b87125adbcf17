"""Progress and warnings. They go to standard error, so that results can be piped."""

import sys
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")


def say(message: str) -> None:
    # While a bar is shown, rich stands in for `sys.stderr` and puts whole lines above it.
    print(f"{message}\n", end="", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    console().print(f"Warning: {message}", style="yellow")


def is_watched() -> bool:
    """Whether there is a terminal to show progress on."""
    return sys.stderr is not None and sys.stderr.isatty()


def with_progress(items: Iterable[T], label: str, total: int) -> Iterable[T]:
    if not is_watched():
        return items
    from rich.progress import track

    return track(items, label, total, console=console(), transient=True)


@cache
def console() -> "Console":
    """Made when first needed, as rich is slow to import."""
    from rich.console import Console

    # Markup is off because messages quote users' file and class names.
    return Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
