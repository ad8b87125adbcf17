"""Reading annotation files within limits, and the numbers, flags and names in them."""

import math
import os
import re
import unicodedata
from collections.abc import Iterator
from xml.etree import ElementTree

from multibox.errors import DatasetError

MAX_SET_BYTES = 16 << 30
"""For a file that labels a whole set."""
MAX_FILE_BYTES = 64 << 20
"""For one image's labels, or a list of class names."""


class FileFault(DatasetError):
    """A file that cannot be read. It stops the reading, unless it labels only one image."""

    def __init__(self, file: str, cause: str) -> None:
        super().__init__(file, cause)
        self.file, self.cause = file, cause

    def __str__(self) -> str:
        return f"{self.file}: {self.cause}"


def read_bytes(path: str, limit: int = MAX_SET_BYTES) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            if os.fstat(file.fileno()).st_size > limit:
                raise FileFault(path, f"It is over the limit of {limit >> 20:,} MiB. Divide it.")
            return file.readall()
    except OSError as error:
        raise FileFault(path, f"It cannot be opened: {error.strerror}.") from None


def read_text(path: str, limit: int = MAX_SET_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise not_utf8(path) from None


def not_utf8(path: str) -> FileFault:
    return FileFault(path, "It is not UTF-8 text. Save it again with the encoding UTF-8.")


def read_lines(path: str, limit: int = MAX_SET_BYTES) -> Iterator[tuple[int, str]]:
    """Each line that is neither blank nor a comment, stripped, with its number."""
    for number, line in enumerate(read_text(path, limit).splitlines(), start=1):
        if (line := line.strip()) and not line.startswith("# "):
            yield number, line


def read_xml(path: str, limit: int = MAX_SET_BYTES) -> ElementTree.Element:
    """Expat fetches no external entity, and refuses entities that multiply."""
    try:
        return ElementTree.fromstring(read_bytes(path, limit).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise FileFault(
            path, f"It is not well-formed XML in UTF-8 ({error}). Correct it or export it again."
        ) from None


def peek(path: str, size: int = 4096) -> bytes:
    """The start of a file, to tell its format by. Keeping only ASCII makes its encoding moot."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return file.read(size).translate(None, _NOT_ASCII)
    except OSError:
        return b""


_NOT_ASCII = bytes([0, *range(128, 256)])


def to_number(text: str | None) -> float:
    """A number with a decimal point or comma. Anything else is NaN, which `repair` reports."""
    try:
        return float(text or "nan")
    except ValueError:
        plain = unicodedata.normalize("NFKC", text or "").replace("−", "-")
    if grouped := _GROUPED.fullmatch(plain.strip()):
        plain = plain.replace(grouped["mark"], "")
    try:
        return float(plain.replace(",", "."))
    except ValueError:
        return math.nan


# `1 234`, `1,234.5` and `1.234,5` leave no doubt which mark parts the thousands.
_GROUPED = re.compile(r"-?\d{1,3}(?P<mark>[ ']|[.,](?=\d{3}[.,]))\d{3}((?!(?P=mark))[.,]\d+)?")


def to_flag(text: object) -> bool:
    return str(text).strip().casefold() in ("1", "1.0", "1,0", "true", "yes")


def to_size(width: str | None, height: str | None) -> tuple[float, float] | None:
    return None if width is None and height is None else (to_number(width), to_number(height))


def to_name(text: str) -> str:
    """A class name on one line, with accents in one coding. Its letter case is kept."""
    return unicodedata.normalize("NFC", _BREAKS.sub(" ", text)).strip()


_BREAKS = re.compile("[\x00-\x1f\x7f-\xa0\u2028\u2029\ufeff\ufffe\uffff\ud800-\udfff]+")
