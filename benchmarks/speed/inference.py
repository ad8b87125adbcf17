"""From an array to detections on the CPU, and one photo through the command."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

import multibox
from benchmarks.speed import detectors, predict_peer
from benchmarks.speed.detectors import SCORE, VGG, peer_detect, photo_path
from benchmarks.speed.timing import (
    Row,
    command_seconds,
    median_seconds,
    python_seconds,
    taking_turns,
)
from multibox.inference.conversion import trace
from multibox.inference.detector import Detector
from multibox.inference.runtimes import onnxruntime

MANY = 200
SAME, TORCHVISION = "torchvision, same weights", "torchvision SSDLite"

_AS_SHIPPED = """
import sys, numpy, PIL.Image, torch
from benchmarks.speed.timing import median_seconds
torch.set_grad_enabled(False)
from torchvision.models.detection import ssdlite320_mobilenet_v3_large as build
peer = build(weights=None, weights_backbone=None, num_classes=4, score_thresh=0.5).eval()
peer.load_state_dict(torch.load(sys.argv[1], mmap=True))
image = numpy.array(PIL.Image.open(sys.argv[2]))
print(median_seconds(lambda: peer([torch.from_numpy(image).permute(2, 0, 1) / 255]), budget=2))
"""


def rows(data: Path, scratch: Path) -> Iterator[Row]:
    image, weights = detectors.photo(data), detectors.trained_ssdlite(data)
    # Once glibc has freed a large block it keeps smaller ones, which halves torchvision's time.
    np.ones(2**25 - 2**16, np.uint8)
    for classes in (3, 80):
        model, peer = detectors.ssdlite_pair(weights, classes)
        lite, nano = (multibox.load(m, device="cpu") for m in (model, detectors.nano_with(classes)))
        yield _race(nano, image, SCORE, TORCHVISION, _whole_call(peer, image, SCORE), goal=10)
        yield _race(nano, image, 0.01, TORCHVISION, _whole_call(peer, image, 0.01), goal=10)
        yield _race(nano, image, SCORE, "its bare network, ONNX Runtime", _bare(peer), goal=2)
        yield _race(lite, image, SCORE, SAME, _whole_call(peer, image, SCORE), goal=8)
        yield _race(lite, image, 0.01, SAME, _whole_call(peer, image, 0.01), goal=8)
        if classes == 3:
            yield from _other_inputs(nano, peer, image)
            torch.save(weights, scratch / "ssdlite.pt")
            command = [sys.executable, "-c", _AS_SHIPPED, scratch / "ssdlite.pt", photo_path(data)]
            shipped = float(subprocess.check_output(command))
            for detector in (nano, lite):
                ours = median_seconds(partial(detector, image, score=SCORE))
                yield Row(_work(detector, image, SCORE), ours, "torchvision as shipped", shipped)

        model, peer = detectors.pair(VGG, classes, image)
        vgg = multibox.load(model, device="cpu")
        yield _race(vgg, image, SCORE, SAME, _whole_call(peer, image, SCORE), goal=2.5)
    yield from _one_photo(data, scratch, detectors.trained_nano())


def _other_inputs(nano: Detector, peer: torch.nn.Module, image: np.ndarray) -> Iterator[Row]:
    for size in ((1920, 1080), (4000, 3000)):
        large = np.array(Image.fromarray(image).resize(size))
        yield _race(nano, large, SCORE, TORCHVISION, _whole_call(peer, large, SCORE))
    ours, theirs = taking_turns(
        partial(nano, [image] * MANY, score=SCORE),
        partial(peer_detect, peer, [image] * 8),
        rounds=3,
    )
    work = f"{_work(nano, image, SCORE)}, in a list of {MANY}"
    yield Row(work, ours / MANY, f"{TORCHVISION}, batch 8", theirs / 8)


def _race(
    detector: Detector,
    image: np.ndarray,
    score: float,
    peer_name: str,
    peer: Callable[[], object],
    *,
    goal: float | None = None,
) -> Row:
    detect = partial(detector, image, score=score)
    ours, theirs = taking_turns(detect, peer)
    note = f"{detector.engine.precision}, {len(detect())} detections"
    return Row(_work(detector, image, score), ours, peer_name, theirs, goal, note)


def _work(detector: Detector, image: np.ndarray, score: float) -> str:
    array = f"{image.shape[1]}×{image.shape[0]} array"
    return f"`{detector.spec.name}`, {len(detector.classes)} classes, {array}, score {score}"


def _whole_call(peer: torch.nn.Module, image: np.ndarray, score: float) -> Callable[[], object]:
    peer.score_thresh = score
    return partial(peer_detect, peer, [image])


def _bare(peer: torch.nn.Module) -> Callable[[], object]:
    class Bare(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.backbone, self.head = peer.backbone, peer.head

        def forward(self, images):
            return tuple(self.head(list(self.backbone(images).values())).values())

    blob = torch.rand(1, 3, 320, 320)
    graph = trace(Bare(), (blob,), [{}], "SSDLite").SerializeToString()
    return partial(onnxruntime().InferenceSession(graph).run, None, {"input_0": blob.numpy()})


def _one_photo(data: Path, scratch: Path, nano_file: Path) -> Iterator[Row]:
    folder = scratch / "one photo"
    folder.mkdir(parents=True, exist_ok=True)
    path = shutil.copy(photo_path(data), folder)
    peer = min(python_seconds(predict_peer.__file__, folder, 3) for _ in range(2))
    [exported, _] = multibox.export(nano_file, to="onnx", out=scratch / "nano.onnx").files
    work, script = "`predict {} photo.jpg`, process start included", "a torchvision script"
    ours = min(command_seconds("predict", exported, path) for _ in range(3))
    yield Row(work.format("model.onnx"), ours, script, peer, goal=5)
    with mock.patch.dict(os.environ, MULTIBOX_CACHE=tempfile.mkdtemp(dir=scratch)):
        first, *later = (command_seconds("predict", nano_file, path) for _ in range(3))
    work = work.format("model.safetensors")
    yield Row(work, min(later), script, peer, note="converted before")
    yield Row(work, first, script, peer, note="first use, which converts it")
