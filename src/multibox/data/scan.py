"""Decoding images to learn their sizes and that they are whole, on every core."""

import hashlib
import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import msgspec

from multibox.cores import usable_cores
from multibox.data.images import verify_image
from multibox.data.samples import Location
from multibox.errors import ImageError

Stamp = tuple[int, int, int]
"""A file's length, and its times of writing and of change."""

_MOST_THREADS = 16
_CHUNK = 16
# Aerial images take hundreds of megabytes each, so only a few may be decoded at once.
_LARGE_BYTES = 32 << 20
_few_at_once = threading.Semaphore(2)
# Thumbnails decode so fast that threads lose more in passing the interpreter's lock than they gain.
_SMALL_BYTES = 4 << 10
_one_at_once = threading.Lock()


class Scan(msgspec.Struct, array_like=True, gc=False):
    stamp: Stamp
    size: tuple[int, int] = (0, 0)
    """Upright."""
    orientation: int = 1
    digest: str = ""
    fault: str | None = None


def stamp_of(location: Location) -> Stamp:
    try:
        status = os.stat(location.path)  # noqa: PTH116
    except OSError:
        return (0, 0, 0)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def scan_all(locations: Sequence[Location]) -> Iterator[Scan]:
    """Pillow and hashlib release the interpreter's lock, so threads use every core."""
    chunks = [locations[start : start + _CHUNK] for start in range(0, len(locations), _CHUNK)]
    pool = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS))
    try:
        for scans in pool.map(_scan_chunk, chunks):
            yield from scans
    finally:
        pool.shutdown(cancel_futures=True)


def _scan_chunk(chunk: Sequence[Location]) -> list[Scan]:
    with _one_at_once if stamp_of(chunk[0])[0] < _SMALL_BYTES else nullcontext():
        return [_scan(location) for location in chunk]


def _scan(location: Location) -> Scan:
    stamp = stamp_of(location)
    try:
        encoded = location.read_bytes()
        with _few_at_once if len(encoded) > _LARGE_BYTES else nullcontext():
            size, orientation = verify_image(encoded, name="It")
    except ImageError as error:
        return Scan(stamp, fault=str(error))
    return Scan(stamp, size, orientation, hashlib.sha256(encoded).hexdigest()[:32])
