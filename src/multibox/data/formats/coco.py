"""COCO: one JSON file per split, under any name."""

import codecs
import math
import re
from collections.abc import Iterable
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from multibox.data.dataset import counted
from multibox.data.draft import ROW, Copy, Draft, Entry, Request
from multibox.data.files import FileFault, not_utf8, peek, read_bytes, to_flag, to_name
from multibox.data.tree import Tree, folder_of, name_of, split_named

_OTHER_TASKS = re.compile(
    r"(captions|person_keypoints|stuff|panoptic|image_info|densepose)_.*"
    r"|(coco_)?(dets|detections|predictions|results)\.json"
)
_NO_BOX = (math.nan,) * 4

_Id = int | str
_Box = tuple[float | None, ...]


# Fields that are not named here, such as the masks that fill most of a file, are never built.
class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str = ""
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None


class _Attributes(msgspec.Struct, gc=False):
    difficult: Any = False


class _Annotation(msgspec.Struct, gc=False):
    image_id: _Id
    category_id: _Id | None = None
    bbox: _Box | None = None
    area: float | None = None
    iscrowd: bool | None = False
    ignore: bool | None = False
    difficult: bool | None = False
    attributes: _Attributes | list[Any] | None = None
    score: float | None = None


class _Category(msgspec.Struct, gc=False):
    id: _Id
    name: str | int = ""
    supercategory: str | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] | None = None
    categories: list[_Category] = []


def find(tree: Tree) -> Copy | None:
    candidates = tree.labels(".json")
    keys = re.compile(rb'"(images|annotations|categories)"\s*:\s*\[')
    files = [path for path in candidates if tree.file or keys.search(peek(path, 1 << 16))]
    files = [path for path in files if not _OTHER_TASKS.fullmatch(name_of(path))] or files
    # What looks like a split's file, but is not even the start of one, must not pass unnoticed.
    folders, names = set(map(folder_of, files)), set(map(name_of, files))
    strays = [
        path
        for path in sorted(set(candidates) - set(files))
        if name_of(path) in names or (folder_of(path) in folders and split_named(name_of(path)))
        if not _OTHER_TASKS.fullmatch(name_of(path))
    ]
    return Copy("coco", files, partial(_read, files, strays)) if files else None


def _read(files: list[str], strays: list[str], request: Request) -> None:
    tree, finder, draft, _ = request
    for path in strays:
        draft.report(path, "unreadable labels", "It is not a COCO file, so it is not used.")
    parents: set[str] = set()
    for path in sorted(files, key=lambda path: tree.split_of(path) != "train"):
        start = len(draft.entries)
        parents |= read_file(path, tree.split_of(path), draft, is_alone=len(files) == 1)
        entries = draft.entries[start:]
        draft.locate(finder, entries)
        for entry in entries:
            if entry.location and not entry.split:
                entry.split = tree.split_of(folder_of(entry.location.path))
    used = set(np.unique(draft.rows["label"]).tolist()) if parents else set()
    for name in sorted(parents):
        if draft.labels[name] not in used:
            del draft.declared[name]
            message = f"The category {name!r} is only the others' parent, so it is not a class."
            draft.report(files[0], "unused parent category", message)


def read_file(path: str, split: str | None, draft: Draft, *, is_alone: bool = True) -> set[str]:
    """Add a file's images and boxes. Returns the names of categories that are others' parents."""
    content = _decode(path)
    annotations = content.annotations or []
    if not is_alone and (content.annotations is None or _are_detections(annotations)):
        draft.report(path, "not labels", "It holds detections or no labels, so it is not used.")
        return set()

    entry_of: dict[str, int] = {}
    for image in content.images:
        size = None if image.width is None or image.height is None else (image.width, image.height)
        entry = Entry(path, image.file_name or image.coco_url or "", split, size, id=image.id)
        index = entry_of.setdefault(str(image.id), len(draft.entries))
        if index == len(draft.entries):
            draft.add(entry)
        elif (first := draft.entries[index].reference) != entry.reference:
            raise FileFault(
                path,
                f"{first!r} and {entry.reference!r} share the id {image.id}, so their boxes "
                "cannot be told apart. Give each image an id of its own.",
            )

    names = _category_names(path, content.categories)
    ids = {name: int(id) for id, name in names.items() if re.fullmatch(r"-?\d{1,18}", id)}
    if len(ids) == len(set(names.values())):
        draft.declare(sorted(ids, key=ids.__getitem__), ids)
    else:
        draft.declare(names.values())
    _add_boxes(path, annotations, entry_of, names, draft)
    parents = {
        to_name(c.supercategory or "") for c in content.categories if c.supercategory != c.name
    }
    return parents & set(names.values())


def _decode(path: str) -> _File:
    content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise not_utf8(path)
    if b"NaN" in content or b"Infinity" in content:
        # Python's own json module writes these, though JSON has no such numbers.
        content = re.sub(rb"(?<=[\[,:\s])(NaN|-?Infinity)(?=\s*[\],}])", b"null", content)
    try:
        return msgspec.json.decode(content, type=_File, strict=False)
    except UnicodeDecodeError:
        raise not_utf8(path) from None
    except RecursionError:
        raise FileFault(path, "It is nested too deeply to be a COCO file.") from None
    except msgspec.DecodeError as error:
        fix = "Correct it or export it again."
        raise FileFault(path, f"It is not a valid COCO file ({error}). {fix}") from None


def _are_detections(annotations: list[_Annotation]) -> bool:
    return (
        bool(annotations)
        and all(a.score is not None for a in annotations)
        and any(a.score != 1 for a in annotations)
    )


def _category_names(path: str, categories: list[_Category]) -> dict[str, str]:
    names: dict[str, str] = {}
    for category in categories:
        name = to_name(str(category.name)) or to_name(f"class {category.id}")
        if (first := names.setdefault(str(category.id), name)) != name:
            cause = f"The categories {first!r} and {name!r} share the id {category.id}."
            raise FileFault(path, f"{cause} Give each an id of its own.")
    return names


def _add_boxes(
    path: str,
    annotations: list[_Annotation],
    entry_of: dict[str, int],
    names: dict[str, str],
    draft: Draft,
) -> None:
    def column(values: Iterable[Any], width: int = 1) -> np.ndarray:
        return np.fromiter(values, float, width * len(annotations))

    def looked_up(field: str, table: dict[str, int]) -> np.ndarray:
        ids = list(map(attrgetter(field), annotations))
        by_id = {id: table.get(str(id), -1) for id in set(ids)}
        return column(map(by_id.__getitem__, ids))

    if not names:
        names = {str(a.category_id): str(a.category_id) for a in annotations}
    rows = np.zeros(len(annotations), ROW)
    rows["entry"] = looked_up("image_id", entry_of)
    rows["label"] = looked_up("category_id", {id: draft.label(n) for id, n in names.items()})
    boxes = (a.bbox if a.bbox and len(a.bbox) == 4 else _NO_BOX for a in annotations)
    rows["box"] = column(chain.from_iterable(boxes), 4).reshape(-1, 4)
    with np.errstate(over="ignore", invalid="ignore"):
        rows["box"][:, 2:] += rows["box"][:, :2]
    rows["area"] = column(map(attrgetter("area"), annotations))
    rows["crowd"] = column(a.iscrowd is True for a in annotations)
    rows["difficult"] = column(
        a.difficult
        or a.ignore
        or (isinstance(a.attributes, _Attributes) and to_flag(a.attributes.difficult))
        for a in annotations
    )

    orphans, unnamed = rows["entry"] < 0, rows["label"] < 0
    if orphans.any():
        draft.report(
            path,
            "box without an image",
            f"Dropped because their image_id, such as {annotations[orphans.argmax()].image_id!r}, "
            f"is not among the images: {counted(int(orphans.sum()), 'box')}.",
        )
    for index in np.flatnonzero(unnamed & ~orphans).tolist():
        fault = f"has the category_id {annotations[index].category_id!r}, which is not listed"
        draft.drop_box(int(rows["entry"][index]), fault)
    faulty = orphans | unnamed
    draft.add_rows(rows[~faulty] if faulty.any() else rows)
