"""The usual ways to score, and the VOC2007 detections that they are compared on."""

import contextlib
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from multibox.data.samples import Sample
from multibox.metrics.tables import Objects, Predictions, box_areas


def read_voc07(folder: Path) -> tuple[Objects, Predictions]:
    """The truth of VOC2007's test set, and one detector's output on it."""
    lines = [line.split() for line in (folder / "voc07_test.txt").read_text().splitlines()]
    numbers = {Path(line[0]).stem: number for number, line in enumerate(lines)}
    truth = np.array([value for line in lines for value in line[1:]], dtype=int).reshape(-1, 5)
    flags = (folder / "voc07_test_difficult.txt").read_text().split()
    objects = Objects(
        images=np.repeat(np.arange(len(lines)), [len(line) // 5 for line in lines]),
        labels=truth[:, 4],
        boxes=truth[:, :4].astype(float),
        difficult=np.array([flag == "1" for flag in flags if not flag.endswith(".jpg")]),
        crowd=np.zeros(len(truth), dtype=bool),
        areas=box_areas(truth[:, :4]),
    )
    files = sorted((folder / "detections").iterdir())
    tables = [np.loadtxt(file, converters={0: numbers.__getitem__}) for file in files]
    found = np.vstack(tables)
    predictions = Predictions(
        images=found[:, 0].astype(int),
        labels=np.repeat(np.arange(len(files)), [len(table) for table in tables]),
        boxes=found[:, 2:].copy(),
        scores=found[:, 1].copy(),
    )
    return objects, predictions


def loop_voc07(objects: Objects, predictions: Predictions) -> float:
    """11-point mAP as most detectors' scripts compute it: a NumPy call or ten per detection."""
    aps = []
    for label in np.unique(objects.labels):
        truth, found = objects[objects.labels == label], predictions[predictions.labels == label]
        rows = {image: np.flatnonzero(truth.images == image) for image in set(truth.images)}
        areas = (truth.boxes[:, 2:] - truth.boxes[:, :2] + 1).prod(axis=1)
        used, verdicts = set(), []
        for index in np.argsort(-found.scores, kind="stable"):
            box, near = found.boxes[index], rows.get(found.images[index])
            best = None
            if near is not None:
                boxes = truth.boxes[near]
                sides = np.minimum(boxes[:, 2:], box[2:]) - np.maximum(boxes[:, :2], box[:2]) + 1
                shared = np.maximum(sides, 0).prod(axis=1)
                own = (box[2] - box[0] + 1) * (box[3] - box[1] + 1)
                overlaps = shared / (areas[near] + own - shared)
                best = near[overlaps.argmax()] if overlaps.max() >= 0.5 else None
            if best is None or not truth.difficult[best]:
                verdicts.append(best is not None and best not in used)
                used.add(best)
        hits = np.cumsum(verdicts)
        recall, precision = hits / (~truth.difficult).sum(), hits / np.arange(1, len(hits) + 1)
        aps.append(np.mean([precision[recall >= k / 10].max(initial=0) for k in range(11)]))
    return float(np.mean(aps))


def pycocotools_run(objects: Objects, predictions: Predictions, class_count: int) -> COCOeval:
    """pycocotools' finished evaluation of the same boxes."""

    def entries(table: Objects | Predictions, key: str, values: np.ndarray) -> list[dict]:
        columns = table.images.tolist(), table.labels.tolist(), table.boxes.tolist()
        return [
            {"image_id": image, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], key: last}
            for image, label, (x1, y1, x2, y2), last in zip(*columns, values.tolist(), strict=True)
        ]

    truth = {
        "images": [{"id": int(image)} for image in np.union1d(objects.images, predictions.images)],
        "categories": [{"id": label} for label in range(class_count)],
        "annotations": [
            entry | {"id": number, "area": entry["bbox"][2] * entry["bbox"][3]}
            for number, entry in enumerate(entries(objects, "iscrowd", objects.crowd), start=1)
        ],
    }
    return pycocotools_on(truth, entries(predictions, "score", predictions.scores))


def coco_truth(samples: Sequence[Sample], class_count: int) -> dict:
    """The samples as a COCO file, whose file names are whole paths. Classes count from 1."""
    boxes = [
        {"image_id": image, "category_id": label + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for image, sample in enumerate(samples)
        for label, (x1, y1, x2, y2) in zip(
            sample.labels.tolist(), sample.boxes.tolist(), strict=True
        )
    ]
    return {
        "images": [
            {"id": image, "file_name": sample.image.location.path}
            for image, sample in enumerate(samples)
        ],
        "categories": [{"id": label + 1} for label in range(class_count)],
        "annotations": [
            box | {"id": number, "area": box["bbox"][2] * box["bbox"][3], "iscrowd": 0}
            for number, box in enumerate(boxes, start=1)
        ],
    }


def pycocotools_on(truth: dict, results: list[dict]) -> COCOeval:
    """pycocotools' finished evaluation of the contents of two COCO files."""
    with contextlib.redirect_stdout(io.StringIO()):
        index = COCO()
        index.dataset = {"info": {}} | truth
        index.createIndex()
        run = COCOeval(index, index.loadRes(results), "bbox")
        run.evaluate()
        run.accumulate()
        run.summarize()
    return run
