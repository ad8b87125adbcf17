"""The detectors that the inference and export topics time: ours, and torchvision's beside them."""

import os
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import timm
import torch
from torchvision.models import detection

from benchmarks.peer import Augmented, training_steps
from multibox.data.images import read_image
from multibox.data.source import open_dataset
from multibox.models.file import load_model
from multibox.models.model import Model
from multibox.models.ports.checkpoints import from_checkpoint

SCORE = 0.5
BCCD_CLASSES = 3
LITE, VGG = "ssdlite320-mobilenetv3", "ssd300-vgg16"
BUILDERS = {LITE: detection.ssdlite320_mobilenet_v3_large, VGG: detection.ssd300_vgg16}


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
    peer = _peer(name, classes)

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

    return _in_both(name, peer, classes)


def trained_ssdlite(data: Path, steps: int = 160) -> dict[str, torch.Tensor]:
    """The weights of torchvision's SSDLite after a minute or so on `bccd`."""
    torch.manual_seed(0)
    dataset = open_dataset(data / "bccd")
    peer = _peer(LITE, len(dataset.classes))
    # torchvision halves the last stage, so that one starts from nothing.
    imagenet = timm.create_model("mobilenetv3_large_100", pretrained=True).state_dict().values()
    for own, learnt in zip(peer.backbone.features.state_dict().values(), imagenet, strict=False):
        if own.shape == learnt.shape:
            own.copy_(learnt)
    with closing(training_steps(peer, Augmented(dataset.splits["train"]), batch=8)) as optimizers:
        for step, optimizer in enumerate(islice(optimizers, steps)):
            optimizer.param_groups[0]["lr"] = 2e-3 * min((step + 1) / 30, 1 - step / steps)
    return {name: each.contiguous() for name, each in peer.state_dict().items()}


def ssdlite_pair(trained: dict[str, torch.Tensor], classes: int) -> tuple[Model, torch.nn.Module]:
    """The weights of `trained_ssdlite` in both libraries."""
    peer = _peer(LITE, classes)
    _load_widened(peer, trained, columns=BCCD_CLASSES + 1)
    return _in_both(LITE, peer, classes)


def nano_with(classes: int) -> Model:
    trained = load_model(trained_nano())
    model = Model(replace(trained.spec, classes=_names(classes), class_ids=None))
    _load_widened(model.network, trained.network.state_dict(), columns=BCCD_CLASSES)
    return model.eval()


def _load_widened(network: torch.nn.Module, trained: dict[str, torch.Tensor], columns: int) -> None:
    """Classes beyond the trained ones copy those, but score low everywhere as absent classes do."""
    weights = dict(trained)
    for name, fresh in network.state_dict().items():
        if fresh.shape != trained[name].shape:
            by_prior = trained[name].unflatten(0, (-1, columns))
            extra = len(fresh) // len(by_prior) - columns
            rest = by_prior[:, -1 - torch.arange(extra) % BCCD_CLASSES]
            rest = rest - 5 if fresh.ndim == 1 else rest
            weights[name] = torch.cat([by_prior, rest], dim=1).flatten(0, 1)
    network.load_state_dict(weights)


def _peer(name: str, classes: int) -> torch.nn.Module:
    return BUILDERS[name](
        weights=None, weights_backbone=None, num_classes=classes + 1, score_thresh=SCORE
    ).eval()


def _in_both(name: str, peer: torch.nn.Module, classes: int) -> tuple[Model, torch.nn.Module]:
    ours = from_checkpoint(peer.state_dict(), _names(classes), path=Path(name))
    return ours, peer.to(memory_format=torch.channels_last)


def _names(classes: int) -> tuple[str, ...]:
    return tuple(f"class {number}" for number in range(classes))


@torch.inference_mode()
def peer_detect(peer: torch.nn.Module, images: list[np.ndarray], device: str = "cpu") -> list:
    """torchvision's whole call, from uint8 arrays to detections on the host."""
    tensors = [torch.from_numpy(each).to(device).permute(2, 0, 1) / 255 for each in images]
    return [{key: each.cpu() for key, each in found.items()} for found in peer(tensors)]
