"""Pretrained feature extractors, from timm."""

import difflib
import os
from typing import Any

from torch import nn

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
