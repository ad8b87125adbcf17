"""`--int8`: quantise on the user's images, and keep the result only if their AP holds."""

import math
import statistics
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multibox.console import say
from multibox.data.dataset import Dataset, Sample
from multibox.errors import ExportError
from multibox.evaluation.api import detect_samples
from multibox.evaluation.scoring import headline
from multibox.exporting.quantization import Quantizer
from multibox.exporting.target import Target
from multibox.inference.conversion import Converted
from multibox.inference.cpu_engine import CpuEngine, network_input
from multibox.inference.detector import Detector
from multibox.inference.engine import Found
from multibox.inference.fitting import Pixels, fit_image
from multibox.inference.tiling import tile_windows
from multibox.models.spec import ModelSpec

CALIBRATION_IMAGES = 64
MAX_VALIDATION_IMAGES = 1000
_TIMED_IMAGES = 25
_FLOAT_SHARES = (0.04, 0.08, 0.16, 0.32, 0.5)


class Measures(NamedTuple):
    size: int
    """In bytes."""
    seconds: float
    """The median for one image, in the target's runtime on this machine."""
    ap: float
    """COCO AP on the validation split, from 0 to 1."""


@dataclass(frozen=True)
class Int8Report:
    before: Measures
    after: Measures
    layers: int
    float_layers: int
    """The convolutions that had to stay in float to meet the tolerance."""

    def __str__(self) -> str:
        lines = [f"{'':8}{'Size':>10}{'Time':>11}{'AP':>7}"]
        for name, (size, seconds, ap) in (("float32", self.before), ("INT8", self.after)):
            lines.append(f"{name:8}{size / 1e6:7.1f} MB{seconds * 1e3:8.1f} ms{ap * 100:7.1f}")
        if self.float_layers:
            lines.append(f"{self.float_layers} sensitive layers of {self.layers} stay in float.")
        if self.after.seconds > self.before.seconds:
            lines.append("On this machine the INT8 file is the slower.")
        return "\n".join(lines)


def quantize(
    converted: Converted, target: Target, path: Path, dataset: Dataset, tolerance: float
) -> Int8Report:
    """Replace the float export at `path` with one in INT8 that loses at most `tolerance` AP."""
    assert target.int8_runtime
    splits = dataset.with_validation().splits
    validation = _spaced(splits["val"], MAX_VALIDATION_IMAGES)

    def measure(candidate: Converted) -> Measures:
        target.write(candidate, path)
        return _measure(candidate, target, path, validation, dataset.classes)

    before = measure(converted)
    if not before.ap > 0:
        raise ExportError(
            f"{converted.spec.name} scores an AP of 0 on this data, so what INT8 loses cannot be "
            "measured. Give --int8 labelled images of the model's classes, under the same names."
        )
    samples = _spaced(splits["train"], CALIBRATION_IMAGES)
    say(f"Calibrating on {len(samples)} images")
    quantizer = Quantizer(
        converted, calibration_images(samples, converted.spec), target.int8_runtime
    )
    layers = quantizer.layers
    least_loss = math.inf
    for attempt, share in enumerate((0, *_FLOAT_SHARES)):
        if attempt == 1:
            say("Looking for the layers that INT8 harms most")
            layers = quantizer.by_sensitivity()
        spared = math.ceil(share * len(layers))
        after = measure(quantizer.quantize(layers[spared:]))
        if (loss := (before.ap - after.ap) * 100) <= tolerance:
            return Int8Report(before, after, len(layers), spared)
        say(f"With {len(layers) - spared} of {len(layers)} layers in INT8, AP falls by {loss:.2f}")
        least_loss = min(least_loss, loss)
    raise ExportError(
        f"INT8 costs {converted.spec.name} at least {least_loss:.2f} AP, even with up to half its "
        f"layers in float, and the tolerance is {tolerance:g}. Nothing was written. Raise "
        "--tolerance, or export without --int8."
    )


def calibration_images(samples: Sequence[Sample], spec: ModelSpec) -> list[Pixels]:
    """What the network sees of these samples: each whole or, if it runs in tiles, one tile."""
    images = []
    for index, sample in enumerate(samples):
        pixels = sample.read()
        if spec.tile:
            windows = tile_windows(sample.size, spec.tile)
            x1, y1, x2, y2 = windows[index % len(windows)]
            pixels = pixels[y1:y2, x1:x2]
        images.append(
            network_input(pixels, fit_image((pixels.shape[1], pixels.shape[0]), spec), spec)
        )
    return images


def _measure(
    converted: Converted,
    target: Target,
    path: Path,
    samples: Sequence[Sample],
    classes: Sequence[str],
) -> Measures:
    runner, spec = target.open(converted, path), converted.spec
    one_at_a_time = threading.Lock()

    def detect(pixels: Pixels, threshold: float, busy: bool) -> Found:
        with one_at_a_time:  # Each run already takes every core.
            return runner.detect(pixels)

    engine = CpuEngine(spec, detect, name=runner.runtime, precision=converted.precision)
    ap = headline(samples, detect_samples(Detector(engine, source=path), samples), classes).score
    times = []
    for image in calibration_images(_spaced(samples, _TIMED_IMAGES), spec):
        start = time.perf_counter()
        runner.detect(image)
        times.append(time.perf_counter() - start)
    return Measures(
        sum(each.stat().st_size for each in target.files(path)), statistics.median(times), ap
    )


def _spaced(samples: Sequence[Sample], count: int) -> list[Sample]:
    places = np.linspace(0, len(samples) - 1, min(count, len(samples))).round()
    return [samples[int(place)] for place in places]
