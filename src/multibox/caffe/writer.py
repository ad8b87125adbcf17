"""A graph's spec as a deploy network, in stock Caffe-SSD layers wherever those will do."""

from typing import Any

from multibox.caffe.body import ACTIVATIONS, OPERATIONS, WEIGHTED_TYPES
from multibox.caffe.preprocessing import PAD_MODES, RESIZE_MODES
from multibox.caffe.weights import background_label, slots_by_layer
from multibox.models.graph import layers
from multibox.models.graph.spec import graph_of, lay_out
from multibox.models.spec import ModelSpec
from multibox.proto.schema import NetParameter
from multibox.ssd.settings import PriorLevel

INPUT, OUTPUT = "data", "detection_out"
Fields = dict[str, Any]


class _Writer:
    def __init__(self, spec: ModelSpec) -> None:
        width, height = spec.input_size
        shape = {"dim": [1, len(spec.preprocessing.mean), height, width]}
        self.net = NetParameter(name=spec.name, input=[INPUT], input_shape=[shape])
        self._reserved, self._taken = set(slots_by_layer(spec)), {INPUT}

    def add(
        self, name: str, kind: str, bottoms: list[str], *, own: bool = False, **fields: Any
    ) -> Any:
        """Append a layer whose one top has its name. Only layers with weights `own` theirs."""
        while name in self._taken or (name in self._reserved and not own):
            name += "_"
        self._taken.add(name)
        return self.net.layer.add(name=name, type=kind, bottom=bottoms, top=[name], **fields)

    def chain(self, bottom: str, name: str, kind: str, **fields: Any) -> str:
        return self.add(name, kind, [bottom], **fields).name

    def join(self, name: str, bottoms: list[str], axis: int) -> str:
        return self.add(name, "Concat", bottoms, concat_param={"axis": axis}).name

    def flatten_heads(self, name: str, maps: list[str]) -> str:
        order = {"order": [0, 2, 3, 1]}
        moved = [self.chain(each, f"{each}_perm", "Permute", permute_param=order) for each in maps]
        flat = [self.chain(each, f"{each}_flat", "Flatten") for each in moved]
        return self.join(name, flat, 1)

    def add_slice(self, layer: layers.Slice, bottom: str, length: int) -> str:
        stop = layer.stop if layer.stop != length else None
        points = [point for point in (layer.start, stop) if point]
        given = {"axis": layer.axis, "slice_point": points}
        added = self.add(layer.name, "Slice", [bottom], slice_param=given)
        before = [f"{added.name}/before"] if layer.start else []
        after = [f"{added.name}/after"] if stop else []
        added.top[:] = [*before, added.name, *after]
        for unused in before + after:
            self.net.layer.add(name=f"{unused}/silence", type="Silence", bottom=[unused])
        return added.name


def deploy_net(spec: ModelSpec) -> Any:
    """The `NetParameter` of `spec`. Layers with weights keep their names."""
    graph, writer, tops = graph_of(spec), _Writer(spec), [INPUT]
    body, shapes = lay_out(spec)
    for layer in body:
        bottoms = [tops[source] for source in layer.inputs]
        if isinstance(layer, layers.Dropout):
            tops.append(bottoms[0])
        elif isinstance(layer, layers.Slice):
            length = shapes[layer.inputs[0]][layer.axis - 1]
            tops.append(writer.add_slice(layer, bottoms[0], length))
        else:
            kind, fields = _describe(layer)
            own = kind in WEIGHTED_TYPES
            tops.append(writer.add(layer.name, kind, bottoms, own=own, **fields).name)
        if isinstance(layer, layers.BatchNorm) and layer.affine is not None:
            scale = {"bias_term": True}
            tops[-1] = writer.chain(tops[-1], layer.affine, "Scale", own=True, scale_param=scale)

    offsets = writer.flatten_heads("mbox_loc", [tops[head.offsets] for head in graph.heads])
    scores = writer.flatten_heads("mbox_conf", [tops[head.logits] for head in graph.heads])
    priors = []
    for head, level in zip(graph.heads, spec.priors, strict=True):
        cells, given = tops[head.offsets], _prior_box(level)
        added = writer.add(f"{cells}_priorbox", "PriorBox", [cells, INPUT], prior_box_param=given)
        priors.append(added.name)
    joined = writer.join("mbox_priorbox", priors, 2)
    shape = {"shape": {"dim": [0, -1, spec.columns]}}
    scores = writer.chain(scores, "mbox_conf_reshape", "Reshape", reshape_param=shape)
    if spec.activation == "softmax":
        scores = writer.chain(scores, "mbox_conf_softmax", "Softmax", softmax_param={"axis": 2})
    else:
        scores = writer.chain(scores, "mbox_conf_sigmoid", "Sigmoid")
    scores = writer.chain(scores, "mbox_conf_flatten", "Flatten")
    given = _detection_output(spec)
    writer.add(OUTPUT, "DetectionOutput", [offsets, scores, joined], detection_output_param=given)
    return writer.net


def transform_param(spec: ModelSpec) -> Fields:
    """The preprocessing, as a data layer records it."""
    given, (width, height) = spec.preprocessing, spec.input_size
    return {
        "mean_value": given.mean,
        "scale": given.scale[0],
        "resize_param": {
            "width": width,
            "height": height,
            "resize_mode": _key_of(RESIZE_MODES, given.resize),
            "pad_mode": _key_of(PAD_MODES, given.pad_mode),
            "pad_value": given.pad_color[::-1],
        },
    }


def _describe(layer: layers.Layer) -> tuple[str, Fields]:
    match layer:
        case layers.Convolution():
            given: Fields = {
                "num_output": layer.channels,
                "bias_term": layer.bias,
                "group": layer.groups,
            }
            given |= _window(layer.kernel, layer.stride, layer.padding, repeated=True)
            same = layer.dilation[0] == layer.dilation[1]
            given["dilation"] = layer.dilation[:1] if same else layer.dilation
            kind = "Deconvolution" if layer.transposed else "Convolution"
            return kind, {"convolution_param": given}
        case layers.Pooling():
            pooling: Fields = {"pool": "MAX" if layer.method == "max" else "AVE"}
            if layer.kernel is None:
                pooling["global_pooling"] = True
            else:
                pooling |= _window(layer.kernel, layer.stride, layer.padding, repeated=False)
                pooling["ceil_mode"] = None if layer.round_up else False
            return "Pooling", {"pooling_param": pooling}
        case layers.BatchNorm():
            return "BatchNorm", {"batch_norm_param": {"eps": layer.epsilon}}
        case layers.Scale():
            return "Scale", {"scale_param": {"bias_term": layer.bias}}
        case layers.Normalize():
            norm = {"across_spatial": layer.whole_map, "channel_shared": layer.shared_factor}
            return "Normalize", {"norm_param": {**norm, "eps": layer.epsilon}}
        case layers.Activation(function="shared_prelu"):
            return "PReLU", {"prelu_param": {"channel_shared": True}}
        case layers.Activation(function="elu"):
            return "ELU", {"elu_param": {"alpha": layer.slope}}
        case layers.Activation():
            slope = {"negative_slope": layer.slope} if layer.slope else None
            return _key_of(ACTIVATIONS, layer.function), {"relu_param": slope}
        case layers.Power():
            power = {"power": layer.power, "scale": layer.scale, "shift": layer.shift}
            return "Power", {"power_param": power}
        case layers.Shuffle():
            return "ShuffleChannel", {"shuffle_channel_param": {"group": layer.groups}}
        case layers.Crop():
            return "Crop", {"crop_param": {"axis": 2, "offset": layer.offset}}
        case layers.Elementwise():
            merge = {"operation": _key_of(OPERATIONS, layer.operation), "coeff": layer.factors}
            return "Eltwise", {"eltwise_param": merge}
    assert isinstance(layer, layers.Concat)
    return "Concat", {"concat_param": {"axis": 1}}


def _window(*pairs: layers.Pair, repeated: bool) -> Fields:
    fields: Fields = {}
    for name, (rows, columns) in zip(("kernel_size", "stride", "pad"), pairs, strict=True):
        if rows == columns:
            fields[name] = [rows] if repeated else rows
        else:
            stem = name.removesuffix("_size")
            fields |= {f"{stem}_h": rows, f"{stem}_w": columns}
    return fields


def _prior_box(level: PriorLevel) -> Fields:
    step_w, step_h = level.step or (None, None)
    img_w, img_h = level.image_size or (None, None)
    steps = {"step": step_w} if step_w == step_h else {"step_w": step_w, "step_h": step_h}
    return steps | {
        "min_size": level.min_sizes,
        "max_size": level.max_sizes,
        "aspect_ratio": level.aspect_ratios,
        "flip": level.flip,
        # Always written: where it is absent, OpenCV clips and Caffe does not.
        "clip": level.clip == "corners",
        "variance": level.variance,
        "offset": level.offset,
        "img_w": img_w,
        "img_h": img_h,
    }


def _detection_output(spec: ModelSpec) -> Fields:
    given = spec.suppression
    return {
        "num_classes": spec.columns,
        "share_location": True,
        "background_label_id": background_label(spec),
        "nms_param": {"nms_threshold": given.iou_threshold, "top_k": given.top_k},
        "code_type": spec.coding.kind.upper(),
        "variance_encoded_in_target": spec.coding.variance_in_target or None,
        "keep_top_k": given.keep_top_k or -1,
        "confidence_threshold": given.score_threshold,
        "clip": given.clip_first or None,
    }


def _key_of(table: dict[str, Any], value: str) -> str:
    return next(key for key, each in table.items() if each == value)
