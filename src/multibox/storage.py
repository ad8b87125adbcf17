"""Where multibox keeps what it can rebuild, and how it replaces a file without risking it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_folder(purpose: str) -> Path:
    """A folder in the user's cache, or in `MULTIBOX_CACHE`. Anything in it is safe to delete."""
    root = os.environ.get("MULTIBOX_CACHE") or platformdirs.user_cache_dir("multibox")
    folder = Path(root) / purpose
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` in one step if the block ends without an error."""
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
