"""From what the user gave to a model, its data and a complete configuration."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from multibox.data.dataset import Dataset, Samples
from multibox.data.source import DataSource
from multibox.errors import ConfigError, DatasetError
from multibox.evaluation.splits import training_marks
from multibox.models.backbones import with_pretraining_of
from multibox.models.classic.presets import resized
from multibox.models.finetune import with_classes
from multibox.models.fitting import with_fitted_priors
from multibox.models.model import Model
from multibox.models.ports.published import PUBLISHED
from multibox.models.presets import PRESETS, preset_spec
from multibox.models.resolve import open_model
from multibox.models.spec import ModelSpec
from multibox.settings import from_plain, to_plain
from multibox.training.config import RunConfig, merged, partial_config
from multibox.training.defaults import default_recipe
from multibox.training.ranks import Ranks
from multibox.training.recipe import Recipe
from multibox.training.views import Views

# These follow from the data and the training, so a config neither lists nor sets them.
_DERIVED = ("name", "classes", "class_ids", "suggested_score", "trained_on", "origin")


@dataclass(frozen=True)
class Plan:
    config: RunConfig
    model: Model
    dataset: Dataset

    @property
    def recipe(self) -> Recipe:
        return self.config.recipe

    @property
    def validation(self) -> Samples:
        return self.dataset.splits["val"][: self.recipe.validation.max_images]

    @cached_property
    def digest(self) -> str:
        """Changes with any image, any label or their order."""
        state = hashlib.sha256(repr(self.dataset.classes).encode())
        for split in (self.dataset.splits["train"], self.dataset.splits["val"]):
            state.update("".join(image.digest for image in split.images).encode())
            for column in ("image", "label", "box", "difficult", "crowd"):
                state.update(split.objects[column].tobytes())
        return state.hexdigest()

    def views(self) -> Views:
        loss = self.recipe.loss
        use_difficult = loss.kind == "aligned" or loss.matching.use_difficult
        return _views(self.dataset, self.model.spec, use_difficult=use_difficult)


def open_data(source: DataSource) -> Dataset:
    dataset = source.open().with_validation()
    if not len(dataset.splits["train"].objects):
        raise DatasetError(
            f"{', '.join(source.paths)} has no labelled object to train on. "
            "`multibox check` shows what was found."
        )
    return dataset


def make_plan(
    values: dict[str, Any], ranks: Ranks, *, start: Model | None = None, source: object
) -> Plan:
    """Fill in whatever `values`, a part of a config read from `source`, leaves open.

    Args:
        start: A model to train in place of the one that `values` names.
    """
    given = partial_config(values, source=source)
    if derived := [key for key in _DERIVED if key in given.spec]:
        raise ConfigError(f"{source}: spec.{derived[0]} cannot be set, as training sets it.")
    dataset = open_data(given.data)
    torch.manual_seed(given.recipe.seed)

    is_preset = start is None and given.model in PRESETS
    if start is None and not is_preset:
        start = with_classes(_open(given.model), dataset.classes)
    elif start is not None and not set(dataset.classes) <= set(start.spec.classes):
        start = with_classes(start, dataset.classes)
    spec = _changed(
        start.spec if start else preset_spec(given.model, dataset.classes), given, source
    )
    if start and spec.architecture != start.spec.architecture:
        raise ConfigError(f"{given.model} is already trained, so its network cannot be changed.")
    spec = replace(
        spec,
        class_ids=dataset.class_ids if spec.classes == dataset.classes else None,
        suggested_score=None,
        trained_on=training_marks(dataset.splits["train"], earlier=spec.trained_on),
    )

    views = _views(dataset, spec)
    if is_preset and spec.architecture.kind == "pyramid":
        if given.pretrained:
            spec = _changed(with_pretraining_of(spec.architecture.backbone, spec), given, source)
        if "priors" not in given.spec:
            spec = with_fitted_priors(spec, views.object_sides(spec.input_size))

    default = default_recipe(
        spec,
        images=len(views),
        batch=given.recipe.batch if "batch" in values.get("recipe", {}) else None,
        gpus=ranks.count if ranks.device.type == "cuda" else 0,
        pretrained=given.pretrained or not is_preset,
        epochs=given.recipe.epochs,
        minutes=given.recipe.minutes,
    )
    recipe = from_plain(Recipe, merged(to_plain(default), values.get("recipe", {})), source=source)
    if recipe.batch < ranks.count:
        raise ConfigError(f"A batch of {recipe.batch} cannot be shared by {ranks.count} ranks.")

    model = Model(spec, pretrained=is_preset and given.pretrained)
    if start:
        _take_weights(model, start, source)
    omitted = _DERIVED if is_preset else (*_DERIVED, "architecture")
    stored = {key: value for key, value in to_plain(spec).items() if key not in omitted}
    return Plan(replace(given, spec=stored, recipe=recipe), model, dataset)


def _open(name: str) -> Model:
    if name not in PUBLISHED and not Path(name).is_file():
        raise ConfigError(
            f"{name} is neither a model file nor a preset. The presets are {', '.join(PRESETS)}."
        )
    return open_model(name)


def _changed(spec: ModelSpec, given: RunConfig, source: object) -> ModelSpec:
    architecture = given.spec.get("architecture")
    names_backbone = isinstance(architecture, dict) and "backbone" in architecture
    if names_backbone and spec.architecture.kind != "pyramid":
        raise ConfigError(f"{spec.name} has a fixed backbone. Use nano or small with another.")
    changed = from_plain(ModelSpec, merged(to_plain(spec), given.spec), source=source)
    if spec.architecture.kind == "classic" and "priors" not in given.spec:
        changed = replace(changed, priors=resized(spec, changed.input_size).priors)
    return changed


def _take_weights(model: Model, start: Model, source: object) -> None:
    try:
        model.network.load_state_dict(start.network.state_dict())
    except RuntimeError:
        raise ConfigError(
            f"{source}: the changes under `spec` do not fit the weights of {start.spec.name}. "
            "Keep its number of priors per cell and of channels, or train a preset."
        ) from None


def _views(dataset: Dataset, spec: ModelSpec, *, use_difficult: bool = True) -> Views:
    labels = [spec.classes.index(name) for name in dataset.classes]
    return Views(dataset.splits["train"], labels, tile=spec.tile, use_difficult=use_difficult)
