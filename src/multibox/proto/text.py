"""Prototxt files, read so that any field can be traced to its line."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import text_format

from multibox.errors import ModelError, MultiboxError

Trail = tuple[tuple[str, int], ...]
"""The way to a field from the top of its file: a name and an index at each depth."""

_TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|\w+(?=\s*[:{<])|[{}<>\n]""")


class Block:
    """A message and its place in a file.

    Fields read as attributes: a message as a `Block`, a repeated field as a list, an enum as its
    name, and a float as it was typed (0.1, where protobuf gives 0.10000000149).
    """

    def __init__(
        self, message: Any, path: Path, lines: Mapping[Trail, int] | None = None, trail: Trail = ()
    ) -> None:
        self.message, self.path = message, path
        self._lines, self._trail = lines or {}, trail

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.message, name)
        field = self.message.DESCRIPTOR.fields_by_name[name]

        def plain(item: Any, index: int) -> Any:
            if field.message_type:
                return Block(item, self.path, self._lines, (*self._trail, (name, index)))
            if field.enum_type:
                return field.enum_type.values_by_number[item].name
            if not isinstance(item, float):
                return item
            if not np.isfinite(item):
                raise self.fault(f"{name} is {item}. Give a finite number.", name)
            return float(str(np.float32(item)))

        if field.has_presence:
            return plain(value, 0)
        return [plain(item, index) for index, item in enumerate(value)]

    def has(self, name: str) -> bool:
        """Whether the file gives this field."""
        return any(field.name == name for field, _ in self.message.ListFields())

    def place(self, name: str | None = None) -> str:
        """`file, line N`, for a field or else for the nearest block around it."""
        trail = (*self._trail, (name, 0)) if name else self._trail
        while trail and trail not in self._lines:
            trail = trail[:-1]
        return f"{self.path}, line {self._lines[trail]}" if trail else str(self.path)

    def fault(self, message: str, name: str | None = None) -> ModelError:
        return ModelError(f"{self.place(name)}: {message}")

    def refuse(self, *names: str) -> None:
        """Stop if any of these unsupported fields has been moved from its default."""
        blank = type(self.message)()
        for name in names:
            if getattr(self.message, name) != getattr(blank, name):
                raise self.fault(
                    f"{name} is not supported, and it would change the result. "
                    "Remove it if you can do without it.",
                    name,
                )


def read_text(path: Path, kind: Any, *, error: type[MultiboxError] = ModelError) -> Block:
    """Parse a text file as a `kind` of message. Its `.message` is the protobuf object.

    Raises:
        error: The syntax is wrong or a field is unknown. Nothing is skipped in silence.
    """
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    try:
        message = text_format.Parse(text, kind())
    except text_format.ParseError as fault:
        line = f", line {fault.GetLine()}" if fault.GetLine() else ""
        raise error(f"{path}{line}: {_explain(str(fault), kind.DESCRIPTOR.name)}") from None
    return Block(message, path, _find_lines(text))


def _explain(report: str, kind: str) -> str:
    unknown = re.search(r'type "caffe\.(\w+)" has no field named "(\w+)"', report)
    if unknown and unknown[2] == "layers":
        return (
            "`layers` is the old V1 format, which has no SSD layers. "
            "Give the detector's own prototxt, whose blocks are called `layer`."
        )
    if unknown:
        return (
            f"{unknown[2]} is not a supported field of Caffe's {unknown[1]}. Check its spelling "
            "and that this is the right file. A fork's own field may change the result, so it is "
            "never skipped: remove it if it does not."
        )
    cause = re.sub(r"^[\d:]+ : ('.*': )?", "", report, flags=re.DOTALL)[:200].rstrip(".")
    return f"{cause!r}. Correct that line, or check that this is a {kind} in UTF-8 text form."


def _find_lines(text: str) -> dict[Trail, int]:
    """Protobuf's parser keeps no positions, so field names are found again in text that parsed."""
    lines: dict[Trail, int] = {}
    seen: Counter[tuple[Trail, str]] = Counter()
    line = 1
    inside: Trail = ()
    last: Trail = ()
    for token in _TOKEN.findall(text):
        if token == "\n":
            line += 1
        elif token in "{<":
            inside = last
        elif token in "}>":
            inside, last = inside[:-1], inside
        elif token[0] not in "#\"'":
            last = (*inside, (token, seen[inside, token]))
            seen[inside, token] += 1
            lines[last] = line
    return lines
