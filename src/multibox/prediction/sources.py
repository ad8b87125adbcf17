"""From what the user typed to the files, cameras and streams that it means."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, takewhile
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from multibox.data.images import IMAGE_SUFFIXES
from multibox.prediction.addresses import file_stem, is_address, without_secrets

SourceLike: TypeAlias = str | os.PathLike[str] | int

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".mpg", ".mpeg"}
    | {".ts", ".mts", ".m2ts", ".3gp", ".ogv", ".mxf", ".vob", ".dav", ".y4m"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
)
# Pillow cannot read a phone's HEIC photos, but they should be named, not passed over in silence.
_MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".heic", ".heif"}


@dataclass(frozen=True)
class Source:
    kind: Literal["image", "video", "stream", "camera"]
    name: str
    """Safe to show."""
    location: str = field(repr=False)
    """What to open. An address may hold a password."""
    copy_name: Path
    """Where its drawn copy belongs, within the output folder."""


class Skipped(NamedTuple):
    """A source that could not be read, or not to its end."""

    source: str
    message: str


def find_sources(typed: Sequence[SourceLike], out: Path | None) -> Iterator[Source | Skipped]:
    """Every source in order. Folders are listed as they are reached; `out` is never read back."""
    groups = [_expand(each, out) for each in typed]
    return chain.from_iterable(groups)


def _expand(typed: SourceLike, out: Path | None) -> Iterable[Source | Skipped]:
    text = str(typed) if isinstance(typed, int) else os.fspath(typed)
    if is_address(text):
        name = without_secrets(text)
        return [Source("stream", name, text, Path(file_stem(name) + ".mp4"))]
    path = Path(os.path.expanduser(text))  # noqa: PTH111 - Path's raises on an unknown user.
    exists = bool(text) and not isinstance(typed, int) and os.access(path, os.F_OK)
    camera = re.fullmatch(r"(/dev/video)?(\d+)", text)
    if camera and (camera[1] or not exists):
        return [Source("camera", f"camera {camera[2]}", camera[2], Path(f"camera-{camera[2]}.mp4"))]
    if exists and not path.is_dir():
        return [_file(path, Path(path.name))]
    if exists:
        root, paths, absence = path, [path], "holds no images or videos"
    else:
        root = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
        paths = [Path(match) for match in glob.glob(str(path), recursive=True)] if text else []  # noqa: PTH207
        absence = "matches no images or videos" if root != path else "does not exist"
    # An address typed without its scheme lands here, password and all.
    name = without_secrets(text) if re.match(r"[^\\/:]+:[^\\/].*@", text) else text
    nothing = Skipped(name, f"{name} {absence}. Check the path.")

    if out is not None and root.resolve().is_relative_to(out.resolve()):
        # Copies will land among these files, so they are listed before any is written.
        return list(_or_else(_walk(paths, root, set()), nothing))
    if out is not None and not exists:
        paths = [path for path in paths if not path.resolve().is_relative_to(out.resolve())]
    return _or_else(_walk(paths, root, set() if out is None else {out.resolve()}), nothing)


def _walk(paths: list[Path], root: Path, seen: set[Path]) -> Iterator[Source | Skipped]:
    """The images and videos among and under `paths`. `seen` holds folders not to enter (again)."""
    # `**` matches both a folder and what is in it, which must be read only once.
    listed = set(paths)
    for path in sorted(paths, key=_natural_order):
        if not os.path.isdir(path):  # noqa: PTH112 - Path's raises where it is not permitted.
            if path.suffix.lower() in _MEDIA_SUFFIXES:
                yield _file(path, path.relative_to(root))
        elif (folder := path.resolve()) not in seen:
            seen.add(folder)
            try:
                inside = [each for each in path.iterdir() if not each.name.startswith(".")]
            except OSError as error:
                yield Skipped(str(path), f"{path} cannot be opened: {error.strerror}.")
            else:
                yield from _walk([each for each in inside if each not in listed], root, seen)


def _file(path: Path, relative: Path) -> Source:
    # A pattern such as `*/../a.jpg` must not lead out of the output folder.
    relative = Path(*(part for part in relative.parts if part != ".."))
    if path.suffix.lower() in VIDEO_SUFFIXES:
        # FFmpeg would take the start of a relative name such as `12:30.mp4` for a protocol.
        return Source("video", str(path), str(path.absolute()), relative.with_suffix(".mp4"))
    return Source("image", str(path), str(path), relative)


def _natural_order(path: Path) -> list[str | int]:
    """frame2 before frame10."""
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]


def _or_else(found: Iterator[Source | Skipped], nothing: Skipped) -> Iterator[Source | Skipped]:
    yield next(found, nothing)
    yield from found
