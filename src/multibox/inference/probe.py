"""Drawn images on which two forms of a network can be compared when no real ones are at hand."""

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor

from multibox.inference.fitting import Pixels
from multibox.models.spec import ModelSpec
from multibox.ssd.boxes import iou
from multibox.ssd.coding import decode
from multibox.ssd.priors import Priors

# Drawn shapes unsettle a trained network more than real objects do: two whose AP bfloat16 moved by
# about 0.1 showed logit errors up to 0.05 and IoUs down to 0.967 here.
MAX_LOGIT_ERROR = 0.15
MIN_IOU = 0.95
_COMPARED = 100


def probe_images(size: tuple[int, int], count: int = 2) -> Pixels:
    """`[count, H, W, 3]`: soft-edged shapes of every scale with some grain, always the same."""
    random = np.random.default_rng(0)
    images = []
    for _ in range(count):
        image = Image.fromarray(random.integers(60, 220, (4, 4, 3), np.uint8)).resize(size)
        pen = ImageDraw.Draw(image)
        for index, scale in enumerate(np.geomspace(0.3, 0.02, 40)):
            centre, half = random.random(2) * size, scale * random.uniform(0.5, 1, 2) * size
            shape = pen.ellipse if index % 3 else pen.rectangle
            shape([*(centre - half), *(centre + half)], tuple(random.integers(0, 256, 3)))
        pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.7)))
        images.append((pixels + random.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8))
    return np.stack(images)


def disagreement(
    exact: tuple[Tensor, Tensor], rough: tuple[Tensor, Tensor], priors: Priors, spec: ModelSpec
) -> tuple[float, float]:
    """The mean logit error and box IoU of two `(offsets, class scores)`, at the best scores."""
    (exact_offsets, exact_scores), (rough_offsets, rough_scores) = exact, rough
    best = exact_scores.flatten(1).topk(min(_COMPARED, exact_scores[0].numel())).indices
    logits = [each.flatten(1).gather(1, best).logit(1e-5) for each in (exact_scores, rough_scores)]
    boxes = [decode(each, priors, spec.coding) for each in (exact_offsets, rough_offsets)]
    overlaps = iou(*boxes).gather(1, torch.div(best, len(spec.classes), rounding_mode="floor"))
    return float((logits[0] - logits[1]).abs().mean()), float(overlaps.mean())


def agree(
    exact: tuple[Tensor, Tensor], rough: tuple[Tensor, Tensor], priors: Priors, spec: ModelSpec
) -> bool:
    """Whether reduced precision leaves a network's results as they were, for all that AP sees."""
    logit_error, overlap = disagreement(exact, rough, priors, spec)
    return logit_error <= MAX_LOGIT_ERROR and overlap >= MIN_IOU
