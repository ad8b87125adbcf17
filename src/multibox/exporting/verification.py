"""Does an exported file, run by its consumer, find what PyTorch finds?

Two runtimes round differently, so where scores nearly tie they rightly keep different boxes. The
check therefore asks whether the export's detections are a correct outcome of NMS on PyTorch's boxes
and scores, within the tolerances: none invented, none lost and none left in twice.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from multibox.errors import ExportError
from multibox.exporting.target import Runner
from multibox.inference.conversion import Converted
from multibox.inference.engine import Found
from multibox.inference.fitting import Pixels
from multibox.ssd.boxes import pairwise_iou
from multibox.ssd.coding import decode
from multibox.ssd.nms import class_scores, detect

MAX_BOX_ERROR = 1.0
"""In pixels of the model's input."""
MAX_SCORE_ERROR = 0.01
_IOU_SLACK = 0.01


@dataclass(frozen=True)
class Check:
    """How closely an export followed PyTorch."""

    runtime: str
    detections: int
    box_error: float
    """The largest, in pixels of the model's input."""
    score_error: float

    def __str__(self) -> str:
        return (
            f"Run in {self.runtime}: {self.detections} detections agree with PyTorch's, "
            f"boxes within {self.box_error:.2g} px and scores within {self.score_error:.2g}."
        )


def verify(runner: Runner, converted: Converted, images: Pixels) -> Check:
    """Compare on `[B, H, W, 3]` images, and raise `ExportError` on any disagreement."""
    errors = [torch.zeros(0, 2)]
    for image in images:
        try:
            errors.append(_compare(runner.detect(image), image, converted))
        except _Disagreement as fault:
            raise ExportError(
                f"In {runner.runtime}, the export of {converted.spec.name} {fault}, so nothing was "
                "written. Try another version of that runtime, or another target."
            ) from None
    table = torch.cat(errors).numpy()
    return Check(runner.runtime, len(table), *table.max(axis=0, initial=0).tolist())


class _Disagreement(Exception):
    pass


def _compare(found: Found, image: Pixels, converted: Converted) -> Tensor:
    """The box error and score error of each of the export's detections, `[N, 2]`."""
    spec, rules = converted.spec, converted.spec.suppression
    offsets, logits = converted.model(torch.from_numpy(image).permute(2, 0, 1)[None])
    all_scores = class_scores(logits[0], spec.activation, spec.has_background)
    all_boxes = decode(offsets[0], converted.priors, spec.coding)
    all_boxes = all_boxes.clamp(0, 1) if rules.clip_first else all_boxes
    boxes, scores, labels = (torch.from_numpy(np.array(each[found.scores > 0])) for each in found)
    to_pixels = torch.tensor(spec.input_size * 2)

    if ((labels < 0) | (labels >= len(spec.classes))).any():
        raise _Disagreement("gives labels that are no class of the model")
    if boxes.isnan().any():
        raise _Disagreement("gives boxes that are not numbers")
    if (scores.diff() > 0).any():
        raise _Disagreement("does not give the best score first")

    box_errors = torch.cdist(boxes * to_pixels, all_boxes * to_pixels, p=torch.inf)  # [N, P]
    score_errors = (scores[:, None] - all_scores.T[labels]).abs()
    misfit = torch.maximum(box_errors / MAX_BOX_ERROR, score_errors / _slack(scores)[:, None])
    misfit, nearest = misfit.min(dim=1, keepdim=True)
    errors = torch.cat([box_errors.gather(1, nearest), score_errors.gather(1, nearest)], dim=1)
    if not (misfit <= 1).all():
        box_error, score_error = errors[misfit.argmax()]
        raise _Disagreement(
            f"gives a detection {box_error:.3g} px and {score_error:.2g} in score from the "
            "nearest of PyTorch's"
        )

    overlaps = pairwise_iou(boxes, boxes).triu(1) * (labels[:, None] == labels)
    if (overlaps > rules.iou_threshold + _IOU_SLACK).any():
        raise _Disagreement("keeps overlapping boxes that PyTorch suppresses")

    expected = detect(
        offsets,
        logits,
        converted.priors,
        coding=spec.coding,
        suppression=rules,
        activation=spec.activation,
        has_background=spec.has_background,
    )
    their_boxes, their_scores, their_labels = (each[0] for each in expected)
    # A detection may be absent if it is at a cut-off, or if one as good stands in its place.
    cut = torch.full((len(spec.classes),), float(rules.score_threshold))
    if len(scores) >= len(their_scores):
        cut = cut.maximum(scores[-1])
    if rules.top_k and rules.top_k < len(all_scores):
        cut = cut.maximum(all_scores.topk(rules.top_k, dim=0).values[-1])
    least = their_scores - _slack(their_scores)
    is_near = torch.cdist(their_boxes * to_pixels, boxes * to_pixels, p=torch.inf) <= MAX_BOX_ERROR
    is_near |= pairwise_iou(their_boxes, boxes) > rules.iou_threshold - _IOU_SLACK
    stands_in = is_near & (their_labels[:, None] == labels) & (scores >= least[:, None])
    if (lost := (least > cut[their_labels]) & ~stands_in.any(dim=1)).any():
        raise _Disagreement(f"misses {int(lost.sum())} of PyTorch's detections")
    return errors


def _slack(scores: Tensor) -> Tensor:
    """Tighter for low scores, where `MAX_SCORE_ERROR` alone would let anything pass."""
    return (0.02 * scores + 1e-6).clamp(max=MAX_SCORE_ERROR)
