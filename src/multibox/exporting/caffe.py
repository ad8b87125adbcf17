"""`--to caffe`: a deploy prototxt, a caffemodel and a label map."""

from pathlib import Path

import numpy as np

from multibox.caffe.importer import read_caffe
from multibox.caffe.saving import to_caffe
from multibox.errors import ExportError
from multibox.exporting.opencv import find_opencv, net_usage, run_net
from multibox.exporting.target import Runner, Target
from multibox.inference.conversion import Converted
from multibox.inference.fitting import Fit
from multibox.inference.torch_engine import TorchEngine
from multibox.models.arrays import to_arrays, to_model


def _files(out: Path) -> list[Path]:
    return [out.with_suffix(end) for end in (".prototxt", ".caffemodel", ".labelmap.prototxt")]


def _write(converted: Converted, out: Path) -> None:
    spec = converted.spec
    if spec.architecture.kind != "graph":
        raise ExportError(
            f"{spec.name} did not come from Caffe files, so it cannot be written as such. "
            "For cv2.dnn, export it with --to opencv."
        )
    for path, content in zip(_files(out), to_caffe(spec, to_arrays(converted.model)), strict=True):
        path.write_bytes(content)


def _open(converted: Converted, out: Path) -> Runner:
    network, weights, _ = _files(out)
    cv2, spec = find_opencv(), converted.spec
    # OpenCV 5 has no Caffe reader, and OpenCV 4's lacks CORNER_SIZE coding.
    if cv2 and hasattr(cv2.dnn, "readNetFromCaffe") and spec.coding.kind != "corner_size":
        contents = (np.fromfile(path, np.uint8) for path in (network, weights))
        return run_net(cv2, cv2.dnn.readNetFromCaffe(*contents), converted)
    model = to_model(*read_caffe([network, weights]))
    engine, fit = TorchEngine(model, model.mean.device), Fit(*[spec.input_size] * 3)
    threshold = model.spec.suppression.score_threshold
    return Runner(
        "multibox's own Caffe reader (no OpenCV here reads this network as Caffe does)",
        lambda pixels: engine.run([pixels], [fit], threshold, busy=False)[0],
    )


def _usage(converted: Converted, out: Path) -> str:
    network, weights, _ = map(str, _files(out))
    reader = f"cv2.dnn.readNetFromCaffe({network!r}, {weights!r})  # Up to OpenCV 4."
    return net_usage(reader, converted.spec)


TARGET = Target(".prototxt", _files, _write, _open, _usage)
