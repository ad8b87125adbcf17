"""Every preset in every target, read here as each consumer's documentation says to."""

import json
from typing import NamedTuple

import cv2
import numpy as np
import onnx
import onnxruntime
import openvino
import pytest
import torch
import yaml

from multibox.exporting.api import export_converted, find_target
from multibox.inference.conversion import Converted, convert
from multibox.inference.detections import Detections
from multibox.inference.detector import load
from multibox.inference.probe import probe_images
from multibox.models.presets import PRESETS
from multibox.ssd.coding import decode
from multibox.ssd.settings import BoxCoding, Suppression
from tests.exporting.run_in_opencv import run_in_opencv
from tests.inference.lively import CLASSES, assert_same, lively_model

SIZES = {"ssd300-vgg16": (270, 268), "ssd512-vgg16": (264, 260), "small": (168, 120)}
VARIANTS = {
    "padding computed from shapes": {"backbone": "tf_efficientnet_lite0"},
    "corner, no limits": {
        "coding": BoxCoding(kind="corner", variance_in_target=True),
        "suppression": Suppression(score_threshold=0.6, top_k=None, keep_top_k=None),
    },
    "corner size, clipped": {
        "coding": BoxCoding(kind="corner_size"),
        "suppression": Suppression(top_k=9, clip_first=True),
        "has_background": True,
    },
}


class Case(NamedTuple):
    converted: Converted
    image: np.ndarray
    """Not one of those that the export checks itself on."""
    expected: Detections


@pytest.fixture(scope="module", params=[*PRESETS, *VARIANTS])
def case(request):
    if request.param in VARIANTS:
        model = lively_model(**VARIANTS[request.param])
    else:
        model = lively_model(request.param, SIZES.get(request.param, (160, 128)))
    image = probe_images(model.spec.input_size, 3)[-1]
    threshold = model.spec.suppression.score_threshold
    return Case(
        convert(model), image, load(model, engine="torch", device="cpu")(image, score=threshold)
    )


def write(case, name, path):
    exported = export_converted(case.converted, find_target(name), path)
    assert exported.check.detections > 0
    assert sorted(path.parent.iterdir()) == sorted(exported.files)
    return exported, exported.files[-1].read_text().splitlines()


def assert_agrees(case, boxes, scores, names):
    boxes, scores, size = np.asarray(boxes), np.asarray(scores), case.expected.size
    indices = np.array([CLASSES.index(name) for name in names])
    found = Detections(boxes.clip(0, 1) * (size * 2), scores, indices, CLASSES, size)
    assert_same(found[scores > 0], case.expected, pixels=1, score=0.01)


def assert_rows_agree(case, rows, labels):
    rows = rows[rows[:, 2] > 0]
    assert labels[0] == "background"
    assert_agrees(case, rows[:, 3:], rows[:, 2], [labels[int(label)] for label in rows[:, 1]])


def test_onnx(case, tmp_path):
    _, labels = write(case, "onnx", tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx")
    onnx.checker.check_model(model)
    assert {node.domain for node in model.graph.node} == {""}
    metadata = {each.key: each.value for each in model.metadata_props}
    assert json.loads(metadata["classes"]) == labels
    assert int(metadata["priors"]) == len(case.converted.model.priors().boxes)

    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    batch = np.stack([case.image[::-1], case.image])
    boxes, scores, indices = session.run(["boxes", "scores", "labels"], {"images": batch})
    assert (np.diff(scores) <= 0).all()
    assert_agrees(case, boxes[1], scores[1], [labels[index] for index in indices[1]])


def test_opencv_4_and_5(case, tmp_path):
    exported, labels = write(case, "opencv", tmp_path / "model.onnx")
    cv2.imwrite(tmp_path / "photo.png", case.image[..., ::-1])
    script = exported.usage.replace("photo.jpg", "photo.png")
    script += "import numpy; numpy.save('rows.npy', net.forward())"
    for major in (4, 5):
        run_in_opencv(major, script, tmp_path)
        rows = np.load(tmp_path / "rows.npy")
        assert rows.shape[:2] == (1, 1)
        assert_rows_agree(case, rows[0, 0], labels)


def test_openvino(case, tmp_path):
    exported, labels = write(case, "openvino", tmp_path / "model.xml")
    config = yaml.safe_load(exported.usage)["model"]
    assert (config["width"], config["height"]) == case.expected.size
    exact = {"INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.Core().compile_model(tmp_path / "model.xml", "CPU", exact)
    [images], [output] = model.inputs, model.outputs
    assert images.element_type == openvino.Type.u8 and output.partial_shape.is_static
    [[rows]] = model(case.image[None])[output]
    assert (np.diff(rows[:, 2]) <= 0).all()
    assert np.array_equal(rows[:, 0], np.where(rows[:, 2] > 0, 0, -1))
    assert_rows_agree(case, rows, labels)


def test_jetson(case, tmp_path):
    exported, labels = write(case, "jetson", tmp_path / "model.onnx")
    assert exported.files[-1].name == "labels.txt" and labels == ["BACKGROUND", *CLASSES]
    planes = case.image.transpose(2, 0, 1)[None].astype(np.float32)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    scores, boxes = session.run(["scores", "boxes"], {"input_0": (planes / 255 - 0.5) / 0.5})

    model, spec = case.converted.model, case.converted.spec
    offsets, logits = model(torch.from_numpy(planes))
    expected = (logits.softmax(2) if spec.activation == "softmax" else logits.sigmoid()).numpy()
    assert scores.shape == (1, logits.shape[1], 4)
    assert abs(scores[..., -spec.columns :] - expected).max() < 0.01
    errors = boxes.clip(0, 1) - decode(offsets, model.priors(), spec.coding).clamp(0, 1).numpy()
    assert abs(errors * (spec.input_size * 2)).max() < 1
