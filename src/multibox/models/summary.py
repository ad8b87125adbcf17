"""What a network is made of and what it costs. A graph says so itself; others are run."""

import json
import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from multibox.errors import ModelError
from multibox.models.graph.layers import Activation, Convolution, Layer, Pooling
from multibox.models.graph.spec import graph_of, lay_out
from multibox.models.graph.tensors import parameter_shapes
from multibox.models.spec import ModelSpec
from multibox.settings import Settings, from_plain, to_plain

if TYPE_CHECKING:
    from torch import Tensor, nn

    from multibox.models.model import Model

SUMMARY_KEY = "multibox.summary"
"""Where an ONNX export's metadata keeps `summary_to_json`."""


@dataclass(frozen=True, kw_only=True)
class LayerSummary(Settings):
    name: str
    operation: str
    output: tuple[int, int, int]
    """Width, height, channels."""
    parameters: int
    multiply_adds: int


@dataclass(frozen=True, kw_only=True)
class Summary(Settings):
    """A network as run on one image of its input size."""

    layers: tuple[LayerSummary, ...]
    """Those that have weights or pool, in the order in which they run."""
    map_sizes: tuple[tuple[int, int], ...]
    """Width and height of each feature map."""
    parameters: int


def summarize(model: "Model") -> Summary:
    """Watch the network as it finds its map sizes."""
    if model.spec.architecture.kind == "graph":
        return summarize_graph(model.spec)
    layers: list[LayerSummary] = []
    hooks = [
        module.register_forward_hook(partial(_record, layers, name))
        for name, module in model.network.named_modules()
        if _own_parameters(module) or type(module).__name__.endswith(("Pool2d", "Pool"))
    ]
    try:
        map_sizes = model.map_sizes()
    finally:
        for hook in hooks:
            hook.remove()
    parameters = sum(each.numel() for each in model.network.parameters())
    return Summary(layers=tuple(layers), map_sizes=tuple(map_sizes), parameters=parameters)


def summarize_graph(spec: ModelSpec) -> Summary:
    """A Caffe network under its own layers' names. It needs no weights and no torch."""
    layers, shapes = lay_out(spec)
    rows = []
    for layer, output in zip(layers, shapes[1:], strict=True):
        source, multiply_adds = shapes[layer.inputs[0]], 0
        sizes = [math.prod(each) for each in parameter_shapes(layer, source.channels).values()]
        if isinstance(layer, Convolution):
            multiply_adds = sizes[0] * math.prod((source if layer.transposed else output)[1:])
        if sizes or isinstance(layer, Pooling):
            rows.append(
                LayerSummary(
                    name=layer.name,
                    operation=_describe_layer(layer, source.channels),
                    output=(output.columns, output.rows, output.channels),
                    parameters=sum(sizes),
                    multiply_adds=multiply_adds,
                )
            )
    maps = [shapes[head.offsets] for head in graph_of(spec).heads]
    return Summary(
        layers=tuple(rows),
        map_sizes=tuple((each.columns, each.rows) for each in maps),
        parameters=sum(row.parameters for row in rows),
    )


def summary_to_json(summary: Summary) -> str:
    return json.dumps(to_plain(summary))


def summary_from_json(text: str, *, source: object) -> Summary:
    try:
        return from_plain(Summary, json.loads(text), source=source)
    except ValueError:
        raise ModelError(f"{source} has no readable list of layers. Export it again.") from None


def _record(
    layers: list[LayerSummary], name: str, module: "nn.Module", inputs: Any, output: "Tensor"
) -> None:
    from torch import nn

    operation, multiply_adds = type(module).__name__, 0
    if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
        operation = _describe_convolution(module, module.kernel_size, module.in_channels)
        # Each weight is used once per output cell or, when transposed, once per input cell.
        cells = (inputs[0] if module.transposed else output).shape[2:]
        multiply_adds = module.weight.numel() * math.prod(cells)
    elif isinstance(module, nn.BatchNorm2d):
        operation = "BatchNorm"
    _, channels, height, width = (*output.shape, 1, 1)[:4]
    layers.append(
        LayerSummary(
            name=name,
            operation=operation,
            output=(width, height, channels),
            parameters=_own_parameters(module),
            multiply_adds=multiply_adds,
        )
    )


def _describe_layer(layer: Layer, channels: int) -> str:
    if isinstance(layer, Convolution):
        return _describe_convolution(layer, layer.kernel, channels)
    return "PReLU" if isinstance(layer, Activation) else type(layer).__name__


def _describe_convolution(
    layer: "nn.Conv2d | nn.ConvTranspose2d | Convolution", kernel: tuple[int, ...], channels: int
) -> str:
    depthwise = layer.groups == channels > 1
    kind = "Transposed" if layer.transposed else "Depthwise" if depthwise else "Conv"
    details = {
        "stride": max(layer.stride),
        "dilation": max(layer.dilation),
        "groups": 1 if depthwise else layer.groups,
    }
    height, width = kernel
    notes = [f"{word} {value}" for word, value in details.items() if value > 1]
    return ", ".join([f"{kind} {width}x{height}", *notes])


def _own_parameters(module: "nn.Module") -> int:
    return sum(each.numel() for each in module.parameters(recurse=False))
