"""`--to jetson`: every prior's scores and box, for jetson-inference's `detectNet`."""

import shlex
from pathlib import Path

import numpy as np
import torch

from multibox.exporting.target import Runner, Target, names_by_label, write_labels
from multibox.inference import runtimes
from multibox.inference.builder import GraphBuilder
from multibox.inference.conversion import Converted
from multibox.inference.engine import Found
from multibox.inference.fitting import Pixels
from multibox.inference.graph import add_boxes, add_color_map, add_scores
from multibox.inference.onnx_file import TARGET_KEY
from multibox.models.file import METADATA_KEY, spec_to_json
from multibox.ssd.nms import detect
from multibox.ssd.priors import Priors
from multibox.ssd.settings import BoxCoding

# detectNet always feeds RGB as `pixel / _HALF − 1`.
_HALF = 127.5


def _files(out: Path) -> list[Path]:
    return [out, out.with_name("labels.txt")]


def _write(converted: Converted, out: Path) -> None:
    graph, spec, (width, height) = GraphBuilder(), converted.spec, converted.spec.input_size
    planes = graph.input("input_0", np.float32, [1, 3, height, width])
    matrix = converted.color_matrix * _HALF
    blob = add_color_map(graph, planes, matrix, converted.color_bias + matrix.sum(axis=1))
    offsets, logits = graph.inline(converted.network, blob)
    scores = add_scores(graph, logits, spec, background=True)
    boxes = add_boxes(graph, converted, graph.op("Reshape", offsets, [0, -1, 4]), places=None)
    graph.output("scores", scores, np.float32, [1, converted.prior_count, len(spec.classes) + 1])
    graph.output("boxes", boxes, np.float32, [1, converted.prior_count, 4])
    out.write_bytes(graph.finish({TARGET_KEY: "jetson", METADATA_KEY: spec_to_json(spec)}))
    write_labels(_files(out)[1], names_by_label(spec, 0, "BACKGROUND"))


def _open(converted: Converted, out: Path) -> Runner:
    program = runtimes.OnnxRuntimeProgram(out.read_bytes())

    def run(pixels: Pixels) -> Found:
        planes = pixels.transpose(2, 0, 1)[None].astype(np.float32, order="C")
        scores, boxes = map(torch.from_numpy, program(planes / _HALF - 1))
        # The consumer does the suppressing. Zero corner offsets from these boxes stand in for it.
        found = detect(
            torch.zeros_like(boxes),
            scores.logit(),
            Priors(boxes[0], torch.ones_like(boxes[0])),
            coding=BoxCoding(kind="corner"),
            activation="sigmoid",
            has_background=True,
            suppression=converted.spec.suppression,
        )
        return Found(*(each[0].numpy() for each in found))

    version = runtimes.onnxruntime().__version__
    return Runner(f"ONNX Runtime {version} with detectNet's preprocessing", run)


def _usage(converted: Converted, out: Path) -> str:
    model, labels = (shlex.quote(str(each)) for each in _files(out))
    return f"""\
detectnet --model={model} --labels={labels} \\
  --input-blob=input_0 --output-cvg=scores --output-bbox=boxes \\
  --threshold={converted.spec.suggested_score or 0.5:.3g} photo.jpg found.jpg
"""


TARGET = Target(".onnx", _files, _write, _open, _usage)
