"""The steps of detection as ONNX: pixels, network, scores, boxes and suppression."""

import numpy as np
import onnx
from onnx import numpy_helper

from multibox.inference.builder import GraphBuilder
from multibox.inference.conversion import Converted
from multibox.models.spec import ModelSpec
from multibox.ssd.nms import most_detections

_FEW_COLUMNS = 8


def network_graph(converted: Converted) -> bytes:
    """The engines' first half, all of fixed shape: one uint8 image to offsets and class scores."""
    graph, spec, priors = GraphBuilder(), converted.spec, converted.prior_count
    offsets, logits = add_network_on_pixels(graph, converted, batch=1)
    graph.output("offsets", graph.op("Reshape", offsets, [0, -1, 4]), np.float32, [1, priors, 4])
    scores = add_scores(graph, logits, spec, background=False)
    graph.output("scores", scores, np.float32, [1, priors, len(spec.classes)])
    return graph.finish()


def suppression_graph(converted: Converted) -> bytes:
    """The engines' second half: those outputs, for some priors and classes, to detections."""
    graph = GraphBuilder()
    _add_suppression(
        graph,
        converted,
        graph.input("places", np.int64, ["N"]),
        graph.input("offsets", np.float32, ["B", "N", 4]),
        graph.input("class_scores", np.float32, ["B", "N", "C"]),
        graph.input("threshold", np.float32, [1]),
    )
    return graph.finish()


def add_network_on_pixels(graph: GraphBuilder, converted: Converted, batch: int | str) -> list[str]:
    """Add the input `images`, uint8 RGB `[B, H, W, 3]`. Returns flat offsets and logits."""
    width, height = converted.spec.input_size
    images = graph.input("images", np.uint8, [batch, height, width, 3])
    matrix, bias, network = converted.color_matrix, converted.color_bias, converted.network
    if converted.spec.preprocessing.channels == "bgr" and (turned := _take_reversed(network)):
        matrix, bias, network = matrix[::-1], bias[::-1], turned
    # Each colour feeds one channel, so it can be scaled and shifted where it lies. On whole rows
    # that is one vectorised pass, and runtimes that interleave channels then drop the transpose.
    routes = (matrix != 0).astype(np.float32)
    rows = graph.op("Reshape", images, [0, height, width * 3])
    rows = graph.op("Cast", rows, to=onnx.TensorProto.FLOAT)
    rows = graph.op("Mul", rows, np.tile(matrix.sum(axis=0), width))
    rows = graph.op("Add", rows, np.tile(bias / routes.sum(axis=1) @ routes, width))
    pixels = graph.op("Reshape", rows, [0, height, width, 3])
    planes = graph.op("Transpose", pixels, perm=[0, 3, 1, 2])
    if not np.array_equal(routes, np.eye(3)):
        planes = add_color_map(graph, planes, routes, np.zeros_like(bias))
    return graph.inline(network, planes)


def add_color_map(graph: GraphBuilder, planes: str, matrix: np.ndarray, bias: np.ndarray) -> str:
    """`matrix @ pixel + bias` for every pixel of `[B, 3, H, W]`."""
    return graph.op("Conv", planes, matrix[:, :, None, None], bias, kernel_shape=[1, 1])


def _take_reversed(network: onnx.ModelProto) -> onnx.ModelProto | None:
    """The same network for input channels in reverse order, if only its weights need change."""
    turned = onnx.ModelProto()
    turned.CopyFrom(network)
    weights = {tensor.name: tensor for tensor in turned.graph.initializer}
    readers = [node for node in turned.graph.node if turned.graph.input[0].name in node.input]
    if len(readers) != 1 or readers[0].op_type != "Conv":
        return None
    kernel = weights.get(readers[0].input[1])
    if kernel is None or kernel.dims[1] != 3:
        return None
    kernel.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(kernel)[:, ::-1], kernel.name))
    return turned


def add_scores(graph: GraphBuilder, logits: str, spec: ModelSpec, *, background: bool) -> str:
    """Flat logits as probabilities `[B, P, classes]`, after a background column if one is asked."""
    logits = graph.op("Reshape", logits, [0, -1, spec.columns])
    if spec.activation == "softmax" and spec.columns <= _FEW_COLUMNS and not background:
        # Runtimes vectorise along the last axis, and a few columns would leave the lanes empty.
        scores = graph.op("Softmax", graph.op("Transpose", logits, perm=[0, 2, 1]), axis=1)
        scores = graph.op("Slice", scores, [1], [spec.columns], [1])
        return graph.op("Transpose", scores, perm=[0, 2, 1])
    if spec.activation == "softmax":
        scores = graph.op("Softmax", logits, axis=2)
    else:
        scores = graph.op("Sigmoid", logits)
    if spec.has_background and not background:
        return graph.op("Slice", scores, [1], [spec.columns], [2])
    if background and not spec.has_background:
        rest = graph.op("Add", graph.op("Mul", graph.op("ReduceMax", scores, axes=[2]), -1.0), 1.0)
        return graph.op("Concat", rest, scores, axis=2)
    return scores


def add_boxes(graph: GraphBuilder, converted: Converted, offsets: str, places: str | None) -> str:
    """Decode offsets `[B, N, 4]`: those of all priors, or of the priors at `places [N]`."""
    used = {each.name for each in converted.decoder.graph.input}
    inputs = [offsets]
    for name, values in zip(("input_1", "input_2"), converted.priors, strict=True):
        if name in used:
            table = graph.constant(values.numpy())
            inputs.append(graph.op("Gather", table, places) if places else table)
    [boxes] = graph.inline(converted.decoder, *inputs)
    return graph.op("Clip", boxes, 0.0, 1.0) if converted.spec.suppression.clip_first else boxes


def add_detections(
    graph: GraphBuilder, converted: Converted, offsets: str, scores: str, threshold: str
) -> None:
    """`ssd.nms.detect` on offsets and class scores, as the outputs `boxes`, `scores`, `labels`."""
    op = graph.op
    # Only priors that pass go on, and always the first, so that no tensor is empty.
    peaks = op("ReduceMax", op("ReduceMax", scores, axes=[2], keepdims=0), axes=[0], keepdims=0)
    passes = op("Or", op("Greater", peaks, threshold), np.arange(converted.prior_count) == 0)
    places = op("Reshape", op("NonZero", passes), [-1])
    offsets, scores = (op("Gather", each, places, axis=1) for each in (offsets, scores))
    _add_suppression(graph, converted, places, offsets, scores, threshold)


def _add_suppression(
    graph: GraphBuilder,
    converted: Converted,
    places: str,
    offsets: str,
    scores: str,
    threshold: str,
) -> None:
    """`add_detections`, given only the offsets and scores of the priors at `places [N]`."""
    op, spec, priors = graph.op, converted.spec, converted.prior_count
    rules = spec.suppression
    limit = most_detections(rules, priors, len(spec.classes))

    boxes = add_boxes(graph, converted, offsets, places)  # [B, N, 4]
    scores = op("Transpose", scores, perm=[0, 2, 1])  # [B, C, N]
    if rules.top_k and rules.top_k < priors:
        count = op("Min", op("Shape", places), [rules.top_k])
        values, indices = graph.ops("TopK", 2, scores, count, axis=2, sorted=0)
        scores = op("ScatterElements", op("Mul", scores, 0.0), indices, values, axis=2)

    rivals = boxes
    if spec.coding.kind != "center_size":
        # A box that corner offsets turn inside out overlaps nothing, but ONNX would flip it.
        low, high = graph.ops("Split", 2, boxes, axis=2)
        rivals = op("Concat", low, op("Max", low, high), axis=2)

    # Rows of (image, class, prior), then enough that belong to no image to fill any output.
    kept = op("NonMaxSuppression", rivals, scores, [limit], [float(rules.iou_threshold)], threshold)
    kept = op("Concat", kept, np.tile([-1, 0, 0], (limit, 1)), axis=0)
    images = op("Range", 0, op("Gather", op("Shape", scores), 0), 1)
    belongs = op("Equal", op("Unsqueeze", images, [1]), op("Gather", kept, 0, axis=1))
    by_image = op("Where", belongs, op("GatherND", scores, kept), 0.0)
    best_scores, rows = graph.ops("TopK", 2, by_image, [limit], axis=1)
    best = op("Gather", kept, rows)  # [B, K, 3]
    is_used = op("Greater", best_scores, 0.0)
    best_boxes = op("GatherND", boxes, op("Gather", best, [0, 2], axis=2))
    best_boxes = op("Where", op("Unsqueeze", is_used, [2]), best_boxes, 0.0)
    best_labels = op("Where", is_used, op("Gather", best, 1, axis=2), 0)
    graph.output("boxes", best_boxes, np.float32, ["B", limit, 4])
    graph.output("scores", best_scores, np.float32, ["B", limit])
    graph.output("labels", best_labels, np.int64, ["B", limit])
