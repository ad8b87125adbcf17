"""Trained detectors that can be asked for by name. Importing this module needs no torch."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from http.client import HTTPException
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multibox.errors import ModelError
from multibox.models.presets import VOC_CLASSES

if TYPE_CHECKING:
    from multibox.models.model import Model

_TORCHVISION_WEIGHTS = {
    "ssd300-vgg16-coco": "SSD300_VGG16_Weights.COCO_V1",
    "ssdlite320-mobilenetv3-coco": "SSDLite320_MobileNet_V3_Large_Weights.COCO_V1",
}
PUBLISHED = tuple(_TORCHVISION_WEIGHTS)

_VOC_FILES = ("ssd300_mAP_77.43_v2.pth", "mobilenet-v1-ssd-mp-0_675.pth")


def load_published(name: str) -> "Model":
    """torchvision's COCO weights of that `name`, downloaded once into torch's own cache."""
    import torch

    from multibox.models.ports.checkpoints import from_checkpoint
    from multibox.models.ports.reading import read_checkpoint

    weights = _torchvision_weights(name)
    path = Path(torch.hub.get_dir(), "checkpoints", Path(weights.url).name)
    if path.exists():
        checkpoint = read_checkpoint(path)
    else:
        try:
            with redirect_stdout(sys.stderr):  # torch announces the download among the results
                checkpoint = weights.get_state_dict(check_hash=True, weights_only=True)
        except (OSError, HTTPException, RuntimeError) as error:
            raise ModelError(
                f"The weights of {name} could not be downloaded ({error}). Connect and try again, "
                f"or fetch {weights.url} on another machine and save it as {path}"
            ) from None
    model = from_checkpoint(checkpoint, None, path=path)
    origin = f"{weights.url} (torchvision, BSD-3-Clause; trained on COCO, whose terms also apply)"
    model.spec = replace(model.spec, name=name, origin=origin)
    return model


def published_classes(file_name: str, count: int) -> Sequence[str] | None:
    """The `count` classes of a checkpoint that its port publishes under this file name, if any."""
    known = dict.fromkeys(_VOC_FILES, VOC_CLASSES)
    if "_coco-" in file_name:  # spares the others torchvision's import
        for weights in map(_torchvision_weights, PUBLISHED):
            known[Path(weights.url).name] = tuple(weights.meta["categories"][1:])
    classes = known.get(file_name, ())
    return classes if len(classes) == count else None


def _torchvision_weights(name: str) -> Any:
    from torchvision.models import get_weight

    return get_weight(_TORCHVISION_WEIGHTS[name])
