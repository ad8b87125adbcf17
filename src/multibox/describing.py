"""`info`: a model's layers, feature maps, priors and cost."""

import difflib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multibox.errors import ModelError
from multibox.inference.onnx_file import is_onnx, read_export
from multibox.models.file import read_spec
from multibox.models.ports.published import PUBLISHED
from multibox.models.presets import PRESETS, preset_spec
from multibox.models.spec import ModelSpec
from multibox.models.summary import (
    SUMMARY_KEY,
    LayerSummary,
    Summary,
    summarize,
    summarize_graph,
    summary_from_json,
)
from multibox.settings import to_plain

if TYPE_CHECKING:
    from multibox.inference.detector import Detector
    from multibox.models.model import Model


@dataclass(frozen=True, kw_only=True)
class FeatureMap:
    size: tuple[int, int]
    """Columns and rows of cells."""
    shapes: tuple[tuple[float, float], ...]
    """Width and height, in input pixels, of the priors on each cell."""

    @property
    def priors(self) -> int:
        return self.size[0] * self.size[1] * len(self.shapes)


@dataclass(frozen=True, kw_only=True, repr=False)
class ModelInfo:
    """What `multibox info` prints. Sizes are `(width, height)`."""

    spec: ModelSpec
    layers: tuple[LayerSummary, ...]
    maps: tuple[FeatureMap, ...]
    parameters: int

    def __repr__(self) -> str:
        return f"<ModelInfo {self.spec.name}: {self.priors} priors, {self.parameters} parameters>"

    @property
    def input_size(self) -> tuple[int, int]:
        return self.spec.input_size

    @property
    def classes(self) -> tuple[str, ...]:
        return self.spec.classes

    @property
    def priors(self) -> int:
        return sum(each.priors for each in self.maps)

    @property
    def multiply_adds(self) -> int:
        """Of the convolutions, for one image. Many papers call this number FLOPs."""
        return sum(layer.multiply_adds for layer in self.layers)

    @property
    def flops(self) -> int:
        """Two for each multiply-add."""
        return 2 * self.multiply_adds

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        settings = to_plain(self.spec)
        shown = ("name", "input_size", "classes", "preprocessing", "activation", "suppression")
        return {
            **{key: settings[key] for key in (*shown, "suggested_score", "tile", "origin")},
            "priors": self.priors,
            "parameters": self.parameters,
            "multiply_adds": self.multiply_adds,
            "flops": self.flops,
            "maps": [
                {"size": [*each.size], "priors": each.priors, "shapes": [*map(list, each.shapes)]}
                for each in self.maps
            ],
            "layers": [to_plain(layer) for layer in self.layers],
        }


def info(model: "str | Path | Model | Detector") -> ModelInfo:
    """Describe a model without running it on any image.

    Args:
        model: A model file, an `onnx` export, a Caffe `.prototxt`, the name of a preset (which has
            VOC's 20 classes) or of published weights, or a model or detector already loaded.
    """
    source: Any = getattr(model, "source", model)  # a detector remembers what it was loaded from
    if isinstance(source, str | Path):
        spec, summary = _read(str(source))
    else:
        spec, summary = source.spec, summarize(source)
    maps = tuple(
        FeatureMap(size=size, shapes=tuple(level.shapes))
        for size, level in zip(summary.map_sizes, spec.priors, strict=True)
    )
    return ModelInfo(spec=spec, layers=summary.layers, maps=maps, parameters=summary.parameters)


def _read(name: str) -> tuple[ModelSpec, Summary]:
    if is_onnx(name):
        _, spec, metadata = read_export(name)
        return spec, summary_from_json(metadata.get(SUMMARY_KEY, ""), source=name)
    names = (*PRESETS, *PUBLISHED)
    if name not in names and not Path(name).exists():
        close = difflib.get_close_matches(name.lower(), names, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"The names are {', '.join(names)}."
        raise ModelError(f"{name} is neither a file nor the name of a model. {hint}")
    if name not in names and (spec := _stored_spec(Path(name))).architecture.kind == "graph":
        return spec, summarize_graph(spec)

    from multibox.models.model import Model
    from multibox.models.resolve import open_model

    model = Model(preset_spec(name)) if name in PRESETS else open_model(name)
    return model.spec, summarize(model)


def _stored_spec(path: Path) -> ModelSpec:
    if ".prototxt" not in path.name.lower():
        return read_spec(path)
    from multibox.caffe.importer import read_network

    return read_network(path)[0]
