"""What a finished run has to show: the best model's scores, and samples of what it was fed."""

from contextlib import closing
from datetime import timedelta
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from multibox.evaluation.scoring import score
from multibox.inference.detections import Detections
from multibox.models.file import load_model
from multibox.report.run_page import write_report
from multibox.training.loop import Trainer
from multibox.training.validation import detect_all

_SAMPLES = 8


def write_run_report(trainer: Trainer) -> None:
    plan, run, progress = trainer.plan, trainer.run, trainer.progress
    detections = trainer.best_detections
    if detections is None:
        best = trainer.ranks.from_leader(lambda: load_model(run.best))
        detections = detect_all(best, plan.validation, plan.recipe, trainer.ranks)
    if not trainer.ranks.leads:
        return
    spec, last = plan.model.spec, progress.history[-1]
    # Names without their folders, because a report gets passed around.
    data = ", ".join(Path(path).name for path in plan.config.data.paths)
    facts = {
        "Model": f"{spec.name}, {spec.input_size[0]}×{spec.input_size[1]}",
        "Data": data,
        "Training": f"{len(trainer.views.samples):,} images, {last['epoch']:.1f} epochs, "
        f"batches of {plan.recipe.batch}",
        "Time": f"{timedelta(seconds=round(last['seconds']))} on {trainer.ranks.device}",
    }
    write_report(
        run.report,
        score(plan.validation, detections, plan.dataset.classes),
        title=f"{spec.name} on {data}",
        history=progress.history,
        augmented=_augmented_samples(trainer),
        facts=facts,
    )


def _augmented_samples(trainer: Trainer) -> list[tuple[NDArray[np.uint8], Detections]]:
    samples = []
    with closing(trainer.batches.starting_at(0)) as batches:
        for batch in islice(batches, -(-_SAMPLES // trainer.recipe.batch)):
            pixels, targets = trainer.step.objective.augmenter(*batch)
            size = (pixels.shape[3], pixels.shape[2])
            for image, boxes, labels, valid in zip(pixels, *targets[:3], strict=True):
                truth = Detections(
                    boxes=boxes[valid].cpu().numpy() * np.array(size * 2, np.float32),
                    scores=np.ones(int(valid.sum()), np.float32),
                    class_indices=labels[valid].cpu().numpy(),
                    classes=trainer.plan.model.spec.classes,
                    size=size,
                )
                samples.append((image.permute(1, 2, 0).round().byte().cpu().numpy(), truth))
    return samples[:_SAMPLES]
