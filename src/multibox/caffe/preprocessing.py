"""A data layer's `transform_param` as the preprocessing of a model."""

from collections.abc import Sequence
from typing import Any

from multibox.caffe.net import blaming
from multibox.errors import ConfigError
from multibox.models.spec import Preprocessing
from multibox.proto.text import Block
from multibox.settings import require

RESIZE_MODES: dict[str, Any] = {
    "WARP": "warp",
    "FIT_LARGE_SIZE_AND_PAD": "pad",
    "FIT_SMALL_SIZE": "cover",
}
PAD_MODES: dict[str, Any] = {"CONSTANT": "constant", "MIRRORED": "mirror", "REPEAT_NEAREST": "edge"}


def read_preprocessing(
    transform: Block | None,
    channels: int,
    *,
    mean: Sequence[float] | None = None,
    scale: float | None = None,
) -> Preprocessing:
    """`mean`, in B, G, R order, and `scale` replace what `transform` records."""
    if transform is None:
        if mean is None or scale is None:
            missing = [name for name, it in (("--mean", mean), ("--scale", scale)) if it is None]
            raise ConfigError(
                "These files do not record the mean and scale of the network's input, and wrong "
                f"ones give wrong boxes. Add the train prototxt, or give {' and '.join(missing)} "
                "as in your blobFromImage call (--mean 0 and --scale 1 leave pixels as they are)."
            )
        return _normalization(channels, mean, scale)
    if mean is None:
        if transform.has("mean_file"):
            raise transform.fault(
                "mean_file, a mean for each pixel, is not supported. Give the mean of each "
                "channel, with mean_value or --mean.",
                "mean_file",
            )
        mean = transform.mean_value or [0.0]
    resize = transform.resize_param
    resize.refuse("height_scale", "width_scale")
    with blaming(transform):
        padding = _per_channel(resize.pad_value or [0.0], 3, "pad_value")
        return _normalization(
            channels,
            mean,
            transform.scale if scale is None else scale,
            resize=RESIZE_MODES[resize.resize_mode],
            pad_mode=PAD_MODES[resize.pad_mode],
            pad_color=padding[::-1],
        )


def _normalization(
    channels: int, mean: Sequence[float], scale: float, **resizing: Any
) -> Preprocessing:
    return Preprocessing(
        channels="grey" if channels == 1 else "bgr",
        mean=_per_channel(mean, channels, "The mean"),
        scale=(scale,) * channels,
        **resizing,
    )


def _per_channel(values: Sequence[float], channels: int, name: str) -> tuple[float, ...]:
    require(
        len(values) == channels or len(set(values)) == 1,
        f"{name} has {len(values)} values for {channels} channel(s). Give one, or one for each.",
    )
    return tuple(map(float, values if len(values) == channels else [values[0]] * channels))
