"""INT8 as pairs of QuantizeLinear and DequantizeLinear, which runtimes fuse into integer kernels.

ONNX Runtime's quantiser calibrates afresh for every choice of layers. Here calibration is done
once, so that each layer can be tried on its own in the search for those that must stay in float.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

from multibox.inference.conversion import Converted
from multibox.inference.fitting import Pixels
from multibox.inference.runtimes import OnnxRuntimeProgram
from multibox.ssd.nms import class_scores

_SENSITIVITY_IMAGES = 8
_BEST_PRIORS = 100


class Quantizer:
    """Convolutions are named by their outputs. Weights are per channel, activations per tensor."""

    def __init__(self, converted: Converted, images: Sequence[Pixels]) -> None:
        self._converted, self._images = converted, images
        graph = converted.network.graph
        self._weights = {each.name: each for each in graph.initializer}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            for name in node.input:
                self._readers[name].append(node)
        self._convolutions = {
            node.output[0]: node
            for node in graph.node
            if node.op_type == "Conv"
            and node.input[1] in self._weights
            and not self._is_light_head(node)
        }
        self.layers = list(self._convolutions)
        self._ranges = self._calibrate()

    def quantize(self, layers: Collection[str]) -> Converted:
        """The model with these convolutions in INT8."""
        network = onnx.ModelProto()
        network.CopyFrom(self._converted.network)
        graph, tensors = network.graph, self._tensors(layers)
        originals, nodes = list(graph.node), []

        def constant(name: str, value: np.ndarray) -> str:
            graph.initializer.append(numpy_helper.from_array(value, name))
            return name

        def round_trip(name: str) -> None:
            low, high = self._ranges[name]
            step = np.float32(max(high - low, 1e-6) / 255)
            zero = np.array(round(-low / step), np.uint8)
            grid = [constant(f"{name}/step", np.array(step)), constant(f"{name}/zero", zero)]
            nodes.append(helper.make_node("QuantizeLinear", [name, *grid], [f"{name}/int8"]))
            nodes.append(
                helper.make_node("DequantizeLinear", [f"{name}/int8", *grid], [f"{name}/q"])
            )

        def rounded_kernel(node: onnx.NodeProto) -> str:
            kernel, name = (
                numpy_helper.to_array(self._weights[node.input[1]]),
                f"{node.output[0]}/w",
            )
            steps = np.abs(kernel).max(axis=(1, 2, 3))
            # The floor keeps the bias of a channel whose weights have died within int32.
            steps = (np.maximum(steps, max(steps.max(), 1e-8) * 1e-3) / 127).astype(np.float32)
            inputs = [
                constant(
                    f"{name}/int8", (kernel / steps[:, None, None, None]).round().astype(np.int8)
                ),
                constant(f"{name}/step", steps),
                constant(f"{name}/zero", np.zeros(len(steps), np.int8)),
            ]
            nodes.append(helper.make_node("DequantizeLinear", inputs, [name], axis=0))
            return name

        if graph.input[0].name in tensors:
            round_trip(graph.input[0].name)
        for node in originals:
            node.input[:] = [f"{name}/q" if name in tensors else name for name in node.input]
            if node.output[0] in layers:
                node.input[1] = rounded_kernel(node)
            nodes.append(node)
            for name in tensors.intersection(node.output):
                round_trip(name)
        used = {name for node in nodes for name in node.input}
        kept = [each for each in graph.initializer if each.name in used]
        rebuilt = helper.make_graph(nodes, graph.name, graph.input, graph.output, kept)
        network = helper.make_model(
            rebuilt, opset_imports=network.opset_import, ir_version=network.ir_version
        )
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

    def _is_light_head(self, node: onnx.NodeProto) -> bool:
        """A 1×1 prediction layer costs little in float, and rounding its output costs AP."""
        readers = self._readers[self._result(node)]
        is_pointwise = self._weights[node.input[1]].dims[2:] == [1, 1]
        return is_pointwise and [each.op_type for each in readers] == ["Transpose"]

    def _result(self, node: onnx.NodeProto) -> str:
        """A convolution's output, after the activation that integer kernels absorb."""
        readers = self._readers[node.output[0]]
        is_absorbed = len(readers) == 1 and readers[0].op_type in ("Relu", "Clip")
        return readers[0].output[0] if is_absorbed else node.output[0]

    def _tensors(self, layers: Collection[str]) -> set[str]:
        nodes = [self._convolutions[layer] for layer in layers]
        return {node.input[0] for node in nodes} | {self._result(node) for node in nodes}

    def _blob(self, image: Pixels) -> np.ndarray:
        planes = torch.from_numpy(np.array(image)).permute(2, 0, 1)[None]
        return self._converted.model.normalize(planes).contiguous().numpy()

    def _calibrate(self) -> dict[str, tuple[float, float]]:
        """Each tensor's range: the mean of the images' extremes, which one outlier cannot widen."""
        probe, names = onnx.ModelProto(), sorted(self._tensors(self.layers))
        probe.CopyFrom(self._converted.network)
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
        for node in probe.graph.node:
            if node.op_type == "MaxPool" and node.input[0] in ranges:
                ranges[node.output[0]] = ranges[node.input[0]]
        return ranges
