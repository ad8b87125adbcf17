"""Caffe files as a spec and its weights, read without torch."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from multibox.caffe.caffemodel import read_caffemodel
from multibox.caffe.net import Net
from multibox.caffe.preprocessing import read_preprocessing
from multibox.caffe.translate import translate, with_names
from multibox.caffe.weights import from_blobs, nodes_by_layer
from multibox.data.names import read_names
from multibox.errors import ModelError
from multibox.models.arrays import Arrays
from multibox.models.spec import ModelSpec
from multibox.proto.schema import NetParameter
from multibox.proto.text import read_text


def read_caffe(
    files: Sequence[str | Path],
    *,
    mean: Sequence[float] | None = None,
    scale: float | None = None,
    labels: str | Path | None = None,
    size: tuple[int, int] | None = None,
) -> tuple[ModelSpec, Arrays]:
    """A trained Caffe SSD.

    Args:
        files: In any order, the deploy prototxt, the caffemodel and, if wanted for its mean and
            scale, the train prototxt.
        mean: One value, or B, G and R. With `scale`, it replaces what the files record.
        labels: A label map, or a text file with one class name per line.
        size: Width and height, in place of the deploy file's.
    """
    paths = list(map(Path, files))
    saved = [path for path in paths if path.suffix.lower() == ".caffemodel"]
    texts = [path for path in paths if path not in saved]
    if len(saved) != 1 or len(texts) not in (1, 2):
        raise ModelError(
            f"{', '.join(map(str, paths))}: a Caffe model is one deploy prototxt and one "
            ".caffemodel, with the train prototxt if you have it. Class names go after --labels."
        )
    nets = [Net.for_inference(read_text(path, NetParameter)) for path in texts]
    net, *others = sorted(nets, key=lambda each: (each.phase == "TRAIN", bool(each.transform)))
    if others and not others[0].transform:
        raise ModelError(f"{texts[0]} and {texts[1]} are both deploy files. Give one of them.")
    weights = read_caffemodel(saved[0])
    transform = net.transform or (others[0].transform if others else weights.transform)
    preprocessing = read_preprocessing(transform, net.input_shape()[0], mean=mean, scale=scale)
    spec = translate(net, preprocessing, size=size, saved_shapes=weights.shapes)
    spec = replace(spec, origin=f"Imported from {saved[0].name}, and under its licence")
    spec = with_names(spec, read_names(labels), labels) if labels else spec
    nodes = nodes_by_layer(spec, net)
    arrays, absent = from_blobs(spec, weights, net)
    if absent:
        raise nodes[absent[0]].fault(
            f"{saved[0]} has no weights for it ({len(absent)} of {len(nodes)} layers lack them). "
            "Use the prototxt that they were saved with: one that has BatchNorm layers does not "
            "fit weights with BatchNorm folded in."
        )
    return spec, arrays


def read_network(path: str | Path) -> tuple[ModelSpec, Net]:
    """The network of a deploy, test or train file.

    A deploy file records no mean or scale, so its model takes pixels as they are.
    """
    net = Net.for_inference(read_text(Path(path), NetParameter))
    mean, scale = (None, None) if net.transform else ([0.0], 1.0)
    preprocessing = read_preprocessing(net.transform, net.input_shape()[0], mean=mean, scale=scale)
    return translate(net, preprocessing), net
