"""Where an export goes, and how it gets there without harming what is there already."""

import filecmp
import shutil
from contextlib import ExitStack
from pathlib import Path

from multibox.errors import ExportError
from multibox.exporting.target import Target
from multibox.inference.builder import PRODUCER
from multibox.storage import replacing

# ONNX's producer field, and the name of an IR's network. Both come first in their files.
_SIGNATURES = (b"\x12\x08" + PRODUCER.encode(), f'<net name="{PRODUCER}"'.encode())


def choose_path(out: str | Path, target: Target) -> Path:
    """`out` with the target's ending, once it is known that nothing of the user's is in the way."""
    path = Path(out)
    if path.is_dir():
        raise ExportError(
            f"{path} is a folder. Name a file, such as {path / 'model'}{target.suffix}."
        )
    if path.suffix == ".caffemodel" and target.suffix == ".prototxt":
        path = path.with_suffix(target.suffix)
    if not path.suffix:
        path = path.with_suffix(target.suffix)
    if path.suffix.lower() != target.suffix:
        raise ExportError(f"{path} has the wrong ending. Use {path.with_suffix(target.suffix)}.")
    if path.exists() and not _is_export(path):
        raise _in_the_way(path)
    return path


def deliver(staged: list[Path], files: list[Path]) -> None:
    """Copy finished files into place. Only an earlier export of the same name is replaced."""
    for new, old in zip(staged, files, strict=True):
        is_earlier = _is_export(files[0]) and old.name.startswith(f"{files[0].stem}.")
        if old.exists() and not is_earlier and not filecmp.cmp(new, old, shallow=False):
            raise _in_the_way(old)
    files[0].parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for new, path in zip(staged, files, strict=True):
            shutil.copyfile(new, stack.enter_context(replacing(path)))


def _is_export(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(64)
    return any(signature in start for signature in _SIGNATURES)


def _in_the_way(path: Path) -> ExportError:
    return ExportError(
        f"{path} already exists, and this export would overwrite it. Move it, or choose another "
        "--out."
    )
