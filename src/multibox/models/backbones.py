"""Pretrained feature extractors, from timm."""

import difflib
import logging
import math
import os
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from multibox.errors import ModelError
from multibox.models.spec import ModelSpec


def create_timm(name: str, *, pretrained: bool, **options: Any) -> nn.Module:
    """`timm.create_model` for a name in timm's own list, with errors that say what to do."""
    timm = _timm_with(name)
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


def feature_extractor(name: str, input_size: tuple[int, int], *, pretrained: bool) -> nn.Module:
    """Any timm model as a module that returns its feature maps, finest first."""
    # Transformers learn an embedding per position, so they are built for one size.
    is_fixed = getattr(_pretraining(name), "fixed_input_size", False)
    options = {"img_size": input_size[::-1]} if is_fixed else {}
    backbone = create_timm(name, pretrained=pretrained, features_only=True, **options)
    # MobileNets end by widening their map sixfold for the classifier, only for us to narrow it.
    blocks = getattr(backbone, "blocks", None)
    if isinstance(blocks, nn.Sequential):
        last_stage = [type(block).__name__ for block in blocks[-1].children()]
        if last_stage == ["ConvBnAct"]:
            blocks[-1] = nn.Identity()
    return backbone


def with_pretraining_of(name: str, spec: ModelSpec) -> ModelSpec:
    """`spec` with the normalisation that a backbone's weights expect, and their origin."""
    if not (weights := _pretraining(name)):
        return spec
    preprocessing = replace(
        spec.preprocessing,
        mean=tuple(round(255 * each, 3) for each in weights.mean),
        scale=tuple(1 / round(255 * each, 3) for each in weights.std),
    )
    origin = f"ImageNet weights timm/{weights.architecture}.{weights.tag} ({weights.license})"
    return replace(spec, preprocessing=preprocessing, origin=origin)


def probe(backbone: nn.Module, input_size: tuple[int, int]) -> list[Tensor]:
    """The backbone's maps of one blank image. Its statistics stay as they are."""
    was_training = backbone.training
    blank = next(backbone.parameters()).new_zeros(1, 3, *input_size[::-1])
    try:
        with torch.no_grad():
            maps = backbone.eval()(blank)
    except (AssertionError, RuntimeError) as error:
        size = "x".join(map(str, input_size))
        raise ModelError(f"The backbone cannot take an input of {size}: {error}") from None
    backbone.train(was_training)
    return maps


def group_by_stride(backbone: nn.Module, input_size: tuple[int, int]) -> list[list[nn.Module]]:
    """The layers of any backbone in running order, grouped by the stride reached: 2, 4, 8, ..."""
    stages: list[list[nn.Module]] = [[]]

    def note(layer: nn.Module, _: object, output: Tensor) -> None:
        if isinstance(layer, nn.Conv2d | nn.Linear) and output.ndim == 4:
            rows = output.shape[2 if isinstance(layer, nn.Conv2d) else 1]
            # A squeeze-and-excitation layer sees one cell, and belongs where it stands.
            halvings = round(math.log2(input_size[1] / rows)) if rows > 1 else 0
            stages.extend([] for _ in range(halvings - len(stages)))
        stages[-1].append(layer)

    layers = [each for each in backbone.modules() if list(each.parameters(recurse=False))]
    hooks = [layer.register_forward_hook(note) for layer in layers]
    probe(backbone, input_size)
    for hook in hooks:
        hook.remove()
    return stages


def _pretraining(name: str) -> Any:
    try:
        return _timm_with(name).get_pretrained_cfg(name)
    except RuntimeError as error:
        raise ModelError(f"timm has no weights named {name!r}: {error}") from None


def _timm_with(name: str) -> Any:
    """The timm package, once `name` is known to be one of its models."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import timm

    # timm would also take a hub address or a folder, which a model file must never make us open.
    if ":" in name or not timm.is_model(name):
        close = difflib.get_close_matches(name, timm.list_models(), n=3)
        hint = f"Did you mean {', '.join(close)}?" if close else "See `timm.list_models()`."
        raise ModelError(f"timm has no backbone named {name!r}. {hint}")
    return timm
