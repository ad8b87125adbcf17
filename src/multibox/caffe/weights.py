"""A graph's tensors as Caffe names and orders them: copying in and out, and starting values."""

import math
from collections.abc import Collection
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from multibox.caffe.caffemodel import Weights
from multibox.caffe.net import Net, Node
from multibox.errors import ModelError
from multibox.models.graph.layers import BatchNorm, Convolution
from multibox.models.graph.network import GraphNetwork
from multibox.models.model import Model
from multibox.proto.text import Block

_MIX_UP = (
    "A file with BatchNorm folded into its convolutions does not fit one without: "
    "use the prototxt that these weights were saved with."
)


def graph_network(model: Model) -> GraphNetwork:
    assert isinstance(model.network, GraphNetwork)
    return model.network


def tensors_by_layer(model: Model) -> dict[str, list[Tensor]]:
    """The model's own tensors, under the name of their Caffe layer and in its order of blobs."""
    network, found = graph_network(model), {}
    for layer, module in zip(network.graph.layers, network.layers.values(), strict=True):
        name: str | None = layer.name
        if isinstance(layer, BatchNorm):
            # Caffe keeps sums, and in a third blob the number to divide them by.
            found[layer.name] = [*list(module.buffers())[:2], torch.ones(1)]
            name = layer.affine
        if name is not None and (parameters := list(module.parameters())):
            found[name] = list(parameters)
    return found


def nodes_by_layer(model: Model, net: Net) -> dict[str, Node]:
    """The layer in `net` for each key of `tensors_by_layer`. Weights must not be shared."""
    names = tensors_by_layer(model)
    found: dict[str, Node] = {}
    shared: set[str] = set()
    for node in net.nodes:
        if node.name not in names or not _fillers(node):
            continue
        if found.setdefault(node.name, node) is not node:
            raise node.fault("an earlier layer with weights has the same name. Rename one of them.")
        for param in node.block.param:
            if param.name in shared:
                raise param.fault(f"sharing the param {param.name!r} is not supported.", "name")
            shared |= {param.name} - {""}
    return found


def class_heads(model: Model) -> list[str]:
    layers = graph_network(model).graph.layers
    return [each.name for each in layers if isinstance(each, Convolution) and each.channels is None]


def background_label(model: Model) -> int:
    """Where Caffe is to keep background: in its old place, unless too few classes are left."""
    label = graph_network(model).graph.background_label
    return label if 0 <= label < model.spec.columns else 0


def to_blobs(model: Model) -> dict[str, list[np.ndarray]]:
    """The weights as a caffemodel holds them."""
    blobs = {
        name: [tensor.detach().float().cpu().numpy() for tensor in tensors]
        for name, tensors in tensors_by_layer(model).items()
    }
    for name in class_heads(model):
        blobs[name] = [_reorder(blob, np.argsort(_caffe_columns(model))) for blob in blobs[name]]
    return blobs


@torch.no_grad()
def load_weights(
    model: Model, weights: Weights, net: Net, *, optional: Collection[str] = ()
) -> list[str]:
    """Copy `weights` in by layer name, and return the layers that they do not hold.

    Args:
        optional: Layers that count as absent, and not as an error, if their shapes differ.
    """
    layers, heads, absent = tensors_by_layer(model), class_heads(model), []
    for name, tensors in layers.items():
        blobs = weights.blobs.get(name, [])
        fits = len(blobs) == len(tensors) and all(map(_same_shape, blobs, tensors))
        if not blobs or (not fits and name in optional):
            absent.append(name)
            continue
        if not fits:
            advice = _MIX_UP if len(blobs) != len(tensors) else "Use the matching prototxt."
            raise ModelError(
                f"{weights.path}: layer {name!r} holds {_describe(blobs)}, and the prototxt needs "
                f"{_describe(tensors)}. {advice}"
            )
        blobs = [blob.reshape(tensor.shape) for blob, tensor in zip(blobs, tensors, strict=True)]
        if name in heads:
            blobs = [_reorder(blob, _caffe_columns(model)) for blob in blobs]
        elif not isinstance(tensors[0], nn.Parameter):
            blobs = [blob * (1 / blobs[2] if blobs[2] else 0) for blob in blobs]
        for tensor, blob in zip(tensors, blobs, strict=True):
            tensor.copy_(torch.from_numpy(blob))
    _refuse_dropped_norms(weights, net, layers)
    return absent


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


@torch.no_grad()
def fill_weights(model: Model, net: Net, *, seed: int = 0) -> None:
    """Give every layer the starting values that its fillers ask for."""
    generator = torch.Generator().manual_seed(seed)
    tensors = tensors_by_layer(model)
    for name, node in nodes_by_layer(model, net).items():
        for tensor, filler in zip(tensors[name], _fillers(node), strict=False):
            if isinstance(filler, Block):
                _fill(tensor, filler, generator)
            else:
                tensor.fill_(filler)


def _fillers(node: Node) -> list[Block | float]:
    """For each blob, the file's filler or else Caffe's constant. Empty if the layer has none."""

    def given(parameters: Block, **defaults: float) -> list[Block | float]:
        return [getattr(parameters, f) if parameters.has(f) else x for f, x in defaults.items()]

    if "onvolution" in node.type:
        return given(node.block.convolution_param, weight_filler=0.0, bias_filler=0.0)
    match node.type:
        case "Scale":
            return given(node.block.scale_param, filler=1.0, bias_filler=0.0)
        case "Normalize":
            return given(node.block.norm_param, scale_filler=1.0)
        case "PReLU":
            return given(node.block.prelu_param, filler=0.25)
        case "BatchNorm":
            return [0.0, 1.0]
    return []


def _fill(tensor: Tensor, filler: Block, generator: torch.Generator) -> None:
    filler.refuse("sparse")
    fan_in, fan_out = tensor.numel() / len(tensor), tensor.numel() / (*tensor.shape, 1)[1]
    fans = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}
    fan = fans[filler.variance_norm]
    match filler.type:
        case "constant":
            tensor.fill_(filler.value)
        case "uniform":
            tensor.uniform_(generator=generator).mul_(filler.max - filler.min).add_(filler.min)
        case "gaussian":
            tensor.normal_(generator=generator).mul_(filler.std).add_(filler.mean)
        case "xavier":
            tensor.uniform_(-1, 1, generator=generator).mul_(math.sqrt(3 / fan))
        case "msra":
            tensor.normal_(generator=generator).mul_(math.sqrt(2 / fan))
        case "bilinear" if tensor.ndim == 4:
            tensor.copy_(_tent(tensor.shape[2])[:, None] * _tent(tensor.shape[3]))
        case _:
            raise filler.fault(
                f"the filler {filler.type!r} is not supported here. "
                "Use constant, uniform, gaussian, xavier or msra."
            )


def _tent(side: int) -> Tensor:
    return 1 - (torch.arange(side) - (side - 1) / 2).abs() / math.ceil(side / 2)


def _caffe_columns(model: Model) -> list[int]:
    """Caffe's label for each of the model's columns."""
    first = background_label(model)
    return [first, *(label for label in range(model.spec.columns) if label != first)]


def _reorder(head: np.ndarray, columns: list[int] | np.ndarray) -> np.ndarray:
    return head.reshape(-1, len(columns), *head.shape[1:])[:, columns].reshape(head.shape)


def _same_shape(blob: np.ndarray, tensor: Tensor) -> bool:
    # Old files and converters pad a vector's shape with ones.
    if tensor.ndim == 1:
        return blob.size == max(blob.shape, default=1) == len(tensor)
    return blob.shape == tuple(tensor.shape)


def _describe(blobs: list[np.ndarray] | list[Tensor]) -> str:
    return " and ".join(str(list(blob.shape)) for blob in blobs)
