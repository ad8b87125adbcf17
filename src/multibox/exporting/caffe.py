"""A model that came from Caffe files, as Caffe files again."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from multibox.caffe.weights import background_label, to_blobs
from multibox.caffe.writer import INPUT, deploy_net, transform_param
from multibox.errors import ExportError
from multibox.models.graph.spec import LayerGraph
from multibox.models.model import Model
from multibox.models.spec import ModelSpec
from multibox.proto.schema import LabelMap, NetParameter
from multibox.storage import replacing

# For a factor that all channels share, Caffe expects an empty shape and OpenCV cannot read one.
# Both take the old four-sided form.
_SHARING = ("Normalize", "PReLU")
_LONE_NUMBER: dict[str, Any] = {"num": 1, "channels": 1, "height": 1, "width": 1}


def write_caffe(model: Model, out: str | Path) -> list[Path]:
    """Write `NAME.prototxt`, `NAME.caffemodel` and `NAME.labelmap.prototxt`, and return them.

    Args:
        out: `NAME`, with or without one of the first two endings. Nothing is overwritten.
    """
    spec, out = model.spec, Path(out)
    if not isinstance(spec.architecture, LayerGraph):
        raise ExportError(
            f"{spec.name} did not come from Caffe files, so it cannot be written as such. "
            "For cv2.dnn, export it with --to opencv."
        )
    stem = out.with_suffix("") if out.suffix.lower() in (".prototxt", ".caffemodel") else out
    paths = [Path(f"{stem}.{end}") for end in ("prototxt", "caffemodel", "labelmap.prototxt")]
    for path in paths:
        if path.exists():
            raise ExportError(f"{path} already exists. Remove it, or choose another --out.")
    blobs, background = to_blobs(model), background_label(model)
    deploy = deploy_net(spec, weighted=set(blobs), background_label=background)

    # Like the snapshots of Caffe's solver, it keeps a data layer, which records mean and scale.
    saved = NetParameter(name=spec.name)
    saved.layer.add(name=INPUT, type="AnnotatedData", transform_param=transform_param(spec))
    for layer in deploy.layer:
        if layer.name in blobs:
            kept = saved.layer.add(name=layer.name, type=layer.type)
            kept.bottom[:], kept.top[:] = layer.bottom, layer.top
            for blob in blobs[layer.name]:
                shape = (
                    _LONE_NUMBER
                    if blob.shape == (1,) and layer.type in _SHARING
                    else {"shape": {"dim": blob.shape}}
                )
                kept.blobs.add(data=blob.ravel().tolist(), **shape)

    contents = (
        (_input_comment(spec) + text_format.MessageToString(deploy)).encode(),
        saved.SerializeToString(),
        text_format.MessageToString(_label_map(spec, background), as_utf8=True).encode(),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for path, content in zip(paths, contents, strict=True):
            stack.enter_context(replacing(path)).write_bytes(content)
    return paths


def _input_comment(spec: ModelSpec) -> str:
    given = spec.preprocessing
    return (
        f"# Input: {given.channels}, resized ({given.resize}), then\n"
        f"# cv2.dnn.blobFromImage(image, {given.scale[0]}, {spec.input_size}, {given.mean})\n"
    )


def _label_map(spec: ModelSpec, background: int) -> Any:
    items = [{"name": name, "display_name": name} for name in spec.classes]
    if spec.has_background:
        items.insert(background, {"name": "none_of_the_above", "display_name": "background"})
    return LabelMap(item=[{**item, "label": label} for label, item in enumerate(items)])
