"""`--to openvino`: an IR of fixed shapes with one output, best score first, as Frigate reads it."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from multibox.exporting.detection_output import add_layer_inputs, layer_settings, neutral_priors
from multibox.exporting.target import Runner, Target, from_rows, names_by_label, write_labels
from multibox.inference import runtimes
from multibox.inference.builder import PRODUCER, GraphBuilder
from multibox.inference.conversion import Converted
from multibox.inference.graph import add_network_on_pixels


def _files(out: Path) -> list[Path]:
    return [out, out.with_suffix(".bin"), out.with_suffix(".labelmap.txt")]


def _write(converted: Converted, out: Path) -> None:
    graph, ov = GraphBuilder(), runtimes.openvino()
    offsets, logits = add_network_on_pixels(graph, converted, batch=1)
    boxes, scores = add_layer_inputs(graph, converted, offsets, logits, background=0)
    graph.output("boxes", boxes, np.float32, [1, "4P"])
    graph.output("scores", scores, np.float32, [1, "PC"])
    network = runtimes.read_for_openvino(graph.finish())
    rows = _add_detections(converted, *(each.input_value(0) for each in network.get_results()))
    rows.output(0).set_names({"detection_out"})
    model = ov.Model([rows], network.get_parameters(), PRODUCER)
    ov.save_model(model, out, compress_to_fp16=False)
    write_labels(_files(out)[2], names_by_label(converted.spec, background=0))


def _add_detections(converted: Converted, boxes: Any, scores: Any) -> Any:
    ops, settings = runtimes.openvino().opset13, layer_settings(converted, background=0)
    limit = settings["keep_top_k"]
    settings |= {
        "keep_top_k": [limit],
        "code_type": "caffe.PriorBoxParameter.CORNER",
        "normalized": True,
    }
    rows = ops.detection_output(boxes, scores, ops.constant(neutral_priors(converted)), settings)
    # The layer orders rows by class, and Frigate stops reading at the first low score.
    scores = ops.reshape(ops.gather(rows, 2, axis=3), [limit], special_zero=False)
    order = ops.topk(scores, limit, axis=0, mode="max", sort="value").output(1)
    rows = ops.gather(rows, order, axis=2)
    is_used = ops.greater(ops.gather(rows, [2], axis=3), np.float32(0))
    return ops.select(is_used, rows, np.array([-1, 0, 0, 0, 0, 0, 0], np.float32))


def _open(converted: Converted, out: Path) -> Runner:
    model = runtimes.openvino_core().read_model(out)
    program = runtimes.OpenVinoProgram(runtimes.compile_for_openvino(model, "float32"), "float32")
    runtime = f"OpenVINO {runtimes.openvino().__version__.partition('-')[0]}"
    return Runner(runtime, lambda pixels: from_rows(program(pixels[None])[0], background=0))


def _usage(converted: Converted, out: Path) -> str:
    width, height = converted.spec.input_size
    model, _, labels = (json.dumps(f"/config/{each.name}") for each in _files(out))
    return f"""\
# For Frigate, copy the three files into its config folder and add to config.yml:
detectors:
  ov:
    type: openvino
    device: CPU
model:
  model_type: ssd
  path: {model}
  labelmap_path: {labels}
  width: {width}
  height: {height}
  input_tensor: nhwc
  input_pixel_format: rgb
objects:
  track: {json.dumps(converted.spec.classes)}
"""


TARGET = Target(".xml", _files, _write, _open, _usage, int8_runtime="openvino")
