"""`config.yaml`: all that a run was given or chose, in a form that `--config` takes."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from multibox.data.source import DataSource
from multibox.errors import ConfigError
from multibox.settings import Settings, to_plain
from multibox.training.recipe import Recipe

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class RunConfig(Settings):
    format: int = FORMAT_VERSION
    """The version of the run folder."""
    data: DataSource
    model: str = "nano"
    """A preset, a model file or the name of published weights."""
    pretrained: bool = True
    """Start a preset's backbone from ImageNet weights."""
    device: str | None = None
    """Unset, CUDA where there is any."""
    spec: dict[str, Any] = field(default_factory=dict)
    """Fields of `ModelSpec` that replace the model's own."""
    recipe: Recipe = Recipe()


def read_config(path: str | Path) -> dict[str, Any]:
    """The values in a config file, which need not be complete."""
    try:
        values = yaml.safe_load(Path(path).read_bytes()) or {}
    except OSError as error:
        raise ConfigError(f"{path} cannot be opened: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from None
    sections = ("data", "spec", "recipe")
    if not isinstance(values, dict) or any(
        type(values.get(key, {})) is not dict for key in sections
    ):
        raise ConfigError(f"{path} must be laid out as a run's config.yaml, or as a part of one.")
    version = values.get("format", FORMAT_VERSION)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ConfigError(
            f"{path} is in run format {version}, and this multibox reads up to {FORMAT_VERSION}. "
            "Upgrade multibox to use it."
        )
    return values


def config_text(config: RunConfig) -> str:
    return yaml.safe_dump(
        to_plain(config), sort_keys=False, allow_unicode=True, default_flow_style=None
    )


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, section by section. Lists are replaced whole."""
    result = dict(base)
    for key, value in changes.items():
        old = base.get(key)
        is_section = isinstance(old, dict) and isinstance(value, dict)
        # The two losses have different fields, so one does not inherit from the other.
        if is_section and (key != "loss" or value.get("kind") in (None, old.get("kind"))):  # type: ignore[union-attr]
            value = merged(old, value)  # type: ignore[arg-type]
        result[key] = value
    return result
