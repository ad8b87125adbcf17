"""Caffe's `DetectionOutput` layer, which OpenCV and OpenVINO both have, for any of our models.

The layer is given finished boxes, as CORNER offsets from priors that are all zero. Neither runtime
knows CORNER_SIZE coding, and OpenCV 5.1 reads every ONNX file as CORNER whatever it says.
"""

from typing import Any

import numpy as np

from multibox.inference.builder import GraphBuilder
from multibox.inference.conversion import Converted, fold_constants
from multibox.inference.graph import add_boxes, add_scores
from multibox.ssd.nms import most_detections


def add_layer_inputs(
    graph: GraphBuilder, converted: Converted, offsets: str, logits: str, background: int
) -> tuple[str, str]:
    """Flat offsets and logits as the layer's flat boxes and scores.

    Args:
        background: The column that background is to take, or −1 for none.
    """
    # OpenCV cannot do arithmetic on constants alone, so that on the priors is done beforehand.
    part, shape = GraphBuilder(), ("B", converted.prior_count, 4)
    boxes = add_boxes(part, converted, part.input("offsets", np.float32, shape), places=None)
    part.output("boxes", boxes, np.float32, shape)
    [boxes] = graph.inline(fold_constants(part.finish()), graph.op("Reshape", offsets, [0, -1, 4]))

    scores = add_scores(graph, logits, converted.spec, background=background >= 0)
    if background > 0:
        order = [*range(1, background + 1), 0, *range(background + 1, converted.spec.columns)]
        scores = graph.op("Gather", scores, order, axis=2)
    return graph.op("Flatten", boxes, axis=1), graph.op("Flatten", scores, axis=1)


def neutral_priors(converted: Converted) -> np.ndarray:
    """`[1, 2, 4P]`: corners of 0, then variances of 1."""
    return np.array([[[0], [1]]], np.float32).repeat(4 * converted.prior_count, axis=2)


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
    }
