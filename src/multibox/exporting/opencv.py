"""`--to opencv`: an ONNX file that `cv2.dnn` runs as it ran Caffe's SSDs, on OpenCV 4 and 5."""

import copy
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from multibox.caffe.weights import background_label
from multibox.errors import ExportError
from multibox.exporting.detection_output import add_layer_inputs, layer_settings, neutral_priors
from multibox.exporting.onnx_edits import rebuilt
from multibox.exporting.target import Runner, Target, from_rows, names_by_label, write_labels
from multibox.inference.builder import GraphBuilder
from multibox.inference.conversion import Converted, fold_constants
from multibox.inference.engine import Found
from multibox.inference.fitting import Pixels
from multibox.inference.graph import add_color_map
from multibox.inference.onnx_file import TARGET_KEY
from multibox.models.file import METADATA_KEY, spec_to_json
from multibox.models.spec import ModelSpec


def _files(out: Path) -> list[Path]:
    return [out, out.with_suffix(".labels.txt")]


def _write(converted: Converted, out: Path) -> None:
    graph, spec, (width, height) = GraphBuilder(), converted.spec, converted.spec.input_size
    channels = len(converted.color_bias) if _keeps_own_blob(spec) else 3
    blob = graph.input("data", np.float32, [1, channels, height, width])
    # OpenCV does not hold a blob to that shape, and Caffe files took any. The priors fit one size
    # only: at another, the boxes would be wrong or OpenCV would stop at an assertion.
    stretch = {"mode": "linear", "coordinate_transformation_mode": "half_pixel"}
    blob = graph.op("Resize", blob, "", "", [1, channels, height, width], **stretch)
    if not _keeps_own_blob(spec):
        blob = add_color_map(graph, blob, converted.color_matrix[:, ::-1], converted.color_bias)
    background = _background(spec)
    offsets, logits = graph.inline(_avoid_opencv_faults(converted.network), blob)
    rows = graph.op(
        "DetectionOutput",
        *add_layer_inputs(graph, converted, offsets, logits, background),
        neutral_priors(converted),
        **layer_settings(converted, background),
        num_classes=len(spec.classes) + (background >= 0),
        code_type="CORNER",
    )
    graph.output("detection_out", rows, np.float32, [1, 1, "N", 7])
    out.write_bytes(graph.finish({TARGET_KEY: "opencv", METADATA_KEY: spec_to_json(spec)}))
    write_labels(_files(out)[1], names_by_label(spec, background))


def _avoid_opencv_faults(network: onnx.ModelProto) -> onnx.ModelProto:
    """The same network, without what OpenCV cannot load or computes wrongly."""
    # It cannot do arithmetic on shapes, which folds away once the batch has a size.
    single = copy.deepcopy(network)
    single.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    del single.graph.value_info[:]
    single = onnx.shape_inference.infer_shapes(fold_constants(single.SerializeToString()))
    graph = single.graph
    sizes = {
        each.name: [axis.dim_value for axis in each.type.tensor_type.shape.dim[2:]]
        for each in graph.value_info
    }
    kernels = {each.name: each for each in graph.initializer}
    gates = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "HardSigmoid"}
    nodes, centres = [], {}
    for node in graph.node:
        # It takes any product with a HardSigmoid for a HardSwish, squeeze-excitation's too.
        for place, name in enumerate(node.input):
            if node.op_type == "Mul" and name in gates and gates[name] not in node.input:
                node.input[place] = f"{node.output[0]}/gate"
                nodes.append(helper.make_node("Relu", [name], [node.input[place]]))
        # A padded 3×3 depthwise kernel reads beyond a map that is one cell high or wide. Along
        # that axis only its centre meets any data.
        if node.op_type == "Conv" and 1 in (size := sizes.get(node.input[0], [])):
            given = {each.name: each.ints for each in node.attribute}
            if (given.get("kernel_shape"), given.get("pads")) == ([3, 3], [1] * 4):
                rows, columns = (slice(1, 2) if side == 1 else slice(None) for side in size)
                kernel = numpy_helper.to_array(kernels[node.input[1]])[..., rows, columns]
                node.input[1] = f"{node.output[0]}/centre"
                centres[node.input[1]] = kernel
                given["kernel_shape"][:] = kernel.shape[2:]
                given["pads"][:] = [side // 2 for side in kernel.shape[2:]] * 2
        nodes.append(node)
    return rebuilt(single, nodes, centres)


def _open(converted: Converted, out: Path) -> Runner:
    if (cv2 := find_opencv()) is None:
        raise ExportError(
            "An export is run in its target before it is kept, and OpenCV is not installed. "
            "Run `pip install opencv-python-headless`, and export again."
        )
    return run_net(cv2, cv2.dnn.readNetFromONNX(np.fromfile(out, np.uint8)), converted)


def _usage(converted: Converted, out: Path) -> str:
    usage = net_usage(f"cv2.dnn.readNetFromONNX({str(out)!r})", converted.spec)
    if converted.spec.architecture.kind == "graph":
        usage += "# A blob of another size is scaled to that one, which `import --size` sets.\n"
    return usage


def find_opencv() -> ModuleType | None:
    try:
        import cv2
    except ImportError:
        return None
    return cv2


def run_net(cv2: ModuleType, net: Any, converted: Converted) -> Runner:
    """Drive a `cv2.dnn.Net` as `net_usage` says to."""
    spec, background = converted.spec, _background(converted.spec)

    def detect(pixels: Pixels) -> Found:
        image = np.ascontiguousarray(pixels[..., ::-1], np.float32)
        if _is_grey(spec):
            image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        net.setInput(cv2.dnn.blobFromImage(image, *_blob_arguments(spec)))
        rows = net.forward().reshape(-1, 7)
        return from_rows(rows[np.argsort(-rows[:, 2], kind="stable")], background)

    return Runner(f"OpenCV {cv2.__version__}", detect)


def net_usage(reader: str, spec: ModelSpec) -> str:
    mode = ", cv2.IMREAD_GRAYSCALE" if _is_grey(spec) else ""
    return f"""\
import cv2

net = {reader}
image = cv2.imread("photo.jpg"{mode})
net.setInput(cv2.dnn.blobFromImage(image, {", ".join(map(repr, _blob_arguments(spec)))}))
for _, label, score, x1, y1, x2, y2 in net.forward()[0, 0]:  # Boxes are from 0 to 1.
    if score > {spec.suggested_score or 0.5:.3g}:
        print(int(label), score, x1, y1, x2, y2)
"""


def _keeps_own_blob(spec: ModelSpec) -> bool:
    """A Caffe model's users already have a `blobFromImage` call. All others take plain BGR."""
    return spec.architecture.kind == "graph" and len(set(spec.preprocessing.scale)) == 1


def _is_grey(spec: ModelSpec) -> bool:
    return _keeps_own_blob(spec) and spec.preprocessing.channels == "grey"


def _blob_arguments(spec: ModelSpec) -> tuple:
    given = spec.preprocessing
    if not _keeps_own_blob(spec):
        return 1.0, spec.input_size
    swap = (True,) if given.channels == "rgb" else ()
    return given.scale[0], spec.input_size, given.mean, *swap


def _background(spec: ModelSpec) -> int:
    """Labels count from 1, but a Caffe model keeps the numbers that it had."""
    return background_label(spec) if spec.architecture.kind == "graph" else 0


TARGET = Target(".onnx", _files, _write, _open, _usage)
