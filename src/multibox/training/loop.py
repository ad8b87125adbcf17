"""The training loop: step, log, validate, save."""

import json
import math
import signal
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace

import torch

from multibox.console import say
from multibox.errors import ImageError, TrainingError
from multibox.evaluation.scoring import METRIC_NAMES, headline
from multibox.inference.detections import Detections
from multibox.models.file import save_model, spec_to_json
from multibox.training.batches import Batches
from multibox.training.display import Display
from multibox.training.folder import Run, write_state, write_text
from multibox.training.host import deferring_signals
from multibox.training.losses import LossWatch
from multibox.training.plan import Plan
from multibox.training.progress import Progress, crossed, done_after, total_steps
from multibox.training.ranks import Ranks
from multibox.training.schedule import Plateau, rate_factor
from multibox.training.step import Step
from multibox.training.tensorboard import write_curves
from multibox.training.validation import detect_all

SAVE_SECONDS = 60.0
_ROWS, _VALIDATIONS = 200, 10
# Scoring an image costs about half of training on one, so this holds validation to a twentieth.
_IMAGES_PER_VALIDATED_IMAGE = 10
_CLOSING_SECONDS = 2.5
"""For the report, and for converting the model that the command leaves."""


class Trainer:
    """Runs a plan to its end, from the start or from a saved `state`.

    Args:
        started: When this sitting's clock began, by `time.monotonic`.
    """

    def __init__(self, plan: Plan, run: Run, ranks: Ranks, state: dict | None, started: float):
        self.plan, self.run, self.ranks, self.recipe = plan, run, ranks, plan.recipe
        self.views = plan.views()
        self.batches = Batches(self.views, self.recipe, plan.model.spec.input_size, ranks)
        self.step = Step(plan.model, self.recipe, ranks)
        self.progress = Progress()
        if state:
            self.step.updater.load_state_dict(state["optimizer"])
            plateau = Plateau(**state["progress"]["plateau"])
            self.progress = Progress(**state["progress"] | {"plateau": plateau})
        self.best_detections: list[Detections] | None = None
        self._origin = started - self.progress.seconds
        self._saved_at = time.monotonic()
        self._ticked_at: float | None = None
        self._step_images = self.recipe.batch * self.recipe.accumulate
        self.total_steps = total_steps(self.recipe, len(self.views))
        self._validated_images = len(plan.validation) * len(self.views) / len(self.views.samples)
        self._losses = LossWatch(self.batches.image_names, warns=ranks.leads)
        self._display = Display(shown=ranks.leads)
        self._saved_rows = len(self.progress.history)

    def train(self) -> None:
        progress = self.progress
        with (
            deferring_signals() as signals,
            closing(self.batches.starting_at(progress.step)) as batches,
            self._display.bar,
        ):
            if self.recipe.validation.at_start and not progress.history:
                self._log(self._validate())
            while progress.done < 1:
                before = progress.done
                with self._saving_if_an_image_is_lost():
                    batch = next(batches)
                # Dropout draws from torch's generator.
                torch.default_generator.manual_seed(self.recipe.seed * 1_000_003 + progress.step)
                self._losses.add(progress.step, self.step(batch, self._rate))
                progress.step += 1
                stop = self._advance(signals)
                if progress.done == 1:
                    break
                self._keep_records(before, must_save=bool(stop))
                if stop:
                    if self.ranks.leads:
                        say(f"Stopped at step {progress.step}. When ready, {self.run.resume_hint}")
                    raise KeyboardInterrupt if stop == signal.SIGINT else SystemExit(128 + stop)
            if progress.validated_step < progress.step:
                self._read_losses()
                self._log(self._validate())
                self._save()

    @property
    def _rate(self) -> float:
        falls = self.progress.plateau.falls
        factor = rate_factor(self.recipe.schedule, self.progress.done, plateau_falls=falls)
        return self.recipe.optimizer.rate * factor

    @contextmanager
    def _saving_if_an_image_is_lost(self) -> Iterator[None]:
        try:
            yield
        except ImageError as error:
            self._save()
            raise TrainingError(f"{error}\nPut it back, then {self.run.resume_hint}") from None

    def _advance(self, signals: list[int]) -> int:
        """Move the clock on. Returns the signal that any rank received, or 0."""
        progress, now = self.progress, time.monotonic()
        # From tick to tick, since a GPU's steps are paid for when their losses are read. The first
        # counts as none: choosing its kernels can take as long as the whole warm-up should.
        step_seconds, self._ticked_at = now - (self._ticked_at or now), now
        progress.seconds = now - self._origin
        if self.total_steps:
            progress.done = progress.step / self.total_steps
        else:
            guess = self._validated_images * step_seconds / self._step_images / 2
            # Early steps are slow, and a guess from them must not end the run.
            budget = 60 * (self.recipe.minutes or 0)
            reserve = (progress.validation_seconds or min(guess, budget / 5)) + _CLOSING_SECONDS
            left = budget - reserve - progress.seconds
            progress.done = done_after(progress.done, step_seconds=step_seconds, seconds_left=left)
        # Ranks must agree on when to validate and when to stop, so all follow the foremost.
        progress.done, stop = self.ranks.highest(progress.done, max(signals, default=0))
        return int(stop)

    def _keep_records(self, before: float, *, must_save: bool) -> None:
        progress, images = self.progress, self.progress.step * self._step_images
        validates = self._is_time_to_validate(before)
        logs = validates or crossed(before, progress.done, 1 / _ROWS)
        ends_first_epoch = images - self._step_images < len(self.views) <= images
        is_overdue = time.monotonic() - self._saved_at > SAVE_SECONDS
        saves = must_save or validates or ends_first_epoch or is_overdue
        if logs or saves or self._losses.is_due:
            self._read_losses()
        if logs:
            self._log(self._validate() if validates else {})
        if saves:
            self._save()
        every = self.recipe.snapshot_every
        if every and progress.step % every == 0 and self.ranks.leads:
            save_model(self.plan.model, self.run.folder / f"step-{progress.step}.safetensors")

    def _is_time_to_validate(self, before: float) -> bool:
        done, every = self.progress.done, self.recipe.validation.every
        images = (self.progress.step - self.progress.validated_step) * self._step_images
        is_cheap = images >= _IMAGES_PER_VALIDATED_IMAGE * self._validated_images
        is_as_written = self.total_steps == self.recipe.schedule.steps
        if every:
            is_due = crossed(before, done, every / self.recipe.schedule.steps)
            return is_due and (is_as_written or is_cheap)
        return crossed(before, done, 1 / _VALIDATIONS) and is_cheap and done < 0.95

    def _read_losses(self) -> None:
        progress = self.progress
        for losses in self._losses.read():
            progress.unlogged.append(losses)
            progress.plateau.observe(self.recipe.schedule, progress.done, sum(losses))
        images = progress.step * self._step_images
        epoch, loss = images / len(self.views), progress.plateau.loss or math.nan
        self._display.update(done=progress.done, images=images, epoch=epoch, loss=loss)

    def _validate(self) -> dict[str, object]:
        progress, settings, began = self.progress, self.recipe.validation, time.monotonic()
        model, samples, classes = self.plan.model, self.plan.validation, self.plan.dataset.classes
        with self._saving_if_an_image_is_lost():
            detections = detect_all(model, samples, self.recipe, self.ranks)
        result = headline(
            samples,
            detections,
            classes,
            metric=settings.metric,
            iou_threshold=settings.iou_threshold,
            count_difficult=settings.count_difficult,
            pixel_rule=settings.pixel_rule,
        )
        model.spec = replace(model.spec, suggested_score=result.suggested_score)
        if is_best := result.score >= progress.best_score:
            progress.best_score, self.best_detections = result.score, detections
            if self.ranks.leads:
                save_model(model, self.run.best)
        progress.validated_step = progress.step
        progress.validation_seconds = time.monotonic() - began
        if self._ticked_at:
            self._ticked_at += progress.validation_seconds
        name = METRIC_NAMES[settings.metric]
        self._display.note(progress.done, f"{name} {100 * result.score:.1f}" + " (best)" * is_best)
        return {"metric": name, "score": result.score, "ap50": result.ap50}

    def _log(self, scores: dict[str, object]) -> None:
        progress, images = self.progress, self.progress.step * self._step_images
        row = {
            "step": progress.step,
            "epoch": round(images / len(self.views), 3),
            "images": images,
            "seconds": round(time.monotonic() - self._origin, 2),
            "rate": self._rate,
        }
        if progress.unlogged:
            location, confidence = torch.tensor(progress.unlogged).mean(dim=0).tolist()
            row |= {"loss": location + confidence, "location": location, "confidence": confidence}
            progress.unlogged.clear()
        progress.history.append(row | {key: v for key, v in scores.items() if v is not None})
        if self.ranks.leads:
            lines = [json.dumps(each) + "\n" for each in progress.history]
            write_text(self.run.metrics, "".join(lines))

    def _save(self) -> None:
        self._saved_at = time.monotonic()
        if self.ranks.leads:
            model = self.plan.model
            state = {
                "spec": spec_to_json(model.spec),
                "weights": model.network.state_dict(),
                "optimizer": self.step.updater.state_dict(),
                "progress": asdict(self.progress),
                "data": self.plan.digest,
            }
            write_state(self.run, state)
            save_model(model, self.run.last)
            write_curves(self.run.folder, self.progress.history[self._saved_rows :])
            self._saved_rows = len(self.progress.history)
