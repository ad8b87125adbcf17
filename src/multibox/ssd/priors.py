"""Priors, the paper's default boxes: a fixed set of shapes on every cell of every feature map."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from multibox.ssd.boxes import to_corners
from multibox.ssd.settings import PriorLevel


class Priors(NamedTuple):
    """All priors of a network, ordered by map, row, column and shape."""

    boxes: Tensor
    """`[P, 4]`, xyxy in fractions of the input."""
    variances: Tensor
    """`[P, 4]`."""

    def to(self, device: torch.device | str) -> "Priors":
        return Priors(self.boxes.to(device), self.variances.to(device))


def make_priors(
    levels: Sequence[PriorLevel], map_sizes: Sequence[tuple[int, int]], input_size: tuple[int, int]
) -> Priors:
    """Tile each level over its feature map. Sizes are `(width, height)`."""
    boxes = [_tile(level, size, input_size) for level, size in zip(levels, map_sizes, strict=True)]
    variances = [
        torch.tensor(level.variance).expand_as(tiled)
        for level, tiled in zip(levels, boxes, strict=True)
    ]
    return Priors(torch.cat(boxes), torch.cat(variances))


def _tile(level: PriorLevel, map_size: tuple[int, int], input_size: tuple[int, int]) -> Tensor:
    columns, rows = map_size
    width, height = level.image_size or input_size
    step_x, step_y = level.step or (width / columns, height / rows)
    shapes = torch.tensor(level.shapes, dtype=torch.float64)  # [A, 2]
    boxes = shapes.new_empty(rows, columns, len(shapes), 4)
    boxes[..., 0] = (torch.arange(columns)[:, None] + level.offset) * step_x
    boxes[..., 1] = (torch.arange(rows)[:, None, None] + level.offset) * step_y
    boxes[..., 2:] = shapes
    boxes = boxes.view(-1, 4) / shapes.new_tensor([width, height, width, height])
    if level.clip == "size":
        boxes[:, 2:].clamp_(max=1)
    elif level.clip == "center_size":
        boxes.clamp_(max=1)
    corners = to_corners(boxes).float()
    return corners.clamp(0, 1) if level.clip == "corners" else corners
