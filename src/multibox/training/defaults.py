"""The recipe that a model gets when the user gives none."""

import math
from dataclasses import replace

from multibox.augment.settings import Augmentation, CropSampler, Distortion, Expansion
from multibox.cores import usable_cores
from multibox.models.spec import ModelSpec
from multibox.ssd.settings import AlignedLoss
from multibox.training.recipe import Optimizer, Recipe, Schedule, Validation

_CROP = CropSampler(scale=(0.3, 1.0), aspect_ratio=(0.5, 2.0), measure="iou")

PAPER_AUGMENTATION = Augmentation(
    distortion=Distortion(
        brightness_probability=0.5,
        contrast_probability=0.5,
        saturation_probability=0.5,
        hue_probability=0.5,
    ),
    expansion=Expansion(probability=0.5),
    samplers=(
        CropSampler(max_trials=1),
        *(replace(_CROP, bounds=(least, 1.0)) for least in (0.1, 0.3, 0.5, 0.7, 0.9, 0.0)),
    ),
    interpolations=("linear", "area", "nearest", "cubic", "lanczos"),
    mirror=True,
)

# The originals have no warm-up and no clipping. Both cost nothing, and keep the loss finite.
_WARMUP, _CLIP_NORM = 0.02, 10.0

PAPER = Recipe(
    augmentation=PAPER_AUGMENTATION,
    optimizer=Optimizer(rate=1e-3, weight_decay=5e-4, bias_rate=2, clip_norm=_CLIP_NORM),
    schedule=Schedule(policy="multistep", milestones=(80_000, 100_000), warmup=_WARMUP),
    validation=Validation(metric="voc07"),
    batch=32,
    epochs=232,
)
"""Liu et al., for VOC07+12."""

MOBILENET = Recipe(
    augmentation=PAPER_AUGMENTATION,
    optimizer=Optimizer(
        kind="rmsprop",
        rate=5e-4,
        square_decay=0.99,
        weight_decay=5e-5,
        backbone_rate=0.1,
        bias_rate=2,
        clip_norm=_CLIP_NORM,
    ),
    schedule=Schedule(policy="multistep", gamma=0.5, milestones=(20_000, 40_000), warmup=_WARMUP),
    validation=Validation(metric="voc07"),
    batch=24,
    epochs=174,
)
"""chuanqi305's MobileNet-SSD."""

SSDLITE = Recipe(
    augmentation=replace(PAPER_AUGMENTATION, fill="image"),
    optimizer=Optimizer(rate=0.15, weight_decay=4e-5, clip_norm=_CLIP_NORM),
    schedule=Schedule(steps=403_000, warmup=_WARMUP),
    batch=192,
    epochs=660,
)
"""torchvision's, for COCO, with the paper's augmentation and the fill that measured best."""

IMPORTED = Recipe(
    augmentation=PAPER_AUGMENTATION,
    optimizer=Optimizer(kind="adamw", rate=1e-3, weight_decay=0.01, clip_norm=_CLIP_NORM),
    schedule=Schedule(warmup=0.05),
)
"""For a Caffe network that comes without its solver."""

PYRAMID = Recipe(
    augmentation=Augmentation(
        distortion=Distortion(
            brightness_probability=1,
            brightness=16,
            contrast_probability=1,
            contrast=(0.75, 1.25),
            saturation_probability=1,
            saturation=(0.7, 1.3),
        ),
        zoom=1.4,
        emit="min_overlap",
        emit_overlap=0.3,
        mirror=True,
    ),
    loss=AlignedLoss(),
    optimizer=Optimizer(
        kind="muon", rate=1.5e-2, square_decay=0.99, weight_decay=0.05, backbone_rate=0.15
    ),
    schedule=Schedule(policy="poly", warmup=0.08),
    batch=8,
    frozen_stages=3,
)
"""For `nano` and `small`."""

_FEWEST_FOR_STATISTICS = 4
_IMAGES_TO_LEARN_EARLY_STAGES = 150_000
_EPOCHS_TO_NEED_VARIETY = 120

_PUBLISHED = {
    "vgg300": PAPER,
    "vgg512": PAPER,
    "mobilenet_v1": MOBILENET,
    "mobilenet_v1_jetson": MOBILENET,
    "ssdlite": SSDLITE,
}


def default_recipe(
    spec: ModelSpec,
    *,
    images: int,
    gpus: int,
    pretrained: bool,
    batch: int | None,
    epochs: int | None,
    minutes: float | None,
) -> Recipe:
    """The recipe for `spec` on so many training `images`. The last three are the user's."""
    if spec.preprocessing.resize == "cover":
        batch = batch or 1
    # A small set needs many steps more than it needs a large batch.
    batch = batch or (8 if not gpus else 16 * gpus if images < 2000 else 32 * gpus)
    if spec.architecture.kind == "classic":
        recipe = _PUBLISHED[spec.architecture.network]
        usual = min(recipe.epochs or 1, math.ceil(recipe.schedule.steps * recipe.batch / images))
    else:
        recipe = PYRAMID if spec.architecture.kind == "pyramid" else IMPORTED
        # More data needs more steps, but fewer passes.
        usual = max(12, round((4500 if gpus else 1500) / math.sqrt(images)))
    recipe = replace(recipe, epochs=None if minutes else epochs or usual, minutes=minutes)

    if spec.architecture.kind == "pyramid":
        recipe = _for_length(recipe, images, _rough_rate(spec, gpus))
    if not pretrained:
        optimizer = replace(recipe.optimizer, backbone_rate=1)
        recipe = replace(recipe, optimizer=optimizer, frozen_stages=0)
    elif batch < _FEWEST_FOR_STATISTICS * max(gpus, 1):
        recipe = replace(recipe, frozen_batch_norm="backbone")
    return _at_batch(recipe, batch)


def _for_length(recipe: Recipe, images: int, rate: float) -> Recipe:
    """What only slows a short run down: learning the early stages, and harder pictures."""
    seen = recipe.epochs * images if recipe.epochs else 60 * (recipe.minutes or 0) * rate
    if seen > _IMAGES_TO_LEARN_EARLY_STAGES:
        recipe = replace(recipe, frozen_stages=1)
    if seen / images > _EPOCHS_TO_NEED_VARIETY:
        recipe = replace(recipe, augmentation=replace(recipe.augmentation, zoom=1.8, fill="image"))
    return recipe


def _rough_rate(spec: ModelSpec, gpus: int) -> float:
    """Images per second. It only has to tell a short run from a long one."""
    at_320 = 1000 * gpus if gpus else 40 * math.sqrt(usable_cores())
    return at_320 * 320**2 / math.prod(spec.input_size)


def _at_batch(recipe: Recipe, batch: int) -> Recipe:
    """SGD's rate grows with the batch, and that of the adaptive rules with its square root."""
    growth = (batch / recipe.batch) ** (1 if recipe.optimizer.kind == "sgd" else 0.5)
    optimizer = replace(recipe.optimizer, rate=float(f"{recipe.optimizer.rate * growth:.3g}"))
    return replace(recipe, optimizer=optimizer, batch=batch)
