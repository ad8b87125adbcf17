"""What every engine offers a Detector."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from multibox.inference.fitting import Fit, Floats, Pixels
from multibox.models.spec import ModelSpec

EngineName = Literal["auto", "openvino", "onnxruntime", "torch"]
Precision = Literal["auto", "float32", "bfloat16", "float16"]


class Found(NamedTuple):
    """One image's detections as `multibox.ssd.nms.detect` gives them, padding included."""

    boxes: Floats
    scores: Floats
    labels: NDArray[np.int64]


class Engine:
    """Resizes images, runs the network and suppresses duplicates. Safe to share among threads."""

    name: str
    spec: ModelSpec
    precision: str = "float32"
    batch: int = 1
    """The images that `run` does best with."""
    workers: int = 1
    """The calls to `run` that it takes at once to keep the hardware busy."""

    def run(
        self, images: Sequence[Pixels], fits: Sequence[Fit], threshold: float, *, busy: bool
    ) -> list[Found]:
        """Detect in RGB arrays. With `busy`, other calls run alongside and share the cores."""
        raise NotImplementedError
