"""Which weights learn, at what rate, and by which rule."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn, optim

from multibox.errors import ConfigError
from multibox.models.network import Network
from multibox.training.muon import Muon
from multibox.training.recipe import Optimizer

Factors = dict[nn.Parameter, tuple[float, float]]


def rate_and_decay_factors(
    network: Network, stages: list[list[nn.Module]], settings: Optimizer, frozen_stages: int
) -> Factors:
    """Each parameter's factors on the rate and on the weight decay. A rate of 0 freezes it."""
    stage_of = {
        parameter: index
        for index, stage in enumerate(stages)
        for module in stage
        for parameter in module.parameters()
    }
    named = dict(network.named_parameters())
    factors: Factors = {}
    for name, parameter in named.items():
        rate = settings.bias_rate if name.endswith("bias") else 1.0
        if parameter in stage_of:
            rate *= settings.backbone_rate if stage_of[parameter] >= frozen_stages else 0
        factors[parameter] = (rate, float(parameter.ndim > 1))
    for each in settings.multipliers:
        if each.parameter not in named:
            raise ConfigError(f"A multiplier names {each.parameter!r}, which the network lacks.")
        factors[named[each.parameter]] = (each.rate, each.decay)
    return factors


class Updater:
    """The optimiser. Every parameter with a rate must already own the gradient it will keep."""

    def __init__(self, network: Network, factors: Factors, settings: Optimizer) -> None:
        self._settings = settings
        matrices = _hidden_matrices(network) if settings.kind == "muon" else {}
        learning = {parameter: pair for parameter, pair in factors.items() if pair[0]}
        plain = {each: pair for each, pair in learning.items() if each not in matrices}
        self._rules = [_rule(self._groups(plain), settings)]
        if flat := {matrices[each]: pair for each, pair in learning.items() if each in matrices}:
            self._rules.append(Muon(self._groups(flat), momentum=settings.momentum))

    def step(self, rate: float) -> None:
        """Update the weights from their gradients, at `rate` times each one's factor."""
        for rule in self._rules:
            for group in rule.param_groups:
                before, group["lr"] = group["lr"], max(rate, 1e-12) * group["factor"]
                # Caffe's velocity has the rate inside it, so it fades out after a change of rate.
                if (
                    isinstance(rule, optim.SGD)
                    and rule.state
                    and group["momentum"]
                    and before != group["lr"]
                ):
                    velocities = [rule.state[each]["momentum_buffer"] for each in group["params"]]
                    torch._foreach_mul_(velocities, before / group["lr"])
            rule.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [rule.state_dict() for rule in self._rules]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for rule, state in zip(self._rules, states, strict=True):
            rule.load_state_dict(state)

    def _groups(self, factors: dict[Any, tuple[float, float]]) -> list[dict[str, Any]]:
        groups = defaultdict(list)
        for parameter, pair in factors.items():
            groups[pair].append(parameter)
        return [
            {"params": members, "factor": rate, "weight_decay": decay * self._settings.weight_decay}
            for (rate, decay), members in groups.items()
        ]


def _rule(groups: list[dict[str, Any]], settings: Optimizer) -> optim.Optimizer:
    if settings.kind in ("sgd", "nesterov"):
        nesterov = settings.kind == "nesterov" and settings.momentum > 0
        return optim.SGD(groups, momentum=settings.momentum, nesterov=nesterov, fused=True)
    if settings.kind == "rmsprop":
        return optim.RMSprop(
            groups, alpha=settings.square_decay, eps=settings.epsilon, foreach=True
        )
    rule = optim.Adam if settings.kind == "adam" else optim.AdamW
    betas = (settings.momentum, settings.square_decay)
    return rule(groups, betas=betas, eps=settings.epsilon, fused=True)


def _hidden_matrices(network: Network) -> dict[Tensor, Tensor]:
    """The filters that mix channels, each with a view of it, and of its gradient, as a matrix.

    Prediction layers, which are the ones with a bias, are left to AdamW.
    """
    matrices = {}
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.groups == 1 and layer.bias is None:
            weight, rows = layer.weight, layer.out_channels
            if weight.grad is not None:
                matrices[weight] = weight.detach().permute(0, 2, 3, 1).view(rows, -1)
                matrices[weight].grad = weight.grad.permute(0, 2, 3, 1).view(rows, -1)
    return matrices
