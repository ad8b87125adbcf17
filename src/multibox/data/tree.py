"""The files under a data set's folder, and what their names say about splits.

Paths here are absolute strings with forward slashes: a `Path` each would take seconds on COCO.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from multibox.data.images import IMAGE_SUFFIXES
from multibox.errors import DatasetError

LEVELS_UP = 3
"""How far above a label file or folder its images and class names are looked for."""

_CLUTTER = {"__MACOSX", "__pycache__", "node_modules", "site-packages", "@eaDir"}
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "valset", "minival", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}


class Tree:
    """What the user pointed at: a folder, or one file in it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        given = absolute(path)
        if not Path(given).exists():
            raise DatasetError(f"{path} does not exist. Give a data set's folder or label file.")
        self.given = given
        self.file = None if Path(given).is_dir() else given
        self.root = folder_of(given) if self.file else given

    @cached_property
    def files(self) -> list[str]:
        """Everything under the root, even where one file was given."""
        return list(walk(self.root))

    @cached_property
    def images(self) -> list[str]:
        return only_images(self.files)

    def labels(self, *suffixes: str) -> list[str]:
        """The files of these kinds that the user may mean."""
        return [f for f in ([self.file] if self.file else self.files) if suffix_of(f) in suffixes]

    def split_of(self, path: str) -> str | None:
        """The split named by the deepest part of `path`, below the root, that names one."""
        root, last = posixpath.split(self.root)
        for part in reversed(path.removeprefix(self.root).split("/") if self.holds(path) else ()):
            if split := split_named(part):
                return split
        # A root called `valid` or `valid/labels` is a split; one called `test_project` is not.
        name = name_of(root) if last.casefold() in ("labels", "annotations") else last
        return _SPLIT_WORDS.get(name.casefold().rstrip("0123456789"))

    def holds(self, path: str) -> bool:
        return is_within(path, self.root)

    def nearest(self, folder: str, wanted: Callable[[str], object]) -> list[str]:
        """The wanted files in `folder`, or else in the nearest folder above it that has any."""
        beyond = 0
        while beyond < LEVELS_UP:
            if found := [path for path in listing(folder) if wanted(path)]:
                return found
            folder = folder_of(folder)
            beyond += not self.holds(folder)
        return []


@lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """`instances_val2017.json` names `val`; `train_test_split` and `latest` name nothing."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = {_SPLIT_WORDS[word] for word in map(str.lower, words) if word in _SPLIT_WORDS}
    if splits == {"train", "val"}:
        return "train"
    return splits.pop() if len(splits) == 1 else None


def walk(root: str) -> Iterator[str]:
    """Every visible file below `root`, sorted. Links are followed, but never in a circle."""
    pending = [(root, frozenset[str]())]
    while pending:
        folder, above = pending.pop()
        real = os.path.realpath(folder)
        if real not in above:
            files, folders = scan_folder(folder)
            yield from files
            pending += [(child, above | {real}) for child in reversed(folders)]


def listing(folder: str) -> list[str]:
    return scan_folder(folder)[0]


def scan_folder(folder: str) -> tuple[list[str], list[str]]:
    """A folder's visible files and folders. Pipes and devices, which would hang, are neither."""
    files, folders = [], []
    prefix = folder.rstrip("/") + "/"
    # Labels whose images lie where they cannot be seen are reported as having none.
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in _CLUTTER:
                continue
            try:
                if entry.is_file():
                    files.append(prefix + entry.name)
                elif entry.is_dir():
                    folders.append(prefix + entry.name)
            except OSError:
                continue
    return sorted(files), sorted(folders)


def by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    folders = defaultdict(list)
    for path in paths:
        folders[folder_of(path)].append(path)
    return dict(folders)


def only_images(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if suffix_of(path) in IMAGE_SUFFIXES]


def absolute(path: str | os.PathLike[str]) -> str:
    return posixpath.normpath(Path(os.path.expanduser(path)).absolute().as_posix())  # noqa: PTH111


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def folder_of(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def stem_of(path: str) -> str:
    name = name_of(path)
    return name.rpartition(".")[0] or name


def suffix_of(path: str) -> str:
    return path[path.rfind(".") :].lower()
