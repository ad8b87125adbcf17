"""bfloat16 where the hardware has units for it. Emulated, it is slower than float32."""

from contextlib import AbstractContextManager

import torch

from multibox.training.recipe import Recipe


def has_bfloat16_units(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def mixed_precision(recipe: Recipe, device: torch.device) -> AbstractContextManager:
    enabled = recipe.precision == "auto" and has_bfloat16_units(device)
    # A CUDA graph must hold the casts of the weights, and a cache would leave them out.
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled, cache_enabled=False)
