"""COCO average precision, through hotcoco, which gives pycocotools' numbers many times faster."""

from dataclasses import dataclass

import hotcoco
import numpy as np

from multibox.metrics.tables import Floats, Objects, Predictions

MAX_DETECTIONS = 100
"""COCO reads only this many of the best detections of each class in each image."""


@dataclass(frozen=True, kw_only=True)
class CocoAp:
    """Each array holds one AP per class; NaN for a class with no object to find."""

    ap: Floats
    """The mean over the IoU thresholds 0.5, 0.55, ..., 0.95."""
    ap50: Floats
    ap75: Floats
    by_size: dict[str, Floats]
    """`ap` of the `small` (under 32² pixels), `medium` and `large` (over 96²) objects."""


def coco_ap(
    objects: Objects, predictions: Predictions, class_count: int, *, by_size: bool = False
) -> CocoAp:
    """Score by COCO's rules. They know crowds but no difficult objects, so those count in full.

    Args:
        by_size: Also score each size of object, which takes several times longer.
    """
    images = np.union1d(objects.images, predictions.images).tolist()
    truth = hotcoco.COCO.from_arrays(
        [{"id": image} for image in images],
        [{"id": label, "name": str(label)} for label in range(class_count)],
        objects.images,
        objects.labels,
        _to_corner_size(objects.boxes),
        area=objects.areas,
        iscrowd=objects.crowd,
    )
    columns = (_to_corner_size(predictions.boxes), predictions.scores, predictions.labels)
    run = hotcoco.COCOeval(
        truth, truth.load_res(np.column_stack([predictions.images, *columns])), "bbox"
    )
    run.params.max_dets = [MAX_DETECTIONS]
    if not by_size:
        run.params.area_rng = run.params.area_rng[:1]
        run.params.area_rng_lbl = run.params.area_rng_lbl[:1]
    run.evaluate()
    run.accumulate()
    assert run.eval is not None
    ap = np.asarray(run.eval["precision"])[..., 0].mean(axis=1)  # [IoU threshold, class, size]
    ap[ap < 0] = np.nan
    overall, *sized = ap.mean(axis=0).T
    return CocoAp(
        ap=overall,
        ap50=ap[0, :, 0],
        ap75=ap[5, :, 0],
        by_size=dict(zip(run.params.area_rng_lbl[1:], sized, strict=True)),
    )


def _to_corner_size(xyxy: Floats) -> Floats:
    return np.hstack([xyxy[:, :2], np.maximum(xyxy[:, 2:] - xyxy[:, :2], 0)])
