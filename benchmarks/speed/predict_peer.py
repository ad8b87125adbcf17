"""A folder of images to JSON with Pillow and torchvision, as a careful user would write it.

Files are decoded and shrunk on all cores, and the network runs in batches, channels-last. Its
weights are random, so nothing passes the threshold and neither NMS nor drawing costs it anything.
"""

import json
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from PIL import Image
from torchvision.models.detection import ssdlite320_mobilenet_v3_large
from torchvision.transforms.functional import to_tensor

SIDE, BATCH = 320, 8


def build(classes: int) -> torch.nn.Module:
    network = ssdlite320_mobilenet_v3_large(
        weights=None, weights_backbone=None, num_classes=classes + 1, score_thresh=0.5
    )
    return network.eval().to(memory_format=torch.channels_last)


def json_lines(
    network: torch.nn.Module, folder: Path, *, draft: bool, out: Path | None = None
) -> Iterator[str]:
    def read(path: Path) -> tuple[Path, tuple[int, int], torch.Tensor]:
        with Image.open(path) as image:
            size = image.size
            if draft:
                image.draft(None, (SIDE, SIDE))
            small = image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR)
            if out:
                image.save(out / path.name, quality=92, subsampling=0)
        return path, size, to_tensor(small)

    paths = sorted(folder.iterdir())
    with ThreadPoolExecutor(os.cpu_count()) as pool, torch.inference_mode():
        for first in range(0, len(paths), BATCH):
            batch = list(pool.map(read, paths[first : first + BATCH]))
            results = network([tensor for _, _, tensor in batch])
            for (path, size, _), found in zip(batch, results, strict=True):
                found["boxes"] = found["boxes"] * torch.tensor(size * 2) / SIDE
                yield json.dumps({"source": str(path)} | {k: v.tolist() for k, v in found.items()})


if __name__ == "__main__":
    folder, classes, *copies = sys.argv[1:]
    out = Path(copies[0]) if copies else None
    print(*json_lines(build(int(classes)), Path(folder), draft=False, out=out), sep="\n")
