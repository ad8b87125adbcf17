"""Pretrained feature extractors, from timm."""

import difflib
import logging
import os
from typing import Any

import torch
from torch import Tensor, nn

from multibox.errors import ModelError


def create_timm(name: str, *, pretrained: bool, **options: Any) -> nn.Module:
    """`timm.create_model` for a name in timm's own list, with errors that say what to do."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import timm

    # timm would also take a hub address or a folder, which a model file must never make us open.
    if ":" in name or not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models(), n=3)
        hint = f"Did you mean {', '.join(close)}?" if close else "See `timm.list_models()`."
        raise ModelError(f"timm has no backbone named {name!r}. {hint}")
    # timm warns that the classifier's weights are unused, which is the intent.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:  # The hub's client raises its HTTP library's own types.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        if not pretrained:
            raise ModelError(f"timm cannot build {name} as a backbone: {cause}") from error
        raise ModelError(
            f"The ImageNet weights of {name} could not be loaded: {cause}\n"
            "They are downloaded once from huggingface.co. Connect and try again, copy "
            "~/.cache/huggingface from a machine that has them, or train from random weights "
            "with --no-pretrained."
        ) from error


def group_by_stride(backbone: nn.Module, side: int = 64) -> list[list[nn.Module]]:
    """The layers of any backbone in running order, grouped by the stride reached: 2, 4, 8, ..."""
    stages: dict[int, list[nn.Module]] = {}

    def note(layer: nn.Module, _: object, output: Tensor) -> None:
        # A squeeze-and-excitation layer sees a 1×1 map, and belongs where it stands.
        is_map = output.ndim == 4 and output.shape[2] > 1
        stride = max([side // output.shape[2] if is_map else 0, *stages])
        stages.setdefault(stride, []).append(layer)

    layers = [each for each in backbone.modules() if list(each.parameters(recurse=False))]
    hooks = [layer.register_forward_hook(note) for layer in layers]
    was_training = backbone.training
    with torch.no_grad():
        backbone.eval()(next(backbone.parameters()).new_zeros(1, 3, side, side))
    backbone.train(was_training)
    for hook in hooks:
        hook.remove()
    return list(stages.values())
