"""The detectors that the inference and export topics time: ours, and torchvision's beside them."""

import os
from pathlib import Path

import numpy as np
import torch
from torchvision.models import detection

from multibox.data.images import read_image
from multibox.models.model import Model
from multibox.models.ports.checkpoints import from_checkpoint

SCORE = 0.5
BUILDERS = {
    "ssdlite320-mobilenetv3": detection.ssdlite320_mobilenet_v3_large,
    "ssd300-vgg16": detection.ssd300_vgg16,
}


def trained_nano() -> Path:
    """A `nano` trained on `bccd`, which the benchmark's entry point provides."""
    return Path(os.environ["MULTIBOX_BENCH_MODEL"])


def photo_path(data: Path) -> Path:
    """A crowded 640x480 blood smear."""
    return min((data / "bccd").rglob("*.jpg"))


def photo(data: Path) -> np.ndarray:
    return read_image(photo_path(data)).pixels


def as_tensor(image: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(image).permute(2, 0, 1) / 255


@torch.no_grad()
def pair(name: str, classes: int, image: np.ndarray) -> tuple[Model, torch.nn.Module]:
    """One set of weights in both libraries.

    They are untrained, but scaled on `image` so that no activation dies away and some hundred
    priors pass `SCORE`, as in a trained model on a busy picture.
    """
    torch.manual_seed(0)
    peer = BUILDERS[name](
        weights=None, weights_backbone=None, num_classes=classes + 1, score_thresh=SCORE
    ).eval()

    def rescale(layer, inputs, output):
        gain = 0.7 / output.std()
        for each in layer.parameters():
            each *= gain
        return output * gain

    seen, layers = [], [each for each in peer.modules() if isinstance(each, torch.nn.Conv2d)]
    hooks = [each.register_forward_hook(rescale) for each in layers]
    head = peer.head.classification_head
    hooks.append(head.register_forward_hook(lambda layer, inputs, logits: seen.append(logits[0])))
    peer([as_tensor(image)])
    for hook in hooks:
        hook.remove()

    logits = 4 * seen[0]
    margins = logits[:, 1:].amax(1) - logits[:, 0]
    lifts = torch.linspace(0, float(margins.max()), 50)
    is_background = torch.arange(classes + 1) == 0
    passing = [((logits + lift * is_background).softmax(1)[:, 1:] > SCORE).sum() for lift in lifts]
    lift = lifts[(torch.stack(passing) - 100).abs().argmin()]
    for module in head.module_list:
        last = [each for each in module.modules() if isinstance(each, torch.nn.Conv2d)][-1]
        last.weight *= 4
        last.bias *= 4
        last.bias[:: classes + 1] += lift

    labels = [f"class {number}" for number in range(classes)]
    ours = from_checkpoint(peer.state_dict(), labels, path=Path(name))
    return ours, peer.to(memory_format=torch.channels_last)


@torch.inference_mode()
def peer_detect(peer: torch.nn.Module, images: list[np.ndarray], device: str = "cpu") -> list:
    """torchvision's whole call, from uint8 arrays to detections on the host."""
    tensors = [torch.from_numpy(each).to(device).permute(2, 0, 1) / 255 for each in images]
    return [{key: each.cpu() for key, each in found.items()} for found in peer(tensors)]
