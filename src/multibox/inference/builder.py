"""Writing ONNX graphs as expressions."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 17
PRODUCER = "multibox"
_IR_VERSION = 8  # The first with that opset; older runtimes refuse later ones.

Shape = Sequence[int | str]


class GraphBuilder:
    """Tensors are named by strings: `total = graph.op("Add", first, 1.0)`."""

    def __init__(self) -> None:
        self._model = helper.make_model(
            helper.make_graph([], PRODUCER, [], []),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name=PRODUCER,
        )
        self._graph = self._model.graph
        self._numbers = count()

    def input(self, name: str, dtype: type, shape: Shape) -> str:
        self._graph.input.append(_declare(name, dtype, shape))
        return name

    def output(self, name: str, tensor: str, dtype: type, shape: Shape) -> None:
        """Make `tensor` the next output, known from now on as `name`."""
        for node in self._graph.node:
            node.input[:] = [name if each == tensor else each for each in node.input]
            node.output[:] = [name if each == tensor else each for each in node.output]
        self._graph.output.append(_declare(name, dtype, shape))

    def constant(self, value: Any) -> str:
        """Arrays keep their type; Python's floats become float32 and its integers int64."""
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        name = f"constant_{next(self._numbers)}"
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add an operator with one output. Inputs that are not strings become constants."""
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, outputs: int, *inputs: Any, **attributes: Any) -> list[str]:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [f"{kind}_{next(self._numbers)}" for _ in range(outputs)]
        self._graph.node.append(helper.make_node(kind, names, results, results[0], **attributes))
        return results

    def inline(self, model: onnx.ModelProto, *inputs: str) -> list[str]:
        """Copy in another graph, fed with `inputs`, and return its outputs."""
        prefix = f"part_{next(self._numbers)}/"
        given = {"": ""} | dict(zip((each.name for each in model.graph.input), inputs, strict=True))

        def rename(names: Sequence[str]) -> list[str]:
            return [given.get(name, prefix + name.lstrip("/")) for name in names]

        for tensor in model.graph.initializer:
            self._graph.initializer.append(tensor)
            [self._graph.initializer[-1].name] = rename([tensor.name])
        for node in model.graph.node:
            self._graph.node.append(node)
            added = self._graph.node[-1]
            added.input[:], added.output[:] = rename(node.input), rename(node.output)
            added.name = added.output[0]
        return rename([each.name for each in model.graph.output])

    def finish(self, metadata: Mapping[str, str] | None = None) -> bytes:
        helper.set_model_props(self._model, dict(metadata or {}))
        return self._model.SerializeToString()


def _declare(name: str, dtype: type, shape: Shape) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, shape)
