"""A whole Caffe network as a spec."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from multibox.caffe.body import Body
from multibox.caffe.net import Blob, Net, blaming
from multibox.caffe.tail import Tail, prior_level, read_tail
from multibox.errors import ModelError
from multibox.models.graph.layers import Convolution, Shape
from multibox.models.graph.spec import Head, LayerGraph
from multibox.models.spec import ModelSpec, Preprocessing
from multibox.ssd.settings import PriorLevel


def translate(
    net: Net,
    preprocessing: Preprocessing,
    *,
    size: tuple[int, int] | None = None,
    training: bool = False,
    saved_shapes: Mapping[str, tuple[int, ...]] | None = None,
) -> ModelSpec:
    """The spec of `net`, with each class named by its label's number.

    Raises:
        ModelError: Something that would change the result is not supported.
    """
    tail = read_tail(net)
    _refuse_other_results(net, tail)
    channels, height, width = net.input_shape()
    width, height = size or (width, height)
    if not (width > 0 and height > 0):
        raise net.source.fault("the input has no size. Give one, in the file or with --size.")
    cells = [node.first_inputs(2)[0] for node in tail.prior_boxes]
    body = Body(
        net,
        [*tail.offsets, *tail.logits, *cells],
        Shape(channels, height, width),
        training=training,
        saved_shapes=saved_shapes or {},
    )
    priors = tuple(map(prior_level, tail.prior_boxes))
    for index, level in enumerate(priors):
        _check_level(body, tail, index, level)
    labels = [label for label in range(tail.columns) if label != tail.background_label]
    with blaming(tail.node.block):
        return ModelSpec(
            name=net.block.name or net.block.path.stem,
            architecture=_graph(body, tail),
            input_size=(width, height),
            preprocessing=preprocessing,
            classes=tuple(map(str, labels)),
            class_ids=tuple(labels) if tail.background_label > 0 else None,
            priors=priors,
            coding=tail.coding,
            activation=tail.activation,
            has_background=tail.background_label >= 0,
            suppression=tail.suppression,
        )


def with_names(spec: ModelSpec, names: Sequence[str], source: object) -> ModelSpec:
    """`spec` with its numbered classes given the `names` that were read from `source`."""
    if len(names) != len(spec.classes):
        raise ModelError(
            f"{source} names {len(names)} classes, and {spec.name} has {len(spec.classes)}. Give "
            "the list that it was trained with, and call any background entry `background`."
        )
    # Lists for COCO's 90 ids repeat a placeholder, such as `N/A`, for those not in use.
    counts = Counter(names)
    pairs = zip(names, spec.classes, strict=True)
    distinct = (name if counts[name] == 1 else f"{name} ({label})" for name, label in pairs)
    return replace(spec, classes=tuple(distinct))


def _refuse_other_results(net: Net, tail: Tail) -> None:
    """Layers that the detections do not depend on are dropped, unless they add to the result."""
    for node in net.nodes:
        if node is tail.node or not node.inputs:
            continue
        if Blob(tail.node, 0) in node.inputs and node.type not in ("DetectionEvaluate", "Silence"):
            raise node.fault(f"a {node.type} after {tail.node.type} is not supported. Remove it.")
        if net.phase == "TRAIN" and (node.type.endswith("Loss") or any(node.block.loss_weight)):
            raise node.fault("a loss besides MultiBoxLoss is not supported. Remove it.")
        if net.phase == "TRAIN" and node.type != "PriorBox" and not all(node.block.propagate_down):
            node.block.refuse("propagate_down")


def _check_level(body: Body, tail: Tail, index: int, level: PriorLevel) -> None:
    node, count = tail.prior_boxes[index], len(level.shapes)
    cells, image = node.first_inputs(2)
    if not level.image_size and (
        image not in body.positions or body.shapes[body.positions[image]][1:] != body.shapes[0][1:]
    ):
        raise node.fault("its second bottom must be the image.")
    grid = body.shapes[body.positions[cells]]
    for head, each in ((tail.offsets[index], 4), (tail.logits[index], tail.columns)):
        found, needed = body.shapes[body.positions[head]], grid._replace(channels=count * each)
        if found != needed:
            raise head.node.fault(
                f"it gives {found}, where the {count} priors a cell of {node.name!r} need {needed}."
                " Correct num_output or num_classes. If the file is from a fork with priors of its "
                "own, such as FaceBoxes, it is not supported."
            )


def _graph(body: Body, tail: Tail) -> LayerGraph:
    heads = tuple(
        Head(offsets=body.positions[offsets], logits=body.positions[logits])
        for offsets, logits in zip(tail.offsets, tail.logits, strict=True)
    )
    layers = list(body.layers)
    uses = Counter(source for layer in layers for source in layer.inputs)
    uses.update(position for head in heads for position in (head.offsets, head.logits))
    for head, blob in zip(heads, tail.logits, strict=True):
        last = layers[head.logits - 1] if uses[head.logits] == 1 and head.logits else None
        if isinstance(last, Convolution) and last.groups == 1 and not last.transposed:
            layers[head.logits - 1] = replace(last, channels=None)
        elif tail.background_label > 0:
            raise blob.node.fault(
                "a background_label_id above 0 needs heads that end in a plain Convolution."
            )
    return LayerGraph(
        layers=tuple(layers), heads=heads, background_label=max(tail.background_label, 0)
    )
