"""The binary file of weights: named layers, each with a list of arrays."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from multibox.errors import ModelError
from multibox.proto.schema import SavedNet
from multibox.proto.text import Block

_RAW_TYPES = ("<f8", "<f4", "<f2", "<i4", "<u4")


@dataclass(frozen=True)
class Weights:
    path: Path
    blobs: dict[str, list[np.ndarray]]
    """By layer name, in the file's order."""
    types: dict[str, str]
    transform: Block | None = None
    """The `transform_param` of the data layer, if the file kept it."""

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: blobs[0].shape for name, blobs in self.blobs.items()}


def read_caffemodel(path: Path) -> Weights:
    try:
        saved = SavedNet.FromString(path.read_bytes())
    except DecodeError:
        saved = SavedNet()
    blobs = {
        layer.name: [_to_array(blob, path, layer.name) for blob in layer.blobs]
        for layer in (*saved.layers, *saved.layer)
        if layer.blobs
    }
    if not blobs:
        raise ModelError(
            f"{path} is not a whole caffemodel: no weights can be read from it. If it was cut "
            "short, or is a web page or a Git LFS pointer, download it again."
        )
    transforms = [each.transform_param for each in saved.layer if each.HasField("transform_param")]
    types = {layer.name: layer.type for layer in saved.layer}
    return Weights(path, blobs, types, Block(transforms[0], path) if transforms else None)


def _to_array(blob: Any, path: Path, layer: str) -> np.ndarray:
    if blob.raw_data:
        kind = np.dtype(_RAW_TYPES[blob.raw_data_type])
        values = np.frombuffer(blob.raw_data, kind, len(blob.raw_data) // kind.itemsize)
        values = values.astype(np.float32)
    else:
        values = np.array(blob.data or blob.double_data, dtype=np.float32)
    legacy = blob.num, blob.channels, blob.height, blob.width
    shape = legacy if any(legacy) else tuple(blob.shape.dim)
    whole = len(shape) <= 32 and min(shape, default=1) > 0 and math.prod(shape) == values.size
    if not (whole and np.isfinite(values).all()):
        raise ModelError(
            f"{path}: the weights of layer {layer!r} are incomplete or not numbers. "
            "Use another copy, or an earlier snapshot."
        )
    return values.reshape(shape)
