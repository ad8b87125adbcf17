"""How to train. The paper's recipe, the default one and a Caffe solver are values of `Recipe`."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from multibox.augment.settings import Augmentation
from multibox.settings import ByKind, Settings, require, require_sensible, require_within
from multibox.ssd.settings import AlignedLoss, MultiBoxLoss


@dataclass(frozen=True, kw_only=True)
class Multiplier(Settings):
    """Factors on one parameter's rate and decay, as Caffe's `lr_mult` and `decay_mult`."""

    parameter: str
    """Its name in `model.network.named_parameters()`."""
    rate: float = 1.0
    """0 freezes it."""
    decay: float = 1.0

    def __post_init__(self) -> None:
        require_within(self, 0, math.inf, "rate", "decay")


@dataclass(frozen=True, kw_only=True)
class Optimizer(Settings):
    kind: Literal["sgd", "nesterov", "rmsprop", "adam", "adamw", "muon"] = "sgd"
    """`muon` orthogonalises the updates of filters that mix channels, and is AdamW elsewhere."""
    rate: float = 1e-3
    momentum: float = 0.9
    """For the Adam family, the decay of the mean gradient. RMSProp has none."""
    square_decay: float = 0.999
    """The decay of the mean squared gradient: Caffe's `momentum2` and `rms_decay`."""
    epsilon: float = 1e-8
    weight_decay: float = 0.0
    clip_norm: float | None = None
    """A cap on the norm of the whole gradient."""
    backbone_rate: float = 1.0
    """A factor on the rate of the pretrained backbone."""
    bias_rate: float = 1.0
    """A factor on the rate of biases. Biases and BatchNorm's factors get no weight decay."""
    multipliers: tuple[Multiplier, ...] = ()
    """For the parameters they name, these replace the two factors above and the rule on decay."""

    def __post_init__(self) -> None:
        require(self.rate > 0, "The optimizer's rate must be positive.")
        require_sensible(
            0 <= self.momentum < 1 and 0 <= self.square_decay < 1,
            "momentum and square_decay must be from 0 to below 1.",
        )
        amounts = ("epsilon", "weight_decay", "clip_norm", "backbone_rate", "bias_rate")
        require_within(self, 0, math.inf, *amounts)


@dataclass(frozen=True, kw_only=True)
class Schedule(Settings):
    """The rate over time. `epochs` and `minutes` stretch or squeeze it to fit, shape unchanged."""

    policy: Literal[
        "cosine", "fixed", "step", "multistep", "exp", "inv", "poly", "sigmoid", "plateau"
    ] = "cosine"
    """Besides `cosine`, these are Caffe's `lr_policy` values."""
    steps: int = 120_000
    """The length that the step counts below refer to. A run that is given neither `epochs` nor
    `minutes` takes this many steps."""
    warmup: float = 0.0
    """The share of the run over which the rate climbs from 0."""
    gamma: float = 0.1
    power: float = 1.0
    step_size: int = 1
    milestones: tuple[int, ...] = ()
    """`multistep`: the steps at which the rate falls. `plateau`: the patience before each fall."""

    def __post_init__(self) -> None:
        require(self.steps > 0 and self.step_size > 0, "steps and step_size must be positive.")
        require(0 <= self.warmup < 1, "warmup is a share of the run, from 0 to below 1.")


@dataclass(frozen=True, kw_only=True)
class Validation(Settings):
    """When a run is scored, and which score picks the best model."""

    metric: Literal["coco", "voc07", "voc12", "integral"] = "coco"
    """COCO AP, or VOC-style AP: 11-point, all-point, or all-point with no envelope."""
    iou_threshold: float = 0.5
    count_difficult: bool = False
    pixel_rule: bool = True
    """These three apply to VOC-style AP. The last adds 1 to each width and height in the IoU."""
    every: int | None = None
    """Steps between scores, on the scale of `schedule.steps`. Unset, it follows the length."""
    at_start: bool = False
    max_images: int | None = None
    """Score only the first so many images while training."""

    def __post_init__(self) -> None:
        require_within(self, 0, 1, "iou_threshold")
        require_within(self, 0, math.inf, "every")
        require_within(self, 1, math.inf, "max_images")


@dataclass(frozen=True, kw_only=True)
class Recipe(Settings):
    augmentation: Augmentation = Augmentation()
    loss: Annotated[MultiBoxLoss | AlignedLoss, ByKind] = MultiBoxLoss()
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = Schedule()
    validation: Validation = Validation()
    batch: int = 32
    """Images per forward pass, over all devices."""
    accumulate: int = 1
    """Batches whose gradients are averaged into one step: Caffe's `iter_size`."""
    epochs: int | None = None
    minutes: float | None = None
    """Wall time for the whole run."""
    shuffle: bool = True
    frozen_stages: int = 0
    """Leading backbone stages (strides 2, 4, 8 and so on) that keep their weights."""
    frozen_batch_norm: Literal["none", "backbone", "all"] = "none"
    """The BatchNorm layers that use their stored statistics, and not the batch's."""
    snapshot_every: int | None = None
    """Also keep `step-N.safetensors` after every so many steps."""
    precision: Literal["auto", "float32"] = "auto"
    """`auto` computes the network in bfloat16 where the CPU or GPU has units for it."""
    seed: int = 0

    def __post_init__(self) -> None:
        require(self.batch > 0 and self.accumulate > 0, "batch and accumulate must be positive.")
        require(self.epochs is None or self.epochs > 0, "epochs must be positive.")
        require(self.minutes is None or self.minutes > 0, "minutes must be positive.")
        require_within(self, 0, math.inf, "frozen_stages", "snapshot_every")
        require(0 <= self.seed < 2**32, "The seed must be from 0 to 4294967295.")
        require(None in (self.epochs, self.minutes), "Give epochs or minutes, not both.")
