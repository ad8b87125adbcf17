"""A network file in one phase: the layers that run, and where each one's inputs come from."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from multibox.errors import ConfigError, ModelError
from multibox.proto.text import Block


class Blob(NamedTuple):
    """One output of one layer. Blob names will not do, since layers overwrite them."""

    node: "Node"
    top: int


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    type: str
    block: Block
    inputs: tuple[Blob, ...] = ()

    def fault(self, message: str, field: str | None = None) -> ModelError:
        return self.block.fault(f"layer {self.name!r}: {message}", field)

    def first_inputs(self, count: int) -> tuple[Blob, ...]:
        if len(self.inputs) < count:
            raise self.fault(f"a {self.type} needs {count} bottoms. Add what is missing.")
        return self.inputs[:count]


@contextmanager
def blaming(block: Block, subject: str = "") -> Iterator[None]:
    """Give file and line to a setting that turns out to be out of range."""
    try:
        yield
    except ConfigError as error:
        raise block.fault(f"{subject}{error}") from None


class Net:
    """The layers of `block` that are active in `phase`, `TRAIN` or `TEST`.

    Args:
        state: A solver's `train_state` or `test_state`, which adds to the net's own.
    """

    def __init__(self, block: Block, phase: str, state: Block | None = None) -> None:
        self.block, self.phase = block, phase
        self.nodes: list[Node] = []
        blobs: dict[str, Blob] = {}
        if block.input:
            self.nodes.append(Node(block.input[0], "Input", block))
            blobs = {name: Blob(self.nodes[0], top) for top, name in enumerate(block.input)}
        for layer in active_layers(block, phase, state):
            for name in layer.bottom:
                if name not in blobs:
                    raise layer.fault(
                        f"layer {layer.name!r} reads {name!r}, which no earlier layer makes in the "
                        f"{phase} phase. Check the name, and that the file declares its input."
                    )
            node = Node(layer.name, layer.type, layer, tuple(blobs[name] for name in layer.bottom))
            if node.type == "Split" or (node.type == "Dropout" and phase == "TEST"):
                blobs |= dict.fromkeys(layer.top, node.first_inputs(1)[0])
            else:
                self.nodes.append(node)
                blobs |= {name: Blob(node, top) for top, name in enumerate(layer.top)}
        if not self.nodes:
            raise block.fault("there are no layers here. Give a network's prototxt.")
        self.source = self.nodes[0]
        if self.source.type not in ("Input", "AnnotatedData"):
            raise self.source.fault(
                f"the network starts with a {self.source.type}, which is not supported. "
                "Start it with an input declaration, an Input layer or an AnnotatedData layer."
            )

    @classmethod
    def for_inference(cls, block: Block) -> "Net":
        """The phase that detects or, in a file that can only train, the phase that does that."""
        types = {layer.type for layer in active_layers(block, "TEST")}
        trains = any(layer.type == "MultiBoxLoss" for layer in block.layer)
        return cls(block, "TRAIN" if trains and "DetectionOutput" not in types else "TEST")

    def find(self, kind: str) -> Node | None:
        """The layer of a type that an SSD has one of at most."""
        found = [node for node in self.nodes if node.type == kind]
        if len(found) > 1:
            raise found[1].fault(f"a second {kind} is not supported. Keep one of them.")
        return found[0] if found else None

    @property
    def transform(self) -> Block | None:
        """The data layer's `transform_param`, if the net has a data layer."""
        return self.source.block.transform_param if self.source.type == "AnnotatedData" else None

    def input_shape(self) -> tuple[int, int, int]:
        """Channels, height and width. A data layer that does not resize gives sides of 0."""
        if self.transform:
            resize = self.transform.resize_param
            return 1 if self.transform.force_gray else 3, resize.height, resize.width
        if self.source.block is self.block:
            shapes = [self.block.input_dim[:4], *(shape.dim for shape in self.block.input_shape)]
        else:
            shapes = [shape.dim for shape in self.source.block.input_param.shape]
        dims: list[int] = next(filter(None, shapes), [])
        if len(dims) != 4 or dims[1] not in (1, 3):
            raise self.source.fault(
                f"the input's shape is {dims}. It must be batch, 1 or 3 channels, height, width."
            )
        return dims[1], dims[2], dims[3]


def active_layers(net: Block, phase: str, state: Block | None = None) -> list[Block]:
    stages = {*net.state.stage, *(state.stage if state else ())}
    level = state.level if state and state.has("level") else net.state.level

    def meets(rule: Block) -> bool:
        return (
            (not rule.has("phase") or rule.phase == phase)
            and (not rule.has("min_level") or level >= rule.min_level)
            and (not rule.has("max_level") or level <= rule.max_level)
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )

    return [
        layer
        for layer in net.layer
        if (not layer.include or any(map(meets, layer.include)))
        and not any(map(meets, layer.exclude))
    ]
