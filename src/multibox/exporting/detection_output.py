"""Caffe's `DetectionOutput` layer, which OpenCV and OpenVINO both have, for any of our models."""

from typing import Any

import numpy as np

from multibox.inference.builder import GraphBuilder
from multibox.inference.conversion import Converted
from multibox.inference.graph import add_scores
from multibox.ssd.boxes import to_center_size
from multibox.ssd.coding import MAX_LOG_GROWTH
from multibox.ssd.nms import most_detections


def add_layer_inputs(
    graph: GraphBuilder, converted: Converted, offsets: str, logits: str, background: int
) -> tuple[str, str]:
    """Flat offsets and logits as the layer's `[B, 4P]` offsets and flat scores.

    Args:
        background: The column that background is to take, or −1 for none.
    """
    spec = converted.spec
    if spec.coding.kind == "center_size":  # The layer puts no limit on the exponent.
        limits = np.array([1e9, 1e9, MAX_LOG_GROWTH, MAX_LOG_GROWTH]) / _variances(converted)
        offsets = graph.op("Min", offsets, limits.reshape(1, -1))
    scores = add_scores(graph, logits, spec, background=background >= 0)
    if background > 0:
        order = [*range(1, background + 1), 0, *range(background + 1, spec.columns)]
        scores = graph.op("Gather", scores, order, axis=2)
    return offsets, graph.op("Flatten", scores, axis=1)


def prior_table(converted: Converted) -> np.ndarray:
    """`[1, 2, 4P]`: corners, then variances."""
    return np.stack([converted.priors.boxes.numpy(), _variances(converted)]).reshape(1, 2, -1)


def layer_settings(converted: Converted, background: int) -> dict[str, Any]:
    """The attributes that both runtimes spell alike."""
    spec, rules = converted.spec, converted.spec.suppression
    return {
        "share_location": True,
        "variance_encoded_in_target": False,
        "background_label_id": background,
        "confidence_threshold": float(rules.score_threshold),
        "nms_threshold": float(rules.iou_threshold),
        "top_k": rules.top_k or -1,
        "keep_top_k": most_detections(rules, converted.prior_count, len(spec.classes)),
        "code_type": "CENTER_SIZE" if spec.coding.kind == "center_size" else "CORNER",
    }


def _variances(converted: Converted) -> np.ndarray:
    """All that an offset is multiplied by, so that CORNER serves for CORNER_SIZE, which both lack."""
    coding, (boxes, variances) = converted.spec.coding, converted.priors
    factors = np.ones_like(variances.numpy()) if coding.variance_in_target else variances.numpy()
    if coding.kind == "corner_size":
        return factors * to_center_size(boxes)[:, 2:].repeat(1, 2).numpy()
    return factors
