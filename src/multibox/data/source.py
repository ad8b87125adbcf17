"""Opening a data set: find its format, read it, and check it."""

import gc
import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from multibox.data.assemble import assemble
from multibox.data.dataset import Dataset, counted
from multibox.data.draft import Copy, Draft, Request
from multibox.data.files import FileFault
from multibox.data.finder import MASKS, Finder, image_key
from multibox.data.formats import coco, cvat, lmdb, table, voc, yolo
from multibox.data.formats.yolo_layout import is_config
from multibox.data.names import read_names
from multibox.data.tree import LEVELS_UP, Tree, absolute, by_folder, folder_of, is_within, name_of
from multibox.errors import ConfigError, DatasetError
from multibox.settings import Settings, require

_FORMATS = (voc, coco, yolo, cvat, table, lmdb)
"""In order of preference, where a folder holds its labels more than once."""


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Readers make millions of objects and no cycles, so looking for cycles only costs time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@dataclass(frozen=True)
class DataSource(Settings):
    """Where a data set is. Several paths are joined by class name."""

    paths: tuple[str, ...]
    """Each a folder, or an annotation file or label folder inside one."""
    validation: tuple[str, ...] = ()
    """If given, these are the val split, and all of `paths` is training data."""
    names: str | None = None
    """A label map or a names file, in place of any that lies with the data."""

    def __post_init__(self) -> None:
        require(self.paths, "Give at least one data set.")
        require(not isinstance(self.paths, str), "paths must be a list, even of one data set.")

    @_collector_paused()
    def open(self) -> Dataset:
        draft = Draft()
        if self.names:
            read_names(self.names)  # A bad file is refused even by a format that has no use for it.
        split = "train" if self.validation else None
        formats = [self._read(path, draft, split) for path in self.paths]
        formats += [self._read(path, draft, "val") for path in self.validation]
        if not self.validation:
            voc.join_years(draft)
        source = ", ".join(map(str, (*self.paths, *self.validation)))
        return assemble(draft, format="+".join(dict.fromkeys(formats)), source=source)

    def _read(self, path: str, draft: Draft, split: str | None) -> str:
        tree = Tree(path)
        copy = _choose_copy(tree, draft)
        request = Request(tree, Finder(tree), draft, self.names and os.fspath(self.names))
        start = len(draft.entries)
        copy.read(request)
        for entry in draft.entries[start:]:
            entry.split = split or entry.split
        if not tree.file and copy.format != "lmdb":
            _report_unlabelled(request, start)
        return copy.format


Data: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | DataSource


def open_dataset(*paths: str | os.PathLike[str]) -> Dataset:
    """Read one data set, or several joined by class name."""
    return as_source(paths).open()


def as_source(data: Data) -> DataSource:
    if isinstance(data, DataSource):
        return data
    paths = [data] if isinstance(data, str | os.PathLike) else data
    return DataSource(tuple(os.fspath(path) for path in paths))


def require_outside(folder: Path, source: DataSource, dataset: Dataset) -> None:
    """Refuse an output folder that is part of the data set, or is a file."""
    images = {
        folder_of(image.location.path)
        for split in dataset.splits.values()
        for image in split.images
    }
    target = folder.resolve()
    given = [absolute(path) for path in (*source.paths, *source.validation)]
    for part in (*given, *_roots(given, images), *sorted(images)):
        if target.is_relative_to(Path(part).resolve()):
            raise ConfigError(f"{folder} is inside the data set ({part}). Choose a folder outside.")
    if folder.exists() and not folder.is_dir():
        raise ConfigError(f"{folder} is a file. Name a folder.")


def _roots(given: list[str], image_folders: set[str]) -> Iterator[str]:
    """Where only labels were named, the folder that holds them and the images is the data set."""
    for path in map(Path, given):
        for root in (path, *path.parents[: LEVELS_UP + 1]):
            if any(is_within(folder, root.as_posix()) for folder in image_folders):
                # Labels may as well lie in a project's folder, which is nobody's data set.
                is_project = any(own.is_relative_to(root) for own in (Path.home(), Path.cwd()))
                if not is_project and not (path.is_file() and root == path.parent):
                    yield root.as_posix()
                break


def _choose_copy(tree: Tree, draft: Draft) -> Copy:
    copies = [copy for module in _FORMATS if (copy := module.find(tree))]
    if not copies:
        for path in tree.labels(".json", ".xml", ".csv", ".tsv"):
            if not Path(path).stat().st_size:
                raise FileFault(
                    path, "It is empty, and no other labels were found. Export it again."
                )
        raise DatasetError(
            f"{tree.given}: no labels were recognised. Give a folder or an annotation file in one "
            "of these formats: VOC XML, COCO JSON, YOLO text, CVAT XML, CSV with a header such as "
            "filename,class,xmin,ymin,xmax,ymax, or Caffe LMDB. Unpack an archive first."
        )

    # A data.yaml with no label files near it is followed only if there is nothing else.
    copies = [copy for copy in copies if copy.files] or copies

    def shortfall(copy: Copy) -> float:
        """A few stray files of one format must not hide a whole set in another."""
        return max(0, len(tree.images) / 2 - len(copy.files)) if copy.file_per_image else 0

    chosen = min(copies, key=shortfall) if len(copies) > 1 else copies[0]
    for copy in copies:
        for place in _places(copy, tree) if copy is not chosen else ():
            draft.report(
                place,
                "second copy of labels",
                f"These {copy.format} labels are not used; the {chosen.format} labels in "
                f"{_places(chosen, tree)[0]} are. To use these, give this path as the data.",
            )
    return chosen


def _places(copy: Copy, tree: Tree) -> list[str]:
    """The paths by which a user can choose this copy."""
    folders = list(by_folder(copy.files))
    common = posixpath.commonpath(folders)
    if common != tree.root and (copy.file_per_image or len(copy.files) > 1):
        return [common]
    if not copy.file_per_image:
        return list(copy.files)
    configs = [*filter(is_config, tree.files)] if copy.format == "yolo" else []
    return configs[:1] or folders


def _report_unlabelled(request: Request, start: int) -> None:
    draft = request.draft
    claimed = {entry.location.path for entry in draft.entries[start:] if entry.location}
    in_use = set(map(folder_of, claimed))
    rest = (
        path
        for path in request.finder.images
        if path not in claimed and image_key(path) not in draft.excused
    )
    for folder, paths in by_folder(rest).items():
        if folder in in_use or (request.tree.holds(folder) and not MASKS.search(name_of(folder))):
            draft.report(
                paths[0] if len(paths) == 1 else folder,
                "unlabelled images",
                f"Left out for want of labels: {counted(len(paths), 'image')}, such as "
                f"{name_of(paths[0])}. To use one as background, label it as having no objects.",
            )
