import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from multibox.exporting.api import export
from multibox.inference.detector import load
from multibox.models.file import save_model
from tests.inference.lively import lively_model


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    save_model(lively_model(classes=("it's", 'two\nlines "x"', "größe")), path)
    return path


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_printed_lines_run_and_an_earlier_export_is_replaced(cli, model_file, tmp_path):
    export(load(model_file, engine="torch"), to="opencv", out="it's new/m.onnx")
    status, out, _ = cli("export", model_file, "--to", "onnx", "--out", "it's new/m.onnx")
    assert status == 0 and "agree with PyTorch" in out
    labels = (tmp_path / "it's new/m.labels.txt").read_text(encoding="utf-8")
    assert labels.splitlines() == ["it's", 'two lines "x"', "größe"]
    cv2.imwrite("photo.jpg", np.zeros((50, 70, 3), np.uint8))
    exec(out.partition("\n\n")[2], variables := {})
    assert variables["scores"][0, 0] == pytest.approx(
        load("it's new/m.onnx")("photo.jpg").scores[0]
    )


@pytest.mark.parametrize(
    ("target", "out", "precious"),
    [("onnx", "m.onnx", "m.onnx"), ("jetson", "m.onnx", "labels.txt"), ("openvino", "m", "m.bin")],
)
def test_the_user_s_files_are_never_overwritten(cli, model_file, tmp_path, target, out, precious):
    (tmp_path / precious).write_text("mine")
    status, _, err = cli("export", model_file, "--to", target, "--out", out)
    assert status == 1 and f"{precious} already exists" in err
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [(precious, "mine")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--to tflite --out m.onnx", "Choose from onnx"),
        ("--to openvino --out m.onnx", "Use m.xml"),
        ("--to onnx --out .", "is a folder"),
        ("--to caffe --out m", "did not come from Caffe"),
        ("--to opencv --out m --int8 data", "onnx and openvino"),
        ("--to onnx --out m --int8 absent", "absent"),
        ("--to onnx --out m --tolerance -1", "0 or more"),
    ],
)
def test_mistakes(cli, model_file, tmp_path, arguments, message):
    status, _, err = cli("export", model_file, *arguments.split())
    assert status == 1 and message in err
    assert list(tmp_path.iterdir()) == []


def test_an_earlier_export_gives_no_claim_to_labels_txt(cli, model_file, tmp_path):
    export(model_file, to="onnx", out="m.onnx")
    (tmp_path / "labels.txt").write_text("mine")
    assert cli("export", model_file, "--to", "jetson", "--out", "m.onnx").status == 1
    assert (tmp_path / "labels.txt").read_text() == "mine" and load("m.onnx").classes


def test_without_opencv_it_says_what_to_install(cli, model_file, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    status, _, err = cli("export", model_file, "--to", "opencv", "--out", "m.onnx")
    assert status == 1 and "pip install opencv-python-headless" in err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("mode", "note", "stored"), [("pad", "padded", "pad"), ("cover", "aspect", "warp")]
)
def test_resizing_that_the_file_cannot_do_is_spelt_out(mode, note, stored):
    given = replace(lively_model().spec.preprocessing, resize=mode)
    exported = export(lively_model(preprocessing=given, tile=128), to="onnx", out="m.onnx")
    assert note in exported.notes[0] and "tiles of 128" in exported.notes[1]
    assert load("m.onnx").spec.preprocessing.resize == stored
