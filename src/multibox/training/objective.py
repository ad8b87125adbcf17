"""From a cached batch to its loss: augmentation, the network, matching and the loss itself."""

from functools import lru_cache

from torch import Tensor, nn

from multibox.augment.pipeline import Augmenter
from multibox.errors import ConfigError
from multibox.models.model import Model
from multibox.ssd.aligned import aligned_loss
from multibox.ssd.loss import multibox_loss
from multibox.ssd.targets import LossSums, Targets
from multibox.training.batches import Batch
from multibox.training.precision import mixed_precision
from multibox.training.recipe import Recipe


class Objective(nn.Module):
    """Every shape in it is fixed by the batch's, and nothing is read back from the device."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__()
        spec = model.spec
        if recipe.loss.kind == "aligned" and spec.has_background:
            raise ConfigError(f"{spec.name} scores background, so it needs the `multibox` loss.")
        if spec.preprocessing.resize == "cover" and recipe.batch > 1:
            raise ConfigError(
                f"{spec.name} resizes each image to a size of its own, so it trains with a batch "
                "of 1. Set `accumulate` for a larger step."
            )
        self.model, self.recipe = model, recipe
        self.augmenter = Augmenter(recipe.augmentation, spec.preprocessing, spec.input_size)
        self._priors = lru_cache(maxsize=64)(model.priors)

    def forward(self, batch: Batch) -> LossSums:
        pixels, targets = self.augmenter(*batch)
        with mixed_precision(self.recipe, pixels.device):
            offsets, logits = self.model(pixels)
        return self.loss(offsets, logits, targets, (pixels.shape[3], pixels.shape[2]))

    def loss(
        self, offsets: Tensor, logits: Tensor, targets: Targets, size: tuple[int, int]
    ) -> LossSums:
        spec, settings, priors = self.model.spec, self.recipe.loss, self._priors(size)
        if settings.kind == "aligned":
            return aligned_loss(
                offsets, logits, priors, targets, settings, coding=spec.coding, input_size=size
            )
        return multibox_loss(
            offsets,
            logits,
            priors,
            targets,
            settings,
            coding=spec.coding,
            activation=spec.activation,
            has_background=spec.has_background,
        )
