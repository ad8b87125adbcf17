"""An AnnotatedData layer as the augmentation of a recipe."""

from typing import Any

from multibox.augment.settings import Augmentation, CropSampler, Distortion, Expansion
from multibox.caffe.net import blaming
from multibox.proto.text import Block

# Where a sampler sets several, Caffe obeys only the first in this order.
_MEASURES: dict[str, Any] = {
    "jaccard_overlap": "iou",
    "sample_coverage": "crop_coverage",
    "object_coverage": "object_coverage",
}


def read_augmentation(layer: Block) -> Augmentation:
    transform = layer.transform_param
    transform.refuse("crop_size", "crop_h", "crop_w")
    noise = transform.noise_param
    noise.refuse(*(field.name for field, _ in noise.message.ListFields() if field.name != "prob"))
    layer.data_param.refuse("scale", "mean_file", "crop_size", "mirror")
    expand, emit = transform.expand_param, transform.emit_constraint
    by_center = transform.has("emit_constraint") and emit.emit_type == "CENTER"
    modes = transform.resize_param.interp_mode or ["LINEAR"]
    samplers = layer.annotated_data_param.batch_sampler
    with blaming(transform):
        return Augmentation(
            distortion=_distortion(transform.distort_param),
            expansion=Expansion(probability=expand.prob, max_ratio=expand.max_expand_ratio)
            if abs(expand.max_expand_ratio - 1) >= 0.01
            else Expansion(),
            samplers=tuple(_sampler(each) for each in samplers if each.use_original_image),
            emit="center" if by_center else "min_overlap",
            emit_overlap=emit.emit_overlap,
            interpolations=tuple(mode.lower().removesuffix("4") for mode in modes),
            mirror=transform.mirror,
        )


def _distortion(given: Block) -> Distortion:
    return Distortion(
        brightness_probability=given.brightness_prob,
        brightness=given.brightness_delta,
        contrast_probability=given.contrast_prob,
        contrast=(given.contrast_lower, given.contrast_upper),
        saturation_probability=given.saturation_prob,
        saturation=(given.saturation_lower, given.saturation_upper),
        hue_probability=given.hue_prob,
        hue=2 * given.hue_delta,
        shuffle_probability=given.random_order_prob,
    )


def _sampler(given: Block) -> CropSampler:
    shape, limits = given.sampler, given.sample_constraint
    measure, bounds = None, (0.0, 1.0)
    for name in _MEASURES:
        low, high = f"min_{name}", f"max_{name}"
        if limits.has(low) or limits.has(high):
            measure = _MEASURES[name]
            bounds = getattr(limits, low), getattr(limits, high) if limits.has(high) else 1.0
            break
    with blaming(given):
        return CropSampler(
            scale=(shape.min_scale, shape.max_scale),
            aspect_ratio=(shape.min_aspect_ratio, shape.max_aspect_ratio),
            measure=measure,
            bounds=bounds,
            max_trials=given.max_trials,
            max_samples=given.max_sample if given.has("max_sample") else None,
        )
