"""Lists of class names: plain text, Caffe label maps and YOLO's data.yaml."""

import os
import re
from pathlib import Path
from typing import Any

from multibox.data.files import MAX_FILE_BYTES, FileFault, read_lines, read_text, to_name
from multibox.data.tree import name_of, suffix_of
from multibox.errors import DatasetError

MAX_YAML_BYTES = 1 << 20
YAML_SUFFIXES = (".yaml", ".yml")

_BACKGROUND = {"background", "__background__", "_background_", "none_of_the_above"}
_LIST_NAME = re.compile(
    r".*\.(names|labels)|_?(predefined_)?(class(es)?(_?names|_?list)?|labels?(_?list)?|names)\.txt"
    r"|.*label_?map.*\.(txt|prototxt)",
    re.IGNORECASE,
)


def read_names(path: str | os.PathLike[str]) -> tuple[str, ...]:
    """The class names in a text file, a Caffe label map or a data.yaml, without background."""
    numbered = read_numbered_names(os.fspath(path))
    return tuple(name for name in numbered.values() if not is_background(name))


def read_numbered_names(path: str) -> dict[int, str]:
    """Names by rising number, background included. A plain list is numbered from 0."""
    if suffix_of(path) in YAML_SUFFIXES:
        names = yaml_names(read_yaml(path), path)
    elif is_label_map(path):
        names = _label_map(path)
    else:
        names = _plain_list(path)
    if all(map(is_background, names.values())):
        raise FileFault(path, "It names no class. Write one name on each line.")
    return dict(sorted(names.items()))


def is_names_file(path: str) -> bool:
    return bool(_LIST_NAME.fullmatch(name_of(path)))


def is_background(name: str) -> bool:
    return name.casefold() in _BACKGROUND


def is_label_map(path: str) -> bool:
    return bool(re.search(r"^[ \t]*item\s*:?\s*[{<]", read_text(path, MAX_FILE_BYTES), re.M))


def read_yaml(path: str) -> dict[str, Any]:
    """Top-level keys in lower case. Every scalar stays text, so a class may be `no` or `010`."""
    import yaml

    try:
        values = yaml.load(read_text(path, MAX_YAML_BYTES), Loader=yaml.BaseLoader)
    except RecursionError:
        raise FileFault(path, "It is nested too deeply to be a data set's YAML.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        cause = " ".join(str(error).split())[:300]
        hint = "Indent with spaces, and keep Windows paths out of double quotes."
        raise FileFault(path, f"It is not valid YAML ({cause}). {hint}") from None
    if not isinstance(values, dict):
        raise FileFault(path, "It must hold keys, such as `names:` and `train:`.")
    return {key.casefold(): value for key, value in values.items()}


def yaml_names(config: dict[str, Any], path: str) -> dict[int, str]:
    names = config.get("names")
    if isinstance(names, str):
        names = [names]
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        re.fullmatch(r"\d{1,9}", key) and isinstance(name, str) and to_name(name)
        for key, name in names.items()
    ):
        raise FileFault(path, "Its `names` must list the classes, as in `names: [cat, dog]`.")
    return {int(key): to_name(name) for key, name in names.items()}


def _label_map(path: str) -> dict[int, str]:
    from multibox.proto.schema import LabelMap
    from multibox.proto.text import read_text as read_prototxt

    items = read_prototxt(Path(path), LabelMap, error=DatasetError).message.item
    if len({item.label for item in items}) < len(items):
        raise FileFault(path, "Two of its items share a label. Give each its own number.")
    shown = [to_name(item.display_name or item.name) or str(item.label) for item in items]
    if len(set(shown)) < len(shown):
        shown = [to_name(item.name) or str(item.label) for item in items]
    return {item.label: name for item, name in zip(items, shown, strict=True)}


def _plain_list(path: str) -> dict[int, str]:
    # CVAT follows each name with `:colour:parts:actions`; a spreadsheet, with empty cells.
    lines = [
        re.sub(r":(\d+,\d+,\d+)?:.*:.*|(?<![;,\t])[;,\t]+$", "", line)
        for _, line in read_lines(path, MAX_FILE_BYTES)
    ]
    lines = [name for line in lines if (name := to_name(re.sub(r'^"(.*)"$', r"\1", line)))]
    numbered = [match for line in lines if (match := re.fullmatch(r"(\d{1,9})[\s:;,]+(.+)", line))]
    numbers = [int(match[1]) for match in numbered]
    # `0 person`, `1 bicycle` are numbered; `1 euro`, `2 euro` are names.
    distinct = min(len(set(numbers)), len({match[2] for match in numbered}))
    if distinct == len(lines) and numbers[:3] in ([0, 1], [1, 2], [0, 1, 2], [1, 2, 3]):
        return {int(match[1]): match[2] for match in numbered}
    return dict(enumerate(lines))
