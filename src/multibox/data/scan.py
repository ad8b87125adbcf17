"""Decoding images to learn their sizes and that they are whole, on every core."""

import hashlib
import os
import pickle
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext, suppress
from subprocess import DEVNULL, PIPE, Popen

import msgspec

from multibox.data.images import verify_image
from multibox.data.samples import Location
from multibox.errors import ImageError

Stamp = tuple[int, int, int]
"""A file's length, and its times of writing and of change."""

PROCESSES_FROM = 10_000
"""Images. Processes are slow to start, but threads must take turns to parse headers."""

_CHUNK = 16
# Aerial images take hundreds of megabytes each, so only a few may be decoded at once.
_LARGE_BYTES = 32 << 20
_few_at_once = threading.Semaphore(2)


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


def scan_all(locations: Sequence[Location]) -> Iterator[tuple[int, Scan]]:
    """Each location's index with its scan, in any order."""
    workers, rest = _workers(), dict(enumerate(locations))
    files = [(index, location.path) for index, location in rest.items() if location.key is None]
    if len(files) >= PROCESSES_FROM and workers > 1:
        for index, scan in _in_processes(files, workers):
            del rest[index]
            yield index, scan
    yield from _in_threads(list(rest.items()), workers)


def _workers() -> int:
    return min(16, len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1)


def _in_threads(tasks: list[tuple[int, Location]], workers: int) -> Iterator[tuple[int, Scan]]:
    """Pillow and hashlib release the interpreter's lock."""

    def work(chunk: list[tuple[int, Location]]) -> list[tuple[int, Scan]]:
        return [(index, _scan(location, stamp_of(location))) for index, location in chunk]

    pool = ThreadPoolExecutor(workers)
    try:
        for scans in pool.map(work, _chunks(tasks)):
            yield from scans
    finally:
        pool.shutdown(cancel_futures=True)


def _in_processes(tasks: list[tuple[int, str]], workers: int) -> Iterator[tuple[int, Scan]]:
    """Leaves out large images, and the rest of the share of a process that fails.

    `multiprocessing` would either fork a process with threads or run the user's script again.
    """
    command = [sys.executable, "-P", "-m", __name__]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}
    with suppress(OSError), ExitStack() as stack:
        pipes = []
        for _ in range(workers):
            process = Popen(command, env=environment, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
            assert process.stdin and process.stdout
            pipes.append((process.stdin, process.stdout))
        for number, (stdin, _) in enumerate(pipes):
            with stdin:
                pickle.dump(tasks[number::workers], stdin)
        while pipes:
            for pipe in list(pipes):
                try:
                    yield from ((index, Scan(*fields)) for index, *fields in pickle.load(pipe[1]))
                except (EOFError, pickle.UnpicklingError):
                    pipes.remove(pipe)


def _serve() -> None:
    """The other end of `_in_processes`."""
    for chunk in _chunks(pickle.load(sys.stdin.buffer)):
        scans = []
        for index, path in chunk:
            stamp = stamp_of(location := Location(path))
            if stamp[0] <= _LARGE_BYTES:
                scans.append((index, *msgspec.structs.astuple(_scan(location, stamp))))
        pickle.dump(scans, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _chunks(items: list) -> Iterator[list]:
    return (items[start : start + _CHUNK] for start in range(0, len(items), _CHUNK))


def _scan(location: Location, stamp: Stamp) -> Scan:
    try:
        encoded = location.read_bytes()
        with _few_at_once if len(encoded) > _LARGE_BYTES else nullcontext():
            size, orientation = verify_image(encoded, name="It")
    except ImageError as error:
        return Scan(stamp, fault=str(error))
    return Scan(stamp, size, orientation, hashlib.sha256(encoded).hexdigest()[:32])


if __name__ == "__main__":
    _serve()
