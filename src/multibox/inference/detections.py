"""What a detector finds in one image."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Detection(NamedTuple):
    label: str
    score: float
    box: tuple[float, float, float, float]
    """Pixel xyxy."""


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, one row per object. A detector returns them best score first.

    Index with a mask, a slice or positions to get fewer: `found[found.labels == "dog"]`.
    Iterate to get `(label, score, box)` tuples.
    """

    boxes: NDArray[np.float32]
    """`[N, 4]`, xyxy in pixels of the upright image."""
    scores: NDArray[np.float32]
    """`[N]`, from 0 to 1."""
    class_indices: NDArray[np.int64]
    """`[N]`, positions in `classes`."""
    classes: tuple[str, ...]
    """Every name that the model knows."""
    size: tuple[int, int]
    """The image's width and height."""

    def __post_init__(self) -> None:
        shapes = (self.boxes.shape, self.scores.shape, self.class_indices.shape)
        count = len(self.scores)
        if shapes != ((count, 4), (count,), (count,)):
            raise ValueError(
                f"boxes, scores and class_indices must be [N, 4], [N] and [N], not {shapes}."
            )

    @classmethod
    def empty(cls, classes: tuple[str, ...], size: tuple[int, int]) -> "Detections":
        nothing = np.zeros(0, np.float32)
        return cls(nothing.reshape(0, 4), nothing, nothing.astype(np.int64), classes, size)

    @property
    def labels(self) -> NDArray[np.str_]:
        """`[N]` class names."""
        return np.array(self.classes)[self.class_indices]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: ArrayLike | slice) -> "Detections":
        picked = np.atleast_1d(np.arange(len(self))[rows])  # type: ignore[index]
        return replace(
            self,
            boxes=self.boxes[picked],
            scores=self.scores[picked],
            class_indices=self.class_indices[picked],
        )

    def __iter__(self) -> Iterator[Detection]:
        columns = self.class_indices.tolist(), self.scores.tolist(), self.boxes.tolist()
        for index, score, box in zip(*columns, strict=True):
            yield Detection(self.classes[index], score, tuple(box))

    def to_dict(self) -> dict[str, Any]:
        """The JSON form that `multibox predict --json` prints, less the source."""
        boxes = self.boxes.astype(np.float64).round(2).tolist()
        scores = self.scores.astype(np.float64).round(6).tolist()
        rows = zip(self.class_indices.tolist(), scores, boxes, strict=True)
        return {
            "width": int(self.size[0]),
            "height": int(self.size[1]),
            "detections": [
                {"label": self.classes[index], "score": score, "box": box}
                for index, score, box in rows
            ],
        }
