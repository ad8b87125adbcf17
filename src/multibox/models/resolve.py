"""From what a user calls a model to the model."""

from pathlib import Path

from multibox.errors import ModelError
from multibox.models.file import load_model
from multibox.models.model import Model
from multibox.models.ports.published import PUBLISHED, load_published
from multibox.models.presets import PRESETS


def open_model(name_or_path: str | Path) -> Model:
    """A model file, or published weights by name."""
    name = str(name_or_path)
    if name in PUBLISHED:
        return load_published(name)
    if name in PRESETS:
        raise ModelError(
            f"{name} is a preset, which has no trained weights. Train it with "
            f"`multibox train DATA --model {name}`, or use one of {', '.join(PUBLISHED)}."
        )
    return load_model(name_or_path)
