"""`multibox.evaluate`: run a detector over a split, and score what it finds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from multibox.console import warn, with_progress
from multibox.data.dataset import Dataset, Sample, counted
from multibox.data.source import Data, as_source
from multibox.errors import DatasetError
from multibox.evaluation.classes import join_classes, list_names
from multibox.evaluation.output import check_output, write_output
from multibox.evaluation.result import Evaluation
from multibox.evaluation.scoring import score
from multibox.evaluation.splits import choose_split
from multibox.inference.detections import Detections
from multibox.inference.detector import DEFAULT_SCORE, Detector, ModelLike, load

_USUAL_FLOOR = 0.05


def evaluate(
    model: "Detector | ModelLike",
    data: Data,
    *,
    split: str | None = None,
    tile: int | None = None,
    out: str | Path | None = None,
) -> Evaluation:
    """Score a detector on labelled images, under the COCO and VOC protocols.

    Args:
        model: A detector, or anything that `multibox.load` takes.
        data: A data set in any format that training reads. Classes are joined by name.
        split: `train`, `val`, `test` or `all`. Unset, `val`. In data without one, that is the part
            which training held out; a model trained elsewhere gets `test`, or else every image.
        tile: Also look in tiles of this many pixels a side. Unset, as the model was trained;
            0 turns tiles off.
        out: A folder for `report.html` and `eval.json`.
    """
    source = as_source(data)
    place = ", ".join(source.paths)
    dataset = source.open()
    if out is not None:
        check_output(Path(out), source, dataset)
    detector = model if isinstance(model, Detector) else load(model)
    _require_shared_class(detector.classes, dataset, place)
    choice = choose_split(dataset, split, detector.spec.trained_on, source=place)
    if dataset.problems:
        warn(
            f"{place} has {counted(len(dataset.problems), 'problem')}, which `multibox check` "
            f"lists. The first: {dataset.problems[0]}"
        )

    evaluation = score(
        choice.samples,
        detect_samples(detector, choice.samples, tile=tile),
        dataset.classes,
        default_score=detector.spec.suggested_score or DEFAULT_SCORE,
    )
    notes = choice.notes + evaluation.notes
    if (floor := detector.spec.suppression.score_threshold) > _USUAL_FLOOR:
        notes += (
            f"This model drops scores up to {floor:g}. Published APs count down to about 0.01, "
            "which makes them higher.",
        )
    evaluation = replace(evaluation, split=choice.split, notes=notes)
    for note in evaluation.notes:
        warn(note)
    if out is not None:
        write_output(Path(out), evaluation, detector, source, tile)
    return evaluation


def detect_samples(
    detector: Detector, samples: Sequence[Sample], *, tile: int | None = None
) -> list[Detections]:
    """Each sample's detections, down to the low score that AP needs. No pixels are kept."""
    found = detector.stream(samples, score=detector.spec.suppression.score_threshold, tile=tile)
    return list(with_progress(found, "Scoring", len(samples)))


def _require_shared_class(classes: Sequence[str], dataset: Dataset, place: str) -> None:
    if not dataset.classes or join_classes(classes, dataset.classes):
        return
    if all(name.isdigit() for name in classes):
        fix = "Name the model's classes: run `multibox import` again, with `--labels FILE`."
    elif all(name.isdigit() for name in dataset.classes):
        fix = "Name the data's classes: give a file of their names, in order, with `--names FILE`."
    else:
        fix = "Rename the data's classes, or fine-tune with `multibox train DATA --model MODEL`."
    raise DatasetError(
        f"{place} shares no class name with the model, so nothing can be scored.\n"
        f"  The model has: {list_names(classes)}\n"
        f"  The data has: {list_names(dataset.classes)}\n{fix}"
    )
