"""Everything about a detector except its weights. Reading a spec needs no torch."""

from dataclasses import dataclass
from typing import Annotated, Literal

from multibox.models.architectures import PYRAMID_STRIDES, Pyramid
from multibox.models.classic.spec import Classic
from multibox.models.graph.spec import LayerGraph
from multibox.settings import ByKind, Settings, require
from multibox.ssd.settings import Activation, BoxCoding, PriorLevel, Suppression

MAX_INPUT_SIDE = 4096
MAX_OUTPUTS = 2**28
MIN_TILE = 32

Architecture = Annotated[Pyramid | Classic | LayerGraph, ByKind]


@dataclass(frozen=True, kw_only=True)
class Preprocessing(Settings):
    """How an image becomes the network's input: resized, then `(pixel − mean) × scale`."""

    channels: Literal["rgb", "bgr", "grey"] = "rgb"
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    """One per channel, in the order of `channels`, on the scale 0 to 255."""
    scale: tuple[float, ...] = (1.0, 1.0, 1.0)
    resize: Literal["warp", "pad", "cover"] = "warp"
    """`warp` stretches to the input size. `pad` keeps the aspect, fits inside and centres (Caffe's
    FIT_LARGE_SIZE_AND_PAD). `cover` keeps the aspect at the smallest size that covers the input
    size (FIT_SMALL_SIZE), so the network's input differs from image to image."""
    pad_mode: Literal["constant", "mirror", "edge"] = "constant"
    pad_color: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """RGB, before the mean is subtracted."""

    def __post_init__(self) -> None:
        count = 1 if self.channels == "grey" else 3
        require(
            len(self.mean) == len(self.scale) == count,
            f"A {self.channels} input needs {count} mean and scale values each.",
        )
        require(all(self.scale), "The input scale cannot be 0.")


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Settings):
    """The frozen half of a detector; its network is the other half."""

    name: str
    """The preset it started from, or the name of the imported network."""
    architecture: Architecture
    input_size: tuple[int, int]
    """Width, height."""
    preprocessing: Preprocessing
    classes: tuple[str, ...]
    """Names, without background."""
    class_ids: tuple[int, ...] | None = None
    """The ids that the data set gave these classes, where it gave any."""
    priors: tuple[PriorLevel, ...]
    """One level per feature map."""
    coding: BoxCoding = BoxCoding()
    activation: Activation = "softmax"
    has_background: bool = True
    """Column 0 of the logits is background, and the classes follow it."""
    suppression: Suppression = Suppression()
    tile: int | None = None
    """The side, in image pixels, of the tiles it was trained on and is run on by default."""
    suggested_score: float | None = None
    """The threshold with the best F1 on the validation split: the default of `predict`."""
    trained_on: tuple[str, ...] = ()
    """Short hashes of some training images, by which `eval` tells a model's own data."""
    origin: str = ""
    """Where the starting weights came from, and their licence."""

    def __post_init__(self) -> None:
        require(self.classes, "A model needs at least one class.")
        require(len(set(self.classes)) == len(self.classes), "Class names must be distinct.")
        require(
            self.class_ids is None or len(self.class_ids) == len(self.classes),
            "class_ids must hold one id per class.",
        )
        require(0 < len(self.priors) <= 64, "A model needs from 1 to 64 levels of priors.")
        require(
            self.architecture.kind != "pyramid" or len(self.priors) == len(PYRAMID_STRIDES),
            "A pyramid has three levels of priors.",
        )
        require(
            self.tile is None or MIN_TILE <= self.tile <= MAX_INPUT_SIDE,
            f"A tile's side must be from {MIN_TILE} to {MAX_INPUT_SIDE} pixels.",
        )
        require(
            all(0 < side <= MAX_INPUT_SIDE for side in self.input_size),
            f"The input size {self.input_size} must be from 1 to {MAX_INPUT_SIDE} on each side.",
        )
        # A small file could otherwise ask for priors by the billion. Maps start at stride 8 or so.
        cells = self.input_size[0] * self.input_size[1] // 64
        per_cell = max(len(level.shapes) for level in self.priors) * (self.columns + 4)
        require(
            cells * per_cell <= MAX_OUTPUTS,
            f"This input size, with these priors and classes, makes about {cells * per_cell:,} "
            f"outputs an image. The limit is {MAX_OUTPUTS:,}.",
        )
        require(
            self.has_background or self.activation == "sigmoid",
            "Softmax scores need a background column.",
        )

    @property
    def columns(self) -> int:
        """`C`, the logits per prior."""
        return len(self.classes) + self.has_background
