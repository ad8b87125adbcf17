"""CSV with a row per box: TensorFlow's, in pixels, and Open Images', in fractions."""

import csv
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from multibox.data.draft import Copy, Entry, Request
from multibox.data.files import FileFault, not_utf8, peek, to_flag, to_number, to_size
from multibox.data.names import read_names
from multibox.data.tree import Tree, folder_of, name_of, split_named

_HEADER_WITHIN = 30
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_COLUMNS = {
    "image": ("filename", "imageid", "image", "imagename", "imagepath", "file", "filepath", "path"),
    "class": ("classname", "class", "labelname", "label", "category", "name", "classid"),
    "xmin": ("xmin", "x1"),
    "ymin": ("ymin", "y1"),
    "xmax": ("xmax", "x2"),
    "ymax": ("ymax", "y2"),
    "width": ("imagewidth", "width"),
    "height": ("imageheight", "height"),
    "difficult": ("difficult",),
    "crowd": ("isgroupof", "iscrowd", "crowd"),
    "split": ("split", "subset", "set"),
}
_UNCLEAR = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


class _Header(NamedTuple):
    line: int
    cells: list[str]
    delimiter: str
    columns: dict[str, int]
    is_open_images: bool


def find(tree: Tree) -> Copy | None:
    def has_corners(path: str) -> bool:
        return bool(re.search(rb"(?i)\bx[ _-]?(min|1)\b", peek(path, 1 << 14)))

    files = [path for path in tree.labels(".csv", ".tsv") if tree.file or has_corners(path)]
    return Copy("csv", files, partial(_read, files)) if files else None


def _read(files: list[str], request: Request) -> None:
    if request.names:
        request.draft.declare(read_names(request.names))
    for path in files:
        start = len(request.draft.entries)
        _read_file(path, request)
        request.draft.locate(request.finder, request.draft.entries[start:])


def _read_file(path: str, request: Request) -> None:
    tree, _, draft, _ = request
    header = _find_header(path)
    words = _descriptions(tree, path) if header.is_open_images else {}
    entry_of: dict[tuple[str, str], int] = {}
    first_row, split, marks = len(draft.rows), tree.split_of(path), _Marks()
    for line, cells in _rows(path, header.delimiter):
        if line <= header.line or cells == header.cells or not any(map(str.strip, cells)):
            continue
        if len(cells) < len(header.cells) and "\n" in cells[-1]:
            raise FileFault(
                path, f"A quote before line {line} is never closed. Close or remove it."
            )
        row = {name: cells[at].strip() for name, at in header.columns.items() if at < len(cells)}
        image, part = key = row.get("image", ""), row.get("split", "")
        if (entry := entry_of.get(key)) is None:
            size = to_size(row.get("width") or None, row.get("height") or None)
            entry = entry_of[key] = draft.add(Entry(path, image, split_named(part) or split, size))
        corners = [row.get(corner, "") for corner in _CORNERS]
        if any(map(str.strip, cells[len(header.cells) :])):
            fault = "has more cells than the header (put quotes around a value with a comma)"
            draft.drop_box(entry, fault, line=line)
        elif any(corners) or row.get("class"):  # A row with only an image marks background.
            marks.note(corners, line)
            name = row.get("class", "")
            draft.add_box(
                entry,
                words.get(name, name),
                map(to_number, corners),
                difficult=to_flag(row.get("difficult")),
                crowd=to_flag(row.get("crowd")),
                line=line,
            )
    marks.refuse_if_unclear(path, header.delimiter)
    # Open Images' header has been borrowed for pixels, and TensorFlow's for fractions.
    boxes = draft.rows["box"][first_row:]
    relative = bool(2 * (boxes[:, 2:] <= 1.5).all(axis=1).sum() > len(boxes))
    for entry in entry_of.values():
        draft.entries[entry].relative = relative


class _Marks:
    """`1,600` and `1.600` are decimals only where the rest of the file shows that they are."""

    def __init__(self) -> None:
        self._decimal: set[str] = set()
        self._unclear: dict[str, tuple[int, str]] = {}

    def note(self, cells: list[str], line: int) -> None:
        for cell in cells:
            if match := _UNCLEAR.fullmatch(cell):
                self._unclear.setdefault(match[1], (line, cell))
            elif "," in cell or "." in cell:
                self._decimal.add("," if cell.rfind(",") > cell.rfind(".") else ".")

    def refuse_if_unclear(self, path: str, delimiter: str) -> None:
        decimal = self._decimal or ({"."} if delimiter != ";" else set())
        for mark, (line, cell) in self._unclear.items():
            if mark not in decimal:
                raise FileFault(
                    path,
                    f"On line {line}, the {mark!r} in {cell!r} may mark thousands or decimals. "
                    "Save the numbers without a thousands separator.",
                )


def _find_header(path: str) -> _Header:
    """The first row that names the columns, under whichever separator makes it do so."""
    nearest: dict[str, int] = {}
    for delimiter in ",;\t|":
        for line, cells in islice(_rows(path, delimiter), _HEADER_WITHIN):
            names = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
            columns = {
                column: names.index(known[0])
                for column, spellings in _COLUMNS.items()
                if (known := [name for name in spellings if name in names])
            }
            if columns.keys() >= {"image", "class", *_CORNERS}:
                return _Header(line, cells, delimiter, columns, "labelname" in names)
            nearest = max(nearest, columns, key=len)
    missing = [_COLUMNS["image"][0]] * ("image" not in nearest)
    missing += [name for name in ("class", *_CORNERS) if name not in nearest]
    raise FileFault(
        path,
        f"It has no column called {', '.join(missing)}. Start it with a header such as "
        "filename,class,xmin,ymin,xmax,ymax.",
    )


def _rows(path: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    try:
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
            for cells in reader:
                yield reader.line_num, cells
    except UnicodeDecodeError:
        raise not_utf8(path) from None
    except csv.Error as error:
        cause = f"Line {reader.line_num} is not valid CSV ({error})."
        raise FileFault(path, f"{cause} Look for a quote that is never closed.") from None


def _descriptions(tree: Tree, path: str) -> dict[str, str]:
    """Open Images names its classes by codes such as /m/01g317, and lists their words apart."""
    lists = tree.nearest(folder_of(path), lambda p: re.search(r"class.?desc.*\.csv", name_of(p)))
    return {row[0]: row[1] for file in lists for _, row in _rows(file, ",") if len(row) > 1}
