"""VOC's lists of splits, such as `ImageSets/Main/train.txt`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from multibox.data.files import peek, read_lines
from multibox.data.finder import image_key
from multibox.data.tree import (
    Tree,
    folder_of,
    listing,
    name_of,
    scan_folder,
    split_named,
    stem_of,
    suffix_of,
)


class Line(NamedTuple):
    list_file: str
    name: str
    split: str


class SplitLists:
    def __init__(self, paths: Iterable[str]) -> None:
        self.lines: dict[str, list[Line]] = {}
        """By the key of the image that they name."""
        paths = sorted(paths, key=_is_broad)
        for path in paths:
            # One class's list, such as `dog_train.txt`, has a flag after every image.
            flagged = "_" in name_of(path) and re.match(
                rb"\s*\S+\s+-?[01]\s*\n", peek(path) + b"\n"
            )
            if flagged and len(paths) > 1:
                continue
            split = split_named(name_of(path)) or "train"
            for _, text in read_lines(path):
                # Caffe's lists follow each image with its XML file.
                name = text.split()[0] if flagged else re.sub(r"(?i)\s\S+\.xml$", "", text).strip()
                name = name.replace("\\", "/").removesuffix(".xml")
                self.lines.setdefault(image_key(name), []).append(Line(path, name, split))

    def splits_of(self, xml: str) -> list[str]:
        lines = self.lines.get(image_key(stem_of(xml)), [])
        if len(lines) > 1:
            # Subfolders may repeat a name, and then the lists give the subfolder too.
            folder = name_of(folder_of(xml))
            lines = [line for line in lines if name_of(folder_of(line.name)) == folder] or lines
        return splits_in(lines)


def splits_in(lines: list[Line]) -> list[str]:
    """Lists such as `trainval` and `default` count only for what no list of one split has."""
    narrow = [line for line in lines if not _is_broad(line.list_file)]
    return sorted({line.split for line in narrow or lines})


def find_lists(tree: Tree, folder: str) -> tuple[str, ...]:
    """The lists that govern a folder of XML files."""
    if tree.file:
        return (tree.file,) if suffix_of(tree.file) == ".txt" else ()
    home = folder_of(folder)
    while True:
        if sets := _subfolder(home, "imagesets"):
            paths = listing(_subfolder(sets, "main") or sets)
            return tuple(path for path in paths if suffix_of(path) == ".txt")
        if home == tree.root or not tree.holds(home):
            break
        home = folder_of(home)
    pattern = re.compile(r"(?i)(train|val|test)[a-z]*\.txt")
    return tuple(path for path in listing(tree.root) if pattern.fullmatch(name_of(path)))


def _subfolder(folder: str, name: str) -> str | None:
    return next((p for p in scan_folder(folder)[1] if name_of(p).casefold() == name), None)


@lru_cache(maxsize=256)
def _is_broad(path: str) -> bool:
    return not split_named(name_of(path)) or bool(re.search("(?i)train.?val", name_of(path)))
