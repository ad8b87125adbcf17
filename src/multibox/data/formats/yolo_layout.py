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
from multibox.data.tree import folder_of, is_within, name_of, split_named, suffix_of, walk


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
        return [] if (suggested or "train") in self.defined else [suggested]


def is_config(path: str) -> bool:
    if suffix_of(path) == ".data":
        return bool(re.search(rb"names\s*=", peek(path)))
    return suffix_of(path) in YAML_SUFFIXES and bool(
        re.search(rb"(?im)(^|[{,])[ \t\"']*names[ \"']*:", peek(path, 1 << 16))
    )


def is_image_list(path: str) -> bool:
    lines = peek(path).decode().split("\n") if suffix_of(path) == ".txt" else []
    return any(suffix_of(line.strip()) in IMAGE_SUFFIXES for line in lines[:5])


def read_layout(request: Request, labels: str) -> Layout:
    """Read the files nearest to the folder `labels`."""
    tree, draft = request.tree, request.draft
    layout = Layout(tree.given)
    given = [tree.file] if tree.file else []

    def is_yaml(path: str) -> bool:
        return suffix_of(path) in YAML_SUFFIXES and is_config(path)

    def describes(path: str) -> bool:
        return is_yaml(path) or is_names_file(path)

    nearby = [*filter(describes, given)] or tree.nearest(labels, describes)
    # labelImg leaves a classes.txt among the labels, which a data.yaml above them outranks.
    configs = [*filter(is_yaml, given or tree.files)] or [*filter(is_yaml, nearby)]
    if configs:
        configs.sort(key=lambda path: (name_of(path) != "data.yaml", path.count("/")))
        config = read_yaml(configs[0])
        layout.source, layout.names = configs[0], yaml_names(config, configs[0])
        layout.has_keypoints = "kpt_shape" in config
        if tree.holds(configs[0]):
            _read_splits(config, layout, request)
    elif nearby := nearby or [*filter(is_names_file, tree.files)]:
        layout.names = read_numbered_names(request.names or nearby[0])
    for other in (configs or nearby)[1:]:
        message = f"It is not used; {(configs or nearby)[0]} is. To use it, give it as the data."
        draft.report(other, "second copy of labels", message)
    if request.names:
        layout.names = read_numbered_names(request.names)
    if not layout.names:
        message = "There is no data.yaml or classes.txt, so the classes are named by number."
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
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    tails = ["/".join(parts[start:]) for start in range(len(parts))] or ["."]
    # The bare `images` of `valid/images` would be every split's.
    last = tails[-1:] if not any(map(split_named, parts[-2:-1])) else []
    for candidate in (*tails[: max(1, len(tails) - 1)], written, *last):
        path = posixpath.normpath(posixpath.join(home, candidate))
        if os.path.isfile(path) or (os.path.isdir(path) and not is_within(folder_of(home), path)):  # noqa: PTH112, PTH113
            return path
    return None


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
