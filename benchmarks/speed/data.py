"""Reading, checking and converting data sets, beside pycocotools, globox and Pillow."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from unittest import mock

import globox
import msgspec
import numpy as np
from PIL import Image, ImageOps

from benchmarks.speed import data_peer
from benchmarks.speed.timing import Row, command_seconds, median_seconds, python_seconds
from multibox.data.converting import convert
from multibox.data.images import read_image
from multibox.data.source import open_dataset

IMAGES, BOXES = 120_000, 860_000
COPIES = 10
GOAL = 2

# VmHWM, unlike ru_maxrss, does not inherit the peak of the process that started this one.
_MEASURED = """
import json, pathlib, re, sys, time
{setup}
start = time.perf_counter()
result = {work}
seconds = time.perf_counter() - start
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(json.dumps([seconds, int(peak) / 1024, len(result.{boxes})]))
"""
_PYCOCOTOOLS = """
import os
from concurrent.futures import ProcessPoolExecutor
from pycocotools.coco import COCO
from benchmarks.speed.data_peer import decode_all
def read(look):
    labels, folder = COCO(sys.argv[1]), sys.argv[1].removesuffix(".json")
    if look:
        look([f"{folder}/{image['file_name']}" for image in labels.imgs.values()])
    return labels
"""
_PARSE = """
from multibox.data.draft import Draft
from multibox.data.formats.coco import read_file
def parse():
    read_file(sys.argv[1], "train", draft := Draft())
    return draft
"""
_OPEN = (
    "from multibox.data.source import open_dataset",
    "open_dataset(sys.argv[1])",
    "splits['train'].objects",
)


def rows(data: Path, scratch: Path) -> Iterator[Row]:
    bccd = data / "bccd"
    yield from _commands(bccd, scratch / "small", repeats=5)
    yield from _commands(_repeated(bccd, scratch / "many"), scratch / "medium", repeats=3)
    yield from _in_python(bccd, scratch)
    yield from _images(bccd, scratch)
    yield from _large_coco(scratch / "large")


def _commands(voc: Path, scratch: Path, *, repeats: int) -> Iterator[Row]:
    """Each time includes starting Python."""
    times = defaultdict(list)
    out, convert_command = scratch / "out", ("convert", voc, "--to", "coco", "--out")
    for _ in range(repeats):
        for work, command in (("check", ("check", voc)), ("convert", (*convert_command, out))):
            with mock.patch.dict(os.environ, MULTIBOX_CACHE=str(scratch / "cache" / work)):
                for state in ("first", "again"):
                    times[work, state].append(command_seconds(*command))
                    shutil.rmtree(out, ignore_errors=True)
        for work in ("check", "convert", "convert-undecoded"):
            times["peer", work].append(python_seconds("-P", data_peer.__file__, work, voc, out))
            shutil.rmtree(out, ignore_errors=True)
        shutil.rmtree(scratch / "cache")
    took = {key: statistics.median(each) for key, each in times.items()}
    size = f"{len(list((voc / 'JPEGImages').iterdir())):,} VOC images"
    floor = min(
        python_seconds("-c", "import multibox.checking, multibox.cli.app") for _ in range(3)
    )
    for work, ours, peer_name, peer in (
        (f"`check` {size}, first time", ("check", "first"), "globox, Pillow", "check"),
        (f"`check` {size}, again", ("check", "again"), "globox, Pillow", "check"),
        (
            f"`convert` {size} to COCO, first time",
            ("convert", "first"),
            "globox, Pillow",
            "convert",
        ),
        (
            f"`convert` {size} to COCO, once checked",
            ("convert", "again"),
            "globox, decoding no image",
            "convert-undecoded",
        ),
    ):
        note = f"start-up is {floor / took[ours]:.0%} of it"
        yield Row(work, took[ours], peer_name, took["peer", peer], GOAL, note)


def _repeated(voc: Path, folder: Path) -> Path:
    """`COPIES` of every image and its labels, each in its original's split."""
    for part in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / part).mkdir(parents=True)
    for split in ("train", "val", "test"):
        listed = f"ImageSets/Main/{split}.txt"
        stems = (voc / listed).read_text().split()
        copies = {f"{stem}_{number}": stem for stem in stems for number in range(COPIES)}
        for copy, stem in copies.items():
            shutil.copyfile(voc / f"JPEGImages/{stem}.jpg", folder / f"JPEGImages/{copy}.jpg")
            labels = (voc / f"Annotations/{stem}.xml").read_text()
            (folder / f"Annotations/{copy}.xml").write_text(labels.replace(stem, copy))
        (folder / listed).write_text("\n".join(copies))
    return folder


def _in_python(bccd: Path, scratch: Path) -> Iterator[Row]:
    yield Row(
        "Open bccd again in Python",
        median_seconds(lambda: open_dataset(bccd), budget=0.5),
        "globox, parsing only",
        median_seconds(
            lambda: globox.AnnotationSet.from_pascal_voc(bccd / "Annotations"), budget=0.5
        ),
        GOAL,
    )
    folders = (scratch / f"lmdb{number}" for number in count())
    ours = median_seconds(lambda: convert(bccd, to="lmdb", out=next(folders)), budget=0, warmup=1)
    yield Row("Convert bccd to LMDB in Python", ours)


def _images(bccd: Path, scratch: Path) -> Iterator[Row]:
    def pillow(path: Path) -> np.ndarray:
        with Image.open(path) as image:
            image.draft("RGB", (320, 320))
            return np.array(ImageOps.exif_transpose(image).convert("RGB"))

    small, large = min((bccd / "JPEGImages").iterdir()), scratch / "large.jpg"
    Image.open(small).resize((4000, 3000)).save(large, quality=90)
    for name, path in (("640×480", small), ("12-megapixel", large)):
        yield Row(
            f"Read a {name} JPEG for a 320 px model",
            median_seconds(lambda path=path: read_image(path, min_size=(320, 320)), budget=0.5),
            "Pillow with draft",
            median_seconds(lambda path=path: pillow(path), budget=0.5),
        )


def _large_coco(folder: Path) -> Iterator[Row]:
    path = write_large_coco(folder)
    for work, code, peer_name, look in (
        (
            f"Parse COCO, {IMAGES:,} images and {BOXES:,} boxes",
            (_PARSE, "parse()", "rows"),
            "pycocotools",
            "None",
        ),
        (
            "Open it: parse, find and decode its tiny images, repair",
            _OPEN,
            "pycocotools, Pillow in processes",
            "lambda paths: decode_all(paths, ProcessPoolExecutor)",
        ),
        (
            "Open it again: parse, find and stat the images, repair",
            _OPEN,
            "pycocotools, `os.stat`",
            "lambda paths: all(map(os.stat, paths))",
        ),
    ):
        with mock.patch.dict(os.environ, MULTIBOX_CACHE=str(folder.with_name("cache"))):
            ours, peak = _measure(path, *code)
        peer, peer_peak = _measure(path, _PYCOCOTOOLS, f"read({look})", "anns")
        note = f"peak memory {peak:,.0f} MiB against {peer_peak:,.0f}"
        yield Row(work, ours, peer_name, peer, GOAL, note)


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


def _measure(path: Path, setup: str, work: str, boxes: str) -> tuple[float, float]:
    """Seconds and peak MiB, in a process of its own."""
    script = _MEASURED.format(setup=setup, work=work, boxes=boxes)
    result = subprocess.run([sys.executable, "-c", script, path], check=True, capture_output=True)
    seconds, peak, found = json.loads(result.stdout.splitlines()[-1])
    if found != BOXES:
        raise RuntimeError(f"{work} found {found} boxes, not {BOXES}.")
    return seconds, peak
