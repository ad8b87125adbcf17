"""`check.html`: a data set's counts, problems, histograms and drawn samples."""

import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from multibox.data.dataset import Dataset, Sample, Samples, by_kind
from multibox.errors import ConfigError
from multibox.inference.detections import Detections
from multibox.models.coverage import COVERED_IOU, TINY_SIDE, Fit, adapts
from multibox.models.spec import ModelSpec
from multibox.report.drawing import class_color, draw
from multibox.report.page import SIGNATURE, data_url, write_page

_PICTURE_SIDE = 480
_PICTURES_PER_SPLIT = 8
_PROBLEMS_PER_KIND = 200


class Bin(NamedTuple):
    label: str
    total: int
    height: float
    """In percent of the tallest."""
    is_poor: bool


def write_check_page(
    path: Path, dataset: Dataset, spec: ModelSpec, fit: Fit, advice: Sequence[str], *, title: str
) -> None:
    if path.exists() and not (path.is_file() and SIGNATURE.encode() in path.read_bytes()[:300]):
        raise ConfigError(f"{path} is not multibox's, and would be lost. Choose another folder.")
    splits = dataset.splits
    counts = np.concatenate([split.counts for split in splits.values()])
    doublings = [2**power for power in range(1, 9)]
    histograms = {
        "Object size, in input pixels": _bins(fit.sides, [0, *doublings], poor_below=TINY_SIDE),
        "Best IoU with a prior's shape": _bins(
            fit.best_ious,
            [n / 10 for n in range(10)],
            poor_below=0 if adapts(spec) else COVERED_IOU,
        ),
        "Width over height": _bins(
            fit.sizes[:, 0] / fit.sizes[:, 1], [0, 0.2, 0.33, 0.5, 0.8, 1.25, 2, 3, 5]
        ),
        "Objects per image": _bins(counts, [0, 1, *doublings[:7]]),
    }
    # A page gets passed around, so it does not say where the data set is kept.
    files = [problem.file for problem in dataset.problems]
    files += [image.location.path for split in splits.values() for image in split.images[:1]]
    home = posixpath.dirname(posixpath.commonpath([posixpath.dirname(file) for file in files]))
    write_page(
        path,
        "check.html",
        title=title,
        dataset=dataset,
        spec=spec,
        fit=fit,
        advice=advice,
        adapts=adapts(spec),
        tiny_side=TINY_SIDE,
        covered_iou=COVERED_IOU,
        histograms=histograms,
        colors=[class_color(index) for index in range(len(dataset.classes))],
        problems=by_kind(dataset.problems),
        most_problems=_PROBLEMS_PER_KIND,
        home=home.rstrip("/") + "/" if home.strip("/") else "\0",
        pictures={name: _pictures(split, dataset.classes) for name, split in splits.items()},
    )


def _bins(values: np.ndarray, starts: Sequence[float], poor_below: float = 0) -> list[Bin]:
    """Each bin runs from its start to the next; the last has no end."""
    counts = np.histogram(values, [*starts, np.inf])[0].tolist()
    labels = [f"{start:g}" for start in starts[:-1]] + [f"{starts[-1]:g}+"]
    return [
        Bin(label, count, round(100 * count / max(*counts, 1), 1), start < poor_below)
        for label, count, start in zip(labels, counts, starts, strict=True)
    ]


def _pictures(split: Samples, classes: tuple[str, ...]) -> list[tuple[str, Sample]]:
    """An image of each of the rarest classes, where mistakes hide best, then an even spread."""
    _, first, counts = np.unique(split.objects["label"], return_index=True, return_counts=True)
    rarest = split.objects["image"][first[counts.argsort()]][: _PICTURES_PER_SPLIT // 2]
    spread = np.linspace(len(split) - 1, 0, _PICTURES_PER_SPLIT).astype(int)
    chosen = list(dict.fromkeys([*rarest.tolist(), *spread.tolist()]))[:_PICTURES_PER_SPLIT]
    return [(_drawn(sample, classes), sample) for sample in split.take(chosen)]


def _drawn(sample: Sample, classes: tuple[str, ...]) -> str:
    image = Image.fromarray(sample.read((_PICTURE_SIDE // 2, _PICTURE_SIDE // 2)))
    image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    scores = np.ones(len(sample.boxes), np.float32)
    truth = Detections(sample.boxes, scores, sample.labels, classes, sample.size)
    return data_url(draw(np.asarray(image), truth, scores=False))
