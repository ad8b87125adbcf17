"""Every setting of augmentation. Defaults change nothing; recipes turn steps on."""

from dataclasses import dataclass
from typing import Literal

from multibox.settings import Settings, require, require_within

Interpolation = Literal["linear", "area", "nearest", "cubic", "lanczos"]


@dataclass(frozen=True, kw_only=True)
class Distortion(Settings):
    """Photometric changes, each made with its own probability."""

    brightness_probability: float = 0.0
    brightness: float = 32.0
    """Up to this is added or taken away, on the scale 0 to 255."""
    contrast_probability: float = 0.0
    contrast: tuple[float, float] = (0.5, 1.5)
    """The range of a factor on every channel."""
    saturation_probability: float = 0.0
    saturation: tuple[float, float] = (0.5, 1.5)
    """The range of a factor on HSV saturation."""
    hue_probability: float = 0.0
    hue: float = 36.0
    """The largest turn in degrees. Caffe's `hue_delta` counts in units of 2 degrees."""
    shuffle_probability: float = 0.0
    """The chance that the channels are permuted."""

    def __post_init__(self) -> None:
        changes = ("brightness", "contrast", "saturation", "hue", "shuffle")
        require_within(self, 0, 1, *(f"{each}_probability" for each in changes))


@dataclass(frozen=True, kw_only=True)
class Expansion(Settings):
    """The paper's zoom out: the image is placed at random on a larger canvas."""

    probability: float = 0.0
    max_ratio: float = 4.0

    def __post_init__(self) -> None:
        require_within(self, 0, 1, "probability")
        require(self.max_ratio >= 1, "The expansion's max_ratio must be at least 1.")


@dataclass(frozen=True, kw_only=True)
class CropSampler(Settings):
    """Draws crops until some object meets its bounds. Caffe calls this a batch sampler."""

    scale: tuple[float, float] = (1.0, 1.0)
    """The range of the crop's side, as a fraction of the image's."""
    aspect_ratio: tuple[float, float] = (1.0, 1.0)
    """The range of its aspect, relative to the image's own."""
    measure: Literal["iou", "crop_coverage", "object_coverage"] | None = None
    """What `bounds` applies to. Unset, every draw is accepted."""
    bounds: tuple[float, float] = (0.0, 1.0)
    """Inclusive."""
    max_trials: int = 50
    max_samples: int | None = 1
    """Drawing stops after this many are accepted. Unset, it never stops early."""

    def __post_init__(self) -> None:
        require(0 < self.scale[0] <= self.scale[1] <= 1, "A crop's scale must lie in (0, 1].")
        require(0 < self.aspect_ratio[0] <= self.aspect_ratio[1], "Aspect ratios must be positive.")
        require(self.max_trials > 0, "max_trials must be positive.")


@dataclass(frozen=True, kw_only=True)
class Augmentation(Settings):
    """The steps, in the order in which they act. Resizing follows the model's preprocessing."""

    distortion: Distortion = Distortion()
    expansion: Expansion = Expansion()
    samplers: tuple[CropSampler, ...] = ()
    """One crop is picked from all that the samplers accept; with none, the image stays whole."""
    zoom: float = 1.0
    """The window is scaled by up to this factor either way, and placed at random."""
    fill: Literal["mean", "image_mean", "random", "image"] = "mean"
    """What lies outside the image: the model's mean, the image's, a colour, or another image."""
    emit: Literal["center", "min_overlap"] = "center"
    """An object stays if its centre is in the window, or more than `emit_overlap` of its area."""
    emit_overlap: float = 0.0
    interpolations: tuple[Interpolation, ...] = ("linear",)
    """One is picked per image."""
    mirror: bool = False
    """Flip left to right, half the time."""

    def __post_init__(self) -> None:
        require(self.zoom >= 1, "zoom must be at least 1.")
        require_within(self, 0, 1, "emit_overlap")
        require(self.interpolations, "interpolations needs at least one entry.")
