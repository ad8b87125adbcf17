"""Runs a list of layers."""

import math
from collections import Counter

from torch import Tensor, nn

from multibox.models.graph.layers import BatchNorm, Convolution, Elementwise, Layer, Scale
from multibox.models.graph.modules import build_module
from multibox.models.graph.spec import graph_of, lay_out
from multibox.models.graph.tensors import module_name
from multibox.models.network import Network
from multibox.models.spec import ModelSpec


class GraphNetwork(Network):
    """`layers` holds one module for each layer of `graph`, in the same order."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec.columns)
        self.graph = graph_of(spec)
        layers, self.shapes = lay_out(spec)
        readers = Counter(source for layer in layers for source in layer.inputs)
        readers.update(self.graph.outputs)
        self.layers = nn.ModuleDict()
        for position, layer in enumerate(layers, start=1):
            source = layer.inputs[0]
            in_place = source > 0 and readers[source] == 1 and _may_overwrite(layers[source - 1])
            module = build_module(layer, self.shapes[source].channels, in_place=in_place)
            self.layers[self._key(position)] = module
        self._last_reader = {
            source: position
            for position, layer in enumerate(layers, start=1)
            for source in layer.inputs
            if source not in self.graph.outputs
        }

    def maps(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        made = {0: images}
        for position, module in enumerate(self.layers.values(), start=1):
            sources = self.graph.layers[position - 1].inputs
            made[position] = module(*[made[source] for source in sources])
            for source in sources:
                if self._last_reader.get(source) == position:
                    made.pop(source, None)
        heads = self.graph.heads
        return [made[head.offsets] for head in heads], [made[head.logits] for head in heads]

    def class_layers(self) -> list[str]:
        return [
            f"layers.{self._key(position)}"
            for position, layer in enumerate(self.graph.layers, start=1)
            if isinstance(layer, Convolution) and layer.channels is None
        ]

    def backbone_stages(self) -> list[list[nn.Module]]:
        """The backbone is taken to be all that offsets and logits have in common."""
        shared = self.graph.needed_for(head.offsets for head in self.graph.heads)
        shared &= self.graph.needed_for(head.logits for head in self.graph.heads)
        stages: list[list[nn.Module]] = [[]]
        for position in sorted(shared - {0}):
            halvings = round(math.log2(self.shapes[0].columns / self.shapes[position].columns))
            stages += [[] for _ in range(halvings - len(stages))]
            stages[-1].append(self.layers[self._key(position)])
        return stages

    def _key(self, position: int) -> str:
        return module_name(self.graph.layers[position - 1], position)


def _may_overwrite(producer: Layer) -> bool:
    """Whether its output is a new tensor that its own backward pass does not read."""
    if isinstance(producer, Elementwise):
        return len(producer.inputs) > 1
    return isinstance(producer, Convolution | BatchNorm | Scale)
