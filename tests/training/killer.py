"""Trains twice: unbroken, and with SIGKILL striking 20 times, a third of them inside a save.

Each sitting is a fork of this process, which spares it importing torch again.
"""

import multiprocessing
import os
import random
import signal
import sys
import threading
from pathlib import Path

import timm  # noqa: F401
import torch._dynamo
import torch.utils.tensorboard

from multibox.training import loop
from multibox.training.run import resume, train
from multibox.training.step import Step
from tests.training.tiny import TINY


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def on_call(owner, name, number, action):
    original, calls = getattr(owner, name), []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == number:
            action()
        return original(*arguments)

    setattr(owner, name, counted)


def sitting(data, out, kill):
    torch.set_num_threads(1)
    loop.SAVE_SECONDS = 0
    if kill is not None:
        chance = random.Random(kill)
        if kill % 3 == 2:
            on_call(os, "fsync", chance.randint(2, 9), die)
        else:
            on_call(
                Step,
                "__call__",
                chance.randint(1, 3),
                threading.Timer(chance.random() / 10, die).start,
            )
            # However fast the machine, the run must not finish ahead of its kills.
            on_call(Step, "__call__", 5, die)
    if (out / "config.yaml").exists():
        resume(out)
    else:
        train(data, out=out, epochs=28, **TINY)


def main(data, folder):
    sittings = [("unbroken", None), *(("killed", kill) for kill in range(20)), ("killed", None)]
    for name, kill in sittings:
        process = multiprocessing.get_context("fork").Process(
            target=sitting, args=(data, folder / name, kill)
        )
        process.start()
        process.join()
        assert process.exitcode == (0 if kill is None else -signal.SIGKILL)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
