"""YOLO: one text file per image, with a data.yaml or a list of names."""

import difflib
import math
import re
from collections import defaultdict
from functools import cache, partial

from multibox.data.dataset import counted
from multibox.data.draft import Copy, Draft, Entry, Request
from multibox.data.files import MAX_FILE_BYTES, FileFault, peek, read_lines, to_name, to_number
from multibox.data.finder import Found, Wanted, image_key
from multibox.data.formats.yolo_layout import (
    Layout,
    find_descriptions,
    is_config,
    is_image_list,
    read_layout,
)
from multibox.data.names import is_names_file
from multibox.data.tree import Tree, by_folder, folder_of, name_of, stem_of, suffix_of

_ROW = re.compile(rb"(?m)^[^#\n]{1,80}?([ \t,;]+\"?-?[\d.][\d.,eE+-]*\"?){4}")
_NOT_LABELS = re.compile(r"(?i)(readme|licen[cs]e|source|notes|requirements)(\..*)?\.txt")


def find(tree: Tree) -> Copy | None:
    given = tree.file
    whole = given and (is_config(given) or is_names_file(given) or is_image_list(given))
    if given and not whole and suffix_of(given) != ".txt":
        return None
    texts = label_files(tree.files if whole else tree.labels(".txt"), tree)
    has_config = any(map(is_config, tree.labels(".yaml", ".yml", ".data")))
    if not texts and not has_config:
        return None
    return Copy("yolo", texts, partial(_read, texts), file_per_image=True)


def label_files(paths: list[str], tree: Tree) -> list[str]:
    """The text files of each folder that holds rows of boxes, or only the empty files of none."""
    pictured = cache(lambda: set(map(image_key, tree.images)))

    def may_be_labels(path: str) -> bool:
        if is_names_file(path) or _NOT_LABELS.fullmatch(name_of(path)):
            return image_key(stem_of(path)) in pictured()
        return not (re.match(r"(?i)train|val|test", name_of(path)) and is_image_list(path))

    def is_telling(path: str) -> bool:
        head = peek(path, 512).strip()
        return bool(_ROW.search(head)) if head else image_key(stem_of(path)) in pictured()

    folders = by_folder(path for path in paths if suffix_of(path) == ".txt" and may_be_labels(path))
    sure = {folder for folder, files in folders.items() if any(map(is_telling, files))}
    usual = re.compile(r"(?i)/labels(/[^/]+)?$|/obj_\w+_data$")
    return [
        path
        for folder, files in folders.items()
        if folder in sure or (sure and usual.search(folder))
        for path in files
    ]


def _read(files: list[str], request: Request) -> None:
    """Parts of a set may number their classes differently, each by the list nearest to it."""
    parts: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for folder, members in (by_folder(files) or {request.tree.root: []}).items():
        parts[find_descriptions(request.tree, folder)] += members
    for descriptions, members in parts.items():
        folder = folder_of(members[0]) if members else request.tree.root
        _read_part(members, read_layout(request, descriptions, folder), request)


def _read_part(files: list[str], layout: Layout, request: Request) -> None:
    tree, finder, draft, _ = request
    draft.declare(layout.names.values())
    files = list(dict.fromkeys(files + label_files(layout.files_elsewhere, tree)))
    finder.include(layout.files_elsewhere)
    found = finder.find([Wanted(path, stem_of(path), by_stem=True) for path in files])
    unlisted = []

    def splits_of(image: str, label_file: str) -> list[str | None]:
        splits = layout.splits_of(image, tree.split_of(folder_of(label_file)))
        if not splits:
            unlisted.append(image)
            draft.excused.add(image_key(image))
        return splits

    for path, image in zip(files, found, strict=True):
        if image is None:
            draft.place(Entry(path, stem_of(path), None), None)
            continue
        for split in splits_of(image.path, path):
            entry = Entry(path, name_of(image.path), split, relative=True, own_file=True)
            if _read_file(entry, layout, draft):
                draft.place(entry, image)

    labelled = {(folder_of(image.path), image_key(image.path)) for image in found if image}
    folders = {folder for folder, _ in labelled}
    for path in finder.images if len(files) > 1 or not tree.file else ():
        if folder_of(path) in folders and (folder_of(path), image_key(path)) not in labelled:
            for split in splits_of(path, path):
                message = "It has no label file, so it counts as a background image."
                draft.report(path, "image without a label file", message)
                entry = Entry(path, name_of(path), split, own_file=True)
                draft.add(entry)
                draft.place(entry, Found(path))
    if unlisted and not (tree.file and is_image_list(tree.file)):
        draft.report(
            layout.source,
            "in no split",
            f"Left out because no split has them: {counted(len(unlisted), 'image')}, such as "
            f"{unlisted[0]}. Add them to a split to use them.",
        )


def _read_file(entry: Entry, layout: Layout, draft: Draft) -> bool:
    try:
        lines = list(read_lines(entry.label_file, MAX_FILE_BYTES))
    except FileFault as fault:
        draft.report(fault.file, "unreadable labels", f"{fault.cause} Its image is left out.")
        draft.excused.add(image_key(entry.reference))
        return False
    index = draft.add(entry)
    for number, line in lines:
        if cells := _cells(line):
            try:
                name, box = _read_row(cells, layout)
            except ValueError as fault:
                draft.drop_box(index, str(fault), line=number)
            else:
                draft.add_box(index, name, box, line=number)
    return True


def _cells(line: str) -> list[str]:
    """A comma is a decimal mark where something else parts the values."""
    line = f" {line}".partition(" #")[0].replace('"', "").replace(";", " ")
    cells = line.split()
    if len(cells) < 5 or cells[0].endswith(","):
        return line.replace(",", " ").split()
    return cells


def _read_row(cells: list[str], layout: Layout) -> tuple[str, tuple[float, ...]]:
    """The class and the xyxy box of a row: a box, a polygon, or a box with more after it."""
    values = [to_number(cell) for cell in cells]
    words = 1
    while words < len(cells) - 4 and math.isnan(values[0]) and math.isnan(values[words]):
        words += 1
    name, values = _class_name(" ".join(cells[:words]), layout.names), values[words:]
    if len(values) < 4:
        raise ValueError(f"has {counted(len(values), 'value')} after its class, where 4 belong")
    if not all(map(math.isfinite, values)):
        word = next(c for c in cells[words:] if not math.isfinite(to_number(c)))
        raise ValueError(f"has {word[:40]!r} where a number belongs")
    if len(values) >= 6 and len(values) % 2 == 0 and not layout.has_keypoints:
        xs, ys = values[0::2], values[1::2]
        return name, (min(xs), min(ys), max(xs), max(ys))
    x, y, width, height = values[:4]
    return name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def _class_name(cell: str, names: dict[int, str]) -> str:
    number = to_number(cell)
    if number.is_integer() and (name := names.get(int(number))):
        return name
    if number.is_integer() and 0 <= number < 1e9 and not names:
        return str(int(number))
    word = to_name(cell)
    if word in names.values():
        return word
    if len(alike := [name for name in names.values() if name.casefold() == word.casefold()]) == 1:
        return alike[0]
    if not math.isnan(number) and names:
        raise ValueError(
            f"has the class {cell[:40]}, but the names run {min(names)} to {max(names)}"
        )
    nearest = difflib.get_close_matches(word[:100], list(names.values()), n=1)
    hint = f" (the nearest is {nearest[0]!r})" if nearest else ""
    raise ValueError(f"starts with {word[:40]!r}, which is no class's number or name{hint}")
