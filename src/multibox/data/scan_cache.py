"""Scans kept between runs, in a file for each folder or database, so images are decoded once."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from multibox.console import with_progress
from multibox.data.samples import Location
from multibox.data.scan import Scan, scan_all, stamp_of
from multibox.storage import cache_folder, replacing

_QUIET_BELOW = 2000
_UNKNOWN = Scan((0, 0, 0))


def scan_images(locations: Sequence[Location]) -> list[Scan]:
    """Only images that are new, or whose file has changed, are decoded."""
    stored = cache(_load)
    scans, stale = [], []
    for index, location in enumerate(locations):
        place, key = _address(location)
        known = stored(place).get(key, _UNKNOWN)
        scans.append(known)
        if known is _UNKNOWN or known.stamp != stamp_of(location):
            stale.append(index)
    changed = set()
    try:
        for index, scan in zip(stale, _scan_visibly([locations[i] for i in stale]), strict=True):
            scans[index] = scan
            # A fault may pass, as a lack of permission or of memory does.
            if not scan.fault:
                place, key = _address(locations[index])
                stored(place)[key] = scan
                changed.add(place)
    finally:
        for place in changed:
            _save(place, stored(place))
    return scans


def _scan_visibly(locations: list[Location]) -> Iterable[Scan]:
    scans = scan_all(locations)
    is_brief = len(locations) < _QUIET_BELOW
    return scans if is_brief else with_progress(scans, "Checking images", len(locations))


def _address(location: Location) -> tuple[str, bytes]:
    """The folder or database, and the image's key in it."""
    if location.key:
        return location.path, location.key
    folder, _, name = location.path.rpartition("/")
    return folder, name.encode("utf-8", "surrogatepass")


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
