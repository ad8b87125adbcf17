"""What each port calls its weights, and the settings that its checkpoints leave out."""

from dataclasses import dataclass, replace

from multibox.models.classic.presets import SIX, VGG300_RATIOS, VGG300_STEPS, classic_spec
from multibox.models.classic.scales import prior_levels, released_sizes
from multibox.models.classic.spec import Classic
from multibox.models.presets import VOC_CLASSES
from multibox.models.spec import ModelSpec, Preprocessing
from multibox.ssd.settings import Suppression


@dataclass(frozen=True, kw_only=True)
class Port:
    title: str
    spec: ModelSpec
    """Complete, but for the classes."""
    marker: str
    """A key that tells its checkpoints from the other ports'."""
    parts: tuple[str, ...]
    """Key prefixes in the order of our network's weights. Inside one, layers go by their number."""
    class_bias: str
    """The key of the first map's class biases, whose length gives the number of classes."""


_VGG = classic_spec("ssd300-vgg16", VOC_CLASSES)
_TORCHVISION_HEADS = ("head.regression_head.", "head.classification_head.")

AMDEGROOT = Port(
    title="amdegroot/ssd.pytorch's SSD300",
    spec=replace(
        _VGG,
        preprocessing=Preprocessing(mean=(123.0, 117.0, 104.0)),
        priors=tuple(replace(level, clip="center_size") for level in _VGG.priors),
        suppression=Suppression(top_k=200, keep_top_k=None),
    ),
    marker="L2Norm.weight",
    parts=("vgg.", "extras.", "loc.", "conf.", "L2Norm."),
    class_bias="conf.0.bias",
)

QFGAOHAO = Port(
    title="qfgaohao/pytorch-ssd's mb1-ssd",
    spec=replace(
        classic_spec("ssd300-mobilenetv1", VOC_CLASSES),
        name="mb1-ssd",
        architecture=Classic(network="mobilenet_v1_jetson"),
        preprocessing=Preprocessing(mean=(127.0,) * 3, scale=(1 / 128,) * 3),
        priors=prior_levels(
            range(60, 331, 45), [SIX] * 6, steps=(16, 32, 64, 100, 150, 300), clip="center_size"
        ),
        suppression=Suppression(top_k=200),
    ),
    marker="base_net.13.3.weight",
    parts=("base_net.", "extras.", "regression_headers.", "classification_headers."),
    class_bias="classification_headers.0.bias",
)

TORCHVISION_SSD = Port(
    title="torchvision's ssd300_vgg16",
    spec=replace(
        _VGG,
        preprocessing=Preprocessing(mean=(255 * 0.48235, 255 * 0.45882, 255 * 0.40784)),
        priors=prior_levels(
            released_sizes(300, 6, first=7, second=15),
            VGG300_RATIOS,
            steps=VGG300_STEPS,
            clip="size",
        ),
        suppression=Suppression(clip_first=True),
    ),
    marker="backbone.scale_weight",
    parts=("backbone.features.", "backbone.extra.", *_TORCHVISION_HEADS, "backbone.scale_weight"),
    class_bias="head.classification_head.module_list.0.bias",
)

TORCHVISION_SSDLITE = Port(
    title="torchvision's ssdlite320_mobilenet_v3_large",
    spec=replace(
        classic_spec("ssdlite320-mobilenetv3", VOC_CLASSES),
        architecture=Classic(network="ssdlite", norm_epsilon=1e-3),
    ),
    marker="backbone.features.1.3.0.weight",  # the last convolution, as wide as the tail makes it
    parts=("backbone.features.", "backbone.extra.", *_TORCHVISION_HEADS),
    class_bias="head.classification_head.module_list.0.1.bias",
)

PORTS = (AMDEGROOT, QFGAOHAO, TORCHVISION_SSD, TORCHVISION_SSDLITE)
