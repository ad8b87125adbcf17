"""Wide 3×3 convolutions in Winograd's form F(2×2, 3×3), which OpenVINO lacks on x86-64.

A 2×2 tile of outputs comes from a 4×4 patch of inputs with 16 products per pair of channels in
place of 36 (Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks", 2015). VGG spends
nearly all its time in such layers.
"""

from itertools import product
from typing import Any

import numpy as np

from multibox.inference.runtimes import openvino

# On fewer channels the transforms cost more than they save, and on fewer cells the larger weights.
_LEAST_CHANNELS = 128
_LEAST_CELLS = 16 * 16

_KERNEL_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
# Along an axis, the patch d becomes d0 − d2, d1 + d2, d2 − d1 and d1 − d3. Each is two taps.
_FIRST_TAPS = np.array([0, 1, 1, 1])
_TAP_GAPS = np.array([2, 1, 1, 2])
_TAP_SIGNS = np.array([[1, -1], [1, 1], [-1, 1], [1, -1]], np.float32)


def with_winograd(model: Any) -> Any | None:
    """A copy of a static `openvino.Model` with its wide layers rewritten; None if it has none."""
    model = model.clone()
    layers = [node for node in model.get_ordered_ops() if _is_worth_it(node)]
    for layer in layers:
        rewritten = _convolve(layer.input_value(0), layer.input_value(1).get_node().get_data())
        openvino().utils.replace_node(layer, rewritten)
    return model if layers else None


def _is_worth_it(node: Any) -> bool:
    if node.get_type_name() != "Convolution" or list(node.get_input_shape(1))[2:] != [3, 3]:
        return False
    given = node.get_attributes()
    inputs, (_, outputs, rows, columns) = node.get_input_shape(0)[1], node.get_output_shape(0)
    return (
        all(given[name] == [1, 1] for name in ("strides", "dilations", "pads_begin", "pads_end"))
        and node.input_value(1).get_node().get_type_name() == "Constant"
        and min(inputs, outputs) >= _LEAST_CHANNELS
        and rows * columns >= _LEAST_CELLS
    )


def _convolve(maps: Any, kernels: np.ndarray) -> Any:
    ops, channels = openvino().opset13, kernels.shape[1]
    weights = np.tensordot(
        np.kron(_KERNEL_TRANSFORM, _KERNEL_TRANSFORM), kernels.reshape(-1, channels, 9), (1, 2)
    )
    products = []
    for place, weight in zip(product(range(4), repeat=2), weights, strict=True):
        first, gap, signs = (each[list(place)] for each in (_FIRST_TAPS, _TAP_GAPS, _TAP_SIGNS))
        taps = np.tile(np.outer(*signs), (channels, 1, 1, 1, 1))
        patches = ops.group_convolution(maps, taps, [2, 2], 1 - first, first + gap - 1, gap)
        products.append(
            ops.convolution(patches, weight[..., None, None], [1, 1], [0, 0], [0, 0], [1, 1])
        )
    rows = [_two_outputs(*products[start : start + 4]) for start in range(0, 16, 4)]
    left, right = (_two_outputs(*column) for column in zip(*rows, strict=True))
    corners = ops.concat([left[0], right[0], left[1], right[1]], axis=1)
    tiles = ops.depth_to_space(corners, "blocks_first", 2)
    # An odd side has half a tile too many.
    return ops.slice(tiles, [0, 0], list(maps.get_shape())[2:], [1, 1], [2, 3])


def _two_outputs(first: Any, second: Any, third: Any, fourth: Any) -> tuple[Any, Any]:
    return first + second + third, second - third - fourth
