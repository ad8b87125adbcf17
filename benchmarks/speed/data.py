"""Reading, checking and converting data sets, beside pycocotools, globox and Pillow."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import globox
import msgspec
import numpy as np
from PIL import Image, ImageOps

from benchmarks.speed.timing import Row, command_seconds, median_seconds, python_seconds
from multibox.data.converting import convert
from multibox.data.images import read_image
from multibox.data.source import open_dataset

IMAGES, BOXES = 120_000, 860_000

# VmHWM, unlike ru_maxrss, does not inherit the peak of the process that started this one.
_MEASURED = """
import json, pathlib, re, sys, time
{setup}
start = time.perf_counter()
boxes = {work}
seconds = time.perf_counter() - start
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(json.dumps([seconds, int(peak) / 1024, boxes]))
"""
_PYCOCOTOOLS = ("from pycocotools.coco import COCO", "len(COCO(sys.argv[1]).anns)")
_PARSE = (
    "from multibox.data.draft import Draft; from multibox.data.formats.coco import read_file",
    "(read_file(sys.argv[1], 'train', draft := Draft()), len(draft.rows))[1]",
)
_OPEN = (
    "from multibox.data.source import open_dataset",
    "len(open_dataset(sys.argv[1]).splits['train'].objects)",
)
_GLOBOX_CONVERT = """
import globox, pathlib, shutil, sys
source, out = map(pathlib.Path, sys.argv[1:])
shutil.copytree(source / "JPEGImages", out / "images", copy_function=shutil.copyfile)
labels = globox.AnnotationSet.from_pascal_voc(source / "Annotations")
labels.save_coco(out / "labels.json", auto_ids=True)
"""
_GLOBOX_CHECK = """
import globox, pathlib, sys, concurrent.futures, PIL.Image
source = pathlib.Path(sys.argv[1])
globox.AnnotationSet.from_pascal_voc(source / "Annotations").show_stats()
def decode(path):
    with PIL.Image.open(path) as image:
        image.draft("L", (1, 1))
        image.load()
list(concurrent.futures.ThreadPoolExecutor().map(decode, (source / "JPEGImages").iterdir()))
"""


def rows(data: Path, scratch: Path) -> Iterator[Row]:
    yield from _small_set(data / "bccd", scratch)
    yield from _images(data / "bccd", scratch)
    yield from _large_coco(scratch / "large")


def _small_set(bccd: Path, scratch: Path) -> Iterator[Row]:
    folders = (scratch / f"folder{number}" for number in count())
    peer_name, peer = "globox, Pillow", python_seconds("-c", _GLOBOX_CHECK, bccd)
    # A new path to the same files is not in the cache.
    unseen = next(folders)
    unseen.symlink_to(bccd.resolve())
    for state in ("first", "second"):
        ours = command_seconds("check", unseen)
        yield Row(f"`check` on bccd, {state} time", ours, peer_name, peer, goal=1)
    yield Row(
        "`convert` bccd to COCO",
        command_seconds("convert", unseen, "--to", "coco", "--out", next(folders)),
        "globox, shutil",
        python_seconds("-c", _GLOBOX_CONVERT, bccd, next(folders)),
        goal=1,
        note="the peer neither checks images and boxes nor keeps splits",
    )
    yield Row(
        "Open bccd again in Python",
        median_seconds(lambda: open_dataset(bccd)),
        "globox",
        median_seconds(lambda: globox.AnnotationSet.from_pascal_voc(bccd / "Annotations")),
        goal=1,
        note="the peer only parses",
    )
    ours = median_seconds(lambda: convert(bccd, to="lmdb", out=next(folders)), budget=0, warmup=1)
    yield Row("Convert bccd to LMDB in Python", ours)


def _images(bccd: Path, scratch: Path) -> Iterator[Row]:
    def pillow(path: Path) -> np.ndarray:
        with Image.open(path) as image:
            image.draft("RGB", (320, 320))
            return np.array(ImageOps.exif_transpose(image).convert("RGB"))

    small, large = min((bccd / "JPEGImages").iterdir()), scratch / "large.jpg"
    Image.open(small).resize((4000, 3000)).save(large, quality=90)
    for name, path in (("640x480", small), ("12-megapixel", large)):
        yield Row(
            f"Read a {name} JPEG for a 320 px model",
            median_seconds(lambda path=path: read_image(path, min_size=(320, 320)), budget=0.5),
            "Pillow with draft",
            median_seconds(lambda path=path: pillow(path), budget=0.5),
            goal=1,
        )


def _large_coco(folder: Path) -> Iterator[Row]:
    path = write_large_coco(folder)
    peer, peer_peak = _measure(_PYCOCOTOOLS, path)
    for work, code, goal in (
        ("Parse COCO, 120,000 images and 860,000 boxes", _PARSE, 1),
        ("Open it: parse, find and decode 120,000 tiny images, repair", _OPEN, None),
        ("Open it again: parse, find and stat the images, repair", _OPEN, None),
    ):
        ours, peak = _measure(code, path)
        note = f"peak memory {peak:,.0f} MiB against {peer_peak:,.0f}"
        yield Row(work, ours, "pycocotools, parsing only", peer, goal, note)


def write_large_coco(folder: Path) -> Path:
    """Boxes without masks, which is pycocotools' best case: multibox skips masks unread."""
    (folder / "train").mkdir(parents=True)
    random = np.random.default_rng(0)
    names = [f"{id:012d}.jpg" for id in range(IMAGES)]
    for id, name in enumerate(names):
        # File systems limit the links to one file.
        if id % 1000 == 0:
            original = folder / "train" / name
            Image.new("L", (64, 48), id // 1000).save(original)
        else:
            os.link(original, folder / "train" / name)
    columns = (
        random.integers(0, IMAGES, BOXES).tolist(),
        random.integers(1, 81, BOXES).tolist(),
        random.uniform(1, 24, (BOXES, 4)).round(2).tolist(),
    )
    content = {
        "info": {},
        "images": [
            {"id": id, "file_name": name, "width": 64, "height": 48}
            for id, name in enumerate(names)
        ],
        "categories": [{"id": id, "name": f"class {id}"} for id in range(1, 81)],
        "annotations": [
            {"id": id, "image_id": image, "category_id": label, "bbox": box}
            | {"area": round(box[2] * box[3], 2), "iscrowd": 0}
            for id, (image, label, box) in enumerate(zip(*columns, strict=True))
        ],
    }
    (folder / "train.json").write_bytes(msgspec.json.encode(content))
    return folder / "train.json"


def _measure(code: tuple[str, str], path: Path) -> tuple[float, float]:
    """Seconds and peak MiB, in a process of its own."""
    script = _MEASURED.format(setup=code[0], work=code[1])
    result = subprocess.run([sys.executable, "-c", script, path], check=True, capture_output=True)
    seconds, peak, boxes = json.loads(result.stdout.splitlines()[-1])
    if boxes != BOXES:
        raise RuntimeError(f"{code[1]} found {boxes} boxes, not {BOXES}.")
    return seconds, peak
