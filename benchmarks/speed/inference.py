"""From an array to detections on the CPU, and one photo through the command."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import multibox
from benchmarks.speed import predict_peer
from benchmarks.speed.detectors import SCORE, pair, peer_detect, photo, photo_path, trained_nano
from benchmarks.speed.timing import Row, command_seconds, median_seconds, python_seconds
from multibox.inference.conversion import trace
from multibox.inference.detector import Detector
from multibox.inference.resize import resize
from multibox.inference.runtimes import onnxruntime
from multibox.models.file import load_model
from multibox.models.model import Model

LITE, VGG = "ssdlite320-mobilenetv3", "ssd300-vgg16"
MANY = 200


def rows(data: Path, scratch: Path) -> Iterator[Row]:
    image, nano_file = photo(data), trained_nano()
    # Once glibc has freed a large block it keeps smaller ones, which halves torchvision's time.
    np.ones(2**25 - 2**16, np.uint8)
    for classes in (3, 80):
        model, peer = pair(LITE, classes, image)
        whole_call = median_seconds(partial(peer_detect, peer, [image]))
        # Untrained, this network amplifies rounding so much that the default keeps float32.
        for precision in ("auto", "bfloat16"):
            peer_name = "torchvision, same weights"
            yield _row(LITE, model, image, peer_name, whole_call, goal=8, precision=precision)

        nano = _with_classes(load_model(nano_file), classes)
        row = _row("nano", nano, image, "torchvision SSDLite", whole_call, goal=10)
        yield row
        bare = bare_network_seconds(peer)
        yield replace(row, peer_name="SSDLite's bare network, ONNX Runtime", peer=bare, goal=2)

        detector = multibox.load(nano, device="cpu")
        yield Row(
            f"CPU, a list of {MANY} arrays, `nano`, {classes} classes, per image",
            median_seconds(partial(detector, [image] * MANY, score=SCORE), warmup=1) / MANY,
            "torchvision SSDLite, batch 8",
            median_seconds(partial(peer_detect, peer, [image] * 8), warmup=1) / 8,
        )
        peer.score_thresh = 0.01
        crowded = median_seconds(partial(peer_detect, peer, [image]))
        yield _row("nano", nano, image, "torchvision SSDLite", crowded, goal=10, score=0.01)

        model, peer = pair(VGG, classes, image)
        whole_call = median_seconds(partial(peer_detect, peer, [image]), warmup=1)
        yield _row(VGG, model, image, "torchvision, same weights", whole_call, goal=2.5)
    yield from _one_photo(data, scratch, nano_file)


def _row(
    name: str,
    model: Model,
    image: np.ndarray,
    peer_name: str,
    peer: float,
    *,
    goal: float,
    score: float = SCORE,
    precision: str = "auto",
) -> Row:
    detector: Detector = multibox.load(model, device="cpu", precision=precision)
    detect = partial(detector, image, score=score)
    # No score passes 1, so this is the network and nothing after it.
    fitted = resize(image, model.spec.input_size)
    network = median_seconds(partial(detector.engine.detect, fitted, 1.0, False), budget=0.5)
    return Row(
        f"CPU, array to detections, `{name}`, {len(detector.classes)} classes, score {score}",
        median_seconds(detect),
        peer_name,
        peer,
        goal,
        f"{detector.engine.name}, {detector.engine.precision} "
        f"({'the default' if precision == 'auto' else 'asked for'}); {len(detect())} detections; "
        f"the network alone takes {1000 * network:.1f} ms",
    )


@torch.no_grad()
def _with_classes(trained: Model, classes: int) -> Model:
    """`trained` with more classes, which score low everywhere as absent classes do."""
    known = len(trained.spec.classes)
    names = (*trained.spec.classes, *map(str, range(known, classes)))
    model, weights = Model(replace(trained.spec, classes=names, class_ids=None)), {}
    for name, fresh in model.network.state_dict().items():
        weights[name] = learnt = trained.network.state_dict()[name]
        if learnt.shape != fresh.shape:
            rest = learnt[torch.arange(classes - known) % known]
            weights[name] = torch.cat([learnt, rest - 5 if rest.ndim == 1 else rest])
    model.network.load_state_dict(weights)
    return model.eval()


def bare_network_seconds(peer: torch.nn.Module) -> float:
    class Bare(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.backbone, self.head = peer.backbone, peer.head

        def forward(self, images):
            return tuple(self.head(list(self.backbone(images).values())).values())

    blob = torch.rand(1, 3, 320, 320)
    graph = trace(Bare(), (blob,), [{}], "SSDLite").SerializeToString()
    session = onnxruntime().InferenceSession(graph)
    return median_seconds(partial(session.run, None, {"input_0": blob.numpy()}))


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
