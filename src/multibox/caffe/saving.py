"""A model that came from Caffe files, as the contents of such files again."""

from typing import Any, NamedTuple

from google.protobuf import text_format

from multibox.caffe.weights import background_label, to_blobs
from multibox.caffe.writer import INPUT, deploy_net, transform_param
from multibox.models.arrays import Arrays
from multibox.models.spec import ModelSpec
from multibox.proto.schema import LabelMap, NetParameter

# For a factor that all channels share, Caffe expects an empty shape and OpenCV cannot read one.
# Both take the old four-sided form.
_SHARING = ("Normalize", "PReLU")
_LONE_NUMBER: dict[str, Any] = {"num": 1, "channels": 1, "height": 1, "width": 1}


class CaffeFiles(NamedTuple):
    prototxt: bytes
    caffemodel: bytes
    label_map: bytes


def to_caffe(spec: ModelSpec, arrays: Arrays) -> CaffeFiles:
    blobs, deploy = to_blobs(spec, arrays), deploy_net(spec)
    # Like the snapshots of Caffe's solver, it keeps a data layer, which records mean and scale.
    saved = NetParameter(name=spec.name)
    saved.layer.add(name=INPUT, type="AnnotatedData", transform_param=transform_param(spec))
    for layer in deploy.layer:
        if layer.name in blobs:
            kept = saved.layer.add(name=layer.name, type=layer.type)
            kept.bottom[:], kept.top[:] = layer.bottom, layer.top
            for blob in blobs[layer.name]:
                is_lone = blob.shape == (1,) and layer.type in _SHARING
                shape = _LONE_NUMBER if is_lone else {"shape": {"dim": blob.shape}}
                kept.blobs.add(data=blob.ravel().tolist(), **shape)
    return CaffeFiles(
        (_input_comment(spec) + text_format.MessageToString(deploy)).encode(),
        saved.SerializeToString(),
        text_format.MessageToString(_label_map(spec), as_utf8=True).encode(),
    )


def _input_comment(spec: ModelSpec) -> str:
    given = spec.preprocessing
    return (
        f"# Input: {given.channels}, resized ({given.resize}), then\n"
        f"# cv2.dnn.blobFromImage(image, {given.scale[0]}, {spec.input_size}, {given.mean})\n"
    )


def _label_map(spec: ModelSpec) -> Any:
    items = [{"name": name, "display_name": name} for name in spec.classes]
    if spec.has_background:
        background = {"name": "none_of_the_above", "display_name": "background"}
        items.insert(background_label(spec), background)
    return LabelMap(item=[{**item, "label": label} for label, item in enumerate(items)])
