"""`check`: what a data set holds, what is wrong with it, and how well it suits a model."""

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from multibox.data.dataset import Dataset, Problem, counted
from multibox.data.source import Data, as_source, require_outside
from multibox.errors import ConfigError
from multibox.models.coverage import Fit, measure_fit, size_advice
from multibox.models.presets import PRESETS, preset_spec
from multibox.models.spec import ModelSpec

PAGE = "check.html"


@dataclass(frozen=True, eq=False)
class Check:
    dataset: Dataset
    spec: ModelSpec
    """The model that sizes and coverage are measured for."""
    fit: Fit
    """Of the split that training would use."""
    advice: tuple[str, ...]
    page: Path | None = None

    @property
    def problems(self) -> tuple[Problem, ...]:
        return self.dataset.problems

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "format": self.dataset.format,
            "classes": list(self.dataset.classes),
            "class_ids": self.dataset.class_ids and list(self.dataset.class_ids),
            "class_counts": self.dataset.class_counts,
            "splits": self.dataset.split_counts,
            "model": self.spec.name,
            "input_size": list(self.spec.input_size),
            "object_sides": {f"p{at}": round(self.fit.side_at(at), 2) for at in (10, 50, 90)},
            "tiny": round(self.fit.tiny, 4),
            "uncovered": round(self.fit.uncovered, 4),
            "advice": list(self.advice),
            "problems": [asdict(problem) for problem in self.problems],
        }


def check(
    data: Data,
    *,
    model: str | os.PathLike[str] = "nano",
    size: int | tuple[int, int] | None = None,
    tile: int | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Check:
    """Read a data set as `train` would, and measure its objects for a model.

    Args:
        model: A preset or a model file.
        size: The input's width and height, in place of the model's.
        tile: Measure as if images were cut into tiles of this many pixels a side.
        out: A folder that gets `check.html`, with histograms and drawn samples.
    """
    spec = _spec(os.fspath(model), (size, size) if isinstance(size, int) else size, tile)
    source = as_source(data)
    dataset = source.open()
    training = next(iter(dataset.splits.values()))
    advice = (*_split_advice(dataset), *size_advice(training, spec))
    result = Check(dataset, spec, measure_fit(training, spec), advice)
    if out is None:
        return result
    from multibox.report.check_page import write_check_page

    require_outside(Path(out), source, dataset)
    title = ", ".join(Path(path).resolve().name for path in source.paths)
    write_check_page(Path(out) / PAGE, dataset, spec, result.fit, advice, title=title)
    return replace(result, page=Path(out) / PAGE)


def _split_advice(dataset: Dataset) -> list[str]:
    advice = []
    ready = dataset.with_validation()
    if ready.held_out_from and ready.splits["val"] is not ready.splits["train"]:
        held = counted(len(ready.splits["val"]), "image")
        advice.append(f"Training will hold out {held} of {ready.held_out_from} for validation.")
    seen = set(ready.splits["train"].objects["label"].tolist())
    if unseen := [name for index, name in enumerate(dataset.classes) if index not in seen]:
        names = ", ".join(unseen[:8]) + (", ..." if len(unseen) > 8 else "")
        advice.append(f"No training box for {counted(len(unseen), 'class')}: {names}")
    return advice


def _spec(model: str, size: tuple[int, int] | None, tile: int | None) -> ModelSpec:
    if model in PRESETS:
        spec = preset_spec(model, size=size)
    elif Path(model).is_file():
        from multibox.models.file import read_spec

        spec = read_spec(model)
    else:
        raise ConfigError(f"{model} is neither a model file nor one of {', '.join(PRESETS)}.")
    if tile is not None and tile < 0:
        raise ConfigError(f"A tile's side must be positive, or 0 for none, not {tile}.")
    return replace(
        spec, input_size=size or spec.input_size, tile=spec.tile if tile is None else tile or None
    )
