"""From cached images and their objects to a batch for the network."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from multibox.augment.color import distort
from multibox.augment.dice import Dice
from multibox.augment.settings import Augmentation
from multibox.augment.warp import make_taps, warp
from multibox.augment.windows import crop_targets, draw_windows, placed_in, seen_from
from multibox.models.spec import Preprocessing
from multibox.ssd.boxes import share_covered
from multibox.ssd.targets import Targets

# An object of the image behind is learnt if this much of it shows, and ignored if only less does.
_MOSTLY = 0.7


class Images(NamedTuple):
    """Images of any sizes, each in the top-left corner of a slot of one size."""

    slots: Tensor
    """uint8 RGB `[B, 3, H, W]`."""
    extents: Tensor
    """Float `[B, 2]`: the width and height that each takes up in its slot."""
    sizes: Tensor
    """Float `[B, 2]`: the width and height of the original, whose aspect may differ."""


class Augmenter(nn.Module):
    """Applies `settings`, and resizes to `size` in the way that `preprocessing` says."""

    mean: Tensor
    pad_color: Tensor
    size: Tensor

    def __init__(
        self, settings: Augmentation, preprocessing: Preprocessing, size: tuple[int, int]
    ) -> None:
        super().__init__()
        self.settings, self.preprocessing, self.output_size = settings, preprocessing, size
        mean = preprocessing.mean[:: -1 if preprocessing.channels == "bgr" else 1]
        self.register_buffer("mean", torch.tensor(mean).float().expand(3).reshape(1, 3, 1, 1))
        self.register_buffer(
            "pad_color", torch.tensor(preprocessing.pad_color).float().view(3, 1, 1)
        )
        self.register_buffer("size", torch.tensor(size).float())

    def forward(self, images: Images, targets: Targets, numbers: Tensor) -> tuple[Tensor, Targets]:
        """Float RGB `[B, 3, H, W]` from 0 to 255, and the objects in it.

        Args:
            numbers: `[B, dice_per_image(settings)]`, uniform in [0, 1).
        """
        settings, dice = self.settings, Dice(numbers)
        window = draw_windows(targets, settings, dice)
        mirrored = dice.chance(0.5 if settings.mirror else 0)
        mode = dice.uniform(0, len(settings.interpolations)).long()
        size, frame = self._fit(images.sizes * (window[:, 2:] - window[:, :2]))

        # Per axis: where each output line falls in the window, and so where in the image.
        in_window = [self._lines(size[axis], frame[:, axis::2]) for axis in (0, 1)]
        in_window[0] = (1 - in_window[0]).where(mirrored[:, None], in_window[0])
        in_image = [window[:, a, None] + in_window[a] * _span(window, a)[:, None] for a in (0, 1)]

        def resample(source: Images, positions: list[Tensor], part: Tensor) -> Tensor:
            across, down = (
                make_taps(
                    positions[axis],
                    _span(part, axis) / _span(frame, axis) / size[axis],
                    source.extents[:, axis],
                    settings.interpolations,
                    mode,
                )
                for axis in (0, 1)
            )
            return warp(source.slots, across, down)

        pixels = distort(resample(images, in_image, window), settings.distortion, dice)
        shown = crop_targets(targets, window, settings)
        if settings.expansion.probability or settings.zoom > 1:
            coverage = _inside(*in_image)
            if settings.fill == "image":
                whole = seen_from(window, window)
                others, behind = _neighbours(images, targets)
                fill = resample(others, in_window, whole).clamp_(0, 255)
                shown = _in_front_of(shown, behind, cover=seen_from(window, whole))
            else:
                fill = self._fill_color(pixels, coverage, dice)
            pixels = pixels.lerp_(fill, 1 - coverage)
        if self.preprocessing.resize == "pad" and self.preprocessing.pad_mode == "constant":
            pixels = pixels.lerp_(self.pad_color, 1 - _inside(*in_window))

        x1, y1, x2, y2 = shown.boxes.unbind(-1)
        boxes = torch.stack([1 - x2, y1, 1 - x1, y2], -1).where(
            mirrored[:, None, None], shown.boxes
        )
        return pixels, shown._replace(boxes=placed_in(frame[:, None], boxes))

    def _fit(self, crop_sizes: Tensor) -> tuple[tuple[int, int], Tensor]:
        """The output's size, and the frame `[B, 4]` in it that each window fills."""
        size, scales = self.output_size, self.size / crop_sizes
        share = torch.ones_like(scales)
        if self.preprocessing.resize == "pad":
            share = scales.amin(dim=1, keepdim=True) / scales
        elif self.preprocessing.resize == "cover":
            width, height = (crop_sizes[0] * scales[0].max() + 1e-3).long().tolist()
            size = (width, height)
        return size, torch.cat([1 - share, 1 + share], dim=1) / 2

    def _lines(self, count: int, frame: Tensor) -> Tensor:
        """The centres of `count` output lines, in fractions of `frame` `[B, 2]`."""
        centers = (torch.arange(count, device=frame.device) + 0.5) / count
        lines = (centers - frame[:, :1]) / (frame[:, 1:] - frame[:, :1])
        if self.preprocessing.pad_mode == "mirror":
            return 1 - (lines.remainder(2) - 1).abs()
        return lines.clamp(0, 1) if self.preprocessing.pad_mode == "edge" else lines

    def _fill_color(self, pixels: Tensor, coverage: Tensor, dice: Dice) -> Tensor:
        if self.settings.fill == "random":
            return dice.uniform(0, 255, (3, 1, 1))
        if self.settings.fill == "image_mean":
            total = (pixels * coverage).sum(dim=(2, 3), keepdim=True)
            return total / coverage.sum(dim=(2, 3), keepdim=True).clamp(min=1)
        return self.mean


def _span(boxes: Tensor, axis: int) -> Tensor:
    return boxes[:, axis + 2] - boxes[:, axis]


def _inside(across: Tensor, down: Tensor) -> Tensor:
    """Float `[B, 1, H, W]`: 1 where both coordinates are in [0, 1]."""
    columns, rows = (((lines >= 0) & (lines <= 1)).float() for lines in (across, down))
    return rows[:, None, :, None] * columns[:, None, None, :]


def _neighbours(images: Images, targets: Targets) -> tuple[Images, Targets]:
    """The batch moved on by one place. Columns stay contiguous, which is what the warp likes."""
    slots, *sizes = (each.roll(1, dims=0) for each in (images.slots.mT, *images[1:]))
    return Images(slots.mT, *sizes), Targets(*(each.roll(1, dims=0) for each in targets))


def _in_front_of(front: Targets, behind: Targets, *, cover: Tensor) -> Targets:
    """Join the objects of two images, of which the first hides `cover` `[B, 4]` of the second."""
    hidden = share_covered(behind.boxes, cover[:, None])
    valid = behind.valid & (hidden <= 1 - _MOSTLY)
    ignored = (behind.valid | behind.ignored) & ~valid & (hidden < _MOSTLY)
    behind = behind._replace(valid=valid, ignored=ignored)
    return Targets(*(torch.cat(pair, dim=1) for pair in zip(front, behind, strict=True)))
