"""`multibox.export`: write a model for a runtime, run it there, and keep it only if it agrees."""

import copy
import importlib
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from multibox.errors import ExportError, MultiboxError
from multibox.inference.detector import Detector
from multibox.inference.onnx_file import is_onnx
from multibox.inference.selection import ModelLike, open_source
from multibox.settings import require

if TYPE_CHECKING:
    from multibox.data.dataset import Dataset
    from multibox.data.source import DataSource
    from multibox.exporting.int8 import Int8Report
    from multibox.exporting.target import Target
    from multibox.exporting.verification import Check
    from multibox.inference.conversion import Converted

TargetName = Literal["onnx", "opencv", "openvino", "jetson", "caffe"]


@dataclass(frozen=True)
class Exported:
    files: tuple[Path, ...]
    """The model first, then whatever goes with it."""
    check: "Check"
    """Of the float32 file. An INT8 file is then judged by its AP."""
    usage: str
    """Code or configuration that uses the file."""
    notes: tuple[str, ...]
    """What its consumer must do that the file cannot."""
    int8: "Int8Report | None" = None

    def __fspath__(self) -> str:
        return str(self.files[0])


def export(
    model: "Detector | ModelLike",
    *,
    to: TargetName,
    out: str | Path,
    int8: "str | Path | DataSource | None" = None,
    tolerance: float = 1.0,
) -> Exported:
    """Write a model for another runtime. If it disagrees with PyTorch there, no file is left.

    Args:
        model: A detector, a model file, the name of published weights or a `Model`.
        out: The file to write. Of existing files, only an earlier export is replaced.
        int8: A data set to calibrate INT8 on, and to score it on. For `onnx` and `openvino`.
        tolerance: The AP, in points out of 100, that INT8 may lose.
    """
    source = model.source if isinstance(model, Detector) else model
    if is_onnx(source):
        raise ExportError(f"{source} is itself an export. Give the .safetensors file it came from.")
    require(tolerance >= 0, f"The tolerance {tolerance} must be 0 or more, in points of AP.")
    target = find_target(to)
    require(int8 is None or target.int8_runtime, f"--int8 is for onnx and openvino, not for {to}.")

    from multibox.exporting.destination import choose_path
    from multibox.inference.conversion import convert

    path = choose_path(out, target)
    return export_converted(convert(open_source(source)), target, path, int8, tolerance)


def find_target(name: str) -> "Target":
    names = get_args(TargetName)
    require(name in names, f"There is no target {name!r}. Choose from {', '.join(names)}.")
    return importlib.import_module(f"{__package__}.{name}").TARGET


def export_converted(
    converted: "Converted",
    target: "Target",
    path: Path,
    int8: "str | Path | DataSource | None" = None,
    tolerance: float = 1.0,
) -> Exported:
    from multibox.exporting.destination import deliver
    from multibox.exporting.target import consumer_notes

    notes = consumer_notes(converted.spec)
    if converted.spec.preprocessing.resize == "cover":
        # The file has one input size, and says so, so that multibox too stretches images for it.
        converted = _with_spec(
            converted, preprocessing=replace(converted.spec.preprocessing, resize="warp")
        )
    dataset, report = None if int8 is None else _open_data(int8), None
    with tempfile.TemporaryDirectory() as folder:
        staged = Path(folder, "model").with_suffix(target.suffix)
        check = _write_and_verify(converted, target, staged)
        if not check.detections:
            # Agreeing on nothing proves nothing: check a twin that differs only in its threshold.
            rules = replace(converted.spec.suppression, score_threshold=0.0)
            Path(folder, "twin").mkdir()
            twin = Path(folder, "twin", staged.name)
            check = _write_and_verify(_with_spec(converted, suppression=rules), target, twin)
        if not check.detections:
            raise ExportError(
                f"{converted.spec.name} gives no class any score, so its export cannot be checked. "
                "Its weights may be damaged."
            )
        if dataset:
            from multibox.exporting.int8 import quantize

            report = quantize(converted, target, staged, dataset, tolerance)
        deliver(target.files(staged), target.files(path))
    usage = target.usage(converted, path)
    return Exported(tuple(target.files(path)), check, usage, tuple(notes), report)


def _open_data(data: "str | Path | DataSource") -> "Dataset":
    from multibox.data.source import DataSource

    return (data if isinstance(data, DataSource) else DataSource(paths=(str(data),))).open()


def _write_and_verify(converted: "Converted", target: "Target", path: Path) -> "Check":
    from multibox.exporting.verification import verify
    from multibox.inference.probe import probe_images

    target.write(converted, path)
    try:
        return verify(
            target.open(converted, path), converted, probe_images(converted.spec.input_size)
        )
    except MultiboxError:
        raise
    except Exception as error:  # Each runtime has error types of its own.
        raise ExportError(
            f"The runtime cannot run the export of {converted.spec.name}, so nothing was written. "
            f"Try a newer version of it, or another target. It said: {str(error).strip()[:400]}"
        ) from error


def _with_spec(converted: "Converted", **changes: object) -> "Converted":
    model = copy.copy(converted.model)
    model.spec = replace(converted.spec, **changes)  # type: ignore[arg-type]
    return replace(converted, spec=model.spec, model=model)
