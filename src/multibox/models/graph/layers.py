"""The kinds of layer in a graph, and the shape that each gives. Pairs are (rows, columns)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from multibox.settings import ByKind, Settings, require

Pair = tuple[int, int]


class Shape(NamedTuple):
    channels: int
    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.channels} channels of {self.columns}x{self.rows}"


@dataclass(frozen=True, kw_only=True)
class BaseLayer(Settings):
    name: str
    inputs: tuple[int, ...]
    """Positions among the graph's maps: 0 is the image, and `n` the output of the nth layer."""

    def shape(self, inputs: Sequence[Shape]) -> Shape:
        """The output's shape. Raises `ConfigError` if the layer cannot take `inputs`."""
        require(len(inputs) == 1, f"It takes one input, and is given {len(inputs)}.")
        return self._from_one(inputs[0])

    def _from_one(self, source: Shape) -> Shape:
        return source


@dataclass(frozen=True, kw_only=True)
class Convolution(BaseLayer):
    kind: Literal["convolution"] = "convolution"
    channels: int | None
    """Unset in a class head, whose width follows the model's priors and classes."""
    kernel: Pair
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    bias: bool = True
    transposed: bool = False

    def _from_one(self, source: Shape) -> Shape:
        channels = self.channels or 0
        positive = (channels, self.groups, *self.kernel, *self.stride, *self.dilation)
        require(
            min(positive) > 0 and min(self.padding) >= 0 and max(positive) < 2**20,
            "Its width, groups, kernel, stride and dilation must be from 1 to a million.",
        )
        require(
            source.channels % self.groups == channels % self.groups == 0,
            f"{self.groups} groups do not divide {source.channels} inputs and {channels} outputs.",
        )
        sides = []
        for axis, side in enumerate(source[1:]):
            reach = self.dilation[axis] * (self.kernel[axis] - 1) + 1 - 2 * self.padding[axis]
            stride = self.stride[axis]
            sides.append(
                (side - 1) * stride + reach if self.transposed else (side - reach) // stride + 1
            )
        return Shape(channels, *sides)


@dataclass(frozen=True, kw_only=True)
class Pooling(BaseLayer):
    kind: Literal["pooling"] = "pooling"
    method: Literal["max", "average"]
    """An average counts padding, but not the part of a last window that hangs beyond it."""
    kernel: Pair | None
    """Unset, the whole map."""
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    round_up: bool = True

    def _from_one(self, source: Shape) -> Shape:
        if self.kernel is None:
            return Shape(source.channels, 1, 1)
        sides = []
        for side, kernel, stride, padding in zip(
            source[1:], self.kernel, self.stride, self.padding, strict=True
        ):
            require(
                0 < stride <= kernel < 2**20 and 0 <= 2 * padding <= kernel,
                "A stride above the kernel's size, or padding above half of it, is not supported.",
            )
            rounded = math.ceil if self.round_up else math.floor
            steps = rounded((side + 2 * padding - kernel) / stride)
            # A last window that would start in the padding is left out.
            sides.append(steps + (steps * stride < side + padding))
        return Shape(source.channels, *sides)


@dataclass(frozen=True, kw_only=True)
class BatchNorm(BaseLayer):
    kind: Literal["batch_norm"] = "batch_norm"
    epsilon: float = 1e-5
    affine: str | None = None
    """The name of its learnt scale and shift, if it has them."""
    frozen: bool = False
    """Use the stored statistics in training too."""


@dataclass(frozen=True, kw_only=True)
class Scale(BaseLayer):
    """A learnt factor per channel."""

    kind: Literal["scale"] = "scale"
    bias: bool = False


@dataclass(frozen=True, kw_only=True)
class Normalize(BaseLayer):
    """Division by the L2 norm of each cell, or of the whole map, then a learnt factor."""

    kind: Literal["normalize"] = "normalize"
    whole_map: bool = False
    shared_factor: bool = False
    epsilon: float = 1e-10


@dataclass(frozen=True, kw_only=True)
class Activation(BaseLayer):
    kind: Literal["activation"] = "activation"
    function: Literal["relu", "relu6", "elu", "sigmoid", "tanh", "prelu", "shared_prelu"]
    slope: float = 0.0
    """Below zero: the slope of `relu`, or the alpha of `elu`."""


@dataclass(frozen=True, kw_only=True)
class Power(BaseLayer):
    """`(shift + scale × x) ** power`."""

    kind: Literal["power"] = "power"
    power: float = 1.0
    scale: float = 1.0
    shift: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Dropout(BaseLayer):
    kind: Literal["dropout"] = "dropout"
    ratio: float

    def _from_one(self, source: Shape) -> Shape:
        require(0 <= self.ratio < 1, "Its ratio must be from 0 to below 1.")
        return source


@dataclass(frozen=True, kw_only=True)
class Shuffle(BaseLayer):
    """ShuffleNet's interleaving of groups of channels."""

    kind: Literal["shuffle"] = "shuffle"
    groups: int

    def _from_one(self, source: Shape) -> Shape:
        require(
            self.groups > 0 and source.channels % self.groups == 0,
            f"{self.groups} groups do not divide {source.channels} channels.",
        )
        return source


@dataclass(frozen=True, kw_only=True)
class Slice(BaseLayer):
    kind: Literal["slice"] = "slice"
    axis: Literal[1, 2, 3]
    """Channels, rows or columns."""
    start: int
    stop: int | None

    def _from_one(self, source: Shape) -> Shape:
        length = source[self.axis - 1]
        stop = length if self.stop is None else self.stop
        require(0 <= self.start < stop <= length, f"It cuts outside an axis of length {length}.")
        return source._replace(**{source._fields[self.axis - 1]: stop - self.start})


@dataclass(frozen=True, kw_only=True)
class Crop(BaseLayer):
    """The first input, cut to the rows and columns of the second."""

    kind: Literal["crop"] = "crop"
    offset: Pair = (0, 0)

    def shape(self, inputs: Sequence[Shape]) -> Shape:
        require(len(inputs) == 2, f"It takes two inputs, and is given {len(inputs)}.")
        source, like = inputs
        require(
            all(0 <= self.offset[axis - 1] <= source[axis] - like[axis] for axis in (1, 2)),
            f"It cannot cut {source} to the size of {like}.",
        )
        return Shape(source.channels, like.rows, like.columns)


@dataclass(frozen=True, kw_only=True)
class Concat(BaseLayer):
    """The channels of all its inputs."""

    kind: Literal["concat"] = "concat"

    def shape(self, inputs: Sequence[Shape]) -> Shape:
        require(len({each[1:] for each in inputs}) == 1, _mismatch(inputs))
        return inputs[0]._replace(channels=sum(each.channels for each in inputs))


@dataclass(frozen=True, kw_only=True)
class Elementwise(BaseLayer):
    kind: Literal["elementwise"] = "elementwise"
    operation: Literal["sum", "product", "max"] = "sum"
    factors: tuple[float, ...] = ()
    """None, or one for each input of a sum."""

    def shape(self, inputs: Sequence[Shape]) -> Shape:
        require(len(set(inputs)) == 1, _mismatch(inputs))
        require(
            not self.factors or (self.operation == "sum" and len(self.factors) == len(inputs)),
            "Only a sum takes factors, and it takes one per input.",
        )
        return inputs[0]


def _mismatch(inputs: Sequence[Shape]) -> str:
    return f"Its inputs do not fit together: {', '.join(map(str, inputs))}."


Layer = Annotated[
    Convolution
    | Pooling
    | BatchNorm
    | Scale
    | Normalize
    | Activation
    | Power
    | Dropout
    | Shuffle
    | Slice
    | Crop
    | Concat
    | Elementwise,
    ByKind,
]
