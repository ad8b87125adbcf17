"""How large a data set's objects are at a model's input, and how well its priors cover them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from multibox.data.samples import Samples
from multibox.models.spec import ModelSpec

TINY_SIDE = 8
"""In input pixels. A smaller object may lie between the cells of the finest feature map."""
COVERED_IOU = 0.5
_WORTH_ADVICE = 0.1
_COMFORTABLE_SIDE = 12


@dataclass(frozen=True, eq=False)
class Fit:
    """A split's objects, crowds apart, as a model's input shows them."""

    sizes: NDArray[np.float64]
    """`[N, 2]`: widths and heights in input pixels."""
    best_ious: NDArray[np.float64]
    """`[N]`: the overlap with the prior shape that suits each best, centre on centre."""

    @property
    def sides(self) -> NDArray[np.float64]:
        """The square roots of the areas."""
        return np.sqrt(self.sizes.prod(axis=1))

    @property
    def tiny(self) -> float:
        """The share of objects under `TINY_SIDE`."""
        return float((self.sides < TINY_SIDE).sum() / max(len(self.sizes), 1))

    @property
    def uncovered(self) -> float:
        """The share of objects that no prior can overlap by `COVERED_IOU`, wherever it lies."""
        return float((self.best_ious < COVERED_IOU).sum() / max(len(self.sizes), 1))

    def side_at(self, percentile: float) -> float:
        at = round(percentile / 100 * (len(self.sizes) - 1))
        return float(np.partition(self.sides, at)[at]) if len(self.sizes) else 0.0


def measure_fit(samples: Samples, spec: ModelSpec) -> Fit:
    objects = samples.objects[~samples.objects["crowd"]]
    frames = np.minimum(samples.sizes, spec.tile) if spec.tile else samples.sizes
    scales = np.array(spec.input_size) / frames
    if spec.preprocessing.resize != "warp":
        choose = np.min if spec.preprocessing.resize == "pad" else np.max
        scales = choose(scales, axis=1, keepdims=True)
    sizes = (objects["box"][:, 2:] - objects["box"][:, :2]) * scales[objects["image"]]
    widths, heights = sizes.T.copy()
    best = np.zeros(len(sizes))
    for level in spec.priors:
        stretch = np.divide(spec.input_size, level.image_size or spec.input_size)
        for width, height in np.array(level.shapes) * stretch:
            shared = np.minimum(widths, width) * np.minimum(heights, height)
            best = np.maximum(best, shared / (widths * heights + width * height - shared))
    return Fit(sizes, best)


def size_advice(samples: Samples, spec: ModelSpec) -> list[str]:
    """What to pass where objects are too small for the model's input, or unlike its priors."""
    fit = measure_fit(samples, spec)
    shown = "{}x{}".format(*spec.input_size)
    if fit.tiny >= _WORTH_ADVICE:
        zoom = _COMFORTABLE_SIDE / fit.side_at(100 * fit.tiny / 2)
        frame = min(float(np.median(samples.sizes.max(axis=1))), spec.tile or math.inf)
        longest = max(spec.input_size)
        # Nothing is gained by magnifying an image past its own pixels.
        zoom = min(zoom, frame / longest)
        options = []
        if 1.1 < zoom <= 4:
            width, height = (32 * math.ceil(side * zoom / 32) for side in spec.input_size)
            options.append(f"--size {width}" + (f"x{height}" if height != width else ""))
        if zoom > 1.5:
            options.append(f"--tile {max(longest, 32 * round(frame / zoom / 32))}")
        fix = f"Train with {' or '.join(options)}." if options else "They need sharper images."
        return [
            f"{fit.tiny:.0%} of objects are under {TINY_SIDE} pixels at the input size {shown}, "
            f"so many will be missed. {fix}"
        ]
    if fit.uncovered >= 2 * _WORTH_ADVICE and not adapts(spec):
        return [
            f"{fit.uncovered:.0%} of objects match no prior of {spec.name} at {shown}, so each is "
            "learnt by one poor prior. Train nano or small, which do not depend on priors' shapes."
        ]
    return []


def adapts(spec: ModelSpec) -> bool:
    """Whether training assigns priors by their predictions, so that their shapes matter little."""
    return spec.architecture.kind == "pyramid"
