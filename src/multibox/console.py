"""Progress and warnings. They go to standard error, so that results can be piped."""

import sys
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

stderr: "Console"
"""For progress bars. It is made when first asked for, as rich is slow to import."""


def say(message: str) -> None:
    # While a bar is shown, rich stands in for `sys.stderr` and puts whole lines above it.
    print(f"{message}\n", end="", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    _console().print(f"Warning: {message}", style="yellow")


def __getattr__(name: str) -> "Console":
    if name != "stderr":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _console()


@cache
def _console() -> "Console":
    from rich.console import Console

    # Markup is off because messages quote users' file and class names.
    return Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
