"""Reading an `onnx` export, which may come from a stranger, without torch or the `onnx` package."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from multibox.errors import ModelError
from multibox.inference.cpu_engine import CpuEngine
from multibox.inference.engine import Found
from multibox.inference.fitting import Pixels
from multibox.inference.runtimes import OnnxRuntimeProgram
from multibox.models.file import METADATA_KEY, spec_from_json
from multibox.models.spec import ModelSpec

TARGET_KEY = "multibox.target"
PRECISION_KEY = "multibox.precision"

# Every way from a model to a tensor or an operator, numbered as in onnx.proto. Importing `onnx`
# for the full schema would take longer than all the rest of a prediction.
_OUTLINE: dict[str, dict[str, tuple[int, str | None]]] = {
    "Model": {"graph": (7, "Graph"), "metadata": (14, "Pair"), "functions": (25, None)},
    "Pair": {"key": (1, None), "value": (2, None)},
    "Graph": {"nodes": (1, "Node"), "weights": (5, "Tensor"), "sparse_weights": (15, None)},
    "Node": {"attributes": (5, "Attribute"), "domain": (7, None)},
    "Attribute": {
        "tensor": (5, "Tensor"),
        "graph": (6, "Graph"),
        "tensors": (10, "Tensor"),
        "graphs": (11, "Graph"),
        "sparse_tensor": (22, None),
        "sparse_tensors": (23, None),
    },
    "Tensor": {"external_data": (13, None)},
}


class OnnxExport(NamedTuple):
    content: bytes
    spec: ModelSpec
    metadata: dict[str, str]


def is_onnx(model: object) -> bool:
    return isinstance(model, str | Path) and Path(model).suffix.lower() == ".onnx"


def read_export(path: str | Path) -> OnnxExport:
    """The checked bytes of a file made by `export --to onnx`, and what it says of itself."""
    if not Path(path).is_file():
        raise ModelError(f"{path}: there is no such model file.")
    content = Path(path).read_bytes()
    try:
        model = _outline_type().FromString(content)
        metadata = {b"".join(p.key).decode(): b"".join(p.value).decode() for p in model.metadata}
    except (DecodeError, UnicodeDecodeError):
        raise ModelError(f"{path} is not a whole ONNX file. Copy or export it again.") from None
    if METADATA_KEY not in metadata:
        raise ModelError(
            f"{path} was not written by multibox, or is cut short, so its classes and outputs "
            "are unknown. Make one with `multibox export MODEL --to onnx`."
        )
    if (target := metadata.get(TARGET_KEY)) != "onnx":
        raise ModelError(
            f"{path} was exported for {target!r}, and only that runtime reads it. Give the "
            ".safetensors file, or an export made with `--to onnx`."
        )
    if foreign := next(_foreign_parts(model), None):
        raise ModelError(
            f"{path} holds {foreign}, which no multibox export does and which can make a runtime "
            "open other files. Export the model again from its .safetensors file."
        )
    return OnnxExport(content, spec_from_json(metadata[METADATA_KEY], source=path), metadata)


def start_export(path: str | Path) -> CpuEngine:
    """Run the file as it is, on ONNX Runtime, so that its scores here are its scores anywhere."""
    content, spec, metadata = read_export(path)
    program = OnnxRuntimeProgram(content)
    mismatch = f"{path} does not match its own description"

    def detect(pixels: Pixels, threshold: float, busy: bool) -> Found:
        try:
            boxes, scores, labels = (each[0] for each in program(pixels[None], busy=busy))
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise ModelError(f"{mismatch} ({error}). Export the model again.") from None
        is_sound = scores.ndim == 1 and (boxes.shape, labels.shape) == (
            (len(scores), 4),
            scores.shape,
        )
        if not is_sound or labels.dtype != np.int64 or labels.max(initial=0) >= len(spec.classes):
            raise ModelError(f"{mismatch}: its outputs are not as stated. Export the model again.")
        return Found(boxes, scores, labels)

    precision = metadata.get(PRECISION_KEY, "float32")
    return CpuEngine(spec, detect, name="onnxruntime", precision=precision)


def _foreign_parts(message: Any) -> Iterator[str]:
    for field, values in message.ListFields():
        if field.name == "metadata":
            continue
        if field.message_type:
            for value in values:
                yield from _foreign_parts(value)
        elif field.name != "domain":
            yield field.name.replace("_", " ")
        elif any(values):
            yield "an operator from outside the ONNX standard"


@cache
def _outline_type() -> Any:
    """Every field is read as repeated, so that no copy of one can hide behind a later one."""
    schema, kinds = (
        descriptor_pb2.FileDescriptorProto(name="outline"),
        descriptor_pb2.FieldDescriptorProto,
    )
    for message_name, fields in _OUTLINE.items():
        message = schema.message_type.add(name=message_name)
        for name, (number, inner) in fields.items():
            kind = kinds.TYPE_MESSAGE if inner else kinds.TYPE_BYTES
            message.field.add(
                name=name, number=number, label=kinds.LABEL_REPEATED, type=kind, type_name=inner
            )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))
