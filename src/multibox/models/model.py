"""A detector as torch sees it: a spec and the network it describes."""

import torch
from torch import Tensor, nn

from multibox.errors import ModelError
from multibox.models.network import Network
from multibox.models.spec import ModelSpec
from multibox.ssd.priors import Priors, make_priors

_GREY_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601, as OpenCV converts


class Model(nn.Module):
    """Maps RGB pixels, `[B, 3, H, W]` from 0 to 255, to `offsets [B, P, 4]` and `logits [B, P, C]`.

    Args:
        spec: What to build.
        pretrained: Fetch the backbone's ImageNet weights. Otherwise all weights are random.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, spec: ModelSpec, *, pretrained: bool = False) -> None:
        super().__init__()
        self.spec = spec
        self.network = _build_network(spec, pretrained)
        for name in ("mean", "scale"):
            values = torch.tensor(getattr(spec.preprocessing, name), dtype=torch.float32)
            self.register_buffer(name, values.view(1, -1, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.network(self.normalize(pixels))

    def normalize(self, pixels: Tensor) -> Tensor:
        """RGB pixels as the network's input, which is the blob that a Caffe user makes."""
        pixels = pixels.float()
        if self.spec.preprocessing.channels == "bgr":
            pixels = pixels.flip(1)
        elif self.spec.preprocessing.channels == "grey":
            red, green, blue = pixels.split(1, dim=1)
            pixels = red * _GREY_WEIGHTS[0] + green * _GREY_WEIGHTS[1] + blue * _GREY_WEIGHTS[2]
        return (pixels - self.mean) * self.scale

    def map_sizes(self, input_size: tuple[int, int] | None = None) -> list[tuple[int, int]]:
        """Width and height of each feature map, found by running the network."""
        width, height = input_size or self.spec.input_size
        modes = [(module, module.training) for module in self.modules()]
        self.eval()
        try:
            with torch.no_grad():
                offsets, _ = self.network.maps(
                    self.mean.new_zeros(
                        self.network.fewest_images, len(self.mean[0]), height, width
                    )
                )
        except RuntimeError as error:
            raise ModelError(
                f"{self.spec.name} cannot take an input of {width}x{height} ({error}). "
                "Choose another size."
            ) from None
        finally:
            for module, training in modes:
                module.training = training
        return [(each.shape[3], each.shape[2]) for each in offsets]

    def priors(self, input_size: tuple[int, int] | None = None) -> Priors:
        """The priors for an input of `(width, height)`, by default the spec's."""
        size = input_size or self.spec.input_size
        return make_priors(self.spec.priors, self.map_sizes(size), size).to(self.mean.device)


def _build_network(spec: ModelSpec, pretrained: bool) -> Network:
    # Each family is imported on demand: timm alone takes a second, and Caffe models never need it.
    if spec.architecture.kind == "pyramid":
        from multibox.models.pyramid import PyramidNetwork

        return PyramidNetwork(spec, pretrained=pretrained)
    if spec.architecture.kind == "graph":
        from multibox.models.graph.network import GraphNetwork

        return GraphNetwork(spec)
    from multibox.models.classic.network import build_classic

    return build_classic(spec, pretrained=pretrained)
