"""The engines that need no torch: a converted model, or an export, on a CPU runtime."""

from collections.abc import Callable, Sequence
from threading import Lock

import numpy as np

from multibox.cores import usable_cores
from multibox.inference.cache import Entry
from multibox.inference.candidates import candidates
from multibox.inference.engine import Engine, Found
from multibox.inference.fitting import Fit, Pixels
from multibox.inference.resize import resize
from multibox.inference.runtimes import OnnxRuntimeProgram, OpenVinoProgram, Program
from multibox.models.file import spec_from_json
from multibox.models.spec import ModelSpec

Detect = Callable[[Pixels, float, bool], Found]
"""From one image at the input size, a threshold and `busy`."""

_NOTHING = Found(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int64))
_first_call = Lock()


class CpuEngine(Engine):
    def __init__(self, spec: ModelSpec, detect: Detect, *, name: str, precision: str) -> None:
        self.spec, self.name, self.precision = spec, name, precision
        self.detect = detect
        # One more than the cores, since each worker spends part of its time waiting for the GIL.
        self.workers = usable_cores() + 1
        # The runtimes set up their NumPy bindings on first use, and OpenVINO deadlocks on the GIL
        # if two threads get there together. So the first call is made here, alone.
        with _first_call:
            detect(np.zeros((*spec.input_size[::-1], 3), np.uint8), 0.0, False)

    def run(
        self, images: Sequence[Pixels], fits: Sequence[Fit], threshold: float, *, busy: bool
    ) -> list[Found]:
        return [
            self.detect(network_input(image, fit, self.spec), threshold, busy)
            for image, fit in zip(images, fits, strict=True)
        ]


def network_input(image: Pixels, fit: Fit, spec: ModelSpec) -> Pixels:
    return fit.pad(resize(image, fit.resized), spec.preprocessing)


def start_converted(entry: Entry) -> CpuEngine:
    """The engine for what `compilation.compile_model` made."""
    spec = spec_from_json(entry["spec"].decode(), source="The converted model")
    name, precision = entry["runtime"].decode(), entry["precision"].decode()
    network: Program = (
        OpenVinoProgram(entry["network"], precision)
        if name == "openvino"
        else OnnxRuntimeProgram(entry["network"])
    )
    suppress = OnnxRuntimeProgram(entry["suppression"])

    def detect(pixels: Pixels, threshold: float, busy: bool) -> Found:
        offsets, scores = network(pixels[None], busy=busy)
        found = _NOTHING
        for cut, priors, classes in candidates(scores[0], threshold, spec.suppression):
            part = offsets.take(priors, axis=1), scores.take(priors, axis=1).take(classes, axis=2)
            [boxes], [best], [labels] = suppress(
                priors, *part, np.array([cut], np.float32), busy=True
            )
            found = Found(boxes, best, np.where(best > 0, classes[labels], 0))
            if best[-1] > 0:
                break
        return found

    return CpuEngine(spec, detect, name=name, precision=precision)
