"""The detectors that have a name. Building a spec needs no torch."""

from collections.abc import Sequence
from dataclasses import replace

from multibox.errors import ConfigError
from multibox.models.architectures import PYRAMID_STRIDES, Pyramid
from multibox.models.classic.presets import CLASSIC_PRESETS, classic_spec
from multibox.models.spec import ModelSpec, Preprocessing
from multibox.ssd.settings import PriorLevel, Suppression

VOC_CLASSES = tuple(
    "aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "  # noqa: SIM905
    "person pottedplant sheep sofa train tvmonitor".split()
)

PYRAMID_PRESETS = {
    "nano": (320, Pyramid(backbone="mobilenetv3_large_100", width=64, head_depth=2)),
    "small": (640, Pyramid(backbone="mobilenetv3_large_100", width=96, head_depth=2)),
}
PRESETS = (*PYRAMID_PRESETS, *CLASSIC_PRESETS)

_IMAGENET = Preprocessing(mean=(123.675, 116.28, 103.53), scale=(1 / 58.395, 1 / 57.12, 1 / 57.375))


def preset_spec(
    name: str,
    classes: Sequence[str] | None = None,
    *,
    size: tuple[int, int] | None = None,
    backbone: str | None = None,
) -> ModelSpec:
    """The spec of a preset, with VOC's 20 classes unless others are given."""
    names = (classes,) if isinstance(classes, str) else tuple(classes or VOC_CLASSES)
    if name not in PRESETS:
        raise ConfigError(f"There is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
    if name in CLASSIC_PRESETS:
        if backbone:
            raise ConfigError(f"{name} has a fixed backbone. Use nano or small with another one.")
        return classic_spec(name, names, size)
    side, pyramid = PYRAMID_PRESETS[name]
    return ModelSpec(
        name=name,
        architecture=replace(pyramid, backbone=backbone or pyramid.backbone),
        input_size=size or (side, side),
        preprocessing=_IMAGENET,
        classes=names,
        priors=tuple(
            PriorLevel(min_sizes=(4.0 * stride,), variance=(0.25, 0.25, 0.5, 0.5))
            for stride in PYRAMID_STRIDES
        ),
        activation="sigmoid",
        has_background=False,
        suppression=Suppression(score_threshold=0.01, top_k=300, iou_threshold=0.6, keep_top_k=300),
    )
