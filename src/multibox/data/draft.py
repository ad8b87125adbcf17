"""What the annotation files say, before any image is opened or any box is judged."""

import math
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from multibox.data.dataset import Problem
from multibox.data.files import to_name
from multibox.data.finder import Finder, Found, Wanted
from multibox.data.samples import Location
from multibox.data.tree import Tree

ROW = np.dtype(
    [
        ("entry", np.float64),
        ("label", np.float64),
        ("box", np.float64, 4),
        ("difficult", np.float64),
        ("crowd", np.float64),
        ("area", np.float64),
        ("line", np.float64),
    ]
)
"""A box as saved. All floats, so that readers can append to one flat array."""


@dataclass(slots=True)
class Entry:
    """One file's labels for one image, in one split."""

    label_file: str
    reference: str
    """The image, as that file names it."""
    split: str | None
    size: tuple[float, float] | None = None
    """The width and height that the file states."""
    relative: bool = False
    """Its boxes are fractions of the image, not pixels."""
    own_file: bool = False
    """The label file is this image's alone, and is named after it."""
    id: int | str | None = None
    location: Location | None = None
    doubtful: bool = False
    """The image may not be the one meant."""
    damaged: bool = False
    """It has an object that could not be read, so it is no background image."""


@dataclass
class Draft:
    """Several sets may be read into one draft, which joins their classes by name."""

    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    """Every class name met, with the number that stands for it in `rows`."""
    declared: dict[str, int | None] = field(default_factory=dict)
    """The classes that the files list, in order, with their ids."""
    excused: set[str] = field(default_factory=set)
    """Keys of images whose absence from the entries has been explained."""
    _values: array = field(default_factory=lambda: array("d"))

    @property
    def rows(self) -> np.ndarray:
        return np.frombuffer(self._values, ROW)

    def add(self, entry: Entry) -> int:
        self.entries.append(entry)
        return len(self.entries) - 1

    def add_box(
        self,
        entry: int,
        name: str,
        box: Iterable[float],
        *,
        difficult: bool = False,
        crowd: bool = False,
        line: int = 0,
    ) -> None:
        """Add an xyxy box to the entry with this index."""
        if (label := self.labels.get(name)) is None:
            if not to_name(name):
                return self.drop_box(entry, "has no class name", line=line)
            label = self.label(name)
        self._values.extend((entry, label, *box, difficult, crowd, math.nan, line))

    def add_rows(self, rows: np.ndarray) -> None:
        self._values.frombytes(rows.view(np.uint8).data)

    def drop_box(self, entry: int, fault: str, *, line: int = 0) -> None:
        owner = self.entries[entry]
        owner.damaged = True
        message = f"{box_place(owner, line)} {fault}, so it is dropped."
        self.report(owner.label_file, "unreadable box", message)

    def label(self, name: str) -> int:
        return self.labels.setdefault(to_name(name), len(self.labels))

    def declare(self, names: Iterable[str], ids: Mapping[str, int] | None = None) -> None:
        for name in names:
            self.label(name)
            self.declared.setdefault(to_name(name), ids[name] if ids else None)

    def report(self, file: str, kind: str, message: str) -> None:
        self.problems.append(Problem(file, message, kind))

    def locate(self, finder: Finder, entries: Sequence[Entry]) -> None:
        """Find these entries' images."""
        wanted = [Wanted(entry.label_file, entry.reference, entry.own_file) for entry in entries]
        for entry, found in zip(entries, finder.find(wanted), strict=True):
            self.place(entry, found)

    def place(self, entry: Entry, found: Found | None) -> None:
        if found is None:
            message = f"Its image {entry.reference!r} was not found, so its labels are left out."
            return self.report(entry.label_file, "missing image", message)
        entry.location, entry.doubtful = Location(found.path), found.doubtful
        if found.rival:
            self.report(
                entry.label_file,
                "ambiguous image",
                f"{entry.reference!r} could be {found.path} or {found.rival}. The first is used; "
                "move or rename the one that is not meant.",
            )


class Request(NamedTuple):
    """What a reader is given."""

    tree: Tree
    finder: Finder
    draft: Draft
    names: str | None
    """The user's own choice of names file."""


class Copy(NamedTuple):
    """One format's labels in a tree. A folder may hold the same labels in several."""

    format: str
    files: Sequence[str]
    read: Callable[[Request], None]
    file_per_image: bool = False


def box_place(entry: Entry, line: float) -> str:
    """Where in its label file a box is, to start a sentence with."""
    return f"The box on line {line:.0f}" if line else f"A box of {entry.reference}"
