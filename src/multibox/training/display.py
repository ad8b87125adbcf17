"""The progress bar. Where standard error is a file, a line a minute stands in for it."""

import time
from collections import deque
from datetime import timedelta

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from multibox.console import console

_SECONDS_BETWEEN_LINES = 60


class Display:
    def __init__(self, *, shown: bool) -> None:
        self._shown = shown
        self.bar = Progress(
            BarColumn(bar_width=24),
            TaskProgressColumn(),
            TextColumn("{task.description}"),
            console=console(),
            transient=True,
            refresh_per_second=2,
            disable=not (shown and console().is_terminal),
        )
        self._task = self.bar.add_task("starting", total=1)
        self._recent: deque[tuple[float, float, int]] = deque(maxlen=100)
        self._status = ""
        self._noted_at = time.monotonic()

    def update(self, *, done: float, images: int, epoch: float, loss: float) -> None:
        self._recent.append((time.monotonic(), done, images))
        seconds, share, seen = (
            last - first for first, last in zip(self._recent[0], self._recent[-1], strict=True)
        )
        self._status = f"epoch {epoch:.1f}  loss {loss:.3f}"
        if share > 0 and seconds > 0:
            left = timedelta(seconds=round((1 - done) * seconds / share))
            self._status += f"  {seen / seconds:.1f} images/s  {left} left"
        self.bar.update(self._task, completed=done, description=self._status)
        if self.bar.disable and time.monotonic() - self._noted_at > _SECONDS_BETWEEN_LINES:
            self.note(done)

    def note(self, done: float, message: str = "") -> None:
        """Leave a line that stays."""
        self._noted_at = time.monotonic()
        if self._shown:
            console().print(f"{done:4.0%}  {self._status}  {message}".rstrip())
