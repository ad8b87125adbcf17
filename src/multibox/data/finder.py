"""Which file a label means, when it may name a path on another computer, or only a stem."""

import operator
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from multibox.data.images import IMAGE_SUFFIXES
from multibox.data.tree import (
    LEVELS_UP,
    Tree,
    folder_of,
    is_within,
    name_of,
    only_images,
    scan_folder,
    split_named,
    stem_of,
    suffix_of,
    walk,
)

MASKS = re.compile(r"mask|segment|panoptic|depth|visuali|preview|thumb", re.IGNORECASE)
_PICTURES = re.compile(r"image|img|jpe?g|png|photo|pic|frame", re.IGNORECASE)
_LIKELY = re.compile(
    rf"([a-z]+[ _-]?)?({_PICTURES.pattern})[a-z]*([ _-]?[a-z0-9]+)?|(train|val|test)[a-z]*\d*",
    re.IGNORECASE,
)


class Wanted(NamedTuple):
    label_file: str
    reference: str
    """The image as the labels name it."""
    by_stem: bool = False
    """The name is the label file's own, so the image cannot be in another split's folder."""


class Found(NamedTuple):
    path: str
    doubtful: bool = False
    """Its folder is not the one that the labels suggest, so a better claim to it wins."""
    rival: str | None = None
    """Another image that fits just as well."""


class Finder:
    """Looks under the tree's root or, if no image is there, in the nearest place above it."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._elsewhere: list[str] = []
        self._index: _Index | None = None

    @property
    def images(self) -> list[str]:
        """Every image of the place where the wanted ones turned out to be."""
        return self._index.images if self._index else []

    def include(self, paths: list[str]) -> None:
        """Count these files as lying under the root."""
        if paths:
            self._elsewhere, self._index = only_images(paths), None

    def find(self, wanted: Sequence[Wanted]) -> list[Found | None]:
        found: list[Found | None] = [None] * len(wanted)
        for index in [self._index] if self._index else map(_Index, self._widening(wanted)):
            found = [index.find(one) for one in wanted]
            if any(found):
                self._index = index
                break
        return [
            image if image and not image.doubtful else _as_written(one) or image
            for one, image in zip(wanted, found, strict=True)
        ]

    def _widening(self, wanted: Sequence[Wanted]) -> Iterator[list[str]]:
        """Above the root lie other people's folders, so only likely ones are entered."""
        if not wanted:
            return
        inner = self._tree.root
        yield list(dict.fromkeys(self._tree.images + self._elsewhere))
        for _ in range(LEVELS_UP):
            files, folders = scan_folder(folder_of(inner))
            for folder in folders:
                if folder != inner and _LIKELY.fullmatch(name_of(folder)):
                    files += walk(folder)
            inner = folder_of(inner)
            yield only_images(files)


class _Index:
    def __init__(self, images: list[str]) -> None:
        self.images = images
        self._paths = set(images)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for path in images:
            self._by_stem[image_key(path)].append(path)

    def find(self, wanted: Wanted) -> Found | None:
        label_file, reference, by_stem = wanted
        reference = reference.replace("\\", "/")
        candidates = self._by_stem.get(image_key(reference))
        if not candidates:
            return None
        labels = folder_of(label_file) if by_stem else label_file
        named, _, name = reference.rpartition("/")
        path, rival = candidates[0], None
        if len(candidates) > 1:
            home = folder_of(label_file)
            if (by_stem or named) and (usual := self._in_usual_place(home, reference)):
                return Found(usual)

            def merit(path: str) -> tuple[object, ...]:
                fit = _fit(labels, named, folder_of(path))
                is_named = name in (name_of(path), stem_of(path))
                return fit.not_mask, fit.named_folders, is_named, fit

            path, second, *_ = sorted(candidates, key=merit, reverse=True)
            rival = second if merit(second) == merit(path) else None
        fit = _fit(labels, named, folder_of(path))
        if by_stem and fit.split < 0:
            return None
        return Found(path, fit.split < 0 or bool(named and not fit.named_folders), rival)

    def _in_usual_place(self, home: str, reference: str) -> str | None:
        """Ranking every candidate would be slow where a thousand folders repeat their names."""
        for twin in _usual_folders(home):
            for suffix in ("", ".jpg", ".png", ".jpeg"):
                if (path := f"{twin}/{reference}{suffix}") in self._paths:
                    return path
        return None


@lru_cache(maxsize=256)
def _usual_folders(labels: str) -> tuple[str, ...]:
    twins = (("/labels", "/images"), ("/Annotations", "/JPEGImages"), ("/annotations", "/images"))
    return labels, *(new.join(labels.rsplit(old, 1)) for old, new in twins if old in labels)


class _Fit(NamedTuple):
    """How well a folder suits a label's image. Larger is better, and earlier fields count more."""

    not_mask: bool
    named_folders: int
    """Trailing folders shared with the path that the label gives."""
    split: int
    """1 if both name the same split, −1 if they name different ones."""
    nearness: int
    shared_words: int
    holds_pictures: bool


@lru_cache(maxsize=1 << 16)
def _fit(labels: str, named: str, folder: str) -> _Fit:
    label_parts, parts = labels.split("/"), folder.split("/")
    nearness = _shared_start(label_parts, parts)
    label_rest, rest = "/".join(label_parts[nearness:]), "/".join(parts[nearness:])
    trailing = [path.casefold().split("/")[::-1] for path in (named, folder)]
    splits = split_named(label_rest), split_named(rest)
    words = [set(re.findall(r"[^\W_]+", text.casefold())) for text in (label_rest, rest)]
    return _Fit(
        not_mask=not MASKS.search(parts[-1]) or is_within(labels, folder),
        named_folders=_shared_start(*trailing),
        split=0 if None in splits else 1 if splits[0] == splits[1] else -1,
        nearness=nearness,
        shared_words=len(words[0] & words[1]),
        holds_pictures=bool(_PICTURES.search(rest)),
    )


def _shared_start(first: list[str], second: list[str]) -> int:
    return len(list(takewhile(bool, map(operator.eq, first, second))))


def image_key(path: str) -> str:
    """A name without what differs between systems and tools: suffix, case and accents' coding."""
    name = unicodedata.normalize("NFC", path.rpartition("/")[2]).strip().casefold()
    # Every suffix goes, since the labels of `a.png.jpg` are in `a.png.txt`.
    while name[(dot := name.rfind(".")) :] in IMAGE_SUFFIXES:
        name = name[:dot]
    return name


def _as_written(wanted: Wanted) -> Found | None:
    """The image at the very path that the labels give, however far from them."""
    reference = wanted.reference.replace("\\", "/")
    path = posixpath.normpath(posixpath.join(folder_of(wanted.label_file), reference))
    is_image = "/" in reference and suffix_of(path) in IMAGE_SUFFIXES
    return Found(path) if is_image and os.path.isfile(path) else None  # noqa: PTH113
