"""The run folder. Each file in it is replaced in one step, so a kill at any moment loses none."""

import io
import json
import shlex
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from multibox.data.dataset import Dataset
from multibox.data.source import DataSource, require_outside
from multibox.errors import ConfigError, TrainingError
from multibox.storage import replacing


@dataclass(frozen=True)
class Run:
    """Where a run keeps its files."""

    folder: Path

    @property
    def best(self) -> Path:
        """The model with the highest validation score."""
        return self.folder / "best.safetensors"

    @property
    def last(self) -> Path:
        return self.folder / "last.safetensors"

    @property
    def config(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.jsonl"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def state(self) -> Path:
        """What `--resume` needs."""
        return self.folder / "resume.pt"

    @property
    def history(self) -> list[dict[str, Any]]:
        """The rows of `metrics.jsonl`."""
        return [json.loads(line) for line in self.metrics.read_bytes().splitlines()]

    @property
    def resume_hint(self) -> str:
        return f"carry on with `multibox train --resume {shlex.quote(str(self.folder))}`."

    @property
    def restart_command(self) -> str:
        return f"`multibox train DATA --model {shlex.quote(str(self.last))}`"


def new_run(out: str | Path | None, source: DataSource, dataset: Dataset) -> Run:
    """The folder `out`, or a new one under `runs`. It holds no run, and is not inside the data."""
    if out is None:
        first = Path(source.paths[0]).resolve()
        name = (first if first.is_dir() else first.parent).name
        # Run from inside the data set, the first place outside it is some way up.
        for place in (Path(), *Path.cwd().parents):
            out = unused_folder(place / "runs" / name)
            with suppress(ConfigError):
                require_outside(out, source, dataset)
                break
    assert out is not None
    require_outside(Path(out), source, dataset)
    run = Run(Path(out))
    refuse_if_used(run)
    return run


def unused_folder(wanted: Path) -> Path:
    """`wanted` or, if that exists, the first of `wanted-2`, `wanted-3`, ... that does not."""
    numbered = (wanted.with_name(f"{wanted.name}-{number}") for number in count(2))
    return next(each for each in chain([wanted], numbered) if not each.exists())


def refuse_if_used(run: Run) -> None:
    for path in (run.config, run.best, run.last, run.state, run.metrics, run.report):
        if path.exists():
            raise TrainingError(
                f"{run.folder} already holds {path.name}, which is never overwritten. Choose "
                f"another --out, or {run.resume_hint}"
            )


@contextmanager
def holding(run: Run) -> Iterator[None]:
    """Keep other runs out of the folder. The lock goes with the process, however that ends."""
    lock = FileLock(run.folder / ".lock")
    try:
        run.folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise TrainingError(
            f"Another run is using {run.folder}. Wait for it, or choose another --out."
        ) from None
    except OSError as error:
        raise TrainingError(
            f"Cannot write to {run.folder}: {error.strerror}. Choose another --out."
        ) from None
    try:
        for leftover in run.folder.glob(".partial-*"):
            leftover.unlink()
        yield
    finally:
        lock.release()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_state(run: Run, state: dict[str, Any]) -> None:
    # Through memory, since torch reports a full disk as a RuntimeError with no cause.
    buffer = io.BytesIO()
    torch.save(state, buffer)
    with replacing(run.state) as scratch:
        scratch.write_bytes(buffer.getbuffer())


def read_state(run: Run) -> dict[str, Any] | None:
    """None for a run that was stopped before its first save."""
    if not run.state.exists() and not run.last.exists():
        return None
    try:
        # torch does not look at the checksums that it writes.
        with zipfile.ZipFile(run.state) as archive:
            if damaged := archive.testzip():
                raise ValueError(f"{damaged} fails its checksum")
        return torch.load(run.state, map_location="cpu", weights_only=True)
    except Exception as error:  # Unpickling can raise nearly anything.
        raise TrainingError(
            f"{run.state} is missing or damaged ({str(error).splitlines()[0]}). Restore it, or "
            f"start a new run from the weights: {run.restart_command}."
        ) from None
