"""Giving a trained model other classes."""

from collections.abc import Sequence
from dataclasses import replace

from multibox.models.model import Model


def with_classes(model: Model, classes: Sequence[str]) -> Model:
    """A copy that detects `classes`. Background and same-named classes keep what they learnt."""
    old = model.spec
    resized = Model(replace(old, classes=tuple(classes), class_ids=None, suggested_score=None))
    new = resized.spec
    kept = [(0, 0)] if old.has_background else []
    kept += [
        (new.has_background + index, old.has_background + old.classes.index(name))
        for index, name in enumerate(new.classes)
        if name in old.classes
    ]
    weights, fresh = model.network.state_dict(), resized.network.state_dict()
    heads = set(model.network.class_layers())
    for name, trained in weights.items():
        if name.rpartition(".")[0] in heads:
            # A head's channels run over a cell's priors, and within each prior over the columns.
            source = trained.unflatten(0, (-1, old.columns))
            target = fresh[name].unflatten(0, (-1, new.columns))
            for new_column, old_column in kept:
                target[:, new_column] = source[:, old_column]
            weights[name] = fresh[name]
    resized.network.load_state_dict(weights)
    return resized.train(model.training)
