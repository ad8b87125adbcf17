"""Images decoded once, at the largest size the recipe can use, and kept in the user's cache folder.

Each is a file named after the image's bytes, so it serves any later run, data set or rank. The
system keeps as many of them in memory as it has room for, and the process holds none.
"""

import contextlib
import os
import shutil
import threading
import time
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from multibox.augment.settings import Augmentation
from multibox.storage import cache_folder
from multibox.training.views import Views

_SPARE_DISK_BYTES = 5 * 2**30
_UNUSED_DAYS = 30


def useful_size(augmentation: Augmentation, input_size: tuple[int, int]) -> tuple[int, int]:
    """The image size at which the tightest window still has one pixel for each of the input's."""
    tightest = min((sampler.scale[0] for sampler in augmentation.samplers), default=1)
    width, height = (round(side * augmentation.zoom / tightest) for side in input_size)
    return width, height


class ImageCache:
    """Gives each view as uint8 `[3, width, height]`, the layout that the warp reads fastest."""

    def __init__(self, views: Views, largest: tuple[int, int]) -> None:
        self._views = views
        self.extents = np.minimum(views.sizes, largest)
        self._checked = np.zeros(len(views), bool)
        self._folder = cache_folder("images")
        _remove_unused(self._folder)

    def read(self, index: int) -> NDArray[np.uint8]:
        path, (width, height) = self._path(index), self.extents[index]
        with contextlib.suppress(OSError):
            stored = memoryview(path.read_bytes())
            checksum, pixels = stored[:4], stored[4:]
            is_whole = len(pixels) == 3 * width * height
            if is_whole and (self._checked[index] or checksum == _checksum(pixels)):
                if not self._checked[index]:
                    path.touch()
                self._checked[index] = True
                return np.frombuffer(pixels, np.uint8).reshape(3, width, height)
        return self._decode(index)

    def _decode(self, index: int) -> NDArray[np.uint8]:
        """Decode the view's image, and store all views of it."""
        sample, siblings = self._views.sample(index), self._views.siblings(index)
        is_whole = tuple(self._views.sizes[index]) == sample.size and len(siblings) == 1
        image = Image.fromarray(sample.read(tuple(self.extents[index]) if is_whole else None))
        reduction = np.tile(np.divide(image.size, sample.size), 2)
        # A tile that is taken several times is cut once.
        for sibling in {self._views.all[each]: each for each in (*siblings, index)}.values():
            window = np.minimum(self._views.all[sibling].window * reduction, image.size * 2)
            size = tuple(self.extents[sibling].tolist())
            resized = image.resize(size, Image.Resampling.BILINEAR, tuple(window.tolist()))
            pixels = np.ascontiguousarray(np.asarray(resized).T)
            self._store(self._path(sibling), pixels.tobytes())
            if sibling == index:
                wanted = pixels
        return wanted

    def _store(self, path: Path, pixels: bytes) -> None:
        """Without room, or leave to write, the image is simply decoded again next time."""
        scratch = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        with contextlib.suppress(OSError):
            if shutil.disk_usage(self._folder).free > _SPARE_DISK_BYTES:
                scratch.write_bytes(_checksum(pixels) + pixels)
                scratch.replace(path)

    def _path(self, index: int) -> Path:
        view = self._views.all[index]
        parts = [self._views.samples.images[view.sample].digest, *view.window, *self.extents[index]]
        return self._folder / ("-".join(map(str, parts)) + ".pixels")


def _checksum(pixels: bytes | memoryview) -> bytes:
    return zlib.crc32(pixels).to_bytes(4)


def _remove_unused(folder: Path) -> None:
    oldest = time.time() - _UNUSED_DAYS * 86_400
    for path in folder.iterdir():
        with contextlib.suppress(OSError):
            if path.stat().st_mtime < oldest:
                path.unlink()
