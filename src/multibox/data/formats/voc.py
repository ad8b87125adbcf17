"""Pascal VOC: one XML file per image, and perhaps lists of splits in `ImageSets`."""

import re
from collections import defaultdict
from functools import partial
from xml.etree.ElementTree import Element

from multibox.data.dataset import counted
from multibox.data.draft import Copy, Draft, Entry, Request
from multibox.data.files import (
    MAX_FILE_BYTES,
    FileFault,
    peek,
    read_lines,
    read_xml,
    to_flag,
    to_number,
    to_size,
)
from multibox.data.finder import Wanted, image_key
from multibox.data.names import is_names_file, read_names
from multibox.data.tree import (
    Tree,
    by_folder,
    folder_of,
    listing,
    name_of,
    scan_folder,
    split_named,
    stem_of,
    suffix_of,
    walk,
)
from multibox.errors import DatasetError

CORNERS = ("xmin", "ymin", "xmax", "ymax")

_Listed = dict[str, tuple[str, str, set[str]]]
"""By image key: the name as listed, a list that has it, and its splits."""


def find(tree: Tree) -> Copy | None:
    files = tree.labels(".xml")
    if tree.file and (root := re.fullmatch(r"(?i)(.*)/ImageSets/(Main/)?[^/]+\.txt", tree.file)):
        files = [path for path in walk(root[1]) if suffix_of(path) == ".xml"]
    folders = {
        folder: paths
        for folder, paths in by_folder(files).items()
        if any(re.search(rb"(?i)<annotation[\s>]", peek(path)) for path in paths[:20])
    }
    files = [path for paths in folders.values() for path in paths]
    return Copy("voc", files, partial(_read, folders), file_per_image=True) if files else None


def join_years(draft: Draft) -> None:
    """VOC07+12 is every year's trainval against test, so `val` is training data there."""
    years = defaultdict(list)
    for entry in draft.entries:
        if entry.split != "train" and (year := re.search(r"/VOC20\d\d/", entry.label_file)):
            years[year[0]].append(entry)
    entries = [entry for members in years.values() for entry in members]
    if len(years) > 1 and any(entry.split == "test" for entry in entries):
        for entry in entries:
            entry.split = "train" if entry.split == "val" else entry.split


def _read(folders: dict[str, list[str]], request: Request) -> None:
    tree, finder, draft, names = request
    start, stated_names, homes = len(draft.entries), {}, defaultdict(dict)
    for folder, files in folders.items():
        homes[tuple(_split_lists(tree, folder))][folder] = files
        for path in [names] if names else _names_files(tree, folder):
            try:
                draft.declare(read_names(path))
            except DatasetError as error:  # The XML files name their classes, so it is not needed.
                cause = str(error).removeprefix(path).lstrip(":, ")
                draft.report(path, "unreadable class list", f"It is not used. {cause}")
    for lists, members in homes.items():
        listed = _read_lists(lists, draft)
        for folder, files in members.items():
            unlisted = []
            for path in files:
                splits: set[str] | set[str | None] = {tree.split_of(folder)}
                if listed:
                    splits = listed.get(image_key(stem_of(path)), ("", "", set[str]()))[2]
                if not splits:
                    unlisted.append(path)
                for split in sorted(splits, key=str):
                    if (stated := _read_file(path, split, draft)) is not None:
                        stated_names[len(draft.entries) - 1] = stated
            _report_unlisted(unlisted, request)
        labelled = {image_key(stem_of(path)) for files in members.values() for path in files}
        _add_listed_without_labels([v for k, v in listed.items() if k not in labelled], request)

    # A file's own name is the convention; the name inside it is often stale, so it comes second.
    entries = {index: draft.entries[index] for index in stated_names if index >= start}
    found = finder.find([Wanted(e.label_file, e.reference, True) for e in entries.values()])
    lost = [index for index, image in zip(entries, found, strict=True) if image is None]
    second = finder.find([Wanted(entries[i].label_file, stated_names[i], True) for i in lost])
    retried = dict(zip(lost, second, strict=True))
    for (index, entry), image in zip(entries.items(), found, strict=True):
        fallback = retried.get(index)
        draft.place(entry, image or (fallback and fallback._replace(doubtful=True)))


def _read_file(path: str, split: str | None, draft: Draft) -> str | None:
    """Add one image and its objects. Returns the file name that the XML states."""
    try:
        root = read_xml(path, MAX_FILE_BYTES)
        if _tag(root) != "annotation":
            raise FileFault(path, "It is not a VOC <annotation>.")
    except FileFault as fault:
        draft.report(path, "unreadable labels", f"{fault.cause} Its image is left out.")
        draft.excused.add(image_key(stem_of(path)))
        return None
    top = _texts(root)
    size = next((_texts(child) for child in root if _tag(child) == "size"), {})
    stated = top.get("filename", "").strip()
    reference = stated if image_key(stated) == image_key(stem_of(path)) else stem_of(path)
    stated_size = to_size(size.get("width"), size.get("height"))
    entry = draft.add(Entry(path, reference, split, stated_size, own_file=True))
    for element in root:
        if _tag(element) != "object":
            continue
        fields = _texts(element)
        # Only a direct child is the object's own: a <part> holds a <bndbox> too.
        corners = next((_texts(child) for child in element if _tag(child) == "bndbox"), None)
        if corners is None:
            draft.drop_box(entry, "has no <bndbox>")
            continue
        draft.add_box(
            entry,
            fields.get("name", ""),
            [to_number(corners.get(corner)) for corner in CORNERS],
            difficult=to_flag(fields.get("difficult")),
            crowd=to_flag(fields.get("iscrowd")),
        )
    return stated


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _texts(element: Element) -> dict[str, str]:
    return {_tag(child): child.text or "" for child in element}


def _names_files(tree: Tree, folder: str) -> list[str]:
    """A list beside the labels or just above them; further up it may be another set's."""
    found = tree.nearest(folder, is_names_file)
    return [path for path in found if tree.holds(path) or folder_of(path) == folder_of(folder)][:1]


def _split_lists(tree: Tree, folder: str) -> list[str]:
    if tree.file:
        return [tree.file] if suffix_of(tree.file) == ".txt" else []
    home = folder_of(folder)
    while True:
        for sets in scan_folder(home)[1]:
            if name_of(sets).casefold() == "imagesets":
                main = [path for path in scan_folder(sets)[1] if name_of(path).casefold() == "main"]
                return [path for path in listing([*main, sets][0]) if suffix_of(path) == ".txt"]
        if home == tree.root or not tree.holds(home):
            break
        home = folder_of(home)
    beside = listing(tree.root)
    return [p for p in beside if re.fullmatch(r"(?i)(train|val|test)[a-z]*\.txt", name_of(p))]


def _read_lists(lists: tuple[str, ...], draft: Draft) -> _Listed:
    listed: _Listed = {}
    # Lists such as `trainval` and `default` only add what no list of one split has.
    is_broad = {
        p: not split_named(name_of(p)) or bool(re.search("(?i)train.?val", name_of(p)))
        for p in lists
    }
    for path in sorted(lists, key=is_broad.__getitem__):
        # One class's list, such as `dog_train.txt`, has a flag after every image.
        flagged = "_" in name_of(path) and re.match(rb"\s*\S+\s+(-1|0|1)\s*\n", peek(path) + b"\n")
        if flagged and len(lists) > 1:
            continue
        split = split_named(name_of(path)) or "train"
        for _, line in read_lines(path):
            # Caffe's lists follow each image with its XML file.
            name = line.split()[0] if flagged else re.sub(r"(?i)\s+\S+\.xml$", "", line)
            name = name.replace("\\", "/").removesuffix(".xml")
            splits = listed.setdefault(image_key(name), (name, path, set()))[2]
            if not (splits and is_broad[path]):
                splits.add(split)
    return listed


def _report_unlisted(paths: list[str], request: Request) -> None:
    request.draft.excused.update(image_key(stem_of(path)) for path in paths)
    if paths and not request.tree.file:
        request.draft.report(
            paths[0] if len(paths) == 1 else folder_of(paths[0]),
            "in no split",
            f"Left out because no list of a split names them: {counted(len(paths), 'XML file')}, "
            f"such as {name_of(paths[0])}. Add them to a list to use them.",
        )


def _add_listed_without_labels(rest: list[tuple[str, str, set[str]]], request: Request) -> None:
    """Someone chose these images for a split, and labelImg saves no file for an empty one."""
    draft = request.draft
    found = request.finder.find([Wanted(path, name) for name, path, _ in rest])
    for (name, path, splits), image in zip(rest, found, strict=True):
        if image is None:
            draft.report(path, "missing image", f"It lists {name!r}, which has no image or XML.")
            continue
        message = f"{name_of(path)} lists it, but it has no XML, so it counts as background."
        draft.report(image.path, "image without a label file", message)
        for split in sorted(splits):
            draft.place(draft.entries[draft.add(Entry(path, name, split))], image)
