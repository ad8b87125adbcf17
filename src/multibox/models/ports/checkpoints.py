"""Another port's checkpoint as a model that computes the same detections."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from torch import Tensor, nn

from multibox.console import warn
from multibox.errors import ModelError
from multibox.models.model import Model
from multibox.models.ports.layouts import TORCHVISION_SSDLITE, Port
from multibox.models.ports.published import published_classes
from multibox.models.ports.reading import find_weights, read_checkpoint

# The tensors of one layer, in the order of a state dict.
_ROLES = ("weight", "scale_weight", "bias", "running_mean", "running_var")

# torchvision's column n is COCO's category n, and these ten numbers were never given out.
_COCO_GAPS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_COCO_LAST_ID = 90


def import_checkpoint(path: str | Path, *, labels: Sequence[str] | None = None) -> Model:
    """Read a checkpoint of one of `layouts.PORTS`, as a model in eval mode.

    Args:
        path: A state dict saved by `torch.save`, alone or inside a training checkpoint.
        labels: The class names, without background. Unset, a published file gets the names it was
            trained with and any other has its classes numbered from 1.
    """
    path = Path(path)
    return from_checkpoint(read_checkpoint(path), labels, path=path)


def from_checkpoint(checkpoint: object, labels: Sequence[str] | None, *, path: Path) -> Model:
    """`import_checkpoint` for the contents of `path`, already read."""
    port, weights = find_weights(checkpoint, source=path)
    per_cell = len(port.spec.priors[0].shapes)
    if port.class_bias not in weights or weights[port.class_bias].numel() < 2 * per_cell:
        raise _mismatch(path, port, f"{port.class_bias} is missing, or too short for one class")
    count = weights[port.class_bias].numel() // per_cell - 1

    spec = replace(
        port.spec,
        classes=_class_names(labels or published_classes(path.name, count), count, path),
        class_ids=tuple(range(1, count + 1)) if count == _COCO_LAST_ID else None,
        origin=f"{path.name}, a checkpoint of {port.title}",
    )
    if port is TORCHVISION_SSDLITE and spec.architecture.kind == "classic":
        # torchvision halves the tail unless it starts from ImageNet weights.
        halved = weights[port.marker].shape[:1] == (480,)
        spec = replace(spec, architecture=replace(spec.architecture, halved_tail=halved))
    model = Model(spec)
    _copy_weights(weights, model.network, port, path)
    return model.eval()


def _class_names(labels: Sequence[str] | None, count: int, path: Path) -> tuple[str, ...]:
    if not labels:
        warn(
            f"{path} does not name its {count} classes, so they are numbered. --labels names them."
        )
        return tuple(str(number) for number in range(1, count + 1))
    names = list(labels)
    if count == _COCO_LAST_ID and len(names) == count - len(_COCO_GAPS):
        for gap in _COCO_GAPS:
            names.insert(gap - 1, "N/A")
    if len(names) != count:
        raise ModelError(
            f"{path} scores {count} classes besides background, but there are {len(names)} "
            "labels. List one name per class, in the order of training."
        )
    # The unused columns stay, since they take part in the softmax, and each needs its own name.
    return tuple(
        f"{name} {number}" if name == "N/A" or names.count(name) > 1 else name
        for number, name in enumerate(names, start=1)
    )


def _copy_weights(weights: dict[str, Tensor], network: nn.Module, port: Port, path: Path) -> None:
    """Pair the port's tensors with the network's, in order. Every one must find its partner."""
    learned = [key for key in weights if _role(key) in _ROLES]
    for key in learned:
        if not key.startswith(port.parts):
            raise _mismatch(path, port, f"it also has {key}")
    theirs = [
        key
        for part in port.parts
        for key in sorted((key for key in learned if key.startswith(part)), key=_position)
    ]
    ours = [each for each in network.state_dict().items() if _role(each[0]) in _ROLES]
    for key, slot in zip_longest(theirs, ours):
        if slot is None:
            raise _mismatch(path, port, f"it also has {key}")
        name, tensor = slot
        if key is None:
            raise _mismatch(path, port, f"it has nothing for {name}")
        if weights[key].shape != tensor.shape or not key.endswith(_role(name)):
            found = f"{key} {list(weights[key].shape)}"
            raise _mismatch(path, port, f"{found} stands where {name} {list(tensor.shape)} should")
        if not weights[key].isfinite().all():
            raise ModelError(
                f"{path}: {key} holds values that are not numbers, so its training had diverged. "
                "Import an earlier checkpoint."
            )
        tensor.copy_(weights[key].detach())


def _role(key: str) -> str:
    return key.rpartition(".")[2]


def _position(key: str) -> tuple[list[str], int]:
    """Sorts `vgg.2.bias` after `vgg.2.weight` and before `vgg.10.weight`."""
    *layer, role = key.split(".")
    return [part.zfill(4) if part.isdigit() else part for part in layer], _ROLES.index(role)


def _mismatch(path: Path, port: Port, detail: str) -> ModelError:
    return ModelError(
        f"{path} resembles {port.title}, but {detail}. Only that network can be imported, whole "
        "and with its layers and priors unchanged; the number of classes is free."
    )
