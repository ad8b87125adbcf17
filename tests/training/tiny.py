"""Runs small enough to take a fraction of a second."""

import torch
from safetensors.torch import load_file

from multibox.data.source import DataSource
from multibox.settings import to_plain
from multibox.training.batches import Batches
from multibox.training.plan import make_plan
from multibox.training.ranks import Ranks
from multibox.training.step import Step

TINY = {
    "backbone": "test_efficientnet",
    "size": 64,
    "pretrained": False,
    "batch": 4,
    "device": "cpu",
}
CPU = Ranks(torch.device("cpu"))


def tiny_plan(data, ranks=CPU, *, model="nano", **recipe):
    spec = {"input_size": [64, 64]}
    if model == "nano":
        spec["architecture"] = {"backbone": TINY["backbone"]}
    values = {
        "data": to_plain(DataSource(paths=(str(data),))),
        "model": model,
        "pretrained": False,
        "spec": spec,
        # A canvas of another image would tie each image to the rest of its part of the batch.
        "recipe": {"batch": 6, "precision": "float32", "augmentation": {"fill": "mean"}} | recipe,
    }
    return make_plan(values, ranks, source="test")


def step_and_batches(plan, ranks=CPU, **options):
    batches = Batches(plan.views(), plan.recipe, plan.model.spec.input_size, ranks, **options)
    return Step(plan.model, plan.recipe, ranks), batches.starting_at(0)


def same_weights(first, second):
    first, second = load_file(first), load_file(second)
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)
