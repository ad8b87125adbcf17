"""From a classic spec to its network."""

from multibox.models.classic.base import TappedNetwork
from multibox.models.classic.imagenet import adopt_mobilenet, adopt_vgg
from multibox.models.classic.mobilenet_v1 import MobileNetSsd
from multibox.models.classic.spec import Classic
from multibox.models.classic.ssdlite import SsdLite
from multibox.models.classic.vgg import EXTRAS_300, EXTRAS_512, VggSsd
from multibox.models.spec import ModelSpec
from multibox.settings import require


def build_classic(spec: ModelSpec, *, pretrained: bool = False) -> TappedNetwork:
    """Build the network of `spec`, with timm's ImageNet weights in its backbone if `pretrained`."""
    shape = spec.architecture
    assert isinstance(shape, Classic)
    require(spec.preprocessing.channels != "grey", f"{spec.name} takes colour images, not grey.")
    network: TappedNetwork
    if shape.network in ("vgg300", "vgg512"):
        network = VggSsd(spec, EXTRAS_300 if shape.network == "vgg300" else EXTRAS_512)
        classifier, adopt = "vgg16.tv_in1k", adopt_vgg
    elif shape.network == "ssdlite":
        require(
            not (pretrained and shape.halved_tail),
            "There are no ImageNet weights for SSDLite's halved tail. Set halved_tail to false.",
        )
        network = SsdLite(spec, halved_tail=shape.halved_tail, epsilon=shape.norm_epsilon)
        classifier, adopt = "mobilenetv3_large_100.ra_in1k", adopt_mobilenet
    else:
        network = MobileNetSsd(spec, jetson=shape.network == "mobilenet_v1_jetson")
        classifier, adopt = "mobilenetv1_100.ra4_e3600_r224_in1k", adopt_mobilenet
    if pretrained:
        from multibox.models.backbones import create_timm

        adopt(network.backbone, create_timm(classifier, pretrained=True), spec.preprocessing)
    return network
