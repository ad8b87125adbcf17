"""The names and shapes of a graph's tensors, known without building it or importing torch."""

import re

from multibox.models.graph.layers import Activation, BatchNorm, Convolution, Layer, Normalize, Scale

Shapes = dict[str, tuple[int, ...]]


def module_name(layer: Layer, position: int) -> str:
    # Layers' names may repeat or hold dots, and a module's may do neither.
    name = re.sub(r"\W", "_", layer.name, flags=re.ASCII)
    return f"{name}_{position}"


def parameter_shapes(layer: Layer, channels: int) -> Shapes:
    """The `weight` and `bias` that `layer` has, if any, where its input has `channels`."""
    match layer:
        case Convolution(channels=int(width)):
            first, second = (channels, width) if layer.transposed else (width, channels)
            bias: Shapes = {"bias": (width,)} if layer.bias else {}
            return {"weight": (first, second // layer.groups, *layer.kernel), **bias}
        case BatchNorm(affine=str()) | Scale(bias=True):
            return {"weight": (channels,), "bias": (channels,)}
        case Normalize(shared_factor=True) | Activation(function="shared_prelu"):
            return {"weight": (1,)}
        case Scale() | Normalize() | Activation(function="prelu"):
            return {"weight": (channels,)}
    return {}
