"""Pascal VOC: one XML file per image, and perhaps lists of splits in `ImageSets`."""

import re
from collections import defaultdict
from functools import lru_cache, partial

from multibox.data.dataset import counted
from multibox.data.draft import Copy, Draft, Entry, Request
from multibox.data.files import (
    MAX_FILE_BYTES,
    FileFault,
    peek,
    read_xml,
    to_flag,
    to_number,
    to_size,
)
from multibox.data.finder import Wanted, image_key
from multibox.data.formats.voc_lists import SplitLists, find_lists, splits_in
from multibox.data.names import is_names_file, read_names
from multibox.data.tree import (
    Tree,
    by_folder,
    folder_of,
    name_of,
    stem_of,
    suffix_of,
    walk,
)
from multibox.errors import DatasetError

CORNERS = ("xmin", "ymin", "xmax", "ymax")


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
    tree, _, draft, _ = request
    by_lists: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for folder, files in folders.items():
        by_lists[find_lists(tree, folder)] += files
        _declare_classes(folder, request)
    for paths, files in by_lists.items():
        lists, read, unlisted = SplitLists(paths), [], []
        for path in files:
            splits = lists.splits_of(path) if lists.lines else [tree.split_of(folder_of(path))]
            unlisted += [path] * (not splits)
            read += [pair for split in splits if (pair := _read_file(path, split, draft))]
        _locate(read, request)
        _report_unlisted(unlisted, request)
        _add_listed_without_labels(lists, files, request)


def _locate(read: list[tuple[Entry, str]], request: Request) -> None:
    """A file's own name is the convention; the name inside is often stale, so it comes second."""
    finder = request.finder
    found = finder.find([Wanted(entry.label_file, entry.reference, True) for entry, _ in read])
    lost = [index for index, image in enumerate(found) if image is None]
    retried = finder.find([Wanted(read[i][0].label_file, read[i][1], True) for i in lost])
    for index, image in zip(lost, retried, strict=True):
        found[index] = image and image._replace(doubtful=True)
    for (entry, _), image in zip(read, found, strict=True):
        request.draft.place(entry, image)


def _read_file(path: str, split: str | None, draft: Draft) -> tuple[Entry, str] | None:
    """Add one image and its objects. Returns its entry, and the file name that the XML states."""
    try:
        root = read_xml(path, MAX_FILE_BYTES)
        for element in root.iter():
            element.tag = _plain_tag(element.tag)
        if root.tag != "annotation":
            raise FileFault(path, "It is not a VOC <annotation>.")
    except FileFault as fault:
        draft.report(path, "unreadable labels", f"{fault.cause} Its image is left out.")
        draft.excused.add(image_key(stem_of(path)))
        return None
    stated, size = root.findtext("filename", "").strip(), root.find("size")
    reference = stated if image_key(stated) == image_key(stem_of(path)) else stem_of(path)
    stated_size = None if size is None else to_size(size.findtext("width"), size.findtext("height"))
    entry = draft.add(Entry(path, reference, split, stated_size, own_file=True))
    for element in root.findall("object"):
        # Only a direct child is the object's own: a <part> holds a <bndbox> too.
        box = element.find("bndbox")
        if box is None:
            draft.drop_box(entry, "has no <bndbox>")
            continue
        draft.add_box(
            entry,
            element.findtext("name", ""),
            map(to_number, map(box.findtext, CORNERS)),
            difficult=to_flag(element.findtext("difficult")),
            crowd=to_flag(element.findtext("iscrowd")),
        )
    return draft.entries[entry], stated


@lru_cache(maxsize=256)
def _plain_tag(tag: str) -> str:
    """Without its namespace, in lower case."""
    return tag.rpartition("}")[2].lower()


def _declare_classes(folder: str, request: Request) -> None:
    """From a list in the data set, or just above its labels; further up it may be another's."""
    tree, _, draft, names = request
    nearby = tree.nearest(folder, is_names_file)
    own = [path for path in nearby if tree.holds(path) or folder_of(path) == folder_of(folder)]
    for path in [names] if names else own[:1]:
        try:
            draft.declare(read_names(path))
        except DatasetError as error:  # The XML files name their classes, so it is not needed.
            cause = str(error).removeprefix(path).lstrip(":, ")
            draft.report(path, "unreadable class list", f"It is not used. {cause}")


def _report_unlisted(paths: list[str], request: Request) -> None:
    request.draft.excused.update(image_key(stem_of(path)) for path in paths)
    if paths and not request.tree.file:
        request.draft.report(
            paths[0] if len(paths) == 1 else folder_of(paths[0]),
            "in no split",
            f"Left out because no list of a split names them: {counted(len(paths), 'XML file')}, "
            f"such as {name_of(paths[0])}. Add them to a list to use them.",
        )


def _add_listed_without_labels(lists: SplitLists, files: list[str], request: Request) -> None:
    """Someone chose these images for a split, and labelImg saves no file for an empty one."""
    draft, labelled = request.draft, {image_key(stem_of(path)) for path in files}
    has_labels = {line.list_file for key in labelled for line in lists.lines.get(key, ())}
    rest = [lines for key, lines in lists.lines.items() if key not in labelled]
    found = request.finder.find([Wanted(lines[0].list_file, lines[0].name) for lines in rest])
    for lines, image in zip(rest, found, strict=True):
        path, name, _ = lines[0]
        if image is None:
            draft.report(path, "missing image", f"It lists {name!r}, which has no image or XML.")
        elif path in has_labels:  # Otherwise its labels are withheld, as a contest's are.
            message = f"{name_of(path)} lists it, but it has no XML, so it counts as background."
            draft.report(image.path, "image without a label file", message)
            for split in splits_in(lines):
                draft.place(draft.entries[draft.add(Entry(path, name, split))], image)
