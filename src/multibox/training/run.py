"""`train` and `resume`."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from multibox.console import say, warn
from multibox.data.source import Data
from multibox.errors import ConfigError, TrainingError
from multibox.models.coverage import size_advice
from multibox.models.file import save_model, spec_from_json
from multibox.models.model import Model
from multibox.settings import as_stored, from_plain, to_plain
from multibox.training.arguments import gather_arguments
from multibox.training.config import RunConfig, config_text, partial_config, read_config
from multibox.training.folder import Run, holding, new_run, read_state, refuse_if_used, write_text
from multibox.training.host import keeping_freed_memory, within_usable_cores
from multibox.training.loop import Trainer
from multibox.training.plan import Plan, make_plan, open_data
from multibox.training.ranks import Ranks, joined_ranks
from multibox.training.recipe import Recipe
from multibox.training.report import write_run_report


def train(
    data: Data | None = None,
    *,
    model: str | Path | Model | None = None,
    backbone: str | None = None,
    size: int | tuple[int, int] | None = None,
    tile: int | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch: int | None = None,
    config: str | Path | None = None,
    recipe: Recipe | None = None,
    pretrained: bool | None = None,
    seed: int | None = None,
    device: str | None = None,
    out: str | Path | None = None,
    started: float | None = None,
) -> Run:
    """Train a detector. Arguments come before `recipe`, that before `config`, and defaults last.

    Args:
        data: A data set's folder or annotation file, or several to be joined by class name.
        model: A preset (by default `nano`), or a model file or `Model` to fine-tune.
        backbone: A timm model to build `nano` or `small` on.
        size: The input's side, or its width and height.
        tile: Train on crops of this many image pixels, for small objects in large images.
        epochs: The length of the run. By default it follows the size of the data set.
        minutes: The length in wall time; the whole schedule is fitted into it.
        batch: Images per step, over all devices.
        config: A run's `config.yaml`, or any part of one.
        recipe: Every training setting at once.
        pretrained: If false, a preset starts from random weights and nothing is downloaded.
        seed: With `epochs`, a seed gives the same weights again on the same CPU.
        device: `cpu`, `cuda` or `cuda:1`. By default, CUDA where there is any.
        out: The run's folder. By default, a new one under `runs`.
        started: When `minutes` began to count, by `time.monotonic`. By default, now.
    """
    started = started or time.monotonic()
    start = model if isinstance(model, Model) else None
    values = gather_arguments(
        read_config(config) if config else {},
        data=data,
        model=None if isinstance(model, Model) else model,
        backbone=backbone,
        size=size,
        tile=tile,
        pretrained=pretrained,
        device=device,
        recipe=to_plain(recipe) if recipe else {},
        length={"epochs": epochs, "minutes": minutes},
        others={"batch": batch, "seed": seed},
    )
    source = config or "The run"
    with _sitting(partial_config(values, source=source).device) as (ranks, stack):
        plan = make_plan(values, ranks, start=start, source=source)
        run = ranks.from_leader(lambda: new_run(out, plan.config.data, plan.dataset))

        def claim() -> None:
            stack.enter_context(holding(run))
            refuse_if_used(run)
            stored = plan.config
            if start:
                # There is no file to start again from, should the run stop before its first save.
                stored = replace(stored, model=str(run.folder.resolve() / "start.safetensors"))
                save_model(plan.model, stored.model)
            write_text(run.config, config_text(stored))

        # Settings that cannot work are refused here, before they leave a folder behind.
        trainer = Trainer(plan, run, ranks, None, started)
        with _explaining_write_errors(run):
            ranks.from_leader(claim)
        return _carry_out(trainer)


@as_stored()
def resume(folder: str | Path, *, device: str | None = None) -> Run:
    """Carry on with the run in `folder`, as if it had never stopped."""
    started, run = time.monotonic(), Run(Path(folder))
    if not run.config.is_file():
        raise ConfigError(f"{folder} holds no run: it has no config.yaml. Give a run's folder.")
    values = read_config(run.config)
    config = from_plain(RunConfig, values, source=run.config)
    with _sitting(device or config.device) as (ranks, stack):
        ranks.from_leader(lambda: stack.enter_context(holding(run)))
        state = ranks.from_leader(lambda: read_state(run))
        if state is None:
            plan = make_plan(values, ranks, source=run.config)
        else:
            plan = Plan(
                config,
                Model(spec_from_json(state["spec"], source=run.state)),
                open_data(config.data),
            )
            plan.model.network.load_state_dict(state["weights"])
            if plan.digest != state["data"]:
                raise TrainingError(
                    f"The images or labels in {', '.join(config.data.paths)} have changed since "
                    f"{folder} began, so it cannot carry on exactly. Put them back, or start a new "
                    f"run from its weights: {run.restart_command}."
                )
        return _carry_out(Trainer(plan, run, ranks, state, started))


@contextmanager
def _sitting(device: str | None) -> Iterator[tuple[Ranks, ExitStack]]:
    """The process as training needs it, put back afterwards, the caller's random state included."""
    with (
        joined_ranks(device) as ranks,
        keeping_freed_memory(),
        within_usable_cores(),
        torch.random.fork_rng(devices=[ranks.device] if ranks.device.type == "cuda" else []),
        torch.enable_grad(),
        ExitStack() as stack,
    ):
        yield ranks, stack


def _carry_out(trainer: Trainer) -> Run:
    plan, run = trainer.plan, trainer.run
    if trainer.ranks.leads:
        say(plan.dataset.summary())
        for advice in size_advice(plan.dataset.splits["train"], plan.model.spec):
            warn(advice)
        recipe, (width, height) = plan.recipe, plan.model.spec.input_size
        length = f"{recipe.minutes:g} min" if recipe.minutes else f"{trainer.total_steps:,} steps"
        say(
            f"Training {plan.model.spec.name} at {width}x{height} on {trainer.ranks.device} for "
            f"{length}, in {run.folder}"
        )
    with _explaining_write_errors(run):
        trainer.train()
        write_run_report(trainer)
    return run


@contextmanager
def _explaining_write_errors(run: Run) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TrainingError(
            f"Cannot write to {run.folder}: {error.strerror or error}. Whatever was saved before "
            f"is intact. Put that right, then {run.resume_hint}"
        ) from None
