"""INT8 as pairs of QuantizeLinear and DequantizeLinear, which runtimes fuse into integer kernels.

ONNX Runtime's quantiser calibrates afresh for every choice of layers. Here calibration is done
once, so that each layer can be tried on its own in the search for those that must stay in float.
"""

import copy
import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import dropwhile
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from multibox.exporting.onnx_edits import attributes, is_map_mean, readers, rebuilt
from multibox.exporting.target import Int8Runtime
from multibox.exporting.widening import widen_depthwise
from multibox.inference.conversion import Converted
from multibox.inference.fitting import Pixels
from multibox.inference.runtimes import OnnxRuntimeProgram
from multibox.ssd.nms import class_scores

_SENSITIVITY_IMAGES = 8
_BEST_PRIORS = 100
_NARROW = 16

Range = tuple[float, float]
# MobileNetV3's gate, the hard sigmoid, rises from 0 to 1 over this range.
_GATE_INPUT = (-3.0, 3.0)


class Quantizer:
    """Convolutions are named by their outputs. Weights are per channel, activations per tensor."""

    def __init__(
        self, converted: Converted, images: Sequence[Pixels], runtime: Int8Runtime
    ) -> None:
        # OpenVINO merges hard-swish into its convolutions. ONNX Runtime would go to float and back
        # for each one, and for each squeeze-excitation, unless they are spelt in integers.
        self._integer_gates = runtime == "onnxruntime"
        if runtime == "onnxruntime":
            converted = replace(converted, network=widen_depthwise(converted.network))
        self._converted, self._images = converted, images
        graph = converted.network.graph
        self._weights = {each.name: each for each in graph.initializer}
        self._readers = readers(graph.node)
        self._gates = {node.output[0]: node.input[0] for node in graph.node if _is_gate(node)}
        self._convolutions = {
            node.output[0]: node
            for node in graph.node
            if node.op_type == "Conv"
            and node.input[1] in self._weights
            and not self._is_light_head(node)
        }
        self.layers = list(dropwhile(self._is_narrow, self._convolutions)) or list(
            self._convolutions
        )
        self._ranges = self._calibrate()

    def quantize(self, layers: Collection[str]) -> Converted:
        """The model with these convolutions in INT8."""
        network, tensors = self._converted.network, self._tensors(layers)
        written = _Writer()
        if (image := network.graph.input[0].name) in tensors:
            written.round(image, self._ranges[image])
        for node in map(copy.copy, network.graph.node):
            output, in_integers = node.output[0], self._integer_gates and node.input[0] in tensors
            node.input[:] = [f"{name}/q" if name in tensors else name for name in node.input]
            if output in layers:
                kernel = numpy_helper.to_array(self._weights[node.input[1]])
                node.input[1] = written.kernel(f"{output}/w", kernel)
            if in_integers and output in self._gates:
                written.gate(output, node.input[0])
                continue
            if in_integers and is_map_mean(node):
                node = helper.make_node("GlobalAveragePool", node.input, node.output)
            written.nodes.append(node)
            for name in tensors.intersection(node.output):
                written.round(name, self._ranges[name])
        network = rebuilt(network, written.nodes, written.constants)
        return replace(self._converted, network=network, precision="int8")

    def by_sensitivity(self) -> list[str]:
        """The layers, first those whose rounding alone moves the best predictions furthest."""
        blobs = [self._blob(image) for image in self._images[:_SENSITIVITY_IMAGES]]
        spec = self._converted.spec

        def predictions(converted: Converted) -> list[np.ndarray]:
            program = OnnxRuntimeProgram(converted.network.SerializeToString())
            offsets, logits = map(np.concatenate, zip(*map(program, blobs), strict=True))
            return [offsets.reshape(-1, 4), logits.reshape(-1, spec.columns)]

        exact = predictions(self._converted)
        scores = class_scores(torch.from_numpy(exact[1]), spec.activation, spec.has_background)
        best = scores.amax(1).argsort(descending=True)[: _BEST_PRIORS * len(blobs)].numpy()

        def harm(layer: str) -> float:
            pairs = zip(exact, predictions(self.quantize([layer])), strict=True)
            return sum(float(np.square(a[best] - b[best]).mean()) for a, b in pairs)

        return sorted(self.layers, key=harm, reverse=True)

    def _is_narrow(self, layer: str) -> bool:
        """A MobileNet's narrow first layers are no quicker in INT8, and cause most error."""
        return self._weights[self._convolutions[layer].input[1]].dims[0] <= _NARROW

    def _is_light_head(self, node: onnx.NodeProto) -> bool:
        """A 1×1 prediction layer costs little in float, and rounding its output costs AP."""
        after = self._readers[self._result(node)]
        is_pointwise = self._weights[node.input[1]].dims[2:] == [1, 1]
        return is_pointwise and [each.op_type for each in after] == ["Transpose"]

    def _result(self, node: onnx.NodeProto) -> str:
        """A convolution's output, after the activation that integer kernels absorb."""
        after = self._readers[node.output[0]]
        is_absorbed = len(after) == 1 and after[0].op_type in ("Relu", "Clip")
        return after[0].output[0] if is_absorbed else node.output[0]

    def _tensors(self, layers: Collection[str]) -> set[str]:
        """What is rounded when these convolutions are."""
        nodes = [self._convolutions[layer] for layer in layers]
        tensors = {node.input[0] for node in nodes} | {self._result(node) for node in nodes}
        for node in self._converted.network.graph.node if self._integer_gates else ():
            is_gated = node.op_type == "Mul" and not self._gates.keys().isdisjoint(node.input)
            if (is_gated or node.output[0] in self._gates) and tensors.issuperset(node.input):
                tensors.add(node.output[0])
        return tensors

    def _blob(self, image: Pixels) -> np.ndarray:
        planes = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]
        return self._converted.model.normalize(planes).contiguous().numpy()

    def _calibrate(self) -> dict[str, Range]:
        """Each tensor's range: the mean of the images' extremes, which one outlier cannot widen."""
        probe, names = copy.copy(self._converted.network), sorted(self._tensors(self.layers))
        del probe.graph.output[:]
        for name in names:
            for kind in ("ReduceMin", "ReduceMax"):
                probe.graph.node.append(
                    helper.make_node(kind, [name], [f"{name}/{kind}"], keepdims=0)
                )
                probe.graph.output.add(name=f"{name}/{kind}")
        program = OnnxRuntimeProgram(probe.SerializeToString())
        seen = np.array([program(self._blob(image)) for image in self._images])
        ranges = {
            name: (min(float(low), 0.0), max(float(high), 0.0))
            for name, (low, high) in zip(names, seen.mean(axis=0).reshape(-1, 2), strict=True)
        }
        # Pooling stays in integers only if it has one grid on both sides.
        for node in self._converted.network.graph.node:
            if node.op_type == "MaxPool" and node.input[0] in ranges:
                ranges[node.output[0]] = ranges[node.input[0]]
        # No steps are spent on values that a gate shuts out alike.
        for gate, name in self._gates.items():
            after = self._readers[name]
            if name in ranges and all(gate in (*each.input, *each.output) for each in after):
                low, high = ranges[name]
                ranges[name] = max(low, _GATE_INPUT[0]), high
        return ranges


class _Writer:
    """The nodes of a quantised graph. The rounded twin of the tensor `x` is `x/q`."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}

    def round(self, name: str, limits: Range) -> None:
        grid = self._grid(name, limits)
        whole = self._add("QuantizeLinear", f"{name}/int8", name, *grid)
        self._add("DequantizeLinear", f"{name}/q", whole, *grid)

    def kernel(self, name: str, weights: np.ndarray) -> str:
        steps = np.abs(weights).max(axis=(1, 2, 3))
        # The floor keeps the bias of a channel whose weights have died within int32.
        steps = (np.maximum(steps, max(steps.max(), 1e-8) * 1e-3) / 127).astype(np.float32)
        whole = (weights / steps[:, None, None, None]).round().astype(np.int8)
        inputs = self._keep(name, int8=whole, step=steps, zero=np.zeros(len(steps), np.int8))
        return self._add("DequantizeLinear", name, *inputs, axis=0)

    def gate(self, name: str, source: str) -> None:
        """A hard sigmoid as a sum: rounding `x + 3` to the range 0 to 6 does the clipping."""
        low, high = _GATE_INPUT
        [whole] = self._keep(f"{name}/shift", int8=np.array(255, np.uint8))
        grid = self._grid(f"{name}/shift", (0, -low))
        shift = self._add("DequantizeLinear", f"{name}/shift", whole, *grid)
        total = self._add("Add", f"{name}/sum", source, shift)
        grid = self._grid(total, (0, high - low))
        whole = self._add("QuantizeLinear", f"{name}/int8", total, *grid)
        self._add("DequantizeLinear", f"{name}/q", whole, *self._grid(name, (0, 1)))

    def _grid(self, name: str, limits: Range) -> list[str]:
        low, high = limits
        step = np.array(max(high - low, 1e-6) / 255, np.float32)
        # Upwards, so that `low` is within reach: a gate must be able to shut completely.
        zero = min(math.ceil(-low / float(step)), 255)
        return self._keep(name, step=step, zero=np.array(zero, np.uint8))

    def _keep(self, name: str, **values: np.ndarray) -> list[str]:
        named = {f"{name}/{role}": value for role, value in values.items()}
        self.constants |= named
        return list(named)

    def _add(self, kind: str, output: str, *inputs: str, **settings: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [output], **settings))
        return output


def _is_gate(node: onnx.NodeProto) -> bool:
    given = attributes(node) if node.op_type == "HardSigmoid" else {}
    return np.allclose((given.get("alpha", 0.2), given.get("beta", 0.5)), (1 / 6, 1 / 2))
