"""Images per second in training, from JPEG files, beside torchvision."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from benchmarks import peer
from benchmarks.speed.detectors import BUILDERS
from benchmarks.speed.timing import Row
from multibox.training.batches import Batches
from multibox.training.cuda_graphs import Replayed
from multibox.training.defaults import PYRAMID
from multibox.training.host import keeping_freed_memory, tuning_convolutions
from multibox.training.plan import make_plan
from multibox.training.precision import mixed_precision
from multibox.training.ranks import Ranks
from multibox.training.step import Step


def rows(data: Path, scratch: Path) -> Iterator[Row]:
    cases = [("cpu", "nano", 8, None), ("cpu", "ssdlite320-mobilenetv3", 8, 2)]
    if torch.cuda.is_available():
        cases += [("cuda", "ssd300-vgg16", 32, 2), ("cuda", "ssdlite320-mobilenetv3", 32, 5)]
    for device, preset, batch, goal in cases:
        with tuning_convolutions(True):
            yield from _compare(data / "aquarium", device, preset, batch, goal)


def _compare(data: Path, device: str, preset: str, batch: int, goal: float | None) -> Iterator[Row]:
    ranks = Ranks(torch.device(device))
    # Random weights take the same time and need no download, given the same frozen stages.
    recipe = {"batch": batch, "frozen_stages": 0 if preset in BUILDERS else PYRAMID.frozen_stages}
    values = {"data": {"paths": [str(data)]}, "model": preset, "pretrained": False}
    plan = make_plan(values | {"recipe": recipe}, ranks, source=preset)
    step = Step(plan.model, plan.recipe, ranks)
    cache = Batches(plan.views(), plan.recipe, plan.model.spec.input_size, ranks)
    # One pass decodes every image, which a run does once and the peer does every epoch.
    batches = cache.starting_at(0)
    for _ in range(len(plan.views()) // batch):
        sample = next(batches)
    with keeping_freed_memory():
        ours = _step_seconds(lambda: step(next(batches), 1e-4), device)
        bare = _step_seconds(_bare_network(step, plan, sample, device), device)
    batches.close()
    work = f"{device.upper()} training, `{preset}`, per image"
    note = (
        f"{batch / ours:.0f} images/s; the network and its update are {bare / ours:.0%} of a step"
    )
    if preset not in BUILDERS:
        yield Row(work, ours / batch, note=note)
        return
    if device == "cuda":
        yield Row(work, ours / batch, "its bare network, as a CUDA graph", bare / batch, 0.8)
    images = peer.Augmented(plan.dataset.splits["train"], paper=device == "cuda")
    for tuned in [True] if device == "cuda" else [False, True]:
        model = BUILDERS[preset](weights_backbone=None, num_classes=plan.model.spec.columns)
        steps = peer.training_steps(model, images, batch=batch, device=device, tuned=tuned)
        theirs = _step_seconds(steps.__next__, device)
        steps.close()
        name = "torchvision, channels-last" if tuned else "torchvision as shipped"
        name += " and bfloat16" if device == "cuda" else ""
        wanted = goal if device == "cuda" or not tuned else None
        yield Row(work, ours / batch, name, theirs / batch, wanted, note)


def _bare_network(step, plan, sample, device: str) -> Callable[[], object]:
    """A step without data, augmentation, matching and loss."""
    pixels = step.objective.augmenter(*sample)[0]

    def passes(pixels):
        with mixed_precision(plan.recipe, pixels.device):
            total = sum(each.float().square().mean() for each in plan.model(pixels))
        total.backward()
        return total.detach()

    run = Replayed(passes) if device == "cuda" else passes
    return lambda: (step.gradients.zero_(), run(pixels), step.updater.step(1e-9))


def _step_seconds(step: Callable[[], object], device: str) -> float:
    def timed(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) / count

    if device == "cuda":
        # The first round captures the graphs, and uses up what the peer's workers had prepared.
        timed(100)
        return timed(100)
    return timed(max(8, round(4 / timed(6))))
