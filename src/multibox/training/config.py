"""`config.yaml`: all that a run was given or chose, in a form that `--config` takes."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from multibox.data.source import DataSource
from multibox.data.tree import absolute
from multibox.errors import ConfigError
from multibox.models.presets import PRESETS
from multibox.settings import Settings, from_plain, to_plain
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


class _StrictLoader(yaml.SafeLoader):
    """PyYAML would keep the last of two equal keys, and say nothing of the settings it drops."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        names = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in names[:index]:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats {key.value!r}.")
        return super().construct_mapping(node, deep)


def read_config(path: str | Path) -> dict[str, Any]:
    """The values in a config file, which need not be complete."""
    try:
        values = yaml.load(Path(path).read_bytes(), _StrictLoader) or {}
    except OSError as error:
        raise ConfigError(f"{path} cannot be opened: {error.strerror}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(values, dict) or not all(
        isinstance(values.get(key), dict | None) for key in ("data", "spec", "recipe")
    ):
        raise ConfigError(f"{path} must be laid out as a run's config.yaml, or as a part of one.")
    version = values.get("format", FORMAT_VERSION)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ConfigError(
            f"{path} is in run format {version}, and this multibox reads up to {FORMAT_VERSION}. "
            "Upgrade multibox to use it."
        )
    return {key: value for key, value in values.items() if value is not None}


def partial_config(values: dict[str, Any], *, source: object) -> RunConfig:
    """`values` checked, and with paths that hold from any working directory.

    The loss is left out: until the model is known, its fields could be of either kind.
    """
    recipe = {key: value for key, value in values.get("recipe", {}).items() if key != "loss"}
    config = from_plain(RunConfig, values | {"recipe": recipe}, source=source)
    data = config.data
    paths, validation = (tuple(map(absolute, each)) for each in (data.paths, data.validation))
    data = DataSource(paths, validation, data.names and absolute(data.names))
    return replace(config, data=data, model=anchored_model(config.model))


def anchored_model(name: str) -> str:
    """A model file's whole path, and any other name as it is."""
    return str(Path(name).resolve()) if name not in PRESETS and Path(name).is_file() else name


def config_text(config: RunConfig) -> str:
    return yaml.safe_dump(
        to_plain(config), sort_keys=False, allow_unicode=True, default_flow_style=None
    )


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """`base` with `changes` laid over it, section by section. Lists are replaced whole."""
    result = dict(base)
    for key, value in changes.items():
        old = base.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            # The two losses have different fields, so one does not inherit from the other.
            is_other_loss = key == "loss" and value.get("kind") not in (None, old.get("kind"))
            value = value if is_other_loss else merged(old, value)
        result[key] = value
    return result
