"""One training step: gradients from a batch, then an update that nothing non-finite can reach."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map

from multibox.console import warn
from multibox.errors import TrainingError
from multibox.models.model import Model
from multibox.training.batches import Batch
from multibox.training.cpu_layers import adapt_to_cpu
from multibox.training.cuda_graphs import Replayed
from multibox.training.host import tuning_convolutions
from multibox.training.objective import Objective
from multibox.training.optimizer import Updater, rate_and_decay_factors
from multibox.training.ranks import Ranks
from multibox.training.recipe import Recipe


class Step:
    """Trains `model` in place, on the device of `ranks`."""

    def __init__(self, model: Model, recipe: Recipe, ranks: Ranks) -> None:
        self.model, self._recipe, self._ranks = model, recipe, ranks
        self.objective = Objective(model, recipe).train()
        self.objective.to(ranks.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if ranks.device.type == "cpu":
            adapt_to_cpu(model)

        stages = model.network.backbone_stages()
        factors = rate_and_decay_factors(
            model.network, stages, recipe.optimizer, recipe.frozen_stages
        )
        for parameter, (rate, _) in factors.items():
            parameter.requires_grad_(rate != 0)
        _set_batch_norm_modes(model.network, stages, recipe)
        self.gradients = _share_gradients([each for each in factors if each.requires_grad])
        self._statistics = _share_statistics(model.network)
        self.updater = Updater(model.network, factors, recipe.optimizer)

        self._has_one_shape = model.spec.preprocessing.resize != "cover"
        self._parallel = None
        if ranks.count > 1:
            self._parallel = DistributedDataParallel(self.objective, broadcast_buffers=False)
        self._set_part_size(math.ceil(recipe.batch / ranks.count))

    def __call__(self, batch: Batch, rate: float) -> Tensor:
        """Returns the location and confidence losses; both are NaN if the batch was left out."""
        losses = self.differentiate(batch)
        self.updater.step(rate)
        return losses

    def differentiate(self, batch: Batch) -> Tensor:
        """Leave in `gradients` the slope of the loss of all ranks' batches together."""
        statistics = self._statistics.clone()
        with tuning_convolutions(self._has_one_shape):
            while (sums := self._accumulate(batch)) is None:
                self._statistics.copy_(statistics)
                self._halve_part_size()
        sums = self._ranks.sum(sums)
        divisor = sums[2].clamp(min=1)
        # DistributedDataParallel has averaged the ranks' gradients, where the loss needs their sum.
        scale = self._ranks.count / divisor
        norm = self.gradients.norm() * scale
        if limit := self._recipe.optimizer.clip_norm:
            scale = scale * (limit / norm).clamp(max=1)

        is_finite = (norm + sums.sum()).isfinite()
        self.gradients.mul_(scale.where(is_finite, 0)).nan_to_num_(0, 0, 0)
        is_sound = is_finite & self._statistics.isfinite().all()
        self._statistics.copy_(self._statistics.where(is_sound, statistics))
        return (sums[:2] / divisor).where(is_finite, torch.nan)

    def _accumulate(self, batch: Batch) -> Tensor | None:
        """The three `LossSums`, added over the batch's parts; None if memory ran out."""
        self.gradients.zero_()
        total, size = self.gradients.new_zeros(3), len(batch.dice)
        # Even parts, so that the last is not a single image.
        parts = math.ceil(size / self._part_size)
        try:
            for index in range(parts):
                rows = slice(index * size // parts, (index + 1) * size // parts)
                waits = self._parallel is not None and index < parts - 1
                with self._parallel.no_sync() if self._parallel and waits else nullcontext():
                    total += self._backward(tree_map(lambda each, rows=rows: each[rows], batch))
        except torch.OutOfMemoryError:
            return None
        return total

    def _halve_part_size(self) -> None:
        if self._part_size == 1:
            raise TrainingError(
                f"{self._ranks.device} runs out of memory on a single image. Choose a smaller "
                "--size, or stop other programs that use it."
            )
        self._set_part_size(math.ceil(self._part_size / 2))
        warn(f"Out of memory: taking {self._part_size} images at a time, and adding the gradients.")

    def _set_part_size(self, size: int) -> None:
        self._part_size = size
        # A method here would make a cycle, which would hold the GPU's memory after the run.
        passes = partial(_forward_and_backward, self._parallel or self.objective)
        is_replayed = self.gradients.is_cuda and self._parallel is None and self._has_one_shape
        self._backward: Callable[[Batch], Tensor] = Replayed(passes) if is_replayed else passes


def _forward_and_backward(objective: nn.Module, batch: Batch) -> Tensor:
    sums = objective(batch)
    (sums.location + sums.confidence).backward()
    return torch.stack(list(sums)).detach()


def _set_batch_norm_modes(
    network: nn.Module, stages: list[list[nn.Module]], recipe: Recipe
) -> None:
    frozen = stages if recipe.frozen_batch_norm == "backbone" else stages[: recipe.frozen_stages]
    fixed = {layer for stage in frozen for module in stage for layer in module.modules()}
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d) and layer.training:
            if layer in fixed or recipe.frozen_batch_norm == "all":
                layer.eval()
            else:
                layer.register_forward_pre_hook(_spare_single_values)


def _spare_single_values(layer: nn.Module, inputs: tuple[Tensor]) -> None:
    """One image has no statistics on a 1×1 map, so there BatchNorm uses the stored ones."""
    layer.training = torch.is_grad_enabled() and inputs[0][:, 0].numel() > 1


def _share_gradients(parameters: list[nn.Parameter]) -> Tensor:
    """Give the parameters gradients that are views of one tensor, so a check is one operation."""
    if not parameters:
        raise TrainingError("Every weight is frozen, so there is nothing to train.")
    flat = parameters[0].new_zeros(sum(each.numel() for each in parameters))
    for each, part in zip(
        parameters, flat.split([each.numel() for each in parameters]), strict=True
    ):
        each.grad = part.as_strided(each.shape, each.stride())
    return flat


def _share_statistics(network: nn.Module) -> Tensor:
    """The same for BatchNorm's running statistics, which a forward pass alone can spoil."""
    buffers = [each for name, each in network.named_buffers() if ".running_" in name]
    flat = torch.cat([next(network.parameters()).new_zeros(0), *buffers])
    for each, part in zip(
        buffers, flat.split([len(each) for each in buffers] or [0]), strict=False
    ):
        each.data = part
    return flat
