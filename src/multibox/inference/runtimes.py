"""OpenVINO and ONNX Runtime behind one call. Import them only through here: it stops telemetry."""

import io
import os
import threading
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import Any, Generic, TypeVar

import numpy as np

from multibox.cores import usable_cores

S = TypeVar("S")

_OPENVINO_TYPES = {"float32": "f32", "bfloat16": "bf16"}


def onnxruntime() -> ModuleType:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def openvino() -> ModuleType:
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    import openvino

    return openvino


@cache
def openvino_core() -> Any:
    return openvino().Core()


def session_options(threads: int) -> Any:
    options = onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Faults arrive as exceptions.
    # Otherwise bytes that resemble ONNX Runtime's own format would bypass the checks on ONNX.
    options.add_session_config_entry("session.load_model_format", "ONNX")
    # Spinning on after a run would take cores from the decoding of the next image.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def start_session(model: bytes, options: Any) -> Any:
    return onnxruntime().InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Program(Generic[S]):
    """A graph that is ready to run on arrays, from any thread.

    One image is quickest with all cores working on it; many are quickest with a core each. A
    program has a session for either case, started when first needed.
    """

    def __init__(self, start: Callable[[bool], S]) -> None:
        self._start = start
        self._sessions: dict[bool, S] = {}
        self._lock = threading.Lock()

    def session(self, busy: bool) -> S:
        busy = busy and usable_cores() > 1
        with self._lock:
            if busy not in self._sessions:
                self._sessions[busy] = self._start(busy)
            return self._sessions[busy]

    def __call__(self, *inputs: np.ndarray, busy: bool = False) -> Sequence[np.ndarray]:
        raise NotImplementedError


class OnnxRuntimeProgram(Program[tuple[Any, list[str]]]):
    def __init__(self, model: bytes) -> None:
        def start(busy: bool) -> tuple[Any, list[str]]:
            session = start_session(model, session_options(1 if busy else usable_cores()))
            return session, [each.name for each in session.get_inputs()]

        super().__init__(start)

    def __call__(self, *inputs: np.ndarray, busy: bool = False) -> Sequence[np.ndarray]:
        session, names = self.session(busy)
        return session.run(None, dict(zip(names, inputs, strict=True)))


class OpenVinoProgram(Program[tuple[Any, list[Any]]]):
    def __init__(self, compiled: bytes, precision: str) -> None:
        def start(busy: bool) -> tuple[Any, list[Any]]:
            config = openvino_config(precision, busy)
            return openvino_core().import_model(io.BytesIO(compiled), "CPU", config), []

        super().__init__(start)

    def __call__(self, *inputs: np.ndarray, busy: bool = False) -> Sequence[np.ndarray]:
        model, idle_requests = self.session(busy)
        try:
            request = idle_requests.pop()
        except IndexError:
            request = model.create_infer_request()
        for index, array in enumerate(inputs):
            request.get_input_tensor(index).data[...] = array
        if busy:
            request.start_async()
            request.wait()
        else:
            request.infer(share_outputs=True)
        outputs = [tensor.data.copy() for tensor in request.output_tensors]
        idle_requests.append(request)
        return outputs


def read_for_openvino(graph: bytes) -> Any:
    """An ONNX graph as an `openvino.Model`."""
    model = openvino_core().read_model(graph)
    for node in model.get_ops():
        # ONNX's form of MobileNetV3's activation has only a reference kernel, and halves the speed.
        if node.get_type_name() == "HardSigmoid":
            line = [node.input_value(index).get_node().get_data().item() for index in (1, 2)]
            if np.allclose(line, (1 / 6, 1 / 2)):
                openvino().utils.replace_node(
                    node, openvino().opset13.hsigmoid(node.input_value(0))
                )
    return model


def compile_for_openvino(model: Any, precision: str) -> bytes:
    """What `OpenVinoProgram` takes, from an `openvino.Model` with static shapes."""
    compiled = openvino_core().compile_model(model, "CPU", openvino_config(precision, False))
    stream = io.BytesIO()
    compiled.export_model(stream)
    return stream.getvalue()


def has_bfloat16() -> bool:
    return "BF16" in openvino_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def openvino_config(precision: str, busy: bool) -> dict[str, Any]:
    return {
        "INFERENCE_PRECISION_HINT": _OPENVINO_TYPES[precision],
        "PERFORMANCE_HINT": "THROUGHPUT" if busy else "LATENCY",
        "NUM_STREAMS": str(usable_cores() if busy else 1),
        "INFERENCE_NUM_THREADS": usable_cores(),
        # Pinned threads queue behind whatever else is using their core.
        "ENABLE_CPU_PINNING": False,
    }
