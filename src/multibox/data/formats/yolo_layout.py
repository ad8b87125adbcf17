"""What a YOLO set's data.yaml, names file and image lists say about classes and splits."""

import os
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from multibox.data.draft import Request
from multibox.data.files import FileFault, peek, read_lines
from multibox.data.finder import Wanted
from multibox.data.images import IMAGE_SUFFIXES
from multibox.data.names import (
    YAML_SUFFIXES,
    is_names_file,
    read_numbered_names,
    read_yaml,
    yaml_names,
)
from multibox.data.tree import (
    Tree,
    folder_of,
    is_within,
    name_of,
    scan_folder,
    split_named,
    suffix_of,
    walk,
)

_MAX_DEPTH = 64


@dataclass
class Layout:
    source: str
    """The file that defines the splits."""
    names: dict[int, str] = field(default_factory=dict)
    has_keypoints: bool = False
    folders: list[tuple[str, str]] = field(default_factory=list)
    """Folders of images, each with its split."""
    listed: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """The splits of the images that lists name."""
    defined: set[str] = field(default_factory=set)
    files_elsewhere: list[str] = field(default_factory=list)
    """Images and labels that it points to outside the folder that was given."""

    def splits_of(self, image: str, suggested: str | None) -> list[str | None]:
        """`suggested` by a folder's name, it holds where the files do not define that split."""
        splits = [split for folder, split in self.folders if is_within(image, folder)]
        if splits := splits + self.listed.get(image, []):
            return list(dict.fromkeys(splits))
        # A YAML may lie above other data sets too, whose splits are not this one's.
        homes = [folder for folder, _ in self.folders]
        is_foreign = len(set(homes)) > 1 and not is_within(image, posixpath.commonpath(homes))
        return [] if is_foreign or (suggested or "train") in self.defined else [suggested]


def is_config(path: str) -> bool:
    if name_of(path).lower() == "data.yaml":
        return True
    if suffix_of(path) == ".data":
        return bool(re.search(rb"names\s*=", peek(path)))
    return suffix_of(path) in YAML_SUFFIXES and bool(
        re.search(rb"(?im)(^|[{,\r])[ \t\"']*names[ \"']*:", peek(path, 1 << 16))
    )


def is_image_list(path: str) -> bool:
    lines = peek(path).decode().splitlines() if suffix_of(path) == ".txt" else []
    return any(suffix_of(line.strip()) in IMAGE_SUFFIXES for line in lines[:5])


def find_descriptions(tree: Tree, labels: str) -> tuple[str, ...]:
    """The YAML or names files that may describe the folder `labels`, the likeliest first."""
    given = [tree.file] if tree.file else []
    if chosen := [path for path in given if _is_yaml(path) or is_names_file(path)]:
        return tuple(chosen)
    # labelImg leaves a classes.txt among the labels, which the set's data.yaml outranks.
    above = tree.nearest(labels, _is_yaml)
    found = (
        [*filter(tree.holds, above)]
        or [*filter(_is_yaml, tree.labels(*YAML_SUFFIXES))]
        or [*filter(tree.holds, tree.nearest(labels, is_names_file))]
        or [*filter(is_names_file, [] if given else tree.files)]
        or tree.nearest(labels, lambda path: _is_yaml(path) or is_names_file(path))
    )
    return tuple(sorted(found, key=lambda p: (name_of(p) != "data.yaml", p.count("/"))))


def _is_yaml(path: str) -> bool:
    return suffix_of(path) in YAML_SUFFIXES and is_config(path)


def read_layout(request: Request, descriptions: tuple[str, ...], labels: str) -> Layout:
    tree, draft = request.tree, request.draft
    layout = Layout(tree.given)
    given = [tree.file] if tree.file else []
    for path in descriptions[:1]:
        if _is_yaml(path):
            config = read_yaml(path)
            layout.source = path
            # Ultralytics takes a count of classes in place of their names.
            layout.names = (
                {} if "nc" in config and "names" not in config else yaml_names(config, path)
            )
            layout.has_keypoints = "kpt_shape" in config
            if tree.holds(path):
                _read_splits(config, layout, request)
        elif not request.names:
            layout.names = read_numbered_names(path)
    for other in descriptions[1:]:
        message = f"It is not used; {descriptions[0]} is. To use it, give it as the data."
        draft.report(other, "second copy of labels", message)
    if request.names:
        layout.names = read_numbered_names(request.names)
    if not layout.names:
        message = "No data.yaml or classes.txt names the classes, so they are named by number."
        draft.report(labels, "no class names", message)

    if chosen := [*filter(is_image_list, given)]:
        layout.defined = {"train", "val", "test"}
        _read_list(chosen[0], split_named(name_of(chosen[0])) or "train", layout, request)
    elif not layout.defined:
        for path in tree.nearest(labels, lambda p: split_named(name_of(p)) and is_image_list(p)):
            if tree.holds(path) or folder_of(path) == folder_of(labels):
                layout.source = path
                _read_list(path, split_named(name_of(path)) or "train", layout, request)
    return layout


def _read_splits(config: dict[str, Any], layout: Layout, request: Request) -> None:
    base = config["path"] if isinstance(config.get("path"), str) else ""
    for key, value in config.items():
        split = split_named(key) if re.fullmatch("[a-z]+", key) else None
        if split is None or value in ("", "null", "~"):
            continue
        for written in value if isinstance(value, list) else [value]:
            if not isinstance(written, str):
                raise FileFault(layout.source, f"Its `{key}` must be a path or a list of paths.")
            path = _resolve(folder_of(layout.source), base, written)
            if path is None:
                message = f"Its `{key}` is {written!r}, which was not found, so it is skipped."
                request.draft.report(layout.source, "missing split", message)
            elif Path(path).is_dir():
                # A path may name `train`, `train/images` or, by a slip, `train/labels`.
                layout.folders.append((re.sub("/labels$", "/images", path), split))
                layout.defined.add(split)
                if not request.tree.holds(path):
                    layout.files_elsewhere += [*walk(path), *walk(_labels_for(path))]
            else:
                _read_list(path, split, layout, request)


def _resolve(home: str, base: str, written: str) -> str | None:
    """A path's tail under the YAML's own folder comes first, as a set is often moved or copied."""
    written = posixpath.join(base.replace("\\", "/"), written.replace("\\", "/"))
    parts = [part for part in written.split("/") if part not in ("", ".", "..")][-_MAX_DEPTH:]
    tails = ["/".join(parts[start:]) for start in range(len(parts))] or ["."]
    # The bare `images` of `valid/images` would be every split's.
    last = tails[-1:] if not any(map(split_named, parts[-2:-1])) else []
    for candidate in (*tails[: max(1, len(tails) - 1)], written, *last):
        path = _existing(posixpath.normpath(posixpath.join(home, candidate)))
        if path and not is_within(folder_of(home), path):
            return path
    return None


def _existing(path: str) -> str | None:
    """The file or folder at this path, in whatever letter case, since Windows minds none."""
    if os.path.isfile(path) or os.path.isdir(path):  # noqa: PTH112, PTH113
        return path
    parent = _existing(folder_of(path)) if 0 < path.count("/") < _MAX_DEPTH else None
    files, folders = scan_folder(parent) if parent else ([], [])
    return next((p for p in files + folders if name_of(p).lower() == name_of(path).lower()), None)


def _read_list(path: str, split: str, layout: Layout, request: Request) -> None:
    lines = [line for _, line in read_lines(path)]
    layout.defined.add(split)
    for line, image in zip(
        lines, request.finder.find([Wanted(path, n) for n in lines]), strict=True
    ):
        if image is None:
            message = f"It lists {line!r}, which was not found, so it is left out."
            request.draft.report(path, "missing image", message)
            continue
        layout.listed[image.path].append(split)
        if not request.tree.holds(image.path):
            label = _labels_for(image.path).rpartition(".")[0] + ".txt"
            layout.files_elsewhere += [image.path, *([label] if Path(label).is_file() else [])]


def _labels_for(images: str) -> str:
    """YOLO's rule: the last folder called `images` has a twin called `labels`."""
    return re.sub(r"(.*)/images(/|$)", r"\1/labels\2", images)
