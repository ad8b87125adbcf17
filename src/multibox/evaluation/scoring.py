"""From each image's truth and detections to scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from multibox.data.dataset import Sample
from multibox.errors import ConfigError
from multibox.evaluation.classes import join_classes, list_names
from multibox.evaluation.result import ClassScores, Evaluation, Example
from multibox.inference.detections import Detections
from multibox.metrics.coco import MAX_DETECTIONS, coco_ap
from multibox.metrics.matching import match
from multibox.metrics.mistakes import Mistakes, find_mistakes, share, sweep_thresholds
from multibox.metrics.tables import Objects, Predictions, box_areas, mean_of_known
from multibox.metrics.voc import VocMetric, class_curves, voc_ap

Metric = Literal["coco"] | VocMetric

METRIC_NAMES: dict[Metric, str] = {
    "coco": "COCO AP",
    "voc07": "VOC07 AP",
    "voc12": "VOC12 AP",
    "integral": "Integral AP",
}

_WORST_IMAGES = 6


@dataclass(frozen=True)
class Headline:
    score: float
    ap50: float | None
    """Known where the metric is COCO's."""
    suggested_score: float | None
    """As in `Evaluation`."""


def headline(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: Sequence[str],
    *,
    metric: Metric = "coco",
    iou_threshold: float = 0.5,
    count_difficult: bool = False,
    pixel_rule: bool = True,
) -> Headline:
    """One mean AP, cheaply, for ranking a run's checkpoints; 0 if there is no object.

    The last three arguments apply to the VOC-style metrics; see `metrics.matching.match`.
    """
    joined = _join(samples, detections, classes)
    objects, predictions, count = joined.objects, joined.predictions, len(joined.names)
    threshold = sweep_thresholds(predictions, match(objects, predictions)).best_threshold
    if metric == "coco":
        coco = coco_ap(objects, predictions, count)
        ap, ap50 = np.nan_to_num([mean_of_known(coco.ap), mean_of_known(coco.ap50)]).tolist()
        return Headline(ap, ap50, threshold)
    matches = match(
        objects,
        predictions,
        iou_threshold=iou_threshold,
        count_difficult=count_difficult,
        pixel_rule=pixel_rule,
    )
    per_class = voc_ap(class_curves(objects, predictions, matches, count), metric)
    return Headline(float(np.nan_to_num(mean_of_known(per_class))), None, threshold)


def score(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: Sequence[str],
    *,
    default_score: float = 0.5,
) -> Evaluation:
    """Score under every protocol, and find the best threshold and the mistakes made at it.

    Args:
        samples: The truth.
        detections: One per sample, in the frame of its boxes, down to a low score.
        classes: The names of the samples' labels. They are joined with the detections' by name.
        default_score: The threshold at which mistakes are counted if no detection is right.
    """
    joined = _join(samples, detections, classes)
    objects, predictions, count = joined.objects, joined.predictions, len(joined.names)
    coco = coco_ap(objects, predictions, count, by_size=True)
    matches = match(objects, predictions)
    curves = class_curves(objects, predictions, matches, count)
    aps = {"ap": coco.ap, "ap50": coco.ap50, "ap75": coco.ap75}
    aps |= {metric: voc_ap(curves, metric) for metric in ("voc07", "voc12", "integral")}

    sweep = sweep_thresholds(predictions, matches)
    threshold = sweep.best_threshold or default_score
    mistakes = find_mistakes(objects, predictions, matches, count, threshold)
    true = mistakes.confusion.diagonal()[:-1]
    kept, required = mistakes.confusion[:, :-1].sum(axis=0), mistakes.confusion[:-1].sum(axis=1)
    columns = aps | {"precision": share(true, kept), "recall": share(true, required)}
    labelled = np.bincount(objects.labels[~objects.crowd], minlength=count)
    is_background = np.array([len(sample.boxes) == 0 for sample in samples])
    on_background = is_background[predictions.images[mistakes.false]].sum()

    return Evaluation(
        **{name: mean_of_known(values) for name, values in aps.items()},
        **{f"ap_{size}": mean_of_known(values) for size, values in coco.by_size.items()},
        precision=float(share(true.sum(), kept.sum())),
        recall=float(share(true.sum(), required.sum())),
        objects=int(labelled.sum()),
        classes={
            name: ClassScores(
                **{key: float(values[label]) for key, values in columns.items()},
                objects=int(labelled[label]),
                curve=curves[label],
            )
            for label, name in enumerate(joined.names)
        },
        images=len(samples),
        suggested_score=sweep.best_threshold,
        threshold=threshold,
        background_images=int(is_background.sum()),
        false_positives_per_background_image=float(share(on_background, is_background.sum())),
        only_in_model=joined.only_in_model,
        only_in_data=joined.only_in_data,
        notes=_notes(joined),
        sweep=sweep,
        confusion=mistakes.confusion,
        worst=_worst(samples, joined, mistakes, threshold),
        split=None,
    )


@dataclass(frozen=True, kw_only=True)
class _Joined:
    """The boxes of the classes that both sides know, labelled by their place in `names`."""

    objects: Objects
    predictions: Predictions
    names: tuple[str, ...]
    only_in_model: tuple[str, ...]
    only_in_data: tuple[str, ...]


def _join(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> _Joined:
    if not samples or len(samples) != len(detections):
        raise ConfigError(
            f"Scoring needs one Detections for each of one or more samples, but got "
            f"{len(detections)} for {len(samples)}."
        )
    names = tuple(detections[0].classes)
    pairs = join_classes(names, classes)
    # A set of pure background names no class, and is evidence against a detection of any.
    known = set(pairs.values() if classes else names)
    relabel = np.array([names.index(pairs[name]) if name in pairs else -1 for name in classes], int)
    numbers = np.arange(len(samples))
    objects = Objects(
        images=np.repeat(numbers, [len(sample.boxes) for sample in samples]),
        labels=relabel[np.concatenate([sample.labels for sample in samples])],
        boxes=np.concatenate([sample.boxes for sample in samples], dtype=float),
        difficult=np.concatenate([sample.difficult for sample in samples]),
        crowd=np.concatenate([sample.crowd for sample in samples]),
        areas=np.concatenate(
            [box_areas(one.boxes) if one.areas is None else one.areas for one in samples],
            dtype=float,
        ),
    )
    boxes = np.concatenate([found.boxes for found in detections], dtype=float)
    predictions = Predictions(
        images=np.repeat(numbers, [len(found) for found in detections]),
        labels=np.concatenate([found.class_indices for found in detections], dtype=np.int64),
        # A diverged network's boxes are not finite; they are simply wrong.
        boxes=np.where(np.isfinite(boxes).all(axis=1, keepdims=True), boxes, 0),
        scores=np.concatenate([found.scores for found in detections], dtype=float),
    )
    return _Joined(
        objects=objects[objects.labels >= 0],
        predictions=predictions[np.array([name in known for name in names])[predictions.labels]],
        names=names,
        only_in_model=tuple(name for name in names if name not in known),
        only_in_data=tuple(name for name in classes if name not in pairs),
    )


def _notes(joined: _Joined) -> tuple[str, ...]:
    notes = []
    if joined.only_in_data:
        notes.append(f"Not scored, as the model lacks them: {list_names(joined.only_in_data)}.")
    if joined.only_in_model:
        notes.append(f"Not scored, as the data lacks them: {list_names(joined.only_in_model)}.")
    objects = joined.objects
    _, sizes = np.unique(objects.images * len(joined.names) + objects.labels, return_counts=True)
    if sizes.max(initial=0) > MAX_DETECTIONS:
        notes.append(
            f"An image holds {sizes.max()} objects of one class, but COCO AP reads only the best "
            f"{MAX_DETECTIONS} detections of each class in an image. VOC AP has no such limit."
        )
    return tuple(notes)


def _worst(
    samples: Sequence[Sample], joined: _Joined, mistakes: Mistakes, threshold: float
) -> tuple[Example, ...]:
    objects, predictions = joined.objects, joined.predictions
    missed = np.bincount(objects.images[mistakes.missed], minlength=len(samples))
    false = np.bincount(predictions.images[mistakes.false], minlength=len(samples))

    def example(image: int) -> Example:
        def as_detections(table: Objects | Predictions, scores: np.ndarray) -> Detections:
            return Detections(
                boxes=table.boxes.astype(np.float32),
                scores=scores.astype(np.float32),
                class_indices=table.labels,
                classes=joined.names,
                size=samples[image].size,
            )

        truth = objects[objects.images == image]
        found = predictions[(predictions.images == image) & (predictions.scores > threshold)]
        return Example(
            sample=samples[image],
            truth=as_detections(truth, np.ones(len(truth))),
            found=as_detections(found, found.scores),
            missed=int(missed[image]),
            false=int(false[image]),
        )

    ranked = np.argsort(-(missed + false), kind="stable")[:_WORST_IMAGES].tolist()
    return tuple(example(image) for image in ranked if missed[image] or false[image])
