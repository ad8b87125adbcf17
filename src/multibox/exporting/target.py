"""What every export target provides, and the parts that several of them share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from multibox.inference.conversion import Converted
from multibox.inference.engine import Found
from multibox.inference.fitting import Pixels
from multibox.models.spec import ModelSpec

Int8Runtime = Literal["onnxruntime", "openvino"]


class Runner(NamedTuple):
    """An exported file, loaded as its consumer loads it."""

    runtime: str
    detect: Callable[[Pixels], Found]
    """From RGB pixels at the model's input size."""


class Target(NamedTuple):
    suffix: str
    files: Callable[[Path], list[Path]]
    """All that is written for an `out`, which comes first."""
    write: Callable[[Converted, Path], object]
    open: Callable[[Converted, Path], Runner]
    usage: Callable[[Converted, Path], str]
    """The few lines that use the file."""
    int8_runtime: Int8Runtime | None = None
    """Whose integer kernels an INT8 file is laid out for, if the target has such files."""


def write_labels(path: Path, names: Iterable[str]) -> None:
    """One name a line. A line break inside a name would shift every later class."""
    lines = "".join(" ".join(name.splitlines()) + "\n" for name in names)
    path.write_bytes(lines.encode())


def names_by_label(spec: ModelSpec, background: int, name: str = "background") -> list[str]:
    """The classes, with background at that position unless it is −1."""
    names = list(spec.classes)
    return names if background < 0 else [*names[:background], name, *names[background:]]


def from_rows(rows: np.ndarray, background: int) -> Found:
    """`DetectionOutput`'s rows of image, label, score and box, in the order given."""
    rows = rows.reshape(-1, 7)
    rows = rows[(rows[:, 0] >= 0) & (rows[:, 2] > 0)]
    labels = rows[:, 1].astype(np.int64)
    if background >= 0:
        labels = np.where(labels == background, -1, labels - (labels > background))
    return Found(rows[:, 3:], rows[:, 2], labels)


def consumer_notes(spec: ModelSpec) -> list[str]:
    """What multibox does around this model that no exported file can do for its consumer."""
    notes, given, (width, height) = [], spec.preprocessing, spec.input_size
    if given.resize == "pad":
        color = tuple(round(each) for each in given.pad_color)
        fill = f"RGB {color}" if given.pad_mode == "constant" else f"its {given.pad_mode}"
        notes.append(
            f"This model was trained on padded images, so do not stretch them. Scale each to fit "
            f"inside {width}x{height}, centre it and fill the rest with {fill}. Boxes are "
            "fractions of that padded image."
        )
    if given.resize == "cover":
        notes.append(
            f"This model was trained at each image's own aspect, and this file takes only "
            f"{width}x{height}. Images of another shape must be cropped or lose some accuracy."
        )
    if spec.tile:
        notes.append(
            f"This model was trained on tiles of {spec.tile} pixels. Cut larger images into "
            "overlapping tiles of that size, and run each."
        )
    return notes
