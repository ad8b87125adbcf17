"""Draws the figures of how-ssd-works.md: `python docs/figures/draw.py`.

Every box in them comes from the library's own functions. Mining and NMS need predictions, so a toy
network with SSD300's priors is first trained for a few seconds on the demo's shapes.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor, nn

from multibox.augment.dice import dice_per_image
from multibox.augment.pipeline import Augmenter, Images
from multibox.data.shapes import HUES, MOST_OBJECTS, draw_scene
from multibox.models.network import Network
from multibox.models.presets import preset_spec
from multibox.report.drawing import class_color
from multibox.report.lettering import lettering
from multibox.ssd.loss import multibox_loss
from multibox.ssd.matching import match
from multibox.ssd.mining import mine
from multibox.ssd.nms import detect
from multibox.ssd.priors import make_priors
from multibox.ssd.settings import Matching, Mining, MultiBoxLoss
from multibox.ssd.targets import Targets
from multibox.training.defaults import PAPER_AUGMENTATION

SIDE, GAP, CAPTION = 300, 8, 26
WHITE, ORANGE = (255, 255, 255), (255, 133, 27)
SCENE = 402

SPEC = preset_spec("ssd300-vgg16", list(HUES))
MAPS = [(cells, cells) for cells in (38, 19, 10, 5, 3, 1)]
PRIORS = make_priors(SPEC.priors, MAPS, SPEC.input_size)
OUTPUTS = {"coding": SPEC.coding, "activation": "softmax", "has_background": True}


def scenes(seeds: Sequence[int], count: int) -> tuple[Tensor, Targets]:
    """Pixels `[B, 3, SIDE, SIDE]` with up to `count` objects each."""
    images, boxes = [], torch.zeros(len(seeds), count, 4)
    labels = torch.full((len(seeds), count), -1)
    for row, seed in enumerate(seeds):
        image, objects = draw_scene(random.Random(seed), count)
        images.append(np.array(image.resize((SIDE, SIDE))))
        for slot, (name, box) in enumerate(objects):
            boxes[row, slot] = torch.tensor(box) / torch.tensor(image.size * 2)
            labels[row, slot] = SPEC.classes.index(name)
    targets = Targets(boxes, labels.clamp(min=0), labels >= 0, torch.zeros_like(labels).bool())
    return torch.tensor(np.stack(images)).permute(0, 3, 1, 2), targets


class Toy(Network):
    def __init__(self, width: int = 32) -> None:
        super().__init__(SPEC.columns)

        def unit(*shape: int) -> nn.Module:
            return nn.Sequential(nn.Conv2d(*shape), nn.BatchNorm2d(shape[1]), nn.ReLU())

        first = nn.Sequential(unit(3, 16, 4, 4), unit(16, width, 3, 2, 1))
        middle = [
            nn.Sequential(unit(width, width, 3, 2, 1), unit(width, width, 3, 1, 1))
            for _ in range(4)
        ]
        self.stages = nn.ModuleList([first, *middle, unit(width, width, 3)])
        self.offset_heads, self.class_heads = (
            nn.ModuleList(nn.Conv2d(width, len(each.shapes) * n, 3, 1, 1) for each in SPEC.priors)
            for n in (4, SPEC.columns)
        )

    def maps(self, images: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        features, offsets, logits = images / 255, [], []
        for depth, stage in enumerate(self.stages):
            features = stage(features)
            offsets.append(self.offset_heads[depth](features))
            logits.append(self.class_heads[depth](features))
        return offsets, logits


def trained_toy(steps: int = 300) -> Toy:
    pixels, targets = scenes(range(1000, 1200), MOST_OBJECTS)
    toy = Toy().to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(toy.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for rows in torch.randint(len(pixels), (steps, 6)):
        batch = Targets(*(each[rows] for each in targets))
        optimizer.zero_grad()
        multibox_loss(*toy(pixels[rows]), PRIORS, batch, MultiBoxLoss(), **OUTPUTS).total.backward()
        optimizer.step()
        schedule.step()
    return toy.eval().requires_grad_(False)


class Panel:
    """A captioned picture to draw on, in fractions of its side."""

    def __init__(self, pixels: Tensor, caption: str, brightness: float = 0.55) -> None:
        dimmed = (pixels * brightness).clamp(0, 255).byte()
        self.image, self.caption = Image.fromarray(dimmed.permute(1, 2, 0).numpy()), caption
        self.pen = ImageDraw.Draw(self.image, "RGBA")

    def outline(self, boxes: Tensor, color: tuple[int, ...], width: int = 1) -> "Panel":
        for box in (boxes * SIDE).tolist():
            self.pen.rectangle(box, outline=color, width=width)
        return self

    def by_class(self, boxes: Tensor, labels: Tensor, width: int = 1) -> "Panel":
        for box, label in zip(boxes, labels.tolist(), strict=True):
            self.outline(box[None], class_color(label), width)
        return self


def save(name: str, panels: Sequence[Panel], columns: int = 3, side: int = SIDE) -> None:
    caption = CAPTION if panels[0].caption else 0
    rows = len(panels) // columns
    size = (columns * (side + GAP) + GAP, rows * (side + caption + GAP) + GAP)
    sheet = Image.new("RGB", size, WHITE)
    for index, panel in enumerate(panels):
        x, y = GAP + index % columns * (side + GAP), GAP + index // columns * (side + caption + GAP)
        sheet.paste(panel.image.resize((side, side)), (x, y))
        sheet.paste((40, 40, 40), (x, y + side + 5), lettering(panel.caption, 15))
    sheet.save(Path(__file__).with_name(f"{name}.webp"), quality=90)


def draw_priors(pixels: Tensor) -> None:
    panels = []
    for level, (cells, _) in zip(SPEC.priors[:3], MAPS, strict=False):
        boxes = make_priors([level], [(cells, cells)], SPEC.input_size).boxes
        panel = Panel(pixels, f"{cells} x {cells} cells, {len(level.shapes)} priors on each")
        by_cell = boxes.view(cells, cells, -1, 4)
        for x, y in ((by_cell[..., 0, :2] + by_cell[..., 0, 2:]) * SIDE / 2).flatten(0, 1).tolist():
            panel.pen.circle((x, y), 0.5 if cells > 20 else 1.2, fill=(*WHITE, 130))
        panels.append(panel.outline(by_cell[cells // 2, cells // 2], WHITE, width=1))
    save("priors", panels)


def draw_matching(pixels: Tensor, targets: Targets) -> None:
    boxes, labels = targets.boxes[0], targets.labels[0]
    panels = [Panel(pixels, f"{len(boxes)} objects").by_class(boxes, labels, 2)]
    for kind, words in {
        "bipartite": "one for each object",
        "per_prediction": "those, and IoU from 0.5",
    }.items():
        found = match(PRIORS.boxes, targets, Matching(kind=kind))
        positive = found.positive[0]
        panel = Panel(pixels, f"{int(positive.sum())} priors: {words}")
        panels.append(panel.by_class(PRIORS.boxes[positive], labels[found.objects[0, positive]]))
    save("matching", panels)


def draw_mining(pixels: Tensor, targets: Targets, logits: Tensor) -> None:
    found = match(PRIORS.boxes, targets, Matching())
    loss = -logits.log_softmax(dim=2)[..., 0]
    chosen = mine(loss, torch.zeros_like(loss), found, targets.valid.any(dim=1), Mining())
    negatives, count = (~found.positive[0]).nonzero()[:, 0], int(chosen.negative.sum())
    some = negatives[torch.randperm(len(negatives))[:count]]
    positives = PRIORS.boxes[chosen.positive[0]]
    panels = [Panel(pixels, f"{len(positives)} positives").outline(positives, WHITE)]
    for kind, places in {"random": some, "hardest": chosen.negative[0]}.items():
        caption = f"{count} {kind} negatives: mean loss {loss[0, places].mean():.2f}"
        panels.append(Panel(pixels, caption).outline(PRIORS.boxes[places], (*ORANGE, 200)))
    save("mining", panels)


def draw_nms(pixels: Tensor, offsets: Tensor, logits: Tensor) -> None:
    stages = [("score above 0.1", 0.1, 1.0), ("after NMS", 0.1, 0.45), ("and above 0.5", 0.5, 0.45)]
    panels = []
    for words, score, overlap in stages:
        rules = replace(
            SPEC.suppression, score_threshold=score, iou_threshold=overlap, keep_top_k=None
        )
        boxes, scores, labels = detect(offsets, logits, PRIORS, suppression=rules, **OUTPUTS)
        kept = scores > 0
        panel = Panel(pixels, f"{int(kept.sum())} boxes: {words}")
        panels.append(panel.by_class(boxes[kept], labels[kept], 2 if score == 0.5 else 1))
    save("nms", panels)


def draw_augmentation(pixels: Tensor, targets: Targets, count: int = 10) -> None:
    sizes = torch.full((count, 2), float(SIDE))
    batch, shown = Augmenter(PAPER_AUGMENTATION, SPEC.preprocessing, SPEC.input_size)(
        Images(pixels.expand(count, -1, -1, -1), sizes, sizes),
        Targets(*(each.repeat_interleave(count, dim=0) for each in targets)),
        torch.rand(count, dice_per_image(PAPER_AUGMENTATION)),
    )
    panels = [
        Panel(image, "", brightness=1).outline(boxes[valid], WHITE, width=3)
        for image, boxes, valid in zip(batch, shown.boxes, shown.valid, strict=True)
    ]
    save("augmentation", panels, columns=5, side=177)


def main() -> None:
    torch.manual_seed(0)
    pixels, targets = scenes([SCENE], 4)
    draw_priors(pixels[0])
    draw_matching(pixels[0], targets)
    draw_augmentation(pixels, targets)
    offsets, logits = trained_toy()(pixels)
    draw_mining(pixels[0], targets, logits)
    draw_nms(pixels[0], offsets, logits)


if __name__ == "__main__":
    main()
