"""From arrays to detections on CUDA, NMS included. Without a GPU there are no rows."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

import multibox
from benchmarks.speed.detectors import BUILDERS, SCORE, pair, peer_detect, photo
from benchmarks.speed.timing import Row, median_seconds

GOALS = {1: 5, 32: 2}


def rows(data: Path, scratch: Path) -> Iterator[Row]:
    if not torch.cuda.is_available():
        return
    image = photo(data)
    torch.backends.cudnn.benchmark = True
    for name in BUILDERS:
        for classes in (3, 80):
            model, peer = pair(name, classes, image)
            detector = multibox.load(model, device="cuda")
            for batch, goal in GOALS.items():
                # Both end by copying results to the host, which waits for the device.
                images = [image] * batch
                theirs = partial(peer_detect, peer.cuda(), images, "cuda")
                in_float32 = median_seconds(theirs, warmup=5)
                with torch.autocast("cuda"):
                    in_float16 = median_seconds(theirs, warmup=5)
                ours = partial(detector, images if batch > 1 else image, score=SCORE)
                yield Row(
                    f"GPU, arrays to detections, `{name}`, {classes} classes, batch {batch}",
                    median_seconds(ours, warmup=5),
                    "torchvision, same weights",
                    min(in_float32, in_float16),
                    goal,
                    f"{torch.cuda.get_device_name()}, {detector.engine.precision}",
                )
