"""Caffe's LMDB of AnnotatedDatum records."""

import io
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from google.protobuf.message import DecodeError
from PIL import Image

from multibox.data.files import FileFault
from multibox.errors import ImageError
from multibox.proto.schema import AnnotatedDatum

# A process may have a database open only once, and must not carry it across a fork. Opening one is
# far quicker than decoding an image, so it is opened for each use, by one thread at a time.
_one_at_a_time = threading.Lock()

# LMDB trusts its pages, and some kinds of damage abort the process. So another walks them first.
_TRIAL = """
import lmdb, sys
database = lmdb.open(sys.argv[1], subdir=False, readonly=True, lock=False)
for key, value in database.begin(buffers=True).cursor():
    bytes(key), bytes(value[-1:])
"""


def read_records(path: str) -> Iterator[tuple[bytes, Any]]:
    """Each key of a `data.mdb` with its AnnotatedDatum, or with None if it is not one."""
    with _reading(path) as transaction:
        trial = subprocess.run([sys.executable, "-P", "-c", _TRIAL, path], capture_output=True)
        if trial.returncode not in (0, 1):
            raise FileFault(path, "Its pages are damaged. Copy or make the database again.")
        for key, value in transaction.cursor():
            yield key, _parse(value)


def read_encoded(path: str, key: bytes) -> bytes:
    """A record's image as the bytes of an image file."""
    try:
        with _reading(path) as transaction:
            record = _parse(transaction.get(key, b""))
    except FileFault as error:
        raise ImageError(str(error)) from None
    datum = record and record.datum
    if datum and datum.encoded:
        return bytes(datum.data)
    shape = (datum.channels, datum.height, datum.width) if datum else (0, 0, 0)
    if shape[0] not in (1, 3) or min(shape) < 1 or len(datum.data) != np.prod(shape, dtype=float):
        raise ImageError(f"The record {key!r} of {path} holds no 8-bit grey or colour image.")
    rgb = np.frombuffer(datum.data, np.uint8).reshape(shape)[::-1].transpose(1, 2, 0)
    encoded = io.BytesIO()
    Image.fromarray(rgb if shape[0] == 3 else rgb[..., 0]).save(encoded, "PNG", compress_level=0)
    return encoded.getvalue()


def _parse(value: bytes) -> Any:
    try:
        return AnnotatedDatum.FromString(value)
    except DecodeError:
        return None


@contextmanager
def _reading(path: str) -> Iterator[Any]:
    try:
        with _one_at_a_time, lmdb.open(path, subdir=False, readonly=True, lock=False) as database:
            # Reading a mapped page past the end of the file would kill the process.
            needed = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
            if Path(path).stat().st_size < needed:
                raise FileFault(path, "It is truncated. Copy or make the database again.")
            with database.begin() as transaction:
                yield transaction
    except lmdb.Error as error:
        cause = str(error).removeprefix(f"{path}: ")
        raise FileFault(path, f"It cannot be read as an LMDB ({cause}).") from None
