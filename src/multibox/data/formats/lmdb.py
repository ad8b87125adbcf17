"""Caffe's LMDB: a database per split, whose records hold an image and its boxes."""

from functools import partial

from multibox.data.draft import Copy, Entry, Request
from multibox.data.files import FileFault
from multibox.data.names import is_background, is_label_map, is_names_file, read_numbered_names
from multibox.data.samples import Location
from multibox.data.tree import Tree, folder_of, name_of, split_named


def find(tree: Tree) -> Copy | None:
    files = [path for path in tree.labels(".mdb") if name_of(path) != "lock.mdb"]
    return Copy("lmdb", files, partial(_read, files)) if files else None


def _read(files: list[str], request: Request) -> None:
    from multibox.data.records import read_records

    tree, _, draft, _ = request
    for path in files:
        names, start = _names(path, request), len(draft.entries)
        split = split_named(name_of(folder_of(path))) or tree.split_of(path)
        labels, unreadable = set(), []
        for key, record in read_records(path):
            location = Location(path, key)
            if record is None or not record.datum.data:
                unreadable.append(location)
                continue
            size = (record.datum.width, record.datum.height) if record.datum.width else None
            entry = draft.add(Entry(path, location.name, split, size, True, location=location))
            for group in record.annotation_group:
                labels.add(group.group_label)
                name = names.get(group.group_label, str(group.group_label))
                for box in (annotation.bbox for annotation in group.annotation):
                    corners = box.xmin, box.ymin, box.xmax, box.ymax
                    draft.add_box(entry, name, corners, difficult=box.difficult)
        if len(draft.entries) == start:
            raise FileFault(path, "It has no AnnotatedDatum records, as create_annoset writes.")
        for location in unreadable:
            message = "It is not an AnnotatedDatum with an image, so it is left out."
            draft.report(str(location), "unreadable labels", message)
        if not names:
            # A network's columns follow the numbers, so one that is not used keeps its place.
            highest = max(labels, default=0)
            numbers = sorted(labels.union(range(1, highest + 1 if highest <= 10_000 else 0)))
            names = {number: str(number) for number in numbers}
            message = "There is no label map beside it, so the classes are named by number."
            draft.report(folder_of(path), "no class names", message)
        draft.declare(names.values(), {name: number for number, name in names.items()})


def _names(path: str, request: Request) -> dict[int, str]:
    files = (
        [request.names] if request.names else request.tree.nearest(folder_of(path), is_names_file)
    )
    if not files:
        return {}
    names = read_numbered_names(files[0])
    # Caffe's label 0 is background, which a plain list may leave out.
    if 0 in names and not is_background(names[0]) and not is_label_map(files[0]):
        return {number + 1: name for number, name in names.items()}
    return names
