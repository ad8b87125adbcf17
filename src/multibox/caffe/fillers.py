"""The starting weights that a network file asks for."""

import math

import torch
from torch import Tensor

from multibox.caffe.net import Net, Node
from multibox.caffe.weights import nodes_by_layer, slots_by_layer
from multibox.models.model import Model
from multibox.proto.text import Block


def fill_weights(model: Model, net: Net, *, seed: int = 0) -> None:
    """Give every layer the starting values that its fillers ask for."""
    generator = torch.Generator().manual_seed(seed)
    tensors, slots = model.network.state_dict(), slots_by_layer(model.spec)
    for name, node in nodes_by_layer(model.spec, net).items():
        for key, filler in zip(slots[name], _fillers(node), strict=False):
            if isinstance(filler, Block):
                _fill(tensors[key], filler, generator)
            else:
                tensors[key].fill_(filler)


def _fillers(node: Node) -> list[Block | float]:
    """For each blob, the file's filler or else Caffe's constant."""

    def given(parameters: Block, **defaults: float) -> list[Block | float]:
        return [getattr(parameters, f) if parameters.has(f) else x for f, x in defaults.items()]

    match node.type:
        case "Scale":
            return given(node.block.scale_param, filler=1.0, bias_filler=0.0)
        case "Normalize":
            return given(node.block.norm_param, scale_filler=1.0)
        case "PReLU":
            return given(node.block.prelu_param, filler=0.25)
        case "BatchNorm":
            return [0.0, 1.0]
    return given(node.block.convolution_param, weight_filler=0.0, bias_filler=0.0)


def _fill(tensor: Tensor, filler: Block, generator: torch.Generator) -> None:
    filler.refuse("sparse")
    fan_in, fan_out = tensor.numel() / len(tensor), tensor.numel() / (*tensor.shape, 1)[1]
    fans = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}
    fan = fans[filler.variance_norm]
    match filler.type:
        case "constant":
            tensor.fill_(filler.value)
        case "uniform":
            tensor.uniform_(generator=generator).mul_(filler.max - filler.min).add_(filler.min)
        case "gaussian":
            tensor.normal_(generator=generator).mul_(filler.std).add_(filler.mean)
        case "xavier":
            tensor.uniform_(-1, 1, generator=generator).mul_(math.sqrt(3 / fan))
        case "msra":
            tensor.normal_(generator=generator).mul_(math.sqrt(2 / fan))
        case "bilinear" if tensor.ndim == 4:
            tensor.copy_(_tent(tensor.shape[2])[:, None] * _tent(tensor.shape[3]))
        case _:
            raise filler.fault(
                f"the filler {filler.type!r} is not supported here. "
                "Use constant, uniform, gaussian, xavier or msra."
            )


def _tent(side: int) -> Tensor:
    return 1 - (torch.arange(side) - (side - 1) / 2).abs() / math.ceil(side / 2)
