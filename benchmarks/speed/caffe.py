"""Four trained Caffe SSDs, from an array to detections, beside OpenCV 4 on the same files."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.speed.timing import Row, command_seconds, python_seconds, taking_turns
from multibox.importing import import_model
from multibox.inference.detector import load

SCORE = 0.5
FACE_MEAN = (104, 117, 123)
# Folder: image, input size, mean and scale, as its SOURCE.txt gives them.
MODELS = {
    "yufacedetectnet_v1": ("yufacedetectnet_v1/test2.jpg", (320, 240), FACE_MEAN, 1),
    "retinaface_minivision": ("retinaface_minivision/image_T1.jpg", (166, 221), FACE_MEAN, 1),
    "sfd_mobilenetv2_nvcaffe": ("retinaface_minivision/image_T1.jpg", (320, 320), FACE_MEAN, 1),
    "wechat_qrcode": ("wechat_qrcode/generated_qr.png", (384, 384), (0,), 1 / 255),
}
PEER = f"OpenCV {cv2.__version__}"
PEER_IMPORT = """
import sys, cv2, safetensors.numpy
net = cv2.dnn.readNetFromCaffe(*sys.argv[1:3])
layers = {name: net.getLayer(name).blobs for name in net.getLayerNames()}
blobs = {f"{name}.{n}": blob for name in layers for n, blob in enumerate(layers[name])}
safetensors.numpy.save_file(blobs, sys.argv[3])
"""


def rows(data: Path, scratch: Path) -> Iterator[Row]:
    cv2.setNumThreads(len(os.sched_getaffinity(0)))
    folder = data / "caffe/models"
    for name, (image, size, mean, scale) in MODELS.items():
        files = [str(folder / name / each) for each in ("deploy.prototxt", "weights.caffemodel")]
        model = scratch / f"{name}.safetensors"
        import_model(*files, mean=mean, scale=scale, size=size, out=model)
        bgr = cv2.imread(str(folder / image))
        rgb = cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)
        # The peer is handed grey pixels where it needs them, and does not pay for the conversion.
        pixels = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY) if len(mean) == 1 else bgr
        theirs = partial(_detect, cv2.dnn.readNetFromCaffe(*files), pixels, size, mean, scale)
        for precision in ("auto", "float32"):
            ours = partial(load(model, device="cpu", precision=precision), rgb, score=SCORE)
            our_time, their_time = taking_turns(ours, theirs)
            yield Row(
                f"`{name}` at {size[0]}×{size[1]}, precision `{precision}`",
                our_time,
                PEER,
                their_time,
                goal=2 if precision == "auto" else None,
                note=f"detections: {len(ours())} against {len(theirs())}",
            )
    outs = scratch / "imported.safetensors", scratch / "peer.safetensors"
    options = ("--mean", ",".join(map(str, mean)), "--scale", scale, "--out", outs[0])
    yield Row(
        f"`import` of `{name}`, process start included",
        command_seconds("import", *files, *options),
        f"{PEER}, saving the weights that it read",
        python_seconds("-c", PEER_IMPORT, *files, outs[1]),
    )


def _detect(net, pixels: np.ndarray, size, mean, scale) -> np.ndarray:
    net.setInput(cv2.dnn.blobFromImage(pixels, scale, size, mean))
    found = net.forward()[0, 0]
    return found[found[:, 2] > SCORE]
