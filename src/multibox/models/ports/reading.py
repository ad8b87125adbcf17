"""Finding a port's weights in a file, however its training script wrapped them."""

import argparse
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from multibox.console import warn
from multibox.errors import ModelError
from multibox.models.ports.layouts import PORTS, Port

_NUMPY_SCALAR: Any = np.float64().__reduce__()[0]

# Plain values that training scripts save beside the weights: their arguments and their best score.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    PosixPath,
    _NUMPY_SCALAR,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),  # its name before NumPy 2
    np.dtype,
    *(type(np.dtype(kind)) for kind in ("float32", "float64", "int64")),
]


def read_checkpoint(path: Path) -> object:
    """What `torch.save` wrote to `path`. No code in the file runs."""
    if not path.is_file():
        raise ModelError(f"{path}: there is no such checkpoint.")
    with path.open("rb") as file, torch.serialization.safe_globals(_HARMLESS):
        try:
            with warnings.catch_warnings(action="ignore"):  # torch remarks on the pickle protocol
                return torch.load(file, map_location="cpu", weights_only=True)
        except Exception:  # Unpickling a damaged file can raise nearly any type.
            raise ModelError(
                f"{path} cannot be read as PyTorch weights. If it was cut short, copy it again. "
                "If it holds a whole model or other objects, opening it would run their code: "
                "save `model.state_dict()` where that code is installed, and import that."
            ) from None


def find_weights(checkpoint: object, *, source: object) -> tuple[Port, dict[str, Tensor]]:
    """The port that wrote `checkpoint`, and its weights under their plain names."""
    found = list(_search(checkpoint, ""))
    if not found:
        raise ModelError(
            f"{source} holds no whole detector of a kind that can be imported. Those are: "
            f"{', '.join(port.title for port in PORTS)}."
        )
    place, port, weights = found[0]
    if len(found) > 1:
        warn(f"{source} holds {len(found)} sets of weights. Using the first, {place!r}.")
    return port, weights


def _search(value: object, place: str) -> Iterator[tuple[str, Port, dict[str, Tensor]]]:
    """Look in nested dicts, and behind prefixes such as DataParallel's `module.`."""
    if not isinstance(value, Mapping) or place.count("/") > 8:  # a dict can contain itself
        return
    tensors = {str(key): each for key, each in value.items() if isinstance(each, Tensor)}
    for port in PORTS:
        for prefix in [key.removesuffix(port.marker) for key in tensors if _ends(key, port.marker)]:
            weights = {
                key.removeprefix(prefix): each
                for key, each in tensors.items()
                if key.startswith(prefix)
            }
            yield (place + prefix).rstrip("/."), port, weights
    for key, inner in value.items():
        yield from _search(inner, f"{place}{key}/")


def _ends(key: str, marker: str) -> bool:
    return key == marker or key.endswith(f".{marker}")
