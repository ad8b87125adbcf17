"""Caffe's layers, from the image to the heads, as the layers of a graph."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from multibox.caffe.net import Blob, Net, Node, blaming
from multibox.models.graph import layers
from multibox.models.graph.layers import Layer, Pair, Shape
from multibox.models.graph.spec import output_shape
from multibox.proto.text import Block
from multibox.settings import require

ACTIVATIONS: dict[str, Any] = {
    "ReLU": "relu",
    "ReLU6": "relu6",
    "ELU": "elu",
    "Sigmoid": "sigmoid",
    "TanH": "tanh",
    "PReLU": "prelu",
}
OPERATIONS: dict[str, Any] = {"SUM": "sum", "PROD": "product", "MAX": "max"}
_DEPTHWISE = ("DepthwiseConvolution", "ConvolutionDepthwise")
_CONVOLUTIONS = ("Convolution", "Deconvolution", *_DEPTHWISE)
WEIGHTED_TYPES = (*_CONVOLUTIONS, "BatchNorm", "Scale", "Normalize", "PReLU")


class Body:
    """All layers that `outputs` are made from.

    Args:
        training: Whether the net will be trained, and not only run.
        saved_shapes: The shape of each layer's first saved blob, where weights are at hand.
    """

    def __init__(
        self,
        net: Net,
        outputs: Sequence[Blob],
        image: Shape,
        *,
        training: bool,
        saved_shapes: Mapping[str, tuple[int, ...]],
    ) -> None:
        self._net, self._training, self._saved_shapes = net, training, saved_shapes
        self.layers: list[Layer] = []
        self.shapes = [image]
        self.positions = {Blob(net.source, 0): 0}
        self._readers = Counter(outputs)
        wanted = []
        for node in reversed(net.nodes):
            for top in reversed(range(len(node.block.top) if node.inputs else 0)):
                if self._readers[Blob(node, top)]:
                    wanted.append(Blob(node, top))
                    self._readers.update(node.inputs)
        for blob in self._readers:
            if self._readers[blob] and not blob.node.inputs and blob not in self.positions:
                raise blob.node.fault("only one input, the image, is supported. Remove the other.")
        for blob in reversed(wanted):
            with blaming(blob.node.block, f"layer {blob.node.name!r}: "):
                self._add(blob)

    def _add(self, blob: Blob) -> None:
        node = blob.node
        inputs = tuple(self.positions[each] for each in node.inputs)
        if self._completes_batch_norm(node):
            norm = self.layers[inputs[0] - 1]
            assert isinstance(norm, layers.BatchNorm)
            self.layers[inputs[0] - 1] = replace(norm, affine=node.name)
            self.positions[blob] = inputs[0]
        elif node.type == "Dropout" and not self._training:
            self.positions[blob] = inputs[0]
        else:
            kind, fields = self._translate(node, blob.top, self.shapes[inputs[0]].channels)
            layer = kind(name=node.name, inputs=inputs, **fields)
            self.shapes.append(output_shape(layer, self.shapes))
            self.layers.append(layer)
            self.positions[blob] = len(self.layers)

    def _completes_batch_norm(self, node: Node) -> bool:
        if node.type != "Scale":
            return False
        scale = node.block.scale_param
        scale.refuse("axis", "num_axes")
        (source, *others) = node.inputs
        follows = source.node.type == "BatchNorm" and self._readers[source] == 1
        return follows and scale.bias_term and not others

    def _translate(self, node: Node, top: int, channels: int) -> tuple[type[Layer], dict[str, Any]]:
        block = node.block
        match node.type:
            case kind if kind in _CONVOLUTIONS:
                return layers.Convolution, self._convolution(node, channels)
            case "BatchNorm":
                return layers.BatchNorm, self._batch_norm(block.batch_norm_param)
            case "Scale":
                return layers.Scale, {"bias": block.scale_param.bias_term}
            case "Pooling":
                return layers.Pooling, _pooling(block.pooling_param)
            case "Normalize":
                norm = block.norm_param
                return layers.Normalize, {
                    "whole_map": norm.across_spatial,
                    "shared_factor": norm.channel_shared,
                    "epsilon": norm.eps,
                }
            case "Power":
                names = ("power", "scale", "shift")
                return layers.Power, {name: getattr(block.power_param, name) for name in names}
            case "Dropout":
                return layers.Dropout, {"ratio": block.dropout_param.dropout_ratio}
            case "ShuffleChannel":
                return layers.Shuffle, {"groups": block.shuffle_channel_param.group}
            case "Slice":
                return layers.Slice, _slice(block, top, channels)
            case "Crop":
                crop = block.crop_param
                crop.refuse("axis")
                return layers.Crop, {"offset": _pair(crop, "offset", 0)}
            case "Concat":
                block.concat_param.refuse("axis", "concat_dim")
                return layers.Concat, {}
            case "Eltwise":
                merge = block.eltwise_param
                operation = OPERATIONS[merge.operation]
                return layers.Elementwise, {"operation": operation, "factors": tuple(merge.coeff)}
            case kind if kind in ACTIVATIONS:
                return layers.Activation, _activation(block)
        raise node.fault(
            f"the type {node.type} is not supported between the image and the heads. "
            "Replace the layer, or leave this model in Caffe.",
            "type",
        )

    def _convolution(self, node: Node, channels: int) -> dict[str, Any]:
        given = node.block.convolution_param
        given.refuse("axis")
        groups, width = given.group, given.num_output
        if node.type in _DEPTHWISE and not given.has("group"):
            # Forks disagree on what this means. Saved weights settle it; without, the name does.
            saved = self._saved_shapes.get(node.name, ())
            groups = 1 if saved[1:2] == (channels,) else channels
        if node.type == "ConvolutionDepthwise":
            groups = width = channels
        return {
            "channels": width,
            "kernel": _pair(given, "kernel_size", 0, per_axis="kernel"),
            "stride": _pair(given, "stride", 1, per_axis="stride"),
            "padding": _pair(given, "pad", 0, per_axis="pad"),
            "dilation": _pair(given, "dilation", 1),
            "groups": groups,
            "bias": given.bias_term,
            "transposed": node.type == "Deconvolution",
        }

    def _batch_norm(self, given: Block) -> dict[str, Any]:
        wants_batch = given.has("use_global_stats") and not given.use_global_stats
        if wants_batch and self._net.phase == "TEST":
            raise given.fault(
                "use_global_stats: false is not supported outside training, where it would make an "
                "image's result depend on its batch. Remove it to use the stored statistics.",
                "use_global_stats",
            )
        return {"epsilon": given.eps, "frozen": self._training and given.use_global_stats}


def _pair(given: Block, name: str, default: int, *, per_axis: str | None = None) -> Pair:
    if per_axis and (given.has(f"{per_axis}_h") or given.has(f"{per_axis}_w")):
        return getattr(given, f"{per_axis}_h"), getattr(given, f"{per_axis}_w")
    values = getattr(given, name)
    values = values if isinstance(values, list) else [values]
    require(len(values) <= 2, f"{name} takes one value or two.")
    return (values[0], values[-1]) if values else (default, default)


def _pooling(given: Block) -> dict[str, Any]:
    if given.pool == "STOCHASTIC":
        given.refuse("pool")
    method = "max" if given.pool == "MAX" else "average"
    if given.global_pooling:
        return {"method": method, "kernel": None}
    return {
        "method": method,
        "kernel": _pair(given, "kernel_size", 0, per_axis="kernel"),
        "stride": _pair(given, "stride", 1, per_axis="stride"),
        "padding": _pair(given, "pad", 0, per_axis="pad"),
        "round_up": given.ceil_mode,
    }


def _activation(block: Block) -> dict[str, Any]:
    block.relu6_param.refuse("negative_slope")
    if block.type == "PReLU" and block.prelu_param.channel_shared:
        return {"function": "shared_prelu"}
    slopes = {"ReLU": block.relu_param.negative_slope, "ELU": block.elu_param.alpha}
    return {"function": ACTIVATIONS[block.type], "slope": slopes.get(block.type, 0.0)}


def _slice(block: Block, top: int, channels: int) -> dict[str, Any]:
    given, pieces = block.slice_param, len(block.top)
    axis = given.slice_dim if given.has("slice_dim") else given.axis
    axis += 4 * (axis < 0)
    require(axis in (1, 2, 3), "Only channels, rows and columns can be sliced.")
    points = given.slice_point
    if not points and axis == 1 and channels % pieces == 0:
        points = [channels // pieces * piece for piece in range(1, pieces)]
    require(len(points) == pieces - 1, "Give one slice_point fewer than it has tops.")
    return {"axis": axis, "start": [0, *points][top], "stop": [*points, None][top]}
