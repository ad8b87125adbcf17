"""Converted models on disk, so that only the first use of one pays for torch and the conversion."""

import hashlib
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from typing import TypeVar

from multibox.storage import cache_folder, replacing

T = TypeVar("T")
Entry = dict[str, bytes]

MAX_CACHE_BYTES = 2 * 1024**3
_LIBRARIES = ("torch", "timm", "onnxruntime", "openvino")
# torch's exporter keeps global state, so only one thread may convert at a time.
_building = Lock()


def cached(facts: Iterable[object], build: Callable[[], Entry], start: Callable[[Entry], T]) -> T:
    """`start(build())`, where what was once built for the same `facts` is not built again."""
    key = hashlib.sha256(repr([*facts, *_software()]).encode()).hexdigest()[:32]
    try:
        path = cache_folder("engines") / f"{key}.zip"
    except OSError:
        with _building:
            return start(build())
    # An entry may be absent, fail its checksums or be refused by the runtime: all mean rebuild.
    with suppress(Exception), zipfile.ZipFile(path) as stored:
        started = start({name: stored.read(name) for name in stored.namelist()})
        with suppress(OSError):
            path.touch()
        return started
    with _building:
        entry = build()
        with suppress(OSError):  # A full or read-only cache costs time, and nothing else.
            with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as stored:
                for name, content in entry.items():
                    stored.writestr(name, content)
            _evict(path.parent)
    return start(entry)


def _software() -> list[object]:
    """All that decides what a conversion yields, besides the model."""
    package = Path(__file__).parents[1]
    sources = [
        (path.name, path.stat().st_size, path.stat().st_mtime_ns)
        for part in ("inference", "models", "ssd")
        for path in sorted((package / part).rglob("*.py"))
    ]
    return [*map(version, _LIBRARIES), *sources]


def _evict(folder: Path) -> None:
    """Delete the entries that have gone unused longest, until the rest fit the budget."""
    entries = sorted(folder.glob("*.zip"), key=lambda path: path.stat().st_mtime_ns)
    excess = sum(path.stat().st_size for path in entries) - MAX_CACHE_BYTES
    for path in entries[:-1]:
        if excess > 0:
            excess -= path.stat().st_size
            path.unlink()
