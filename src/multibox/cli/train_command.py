"""`multibox train`."""

import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from multibox.cli.options import parse_size
from multibox.settings import require


def command(
    data: Annotated[
        list[Path] | None,
        Argument(metavar="DATA...", help="Folders or annotation files, joined by class name."),
    ] = None,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE",
            help="A model file to fine-tune, or a preset: nano (the default), small, ssd300-vgg16, "
            "ssd512-vgg16, ssd300-mobilenetv1, ssdlite320-mobilenetv3.",
        ),
    ] = None,
    backbone: Annotated[str | None, Option(help="A timm model, for nano or small.")] = None,
    size: Annotated[str | None, Option(help="The input size: 320, or 640x384.")] = None,
    tile: Annotated[
        int | None, Option(help="Train on crops of this side, for small objects in large images.")
    ] = None,
    epochs: Annotated[int | None, Option(help="By default it follows the data's size.")] = None,
    minutes: Annotated[float | None, Option(help="Fit the whole run into this time.")] = None,
    batch: Annotated[int | None, Option(help="Images per step, over all devices.")] = None,
    config: Annotated[Path | None, Option(help="A run's config.yaml, or part of one.")] = None,
    pretrained: Annotated[
        bool | None, Option(help="Start from ImageNet weights, which is the default.")
    ] = None,
    seed: Annotated[int | None, Option(help="The seed of all that is random.")] = None,
    device: Annotated[str | None, Option(help="cpu, cuda or cuda:N.")] = None,
    out: Annotated[Path | None, Option(help="By default, a new folder under runs.")] = None,
    resume: Annotated[Path | None, Option(help="Carry on with the run in this folder.")] = None,
    solver: Annotated[Path | None, Option(help="Run this Caffe solver.prototxt.")] = None,
    weights: Annotated[
        Path | None, Option(help="The caffemodel that --solver starts from.")
    ] = None,
) -> None:
    """Train a preset, fine-tune a model, or run a Caffe job."""
    started = time.monotonic()
    others = (model, backbone, size, tile, epochs, minutes, batch, config, seed, out, solver)
    require(
        not resume or (not data and pretrained is None and all(each is None for each in others)),
        "--resume takes every setting from the run's folder. Leave out the other arguments.",
    )
    require(solver or not weights, "--weights goes with --solver. To fine-tune, use --model.")
    require(not (solver and (model or backbone)), "--solver names its own network.")
    require(not (solver and config), "--solver holds every setting, so it takes no --config.")
    require(data or resume or solver or config, "Give the data to train on: multibox train DATA.")
    input_size = parse_size(size)

    from multibox.inference.selection import convert_ahead
    from multibox.training import run as training

    if resume:
        run = training.resume(resume, device=device)
    else:
        job = None
        if solver:
            from multibox.caffe.job import read_job

            job = read_job(solver, data=data or (), weights=weights)
        run = training.train(
            job.data if job else data,
            model=job.model if job else model,
            recipe=job.recipe if job else None,
            backbone=backbone,
            size=input_size,
            tile=tile,
            epochs=epochs,
            minutes=minutes,
            batch=batch,
            config=config,
            pretrained=pretrained,
            seed=seed,
            device=device,
            out=out,
            started=started,
        )
    if run.report.exists():
        best = max((row for row in run.history if "score" in row), key=lambda row: row["score"])
        print(f"Validation {best['metric']}: {100 * best['score']:.1f}")
        print(f"Model:  {run.best}\nReport: {run.report}")
        convert_ahead(run.best)
