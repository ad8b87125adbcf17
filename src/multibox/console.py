"""Progress and warnings. They go to standard error, so that results can be piped."""

from rich.console import Console

# Markup is off because messages quote users' file and class names.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    stderr.print(message)


def warn(message: str) -> None:
    stderr.print(f"Warning: {message}", style="yellow")
