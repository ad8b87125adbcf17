"""Scoring a model in training, through the same detector that `eval` uses."""

import torch
from torch import Tensor

from multibox.data.dataset import Samples
from multibox.inference.detections import Detections
from multibox.inference.detector import Detector
from multibox.inference.torch_engine import TorchEngine
from multibox.models.model import Model
from multibox.training.precision import mixed_precision
from multibox.training.ranks import Ranks
from multibox.training.recipe import Recipe


def detect_all(model: Model, samples: Samples, recipe: Recipe, ranks: Ranks) -> list[Detections]:
    """Detections for every sample, each rank doing its share."""
    engine = _TrainingEngine(model, recipe, ranks)
    detector = Detector(engine, source=model)
    lowest = model.spec.suppression.score_threshold
    return ranks.join(list(detector.stream(ranks.share(samples), score=lowest)))


class _TrainingEngine(TorchEngine):
    """The torch engine at the precision of training."""

    def __init__(self, model: Model, recipe: Recipe, ranks: Ranks) -> None:
        super().__init__(model, ranks.device)
        self._recipe = recipe
        if ranks.count > 1:
            # Each rank has statistics of its own, and the leader's are the ones that are saved.
            for buffer in self.model.buffers():
                torch.distributed.broadcast(buffer, src=0)

    def detect(self, pixels: Tensor, threshold: float) -> tuple[Tensor, Tensor, Tensor]:
        with mixed_precision(self._recipe, self.device):
            offsets, logits = self.model(pixels)
        return self.suppress(offsets, logits, (pixels.shape[3], pixels.shape[2]), threshold)
