"""The four published detectors, as specs."""

from collections.abc import Sequence
from dataclasses import replace

from multibox.models.classic.scales import paper_scales, prior_levels, released_sizes
from multibox.models.classic.spec import Classic
from multibox.models.spec import ModelSpec, Preprocessing
from multibox.ssd.settings import PriorLevel, Suppression

# Aspect ratios. With their reciprocals and the two squares, they give four or six priors a cell.
FOUR = (2.0,)
SIX = (2.0, 3.0)

VGG300_RATIOS = (FOUR, SIX, SIX, SIX, FOUR, FOUR)
VGG300_STEPS = (8, 16, 32, 64, 100, 300)

_VGG_INPUT = Preprocessing(channels="bgr", mean=(104.0, 117.0, 123.0))
_VGG_ORIGIN = "ImageNet weights timm/vgg16.tv_in1k (BSD-3-Clause)"
_MOBILE_SCALES = (*paper_scales(6, largest=0.95), 1.0)
_UNNAMED = ("object",)

_PRESETS = (
    ModelSpec(
        name="ssd300-vgg16",
        architecture=Classic(network="vgg300"),
        input_size=(300, 300),
        preprocessing=_VGG_INPUT,
        classes=_UNNAMED,
        priors=prior_levels(
            released_sizes(300, 6, first=10, second=20), VGG300_RATIOS, steps=VGG300_STEPS
        ),
        origin=_VGG_ORIGIN,
    ),
    ModelSpec(
        name="ssd512-vgg16",
        architecture=Classic(network="vgg512"),
        input_size=(512, 512),
        preprocessing=_VGG_INPUT,
        classes=_UNNAMED,
        priors=prior_levels(
            released_sizes(512, 7, first=7, second=15),
            (FOUR, SIX, SIX, SIX, SIX, FOUR, FOUR),
            steps=(8, 16, 32, 64, 128, 256, 512),
        ),
        origin=_VGG_ORIGIN,
    ),
    ModelSpec(
        name="ssd300-mobilenetv1",
        architecture=Classic(network="mobilenet_v1"),
        input_size=(300, 300),
        preprocessing=Preprocessing(channels="bgr", mean=(127.5,) * 3, scale=(0.007843,) * 3),
        classes=_UNNAMED,
        priors=(
            PriorLevel(min_sizes=(60.0,), aspect_ratios=FOUR),
            *prior_levels([round(300 * scale) for scale in _MOBILE_SCALES[1:]], [SIX] * 5),
        ),
        origin="ImageNet weights timm/mobilenetv1_100.ra4_e3600_r224_in1k (Apache-2.0)",
    ),
    ModelSpec(
        name="ssdlite320-mobilenetv3",
        architecture=Classic(network="ssdlite"),
        input_size=(320, 320),
        preprocessing=Preprocessing(mean=(127.5,) * 3, scale=(1 / 127.5,) * 3),
        classes=_UNNAMED,
        priors=prior_levels(
            [round(320 * scale) for scale in _MOBILE_SCALES], [SIX] * 6, clip="size"
        ),
        suppression=Suppression(
            score_threshold=0.001, top_k=300, iou_threshold=0.55, keep_top_k=300, clip_first=True
        ),
        origin="ImageNet weights timm/mobilenetv3_large_100.ra_in1k (Apache-2.0)",
    ),
)

CLASSIC_PRESETS = tuple(preset.name for preset in _PRESETS)


def classic_spec(
    name: str, classes: Sequence[str], size: tuple[int, int] | None = None
) -> ModelSpec:
    """The preset `name`, one of `CLASSIC_PRESETS`, for these classes and an input of `size`."""
    preset = replace(_PRESETS[CLASSIC_PRESETS.index(name)], classes=tuple(classes))
    return resized(preset, size) if size else preset


def resized(spec: ModelSpec, size: tuple[int, int]) -> ModelSpec:
    """`spec` at another `(width, height)`. Priors grow with the shorter side, as in the original.

    Published steps fit the published size only, so cells are spread evenly over any other.
    """
    if size == spec.input_size:
        return spec
    spec, growth = replace(spec, input_size=size), min(size) / min(spec.input_size)
    levels = tuple(
        replace(
            level,
            min_sizes=tuple(side * growth for side in level.min_sizes),
            max_sizes=tuple(side * growth for side in level.max_sizes),
            step=None,
        )
        for level in spec.priors
    )
    return replace(spec, priors=levels)
