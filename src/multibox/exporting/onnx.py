"""`--to onnx`: uint8 images to finished detections, in standard operators."""

import json
from pathlib import Path

from multibox.exporting.target import Runner, Target, write_labels
from multibox.inference.builder import GraphBuilder
from multibox.inference.conversion import Converted
from multibox.inference.graph import add_detections, add_network_on_pixels, add_scores
from multibox.inference.onnx_file import PRECISION_KEY, TARGET_KEY, start_export
from multibox.inference.runtimes import onnxruntime
from multibox.models.file import METADATA_KEY, spec_to_json
from multibox.models.summary import SUMMARY_KEY, summarize, summary_to_json


def _files(out: Path) -> list[Path]:
    return [out, out.with_suffix(".labels.txt")]


def _write(converted: Converted, out: Path) -> None:
    graph, spec = GraphBuilder(), converted.spec
    offsets, logits = add_network_on_pixels(graph, converted, batch="B")
    add_detections(
        graph,
        converted,
        graph.op("Reshape", offsets, [0, -1, 4]),
        add_scores(graph, logits, spec, background=False),
        graph.constant([float(spec.suppression.score_threshold)]),
    )
    summary = summarize(converted.model)
    metadata = {
        TARGET_KEY: "onnx",
        PRECISION_KEY: converted.precision,
        METADATA_KEY: spec_to_json(spec),
        SUMMARY_KEY: summary_to_json(summary),
        # For readers other than multibox.
        "classes": json.dumps(spec.classes),
        "priors": str(converted.prior_count),
        "parameters": str(summary.parameters),
    }
    out.write_bytes(graph.finish(metadata))
    write_labels(_files(out)[1], spec.classes)


def _open(converted: Converted, out: Path) -> Runner:
    engine = start_export(out)
    runtime = f"ONNX Runtime {onnxruntime().__version__}"
    return Runner(runtime, lambda pixels: engine.detect(pixels, 0, False))


def _usage(converted: Converted, out: Path) -> str:
    return f"""\
import cv2, onnxruntime

session = onnxruntime.InferenceSession({str(out)!r})
image = cv2.resize(cv2.imread("photo.jpg"), {converted.spec.input_size})
boxes, scores, labels = session.run(None, {{"images": image[None, :, :, ::-1].copy()}})
# Best first. Boxes are x1, y1, x2, y2 from 0 to 1; labels are lines of the labels file, from 0.
"""


TARGET = Target(".onnx", _files, _write, _open, _usage, int8_runtime="onnxruntime")
