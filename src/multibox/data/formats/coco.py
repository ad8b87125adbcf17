"""COCO: one JSON file per split, under any name."""

import codecs
import re
from contextlib import suppress
from functools import partial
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
_NUMBER = re.compile(r"-?\d{1,18}")
# Annotations become columns a few at a time, while they are in the processor's cache.
_CHUNK = 2048

_Id = int | str


# Fields that are not named here, such as the masks that fill most of a file, are never built.
class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str = ""
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None


class _Box(msgspec.Struct, array_like=True, gc=False):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    angle: float | None = None


_NO_BOX = _Box()


class _Attributes(msgspec.Struct, gc=False):
    difficult: Any = False


class _Annotation(msgspec.Struct, gc=False):
    image_id: _Id
    category_id: _Id | None = None
    bbox: _Box | None = None
    area: float | None = None
    iscrowd: bool | float | None = False
    ignore: bool | float | None = False
    difficult: bool | float | None = False
    attributes: _Attributes | list[Any] | None = None
    score: float | None = None


class _Category(msgspec.Struct, gc=False):
    id: _Id
    name: str | int | None = None
    supercategory: str | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] | None = None
    categories: list[_Category] = []


class _Ids(dict[Any, int]):
    """Takes 7 and "7" for the same id, as files mix them. An unknown id gives −1."""

    def __missing__(self, id: _Id | None) -> int:
        is_number = isinstance(id, str) and _NUMBER.fullmatch(id)
        self[id] = self.get(int(str(id)) if is_number else str(id), -1)
        return self[id]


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

    entry_of: dict[_Id, int] = {}
    for image in content.images:
        size = None if image.width is None or image.height is None else (image.width, image.height)
        entry = Entry(path, image.file_name or image.coco_url or "", split, size, id=image.id)
        index = entry_of.setdefault(image.id, len(draft.entries))
        if index == len(draft.entries):
            draft.add(entry)
        elif (first := draft.entries[index].reference) != entry.reference:
            raise FileFault(
                path,
                f"{first!r} and {entry.reference!r} share the id {image.id}, so their boxes "
                "cannot be told apart. Give each image an id of its own.",
            )

    names = _category_names(path, content.categories)
    ids = {name: int(id) for id, name in names.items() if _NUMBER.fullmatch(id)}
    if len(ids) == len(set(names.values())):
        draft.declare(sorted(ids, key=ids.__getitem__), ids)
    else:
        draft.declare(names.values())
    names = names or {str(a.category_id): str(a.category_id) for a in annotations}
    label_of = {id: draft.label(name) for id, name in names.items()}
    _add_boxes(path, annotations, _Ids(entry_of), _Ids(label_of), draft)
    parents = {
        to_name(c.supercategory or "") for c in content.categories if c.supercategory != c.name
    }
    return parents & set(names.values())


def _decode(path: str) -> _File:
    content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise not_utf8(path)
    decode = msgspec.json.Decoder(_File, strict=False).decode
    try:
        with suppress(msgspec.DecodeError):
            return decode(content)
        # Python's own json module writes these, though JSON has no such numbers.
        return decode(re.sub(rb"(NaN|-?Infinity)(?=\s*[\],}])", b"null", content))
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
        given = "" if category.name is None else to_name(str(category.name))
        name = given or to_name(f"class {category.id}")
        if (first := names.setdefault(str(category.id), name)) != name:
            cause = f"The categories {first!r} and {name!r} share the id {category.id}."
            raise FileFault(path, f"{cause} Give each an id of its own.")
    return names


def _add_boxes(
    path: str,
    annotations: list[_Annotation],
    entry_of: _Ids,
    label_of: _Ids,
    draft: Draft,
) -> None:
    orphans = []
    for start in range(0, len(annotations), _CHUNK):
        chunk = annotations[start : start + _CHUNK]
        rows = _columns(chunk, entry_of, label_of)
        faulty = (rows["entry"] < 0) | (rows["label"] < 0)
        for index in np.flatnonzero(faulty).tolist():
            if rows["entry"][index] < 0:
                orphans.append(chunk[index].image_id)
            else:
                fault = f"has the category_id {chunk[index].category_id!r}, which is not listed"
                draft.drop_box(int(rows["entry"][index]), fault)
        draft.add_rows(rows[~faulty] if faulty.any() else rows)
    if orphans:
        draft.report(
            path,
            "box without an image",
            f"Dropped because their image_id, such as {orphans[0]!r}, is not among the images: "
            f"{counted(len(orphans), 'box')}.",
        )


def _columns(chunk: list[_Annotation], entry_of: _Ids, label_of: _Ids) -> np.ndarray:
    """NumPy turns None into NaN, which `repair` reports."""
    rows = np.zeros(len(chunk), ROW)
    rows["entry"] = [entry_of[a.image_id] for a in chunk]
    rows["label"] = [label_of[a.category_id] for a in chunk]
    boxes = [a.bbox if a.bbox and not a.bbox.angle else _NO_BOX for a in chunk]
    corners = rows["box"].T
    corners[0], corners[1] = [box.x for box in boxes], [box.y for box in boxes]
    corners[2], corners[3] = [box.width for box in boxes], [box.height for box in boxes]
    with np.errstate(over="ignore", invalid="ignore"):
        corners[2:] += corners[:2]
    rows["area"] = [a.area for a in chunk]
    rows["crowd"][[n for n, a in enumerate(chunk) if a.iscrowd]] = 1
    flagged = [n for n, a in enumerate(chunk) if a.difficult or a.ignore or a.attributes]
    rows["difficult"][flagged] = [_is_difficult(chunk[n]) for n in flagged]
    return rows


def _is_difficult(annotation: _Annotation) -> bool:
    from_cvat = to_flag(getattr(annotation.attributes, "difficult", False))
    return bool(annotation.difficult or annotation.ignore or from_cvat)
