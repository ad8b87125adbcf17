"""`convert`: a data set written again, in another format."""

import importlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from multibox.data.dataset import Dataset, counted
from multibox.data.source import Data, as_source, require_outside
from multibox.data.writers.files import Output
from multibox.errors import ConfigError

TARGETS = ("voc", "coco", "yolo", "lmdb")


@dataclass(frozen=True)
class Conversion:
    folder: Path
    format: str
    dataset: Dataset
    """What was read, with its problems. It is the repaired boxes that are written."""
    notes: tuple[str, ...]
    """What the target format cannot hold, and what was done instead."""


def convert(data: Data, *, to: str, out: str | os.PathLike[str]) -> Conversion:
    """Write `data` as `voc`, `coco`, `yolo` or `lmdb` into the new or empty folder `out`.

    Splits, background images and the images' bytes are kept. If it fails, nothing is left in `out`.
    """
    target, folder = to.strip().lower(), Path(out)
    if target not in TARGETS:
        raise ConfigError(f"Data cannot be written as {to!r}. Choose from {', '.join(TARGETS)}.")
    if folder.is_dir() and any(folder.iterdir()):
        raise ConfigError(f"{folder} is not empty, and nothing is overwritten. Name a new folder.")
    source = as_source(data)
    dataset = source.open()
    require_outside(folder, source, dataset)
    with _filling(folder) as scratch:
        output = Output(dataset, scratch)
        notes = importlib.import_module(f"multibox.data.writers.{target}").write(output)

    in_order = tuple(range(1, len(dataset.classes) + 1))
    if target != "coco" and dataset.class_ids not in (None, in_order):
        notes.append(f"{target.upper()} cannot hold the class ids; names and order are kept.")
    renamed = [
        (image.location.name, name)
        for split, samples in dataset.splits.items()
        for image, name in zip(samples.images, output.names[split], strict=True)
        if name != image.location.name
    ]
    if renamed:
        example = "{!r} is now {!r}".format(*renamed[0])
        notes.append(
            f"Renamed, to be distinct and safe: {counted(len(renamed), 'image')}; {example}."
        )
    return Conversion(folder, target, dataset, tuple(notes))


@contextmanager
def _filling(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder whose contents move into `folder` only once they are complete."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=folder))
    try:
        yield scratch
        for part in list(scratch.iterdir()):
            part.rename(folder / part.name)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        if is_new and not any(folder.iterdir()):
            folder.rmdir()
