"""What every rewriting of an ONNX network needs."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper


def attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def readers(nodes: Iterable[NodeProto]) -> dict[str, list[NodeProto]]:
    """The nodes that read each tensor."""
    found = defaultdict(list)
    for node in nodes:
        for name in node.input:
            found[name].append(node)
    return found


def is_map_mean(node: NodeProto) -> bool:
    """Whether it is global average pooling under another name."""
    given = attributes(node) if node.op_type == "ReduceMean" else {}
    return given.get("axes") == [2, 3] and given.get("keepdims", 1) == 1


def rebuilt(
    network: onnx.ModelProto, nodes: Sequence[NodeProto], constants: Mapping[str, np.ndarray]
) -> onnx.ModelProto:
    """`network` with other nodes, and those of `constants` and of its own that they use."""
    graph, used = network.graph, {name for node in nodes for name in node.input}
    kept = {each.name: each for each in graph.initializer}
    kept |= {name: numpy_helper.from_array(value, name) for name, value in constants.items()}
    weights = [each for name, each in kept.items() if name in used]
    return helper.make_model(
        helper.make_graph(nodes, graph.name, graph.input, graph.output, weights),
        opset_imports=network.opset_import,
        ir_version=network.ir_version,
    )
