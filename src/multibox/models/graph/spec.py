"""A network as a list of layers, as stored in a spec."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from multibox.errors import ConfigError, ModelError
from multibox.models.graph.layers import Convolution, Layer, Shape
from multibox.settings import Settings, require

if TYPE_CHECKING:
    from multibox.models.spec import ModelSpec

MAX_LAYERS = 10_000
# Padding and upsampling cost no weights, so a small file could otherwise ask for any memory.
# VGG's widest map holds 64 values per pixel of the input.
MAX_VALUES_PER_PIXEL = 1024


@dataclass(frozen=True, kw_only=True)
class Head(Settings):
    """The two maps, by position, that hold the predictions for one level of priors."""

    offsets: int
    logits: int


@dataclass(frozen=True, kw_only=True)
class LayerGraph(Settings):
    kind: Literal["graph"] = "graph"
    layers: tuple[Layer, ...]
    """In the order in which they run."""
    heads: tuple[Head, ...]
    background_label: int = 0
    """The column that the source's weights kept background in. Here it is always the first."""

    def __post_init__(self) -> None:
        require(len(self.layers) <= MAX_LAYERS, f"A graph can have {MAX_LAYERS} layers at most.")
        for position, layer in enumerate(self.layers, start=1):
            require(
                all(0 <= source < position for source in layer.inputs),
                f"Layer {layer.name!r} reads a map that is not made before it.",
            )
        require(
            all(0 < position <= len(self.layers) for position in self.outputs),
            "A head names a layer that the graph does not have.",
        )

    @property
    def outputs(self) -> list[int]:
        return [position for head in self.heads for position in (head.offsets, head.logits)]

    def needed_for(self, positions: Iterable[int]) -> set[int]:
        """These maps, and all that they are made from."""
        needed = set(positions)
        for position in range(len(self.layers), 0, -1):
            if position in needed:
                needed.update(self.layers[position - 1].inputs)
        return needed


def output_shape(layer: Layer, shapes: Sequence[Shape]) -> Shape:
    """What `layer` makes, given the shapes of all maps before it. Raises `ConfigError`."""
    shape = layer.shape([shapes[source] for source in layer.inputs])
    require(min(shape) > 0, "Its input is too small for it.")
    pixels = max(shapes[0].rows * shapes[0].columns, 64 * 64)
    require(
        math.prod(shape) <= MAX_VALUES_PER_PIXEL * pixels, f"Its output, {shape}, is too large."
    )
    return shape


def graph_of(spec: "ModelSpec") -> LayerGraph:
    assert isinstance(spec.architecture, LayerGraph)
    return spec.architecture


def lay_out(spec: "ModelSpec") -> tuple[list[Layer], list[Shape]]:
    """The layers of a graph's spec with their class heads sized, and the shape of every map."""
    graph, (width, height) = graph_of(spec), spec.input_size
    if len(graph.heads) != len(spec.priors):
        raise ModelError(f"{spec.name} needs one head for each level of priors.")
    widths = [
        (position, len(level.shapes) * each)
        for head, level in zip(graph.heads, spec.priors, strict=True)
        for position, each in ((head.offsets, 4), (head.logits, spec.columns))
    ]
    layers, shapes = [], [Shape(len(spec.preprocessing.mean), height, width)]
    for position, layer in enumerate(graph.layers, start=1):
        if isinstance(layer, Convolution) and layer.channels is None:
            layer = replace(layer, channels=dict(widths).get(position))
        try:
            shapes.append(output_shape(layer, shapes))
        except ConfigError as error:
            raise ModelError(
                f"{spec.name} cannot take an input of {width}x{height}, because of layer "
                f"{layer.name!r}. {error} Choose another size."
            ) from None
        layers.append(layer)
    for position, channels in widths:
        if shapes[position].channels != channels:
            raise ModelError(
                f"{spec.name}: head {layers[position - 1].name!r} gives {shapes[position].channels}"
                f" channels, where its priors and classes need {channels}. Only a head that ends "
                "in a plain convolution can be resized, so keep the number of classes."
            )
    if any(shapes[head.offsets][1:] != shapes[head.logits][1:] for head in graph.heads):
        raise ModelError(f"{spec.name} has a head whose offsets and logits differ in map size.")
    return layers, shapes
