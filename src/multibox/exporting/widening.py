"""Idle channels that let depthwise layers use ONNX Runtime's quick INT8 kernel.

That kernel takes channels 16 at a time, and a layer of 72 or 120 falls back to a much slower one.
"""

import copy

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from multibox.exporting.onnx_edits import attributes, is_map_mean, readers, rebuilt

_BLOCK = 16
_PER_CHANNEL = ("Relu", "Clip", "HardSigmoid", "Mul", "Add", "GlobalAveragePool")


def widen_depthwise(network: onnx.ModelProto) -> onnx.ModelProto:
    """The same function, with channels of zero weights added wherever that is all it takes."""
    graph = _Graph(network)
    for node in graph.nodes:
        channels = graph.groups(node)
        if graph.is_depthwise(node) and channels % _BLOCK:
            graph.widen(graph.same_channels(node.output[0], channels), -channels % _BLOCK)
    return rebuilt(network, graph.nodes, graph.weights)


class _Graph:
    def __init__(self, network: onnx.ModelProto) -> None:
        self.nodes = list(map(copy.copy, network.graph.node))
        self.weights = {it.name: numpy_helper.to_array(it) for it in network.graph.initializer}
        self._makers = {name: node for node in self.nodes for name in node.output}
        self._readers = readers(self.nodes)

    def groups(self, node: NodeProto) -> int:
        """0 for all but a convolution with stored weights."""
        is_plain = node.op_type == "Conv" and self.weights.keys() >= set(node.input[1:])
        return attributes(node).get("group", 1) if is_plain else 0

    def is_depthwise(self, node: NodeProto) -> bool:
        groups = self.groups(node)
        return groups > 1 and self.weights[node.input[1]].shape[:2] == (groups, 1)

    def same_channels(self, start: str, channels: int) -> list[str]:
        """The maps that must widen together. None, unless dense convolutions bound them all."""
        maps = [start]
        for name in maps:
            if name not in self._makers or not self._readers[name]:
                return []
            for node in (self._makers[name], *self._readers[name]):
                if self.is_depthwise(node) or is_map_mean(node) or node.op_type in _PER_CHANNEL:
                    inputs = node.input if node.op_type in ("Mul", "Add") else node.input[:1]
                    maps += {*inputs, *node.output}.difference(maps)
                elif self.groups(node) != 1 or (
                    name in node.output and len(self.weights[node.input[1]]) != channels
                ):
                    return []
        return maps

    def widen(self, maps: list[str], extra: int) -> None:
        for node in filter(self.groups, self.nodes):
            is_dense = self.groups(node) == 1
            if node.input[0] in maps and is_dense:
                self._pad(node, 1, axis=1, extra=extra)
            if node.output[0] in maps:
                for place in range(1, len(node.input)):
                    self._pad(node, place, axis=0, extra=extra)
                if not is_dense:
                    next(each for each in node.attribute if each.name == "group").i += extra

    def _pad(self, node: NodeProto, place: int, *, axis: int, extra: int) -> None:
        values = self.weights[node.input[place]]
        node.input[place] = f"{node.output[0]}/widened_{place}"  # Layers may share a constant.
        widths = [(0, extra if each == axis else 0) for each in range(values.ndim)]
        self.weights[node.input[place]] = np.pad(values, widths)
