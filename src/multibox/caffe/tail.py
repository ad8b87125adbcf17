"""The end of a Caffe SSD, which here is no part of the network but settings in its spec.

The layers from the heads on only rearrange numbers, so they are checked and then left out.
"""

from dataclasses import dataclass
from typing import Any

from multibox.caffe.net import Blob, Net, Node, blaming
from multibox.proto.text import Block
from multibox.settings import require
from multibox.ssd.settings import Activation, BoxCoding, PriorLevel, Suppression


@dataclass(frozen=True, kw_only=True)
class Tail:
    node: Node
    """The DetectionOutput, or else the MultiBoxLoss."""
    offsets: list[Blob]
    logits: list[Blob]
    prior_boxes: list[Node]
    columns: int
    background_label: int
    """−1 if there is none."""
    activation: Activation
    coding: BoxCoding
    suppression: Suppression


def read_tail(net: Net) -> Tail:
    output, loss = net.find("DetectionOutput"), net.find("MultiBoxLoss")
    node = (output or loss) if net.phase == "TEST" else (loss or output)
    if node is None:
        raise net.block.fault(
            "this network has neither a DetectionOutput nor a MultiBoxLoss layer, so it is not an "
            "SSD. Give the detector's deploy or train prototxt."
        )
    offsets, scores, priors = node.first_inputs(3)
    if len(node.inputs) > 4:
        raise node.fault("more than four bottoms, as in RefineDet, are not supported.")
    if node is output:
        given = node.block.detection_output_param
        scores, activation = _undo_activation(scores, given.num_classes)
        in_target, suppression = given.variance_encoded_in_target, _suppression(given)
    else:
        given = node.block.multibox_loss_param
        activation = "softmax" if given.conf_loss_type == "SOFTMAX" else "sigmoid"
        in_target, suppression = given.encode_variance_in_target, Suppression()
    given.refuse("share_location")
    if not (given.num_classes < 100_000 and -1 <= given.background_label_id < given.num_classes):
        raise given.fault("num_classes must be above background_label_id, and below 100,000.")
    tail = Tail(
        node=node,
        offsets=_head_maps(offsets),
        logits=_head_maps(scores),
        prior_boxes=_prior_boxes(priors.node),
        columns=given.num_classes,
        background_label=given.background_label_id,
        activation=activation,
        coding=BoxCoding(kind=given.code_type.lower(), variance_in_target=in_target),
        suppression=suppression,
    )
    if not len(tail.offsets) == len(tail.logits) == len(tail.prior_boxes):
        raise node.fault(
            f"it is given {len(tail.offsets)} location heads, {len(tail.logits)} confidence heads "
            f"and {len(tail.prior_boxes)} PriorBox layers. Each map needs one of each."
        )
    return tail


def prior_level(node: Node) -> PriorLevel:
    given = node.block.prior_box_param
    variance: Any = tuple(given.variance or [0.1])
    with blaming(given, f"layer {node.name!r}: "):
        require(len(variance) in (1, 4), "Give one variance or four.")
        return PriorLevel(
            # The original drops the fractions, and its weights were trained on the result.
            min_sizes=tuple(float(int(size)) for size in given.min_size),
            max_sizes=tuple(float(int(size)) for size in given.max_size),
            aspect_ratios=tuple(given.aspect_ratio),
            flip=given.flip,
            clip="corners" if given.clip else "none",
            variance=variance * (4 // len(variance)),
            step=_both_axes(given, "step", "step_w", "step_h"),
            offset=given.offset,
            image_size=_both_axes(given, "img_size", "img_w", "img_h"),
        )


def _both_axes(given: Block, both: str, x: str, y: str) -> Any:
    if not any(map(given.has, (both, x, y))):
        return None
    require(not given.has(both) or not (given.has(x) or given.has(y)), f"Give {both} or {x}, {y}.")
    pair = getattr(given, both) or getattr(given, x), getattr(given, both) or getattr(given, y)
    require(min(pair) > 0, f"{both}, or both {x} and {y}, must be positive.")
    return pair


def _suppression(given: Block) -> Suppression:
    nms = given.nms_param
    nms.refuse("eta")
    given.refuse("normalized_bbox")
    with blaming(given):
        return Suppression(
            score_threshold=given.confidence_threshold,
            top_k=nms.top_k if nms.has("top_k") and nms.top_k >= 0 else None,
            iou_threshold=nms.nms_threshold,
            keep_top_k=given.keep_top_k if given.keep_top_k >= 0 else None,
            clip_first=given.clip,
        )


def _undo_activation(scores: Blob, columns: int) -> tuple[Blob, Activation]:
    node = _before_reshapes(scores).node
    if node.type == "Sigmoid":
        return node.first_inputs(1)[0], "sigmoid"
    if node.type != "Softmax":
        raise node.fault("the scores that DetectionOutput reads must end in a Softmax or Sigmoid.")
    (logits,) = node.first_inputs(1)
    dims = logits.node.block.reshape_param.shape.dim if logits.node.inputs else []
    if dims[2:] != [columns] or node.block.softmax_param.axis not in (2, -1):
        raise node.fault(
            f"it must act on axis 2 of a Reshape to (0, -1, {columns}), as num_classes is "
            f"{columns}. Make the two agree."
        )
    return logits, "softmax"


def _before_reshapes(blob: Blob) -> Blob:
    """Step back over layers that keep the order of each image's numbers."""
    while (node := blob.node).type in ("Flatten", "Reshape"):
        node.block.flatten_param.refuse("axis", "end_axis")
        node.block.reshape_param.refuse("axis", "num_axes")
        dims = node.block.reshape_param.shape.dim
        if node.type == "Reshape" and (len(dims) < 2 or dims[0] not in (0, 1)):
            raise node.fault("only a Reshape that keeps the batch axis is supported.")
        (blob,) = node.first_inputs(1)
    return blob


def _head_maps(blob: Blob) -> list[Blob]:
    """The `[B, channels, h, w]` maps that were permuted, flattened and joined to make `blob`."""
    node = _before_reshapes(blob).node
    if node.type == "Concat" and all(each.node.type != "Permute" for each in node.inputs):
        node.block.concat_param.refuse("axis", "concat_dim")
        return [found for each in node.inputs for found in _head_maps(each)]
    if node.type == "Permute" and node.block.permute_param.order in ([0, 2, 3, 1], [0, 2, 3]):
        return list(node.first_inputs(1))
    raise node.fault(
        f"this {node.type} is not supported here. Each head must go through a Permute "
        "(0, 2, 3, 1), a Flatten and a Concat on axis 1."
    )


def _prior_boxes(node: Node) -> list[Node]:
    if node.type == "PriorBox":
        return [node]
    if node.type == "Concat" and node.block.concat_param.axis in (2, -1):
        return [found for each in node.inputs for found in _prior_boxes(each.node)]
    raise node.fault("priors must come from PriorBox layers, joined by a Concat on axis 2.")
