"""`report.html`: how well a model does, where it goes wrong, and how its training went."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from multibox.errors import ImageError
from multibox.evaluation.result import SCORE_COLUMNS, Evaluation, Example, percent
from multibox.inference.detections import Detections
from multibox.metrics.mistakes import THRESHOLDS
from multibox.report.charts import Chart, Series, line_chart
from multibox.report.confusion import confusion_table
from multibox.report.drawing import draw
from multibox.report.page import data_url, write_page

_EXAMPLE_SIZE = (560, 560)
_AUGMENTED_SIZE = (320, 320)
_RECALLS = np.linspace(0, 100, 101)
_MAX_CURVES = 4


def write_report(
    path: str | Path,
    evaluation: Evaluation,
    *,
    title: str,
    history: Sequence[Mapping[str, Any]] = (),
    augmented: Sequence[tuple[NDArray[np.uint8], Detections]] = (),
    facts: Mapping[str, str] | None = None,
) -> None:
    """Write one page that needs no other file.

    Args:
        history: The rows of a run's `metrics.jsonl`.
        augmented: Training images as the network saw them, each with its truth.
        facts: Names and texts that say what was trained or scored.
    """
    curves = {
        name: Series(name, _RECALLS, 100 * scores.curve.sampled(len(_RECALLS) - 1))
        for name, scores in evaluation.classes.items()
        if scores.curve.objects
    }
    write_page(
        Path(path),
        "report.html",
        title=title,
        evaluation=evaluation,
        percent=percent,
        columns=SCORE_COLUMNS,
        training=_training_charts(history),
        precision_recall=_precision_recall_chart(evaluation, curves),
        small_curves={name: _against_recall([one]).lines[0] for name, one in curves.items()},
        sweep=_sweep_chart(evaluation),
        confusion=confusion_table(evaluation),
        worst=_worst_pictures(evaluation.worst),
        augmented=[
            data_url(draw(_fitted(pixels, _AUGMENTED_SIZE), truth, scores=False))
            for pixels, truth in augmented
        ],
        facts=facts or {},
    )


def _training_charts(history: Sequence[Mapping[str, Any]]) -> dict[str, Chart]:
    def chart(names: dict[str, str], y_label: str, factor: float) -> Chart:
        steps = [row["step"] for row in history]
        series = [
            Series(name, steps, factor * np.array([row.get(key) for row in history], dtype=float))
            for key, name in names.items()
            if any(row.get(key) is not None for row in history)
        ]
        return line_chart(series, x_label="Step", y_label=y_label, x_max=max(steps))

    if not history:
        return {}
    metric = next((row["metric"] for row in history if "metric" in row), "AP")
    losses = {"loss": "Total", "location": "Location", "confidence": "Confidence"}
    charts = {
        "Training loss": chart(losses, "Loss", 1),
        "Validation score": chart({"score": metric, "ap50": "COCO AP50"}, "AP (%)", 100),
    }
    return {heading: one for heading, one in charts.items() if one.lines}


def _precision_recall_chart(evaluation: Evaluation, curves: dict[str, Series]) -> Chart:
    """Every class where there are few; else their mean, between the best and the worst."""
    if len(curves) <= _MAX_CURVES:
        return _against_recall(list(curves.values()))
    worst, *_, best = sorted(curves, key=lambda name: evaluation.classes[name].voc12)
    return _against_recall(
        [
            Series("Mean", _RECALLS, np.mean([np.asarray(one.y) for one in curves.values()], 0)),
            Series(f"Worst: {worst}", _RECALLS, curves[worst].y),
            Series(f"Best: {best}", _RECALLS, curves[best].y),
        ]
    )


def _against_recall(series: list[Series]) -> Chart:
    return line_chart(series, x_label="Recall (%)", y_label="Precision (%)", y_max=100)


def _sweep_chart(evaluation: Evaluation) -> Chart:
    sweep = evaluation.sweep
    lines = {"F1": sweep.f1, "Precision": sweep.precision, "Recall": sweep.recall}
    return line_chart(
        [Series(name, THRESHOLDS, 100 * values) for name, values in lines.items()],
        x_label="Score threshold",
        y_label="Percent",
        y_max=100,
        marker=evaluation.suggested_score,
    )


def _worst_pictures(examples: Sequence[Example]) -> list[tuple[Example, str, str]]:
    pictures = []
    for example in examples:
        # An image that has gone since it was scored is no reason to lose a long run's report.
        with suppress(ImageError):
            pixels = _fitted(example.sample.read(min_size=_EXAMPLE_SIZE), _EXAMPLE_SIZE)
            truth, found = draw(pixels, example.truth, scores=False), draw(pixels, example.found)
            pictures.append((example, data_url(truth), data_url(found)))
    return pictures


def _fitted(pixels: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[np.uint8]:
    """Resized before it is drawn on, so that lines and labels are as large in every picture."""
    return np.asarray(ImageOps.contain(Image.fromarray(pixels), size, Image.Resampling.BILINEAR))
