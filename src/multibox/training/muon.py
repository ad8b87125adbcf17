"""Muon (Jordan et al., 2024): momentum, with each matrix's update made nearly orthogonal.

The rule and the stored state are those of `torch.optim.Muon` with `match_rms_adamw`. That takes one
matrix at a time, and always in bfloat16, which is very slow on a CPU without units for it.
"""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, optim

from multibox.training.precision import has_bfloat16_units

# Five rounds of this odd polynomial take all but the faintest singular values to about 1.
_ROUNDS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.775, 2.0315
# The usual root mean square of an update by AdamW, so that one rate suits both rules.
_UPDATE_SIZE = 0.2


class Muon(optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], *, momentum: float) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for matrix in group["params"]:
                by_shape[matrix.shape].append(matrix)
                if not self.state[matrix]:
                    self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
            for shape, matrices in by_shape.items():
                slopes = [each.grad for each in matrices]
                means = [self.state[each]["momentum_buffer"] for each in matrices]
                torch._foreach_lerp_(means, slopes, 1 - group["momentum"])
                nesterov = torch.stack(torch._foreach_lerp(slopes, means, group["momentum"]))
                rate = group["lr"] * _UPDATE_SIZE * math.sqrt(max(shape))
                torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(matrices, _orthogonal(nesterov).unbind(), alpha=-rate)


def _orthogonal(matrices: Tensor) -> Tensor:
    """Newton-Schulz iteration on `[N, rows, columns]`, through the smaller Gram matrix."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    result = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    result = result.bfloat16() if has_bfloat16_units(result.device) else result
    for _ in range(_ROUNDS):
        gram = result.mT @ result if is_tall else result @ result.mT
        factor = gram.baddbmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        pair = (result, factor) if is_tall else (factor, result)
        result = result.baddbmm(*pair, beta=_LINEAR)
    return result.to(matrices.dtype)
