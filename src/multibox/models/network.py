"""What every SSD network has in common: per-map predictions, flattened in the priors' order."""

import torch
from torch import Tensor, nn


class Network(nn.Module):
    """Maps normalised images to `offsets [B, P, 4]` and `logits [B, P, C]`, in every mode."""

    fewest_images = 0
    """The smallest batch that it takes. An empty one gives every shape and computes nothing."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.columns = columns

    def maps(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Per map, with `A` priors a cell: offsets `[B, 4A, h, w]` and logits `[B, CA, h, w]`."""
        raise NotImplementedError

    def class_layers(self) -> list[str]:
        """The names of the convolutions whose output channels are logits."""
        raise NotImplementedError

    def backbone_stages(self) -> list[list[nn.Module]]:
        """The pretrained modules, input first, grouped by output stride (2, 4, 8 and so on).

        Recipes freeze leading stages and give the rest a lower rate.
        """
        return []

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        offsets, logits = self.maps(images)
        return _flatten(offsets, 4), _flatten(logits, self.columns)


def _flatten(maps: list[Tensor], width: int) -> Tensor:
    rows = [each.permute(0, 2, 3, 1).flatten(1) for each in maps]
    joined = torch.cat(rows, dim=1)
    return joined.reshape(-1, joined.shape[1] // width, width)
