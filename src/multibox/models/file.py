"""The model file: safetensors weights, with the spec and a format version in the metadata."""

import json
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from multibox.errors import ConfigError, ModelError
from multibox.models.arrays import Arrays, to_arrays
from multibox.models.spec import ModelSpec
from multibox.settings import from_plain, to_plain
from multibox.storage import replacing

if TYPE_CHECKING:
    from multibox.models.model import Model

FORMAT_VERSION = 1
METADATA_KEY = "multibox"
_CHECKSUM_KEY = "crc32"


def spec_to_json(spec: ModelSpec) -> str:
    """The text that model files and ONNX exports keep under `METADATA_KEY`."""
    return json.dumps({"format": FORMAT_VERSION, "spec": to_plain(spec)})


def spec_from_json(text: str, *, source: object) -> ModelSpec:
    try:
        stored = json.loads(text)
        version, values = int(stored["format"]), stored["spec"]
    except (ValueError, TypeError, KeyError, RecursionError, OverflowError):
        raise ModelError(f"{source} has a damaged description. Restore it from a copy.") from None
    if version > FORMAT_VERSION:
        raise ModelError(
            f"{source} is in model format {version}, and this multibox reads up to "
            f"{FORMAT_VERSION}. Upgrade multibox to open it."
        )
    try:
        return from_plain(ModelSpec, values, source=source)
    except ConfigError as error:
        raise ModelError(str(error)) from None


def read_spec(path: str | Path) -> ModelSpec:
    """The spec of a model file, read without its weights and without torch."""
    if not Path(path).is_file():
        raise ModelError(f"{path}: there is no such model file.")
    try:
        with safe_open(path, framework="numpy") as stored:
            text = (stored.metadata() or {}).get(METADATA_KEY)
    except SafetensorError as error:
        raise ModelError(
            f"{path} is not a whole multibox model file ({error}). If it was cut short, copy it "
            "again; if it is a Caffe or PyTorch file, convert it with `multibox import`."
        ) from None
    if text is None:
        raise ModelError(f"{path} holds weights, but was not written by multibox.")
    return spec_from_json(text, source=path)


def save_model(model: "Model", path: str | Path) -> None:
    """Write `model`. An earlier file at `path` stays whole until the new one is."""
    save_arrays(model.spec, to_arrays(model), path)


def save_arrays(spec: ModelSpec, arrays: Arrays, path: str | Path) -> None:
    weights = {name: np.asarray(each, order="C") for name, each in arrays.items()}
    metadata = {METADATA_KEY: spec_to_json(spec), _CHECKSUM_KEY: _checksum(weights)}
    with replacing(Path(path)) as scratch:
        scratch.write_bytes(save(weights, metadata))


def load_model(path: str | Path) -> "Model":
    """Read a model file, in eval mode on the CPU. No code in it runs, and nothing is fetched."""
    spec = read_spec(path)

    import torch
    from safetensors.torch import load_file

    from multibox.models.model import Model

    weights = load_file(path)
    # A dry build allocates nothing, so a spec cannot ask for more memory than its file takes.
    with torch.device("meta"):
        expected = Model(spec).network.state_dict()
    for name in sorted(expected.keys() | weights.keys()):
        wanted, found = (tuple(t[name].shape) if name in t else None for t in (expected, weights))
        if wanted != found:
            raise ModelError(
                f"{path} does not match its own description: {name} should have the shape "
                f"{wanted}, and has {found}. Restore the file from a copy."
            )
    content = {name: each.flatten().view(torch.uint8).numpy() for name, each in weights.items()}
    with safe_open(path, framework="numpy") as stored:
        if stored.metadata().get(_CHECKSUM_KEY) != _checksum(content):
            raise ModelError(f"{path} is damaged: its weights fail their checksum. Copy it again.")
    model = Model(spec)
    model.network.load_state_dict(weights)
    return model.eval()


def _checksum(weights: Arrays) -> str:
    checksum = 0
    for name in sorted(weights):
        checksum = zlib.crc32(weights[name].data, checksum)
    return f"{checksum:08x}"
