"""Decoding every image once, to learn its size and that it is whole. The answers are cached."""

import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path

import msgspec

from multibox.data.images import verify_image
from multibox.data.samples import Location
from multibox.data.tree import folder_of
from multibox.errors import ImageError
from multibox.storage import cache_folder, replacing

_CHUNK = 16
_QUIET_BELOW = 2000
# Aerial images take hundreds of megabytes each, so not every thread may decode one at once.
_LARGE_BYTES = 32 << 20
_few_at_once = threading.Semaphore(2)


class Scan(msgspec.Struct, array_like=True, gc=False):
    stamp: tuple[int, int, int]
    """The file's length, and its times of writing and of change."""
    size: tuple[int, int] = (0, 0)
    """Upright."""
    orientation: int = 1
    digest: str = ""
    fault: str | None = None


def scan_images(locations: Iterable[Location]) -> dict[Location, Scan]:
    """Only images that are new, or whose file has changed, are decoded."""
    groups = defaultdict(list)
    for location in locations:
        groups[location.path if location.key else folder_of(location.path)].append(location)
    caches = {place: _load(place) for place in groups}
    scans, stale = {}, []
    for place, members in groups.items():
        for location in members:
            known = caches[place].get(_key(location))
            if known and known.stamp == _stamp(location):
                scans[location] = known
            else:
                stale.append((place, location))
    changed = set()
    try:
        for (place, location), scan in zip(stale, _scan_all([s[1] for s in stale]), strict=True):
            scans[location] = scan
            # A fault may pass, as a lack of permission or of memory does.
            if not scan.fault:
                caches[place][_key(location)] = scan
                changed.add(place)
    finally:
        for place in changed:
            _save(place, caches[place])
    return scans


def _scan_all(locations: list[Location]) -> Iterator[Scan]:
    """Pillow and hashlib release the interpreter's lock, so threads use every core."""
    chunks = [locations[start : start + _CHUNK] for start in range(0, len(locations), _CHUNK)]
    pool = ThreadPoolExecutor(min(16, os.cpu_count() or 1))
    try:
        results: Iterable[list[Scan]] = pool.map(lambda chunk: [*map(_scan, chunk)], chunks)
        if len(locations) >= _QUIET_BELOW:
            from rich.progress import track

            from multibox.console import stderr

            results = track(results, "Checking images", len(chunks), console=stderr, transient=True)
        for scans in results:
            yield from scans
    finally:
        pool.shutdown(cancel_futures=True)


def _scan(location: Location) -> Scan:
    stamp = _stamp(location)
    try:
        encoded = location.read_bytes()
        with _few_at_once if len(encoded) > _LARGE_BYTES else nullcontext():
            size, orientation = verify_image(encoded, name="It")
    except ImageError as error:
        return Scan(stamp, fault=str(error))
    return Scan(stamp, size, orientation, hashlib.sha256(encoded).hexdigest()[:32])


def _stamp(location: Location) -> tuple[int, int, int]:
    try:
        status = os.stat(location.path)  # noqa: PTH116
    except OSError:
        return (0, 0, 0)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _key(location: Location) -> bytes:
    return location.key or os.fsencode(location.name)


def _cache_file(place: str) -> Path:
    return cache_folder("scans") / f"{hashlib.sha256(os.fsencode(place)).hexdigest()[:32]}.v1"


def _load(place: str) -> dict[bytes, Scan]:
    try:
        return msgspec.msgpack.decode(_cache_file(place).read_bytes(), type=dict[bytes, Scan])
    except (OSError, ValueError, msgspec.DecodeError):
        return {}


def _save(place: str, scans: dict[bytes, Scan]) -> None:
    # A cache that cannot be written costs only time.
    with suppress(OSError), replacing(_cache_file(place)) as scratch:
        scratch.write_bytes(msgspec.msgpack.encode(scans))
