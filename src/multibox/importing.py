"""Caffe files, or a checkpoint of a PyTorch port, as a model file."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from multibox.errors import ConfigError, ModelError
from multibox.models.arrays import Arrays, to_arrays, to_model
from multibox.models.file import save_arrays
from multibox.models.spec import ModelSpec

if TYPE_CHECKING:
    from multibox.models.model import Model

_CAFFE_SUFFIXES = {".caffemodel", ".prototxt", ".txt"}


def import_model(
    *files: str | Path,
    mean: float | Sequence[float] | None = None,
    scale: float | None = None,
    labels: str | Path | None = None,
    size: int | tuple[int, int] | None = None,
    out: str | Path | None = None,
) -> "Model":
    """Translate another framework's SSD. `multibox.load` takes the result, or the file at `out`.

    Args:
        files: A deploy prototxt and its caffemodel, with the train prototxt if wanted for its mean
            and scale; or one checkpoint of amdegroot's, qfgaohao's or torchvision's SSD.
        mean: Caffe only: one value, or B, G and R, in place of what the files record.
        scale: Caffe only: the factor applied after the mean is subtracted.
        labels: A label map, or a text file with one class name per line.
        size: One side, or width and height, in place of the source's input size.
        out: The `.safetensors` file to write. It must not exist yet.
    """
    means = [mean] if isinstance(mean, int | float) else mean
    sides = (size, size) if isinstance(size, int) else size
    return to_model(
        *import_files(files, mean=means, scale=scale, labels=labels, size=sides, out=out)
    )


def import_files(
    files: Sequence[str | Path],
    *,
    mean: Sequence[float] | None,
    scale: float | None,
    labels: str | Path | None,
    size: tuple[int, int] | None,
    out: str | Path | None,
) -> tuple[ModelSpec, Arrays]:
    """`import_model` short of building the network, which Caffe files need no torch for."""
    paths = list(map(Path, files))
    for path in paths:
        if not path.is_file():
            raise ModelError(f"{path}: there is no such file. Check the path.")
    if out is not None and Path(out).suffix != ".safetensors":
        raise ConfigError(f"{out}: a model file's name must end in .safetensors.")
    if out is not None and Path(out).exists():
        raise ModelError(f"{out} already exists. Remove it, or choose another --out.")
    if len(paths) != 1 or paths[0].suffix.lower() in _CAFFE_SUFFIXES:
        from multibox.caffe.importer import read_caffe

        spec, arrays = read_caffe(paths, mean=mean, scale=scale, labels=labels, size=size)
    elif mean is not None or scale is not None:
        raise ConfigError(
            f"{paths[0]}: a PyTorch port's mean and scale are known. Drop --mean and --scale."
        )
    else:
        spec, arrays = _read_port(paths[0], labels, size)
    if out is not None:
        Path(out).parent.mkdir(parents=True, exist_ok=True)
        save_arrays(spec, arrays, out)
    return spec, arrays


def _read_port(
    path: Path, labels: str | Path | None, size: tuple[int, int] | None
) -> tuple[ModelSpec, Arrays]:
    from multibox.data.names import read_names
    from multibox.models.classic.presets import resized
    from multibox.models.ports.checkpoints import import_checkpoint

    model = import_checkpoint(path, labels=read_names(Path(labels)) if labels else None)
    if size is not None:
        model.map_sizes(size)  # Refuses a size that is too small.
    return resized(model.spec, size or model.spec.input_size), to_arrays(model)
