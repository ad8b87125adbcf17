"""What `predict` yields."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from multibox.console import warn
from multibox.inference.detections import Detections
from multibox.prediction.sources import Skipped


@dataclass(frozen=True)
class Prediction:
    """What was found in one image or frame."""

    source: str
    """The file, camera or stream. An address is given without its credentials."""
    detections: Detections
    drawn: Path | None = None
    """The drawn copy, if one was asked for. A video's is complete after its last frame."""
    frame: int | None = None
    """Counts from 0. A live source's numbers jump where stale frames were dropped."""
    time: float | None = None
    """Seconds since the first frame."""

    def to_dict(self) -> dict[str, Any]:
        """One line of `multibox predict --json`."""
        fields: dict[str, Any] = {"source": self.source}
        if self.time is not None:
            fields |= {"frame": self.frame, "time": round(self.time, 6)}
        if self.drawn is not None:
            fields["drawn"] = str(self.drawn)
        return fields | self.detections.to_dict()


class Predictions(Iterator[Prediction]):
    """A lazy iterator. Leaving a `with` block early releases cameras and finishes videos."""

    def __init__(self, items: Generator[Prediction | Skipped]) -> None:
        self._items = items
        self.skipped: list[Skipped] = []
        """The sources so far that could not be read, or not to their end."""

    def __next__(self) -> Prediction:
        while isinstance(item := next(self._items), Skipped):
            warn(item.message)
            self.skipped.append(item)
        return item

    def close(self) -> None:
        self._items.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()
