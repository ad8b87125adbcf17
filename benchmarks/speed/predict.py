"""`multibox predict` on a long video, on large photos and on many small images.

`MULTIBOX_BENCH_MODEL` names a trained `nano`. The video rows need Linux.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.speed import predict_peer
from benchmarks.speed.timing import Row, command_seconds, python_seconds, seconds
from multibox.cores import usable_cores
from multibox.data.images import read_image
from multibox.inference.detector import Detector, load
from multibox.inference.threads import map_ahead
from multibox.prediction.api import predict

CLIP_FRAMES, VIDEO_FRAMES, SETTLED_FRAME = 250, 10_000, 1_000
PHOTOS, SMALL_IMAGES, SMALL_IMAGES_FOR_PEER = 48, 1_000, 96
PEER = "Pillow and torchvision SSDLite"

# Each prints its seconds per frame, given the cores to use, the model and the clip.
_PINNED = """
import json, os, sys, time
os.sched_setaffinity(0, json.loads(sys.argv[1]))
import av
stream = (container := av.open(sys.argv[3])).streams.video[0]
stream.codec_context.thread_type = "AUTO"
"""
_DECODE_ALONE = f"""{_PINNED}
start = time.perf_counter()
count = sum(1 for _ in container.decode(stream))
print((time.perf_counter() - start) / count)
"""
_DETECT_ALONE = f"""{_PINNED}
from multibox.inference.detector import load
detector, frame = load(sys.argv[2]), next(container.decode(stream)).to_ndarray(format="rgb24")
detector([frame] * 20)
start = time.perf_counter()
detector([frame] * 300)
print((time.perf_counter() - start) / 300)
"""


def rows(data: Path, scratch: Path) -> Iterator[Row]:
    model = os.environ["MULTIBOX_BENCH_MODEL"]
    detector = load(model)
    yield _video_row(model, _scenes(data), scratch)

    network = predict_peer.build(len(detector.classes))

    def peer_seconds(folder: Path, *, draft: bool = False) -> float:
        next(predict_peer.json_lines(network, folder, draft=True))
        return seconds(lambda: list(predict_peer.json_lines(network, folder, draft=draft)))

    photos = _folder(scratch / "photos", large_photos(data, scratch), PHOTOS)
    work, ours = f"{PHOTOS} 12-megapixel JPEGs to JSON", _our_seconds(detector, photos)
    decoding = _decoding_seconds(photos, detector.min_size())
    note = f"decoding alone takes {decoding / ours:.0%} of our time"
    yield Row(f"{work}, Python", ours, PEER, peer_seconds(photos), goal=5, note=note)
    yield Row(f"{work}, Python", ours, f"{PEER}, with draft()", peer_seconds(photos, draft=True))
    yield Row(
        f"{work}, command",
        command_seconds("predict", model, photos, "--json"),
        PEER,
        python_seconds(predict_peer.__file__, photos, len(detector.classes)),
        goal=5,
    )

    smears = sorted((data / "bccd").rglob("*.jpg"))
    small = _folder(scratch / "small", smears, SMALL_IMAGES)
    few = _folder(scratch / "few", smears, SMALL_IMAGES_FOR_PEER)
    work = f"{SMALL_IMAGES:,} 640×480 JPEGs"
    yield Row(
        f"{work} to JSON, Python",
        _our_seconds(detector, small),
        PEER,
        peer_seconds(few) * SMALL_IMAGES / SMALL_IMAGES_FOR_PEER,
        goal=2,
        note=f"the peer's time is scaled from {SMALL_IMAGES_FOR_PEER} images",
    )
    drawn = command_seconds("predict", model, small, "--out", scratch / "drawn")
    (copies := scratch / "peer's copies").mkdir()
    peer = python_seconds(predict_peer.__file__, small, len(detector.classes), copies)
    yield Row(f"{work} to drawn copies, command", drawn, PEER, peer, 2, "the peer draws no boxes")


def _our_seconds(detector: Detector, folder: Path) -> float:
    next(predict(detector, folder))
    return seconds(lambda: [json.dumps(result.to_dict()) for result in predict(detector, folder)])


def _decoding_seconds(folder: Path, min_size: tuple[int, int] | None) -> float:
    def read(path: Path) -> None:
        read_image(path, min_size=min_size)

    return seconds(lambda: list(map_ahead(read, folder.iterdir(), workers=usable_cores())))


def _video_row(model: str, scenes: list[Path], scratch: Path) -> Row:
    clip, video = _clip(scenes, scratch / "clip.h264"), scratch / "long.h264"
    video.write_bytes(clip.read_bytes() * (VIDEO_FRAMES // CLIP_FRAMES))
    cores = sorted(os.sched_getaffinity(0))
    half = json.dumps(cores[: max(1, len(cores) // 2)])
    alone = {
        name: float(subprocess.check_output([sys.executable, "-c", script, half, model, clip]))
        for name, script in (("decoding", _DECODE_ALONE), ("the detector", _DETECT_ALONE))
    }
    marks = []
    command = [sys.executable, "-m", "multibox", "predict", model, video, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        # The last mark comes a little early, while the process is still there to be measured.
        for number, _ in enumerate(process.stdout or (), start=1):
            if number in (SETTLED_FRAME, VIDEO_FRAMES - 100):
                marks.append((number, time.perf_counter(), _resident_megabytes(process.pid)))
    (first, start, early), (last, end, late) = marks
    slower = max(alone, key=alone.__getitem__)
    return Row(
        f"A frame of {VIDEO_FRAMES:,} at 720p to JSON, command",
        (end - start) / (last - first),
        f"{slower} alone, on half the cores",
        alone[slower],
        goal=0.8,
        note=f"{early:.0f} MB at frame {first:,}, {late:.0f} MB at frame {last:,}",
    )


def _resident_megabytes(process: int) -> float:
    pages = int(Path(f"/proc/{process}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def _clip(scenes: list[Path], path: Path) -> Path:
    """A camera tilting over real pictures, at the bit rate of a surveillance stream."""
    with av.open(path, "w") as container:
        stream = container.add_stream("h264", 25, {"preset": "veryfast"})
        context = stream.codec_context
        context.width, context.height, context.bit_rate = 1280, 720, 4_000_000
        for scene in scenes[: CLIP_FRAMES // 50]:
            pixels = read_image(scene).pixels
            for top in range(0, 350, 7):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels[top : top + 720])))
        container.mux(stream.encode(None))
    return path


def _scenes(data: Path) -> list[Path]:
    return sorted((data / "football" / "valid" / "images").iterdir())


def large_photos(data: Path, scratch: Path) -> list[Path]:
    """Enlarged pictures with a sensor's noise, so that they weigh what a phone's do: about 3 MB."""
    scenes = _scenes(data)[:4]
    noise = np.random.default_rng(0).integers(-7, 8, (3000, 4000, 1), dtype=np.int16)
    paths = [scratch / f"photo{number}.jpg" for number in range(len(scenes))]
    for scene, path in zip(scenes, paths, strict=True):
        with Image.open(scene) as image:
            pixels = np.asarray(image.resize((4000, 3000))) + noise
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return paths


def _folder(folder: Path, originals: list[Path], count: int) -> Path:
    folder.mkdir()
    for number, original in zip(range(count), cycle(originals)):
        shutil.copyfile(original, folder / f"{number:04}.jpg")
    return folder
