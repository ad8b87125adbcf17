"""A graph's tensors as Caffe names and orders them, and the way from one form to the other."""

from collections.abc import Collection, Iterable
from itertools import pairwise

import numpy as np

from multibox.caffe.body import WEIGHTED_TYPES
from multibox.caffe.caffemodel import Weights
from multibox.caffe.net import Net, Node
from multibox.errors import ModelError
from multibox.models.arrays import Arrays
from multibox.models.graph.layers import BatchNorm, Convolution
from multibox.models.graph.spec import graph_of, lay_out
from multibox.models.graph.tensors import Shapes, module_name, parameter_shapes
from multibox.models.spec import ModelSpec

# Caffe's BatchNorm keeps sums, and in a third blob the number to divide them by. torch's keeps a
# count of batches in that place.
_DIVISOR = "num_batches_tracked"
_MIX_UP = (
    "A file with BatchNorm folded into its convolutions does not fit one without: "
    "use the prototxt that these weights were saved with."
)


def slots_by_layer(spec: ModelSpec) -> dict[str, Shapes]:
    """For each Caffe layer, in its order of blobs: their keys in the state dict, and shapes."""
    layers, shapes = lay_out(spec)
    found = {}
    for position, layer in enumerate(layers, start=1):
        channels = shapes[layer.inputs[0]].channels
        parameters = parameter_shapes(layer, channels)
        parts = [(layer.name, parameters)]
        if isinstance(layer, BatchNorm):
            sums: Shapes = {"running_mean": (channels,), "running_var": (channels,), _DIVISOR: (1,)}
            parts = [(layer.name, sums), (layer.affine or "", parameters)]
        module = f"layers.{module_name(layer, position)}"
        for name, roles in parts:
            if roles:
                found[name] = {f"{module}.{role}": shape for role, shape in roles.items()}
    return found


def nodes_by_layer(spec: ModelSpec, net: Net) -> dict[str, Node]:
    """The layer in `net` for each key of `slots_by_layer`. Weights must not be shared."""
    names = slots_by_layer(spec)
    found: dict[str, Node] = {}
    shared: set[str] = set()
    for node in net.nodes:
        if node.name not in names or node.type not in WEIGHTED_TYPES:
            continue
        if found.setdefault(node.name, node) is not node:
            raise node.fault("an earlier layer with weights has the same name. Rename one of them.")
        for param in node.block.param:
            if param.name in shared:
                raise param.fault(f"sharing the param {param.name!r} is not supported.", "name")
            shared |= {param.name} - {""}
    return found


def class_heads(spec: ModelSpec) -> list[str]:
    layers = graph_of(spec).layers
    return [each.name for each in layers if isinstance(each, Convolution) and each.channels is None]


def background_label(spec: ModelSpec) -> int:
    """Caffe's label for background, or −1: its old one, unless too few classes are left."""
    if not spec.has_background:
        return -1
    label = graph_of(spec).background_label
    return label if 0 <= label < spec.columns else 0


def to_blobs(spec: ModelSpec, arrays: Arrays) -> dict[str, list[np.ndarray]]:
    """The weights as a caffemodel holds them."""
    blobs = {
        name: [np.ones(1, np.float32) if key.endswith(_DIVISOR) else arrays[key] for key in slots]
        for name, slots in slots_by_layer(spec).items()
    }
    for name in class_heads(spec):
        blobs[name] = [_reorder(blob, np.argsort(_caffe_columns(spec))) for blob in blobs[name]]
    return blobs


def from_blobs(
    spec: ModelSpec, weights: Weights, net: Net, *, optional: Collection[str] = ()
) -> tuple[Arrays, list[str]]:
    """`weights`, matched by layer name, and the layers that they do not hold.

    Args:
        optional: Layers that count as absent, and not as an error, if their shapes differ.
    """
    layers, heads = slots_by_layer(spec), class_heads(spec)
    arrays: Arrays = {}
    absent = []
    for name, slots in layers.items():
        blobs, shapes = weights.blobs.get(name, []), slots.values()
        fits = len(blobs) == len(slots) and all(map(_has_shape, blobs, shapes))
        if not blobs or (not fits and name in optional):
            absent.append(name)
            continue
        if not fits:
            advice = _MIX_UP if len(blobs) != len(slots) else "Use the matching prototxt."
            raise ModelError(
                f"{weights.path}: layer {name!r} holds {_describe(blob.shape for blob in blobs)}, "
                f"and the prototxt needs {_describe(shapes)}. {advice}"
            )
        blobs = [blob.reshape(shape) for blob, shape in zip(blobs, shapes, strict=True)]
        if name in heads:
            blobs = [_reorder(blob, _caffe_columns(spec)) for blob in blobs]
        elif [*slots][-1].endswith(_DIVISOR):
            factor = 1 / blobs[2] if blobs[2] else 0
            blobs = [blobs[0] * factor, blobs[1] * factor, np.array(0, np.int64)]
        arrays.update(zip(slots, blobs, strict=True))
    _refuse_dropped_norms(weights, net, layers)
    return arrays, absent


def _refuse_dropped_norms(weights: Weights, net: Net, used: Collection[str]) -> None:
    """Unfolded weights whose convolutions have biases fit a folded net, shape for shape."""
    known = {node.name for node in net.nodes}
    for before, name in pairwise(weights.blobs):
        if (
            before in used
            and name not in known
            and weights.types.get(name) in ("BatchNorm", "Scale")
        ):
            raise ModelError(
                f"{weights.path} has the {weights.types[name]} layer {name!r} after {before!r}, "
                f"and {net.block.path} does not. {_MIX_UP}"
            )


def _caffe_columns(spec: ModelSpec) -> list[int]:
    """Caffe's label for each of the model's columns."""
    first = max(background_label(spec), 0)
    return [first, *(label for label in range(spec.columns) if label != first)]


def _reorder(head: np.ndarray, columns: list[int] | np.ndarray) -> np.ndarray:
    return head.reshape(-1, len(columns), *head.shape[1:]).take(columns, 1).reshape(head.shape)


def _has_shape(blob: np.ndarray, shape: tuple[int, ...]) -> bool:
    # Old files and converters pad a vector's shape with ones.
    if len(shape) == 1:
        return blob.size == max(blob.shape, default=1) == shape[0]
    return blob.shape == shape


def _describe(shapes: Iterable[tuple[int, ...]]) -> str:
    return " and ".join(str(list(shape)) for shape in shapes)
