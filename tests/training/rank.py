"""What each rank does under `torchrun`. `measure` is also what one process is compared by."""

import os
import signal
import sys
from pathlib import Path

import torch

import multibox
from multibox.evaluation.scoring import headline
from multibox.models.file import load_model
from multibox.training.ranks import joined_ranks
from multibox.training.step import Step
from multibox.training.validation import detect_all
from tests.training.tiny import TINY, step_and_batches, tiny_plan


def measure(data, trained, ranks):
    results = {}
    for model in ("nano", "ssdlite320-mobilenetv3"):
        plan = tiny_plan(data, ranks, model=model, batch=5, accumulate=2, frozen_batch_norm="all")
        step, batches = step_and_batches(plan, ranks)
        results[model] = (step.differentiate(next(batches)), step.gradients)
    detections = detect_all(load_model(trained), plan.validation, plan.recipe, ranks)
    return results | {"ap": headline(plan.validation, detections, plan.dataset.classes).score}


def main(data, trained, folder):
    with joined_ranks("cpu") as ranks:
        torch.save(measure(data, trained, ranks), folder / f"rank-{ranks.rank}.pt")
        original, calls = Step.__call__, []

        def fatal(*arguments):
            calls.append(None)
            if ranks.rank == 1 and len(calls) == 6:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(*arguments)

        Step.__call__ = fatal
        multibox.train(data, out=folder / "run", epochs=4, **TINY)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
