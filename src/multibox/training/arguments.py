"""The arguments of `train`, laid over a config file's values."""

from pathlib import Path
from typing import Any

from multibox.data.source import Data, as_source
from multibox.errors import ConfigError
from multibox.settings import require, to_plain
from multibox.training.config import anchored_model, merged


def gather_arguments(
    values: dict[str, Any],
    *,
    data: Data | None,
    model: str | Path | None,
    backbone: str | None,
    size: int | tuple[int, int] | None,
    tile: int | None,
    pretrained: bool | None,
    device: str | None,
    recipe: dict[str, Any],
    length: dict[str, float | None],
    others: dict[str, int | None],
) -> dict[str, Any]:
    """A part of a `RunConfig`."""
    values = values | _given(pretrained=pretrained, device=device)
    if data:
        values["data"] = to_plain(as_source(data))
    if "data" not in values:
        raise ConfigError("Give the data to train on: `multibox train DATA`.")
    if model:
        name = anchored_model(str(model))
        if anchored_model(str(values.get("model", name))) != name:
            # A config's spec describes the config's model.
            values.pop("spec", None)
        values["model"] = name

    # Tiles are seen at their own resolution unless a size is given as well.
    size = size if size is not None else tile or None
    sides = None if size is None else [size, size] if isinstance(size, int) else list(size)
    if sides and values.get("spec", {}).get("input_size", sides) != sides:
        # A config's priors were laid out for the config's size.
        values["spec"].pop("priors", None)
    spec = _given(input_size=sides, architecture=backbone and {"backbone": backbone})
    spec |= {} if tile is None else {"tile": tile or None}
    require(None in length.values(), "Give --epochs or --minutes, not both.")
    recipe = recipe | (length if _given(**length) else {}) | _given(**others)
    return merged({"spec": {}, "recipe": {}} | values, {"spec": spec, "recipe": recipe})


def _given(**values: object) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
