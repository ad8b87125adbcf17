"""Scoring: the metrics alone, and `eval` from files to AP. MULTIBOX_BENCH_MODEL is a bccd model."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed import scoring_torchvision
from benchmarks.speed.scoring_peers import coco_truth, loop_voc07, pycocotools_run, read_voc07
from benchmarks.speed.timing import Row, command_seconds, median_seconds, python_seconds, seconds
from multibox.data.dataset import Sample
from multibox.data.source import open_dataset
from multibox.evaluation.api import detect_samples, evaluate
from multibox.inference.detector import load
from multibox.metrics.coco import coco_ap
from multibox.metrics.matching import match
from multibox.metrics.tables import Objects, Predictions
from multibox.metrics.voc import class_curves, voc_ap
from multibox.report.run_page import write_report

VOC_CLASSES = 20
SCORING_LIMIT = 1.0


def rows(data: Path, scratch: Path) -> Iterator[Row]:
    objects, predictions = read_voc07(data / "voc07_scoring")
    for images in (100, 4952):
        part = objects[objects.images < images], predictions[predictions.images < images]
        yield from _metric_rows(*part, f"{images} images, {len(part[1]):,} detections")
    yield from _eval_rows(Path(os.environ["MULTIBOX_BENCH_MODEL"]), data / "bccd", scratch)


def _metric_rows(objects: Objects, predictions: Predictions, size: str) -> Iterator[Row]:
    def voc07() -> float:
        curves = class_curves(objects, predictions, match(objects, predictions), VOC_CLASSES)
        return float(np.nanmean(voc_ap(curves, "voc07")))

    assert math.isclose(voc07(), loop_voc07(objects, predictions))
    ours, peer = median_seconds(voc07), seconds(lambda: loop_voc07(objects, predictions))
    yield Row(
        f"VOC07 AP, {size}",
        ours,
        "loop evaluator",
        peer,
        goal=max(2, peer / SCORING_LIMIT),
    )
    yield Row(
        f"COCO AP, {size}",
        median_seconds(lambda: coco_ap(objects, predictions, VOC_CLASSES, by_size=True)),
        "pycocotools",
        seconds(lambda: pycocotools_run(objects, predictions, VOC_CLASSES)),
        goal=2,
    )


def _eval_rows(model: Path, folder: Path, scratch: Path) -> Iterator[Row]:
    dataset, detector = open_dataset(folder), load(model)
    validation = list(dataset.splits["val"])
    per_image = math.ceil(np.mean([len(found) for found in detect_samples(detector, validation)]))
    peer_name = "torchvision SSDLite + pycocotools"
    note = f"both keep {per_image} boxes an image"
    splits: dict[str, Sequence[Sample]] = {
        "val": validation,
        "all": [sample for samples in dataset.splits.values() for sample in samples],
    }
    for split, samples in splits.items():
        truth = scratch / f"truth-{split}.json"
        truth.write_text(json.dumps(coco_truth(samples, len(dataset.classes))))
        peer = scoring_torchvision.build(truth, per_image)
        yield Row(
            f"multibox.evaluate, {len(samples)} images",
            median_seconds(partial(evaluate, detector, folder, split=split), warmup=1),
            peer_name,
            seconds(partial(scoring_torchvision.evaluate, peer, truth)),
            goal=2,
            note=note,
        )
        yield Row(
            f"multibox eval, {len(samples)} images",
            command_seconds("eval", model, folder, "--split", split),
            peer_name,
            python_seconds("-m", scoring_torchvision.__name__, truth, per_image),
            goal=2,
            note=note,
        )
    report = partial(write_report, scratch / "report.html", evaluate(detector, folder), title="")
    yield Row("report.html", median_seconds(report, warmup=0))
