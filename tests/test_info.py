"""`multibox info` and its Python twin."""

import json
import subprocess
import sys

import onnx
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from multibox.describing import info
from multibox.exporting.api import export
from multibox.inference.detector import load
from multibox.models.file import save_model
from multibox.models.model import Model
from multibox.models.presets import preset_spec


@pytest.mark.parametrize(
    ("name", "side", "priors", "cells"),
    [
        ("ssd300-vgg16", 300, 8732, [38, 19, 10, 5, 3, 1]),
        ("ssd512-vgg16", 512, 24564, [64, 32, 16, 8, 4, 2, 1]),
        ("ssd300-mobilenetv1", 300, 1917, [19, 10, 5, 3, 2, 1]),
        ("ssdlite320-mobilenetv3", 320, 3234, [20, 10, 5, 3, 2, 1]),
    ],
)
def test_the_classic_presets_have_their_published_numbers(cli, name, side, priors, cells):
    found = json.loads(cli("info", name, "--json").out)
    assert (found["input_size"], found["priors"]) == ([side, side], priors)
    assert [each["size"] for each in found["maps"]] == [[n, n] for n in cells]
    assert len(found["classes"]) == 20
    assert sum(layer["parameters"] for layer in found["layers"]) == found["parameters"]
    if name == "ssd300-vgg16":
        assert found["parameters"] == 26_285_486


@pytest.mark.parametrize("name", ["nano", "ssdlite320-mobilenetv3"])
def test_flops_equal_torchs_count_and_the_model_is_left_as_it_was(name):
    model = Model(preset_spec(name, size=(96, 64)))
    found = info(model)
    assert model.training
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        offsets, _ = model.eval()(torch.zeros(1, 3, 64, 96))
    assert (found.flops, found.priors) == (counter.get_total_flops(), offsets.shape[1])
    assert sum(layer.parameters for layer in found.layers) == found.parameters


@pytest.fixture(scope="module")
def model_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("info") / "pets.safetensors"
    save_model(Model(preset_spec("ssd300-mobilenetv1", ["[b]cat", "dög"], size=(96, 64))), path)
    return path


def test_a_model_file_as_text(cli, model_file):
    lines = [" ".join(line.split()) for line in cli("info", model_file).out.splitlines()]
    assert lines[1] == f"backbone.conv0.0 Conv 3x3, stride 2 48x32x32 864 {864 * 48 * 32:,}"
    assert "6x4 3 72 13x13 18x9 9x18" in lines
    assert "Classes 2: [b]cat, dög" in lines


def test_a_detector_is_described_as_its_file(model_file):
    assert info(load(model_file, engine="torch")) == info(model_file)


def test_an_export_describes_itself_without_torch(model_file, tmp_path):
    export(model_file, to="onnx", out=tmp_path / "pets.onnx")
    script = (
        "import atexit, sys; from multibox.cli.app import main;"
        "atexit.register(lambda: print('torch' in sys.modules)); main()"
    )
    arguments = [sys.executable, "-c", script, "info", tmp_path / "pets.onnx", "--json"]
    described, imported_torch = subprocess.check_output(arguments, text=True).splitlines()
    assert (json.loads(described), imported_torch) == (info(model_file).to_dict(), "False")


@pytest.mark.parametrize(
    ("folder", "preset"),
    [("vgg300_voc", "ssd300-vgg16"), ("mobilenet_v1", "ssd300-mobilenetv1")],
)
def test_a_bare_prototxt_has_the_numbers_of_its_preset(real_data, folder, preset):
    path = next((real_data / "caffe" / "prototxt" / folder).glob("*deploy*.prototxt"))
    found, expected = info(path), info(preset)
    assert found.maps == expected.maps
    assert (found.parameters, found.flops) == (expected.parameters, expected.flops)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("SSD300_VGG16", None, "Did you mean ssd300-vgg16?"),
        ("absent.safetensors", None, "neither a file nor the name of a model"),
        ("absent.onnx", None, "no such model file"),
        ("weights.pth", b"PK\x03\x04", "multibox import"),
        ("cut.onnx", b"\x08\x08\x12\x7f", "ONNX"),
        ("foreign.onnx", onnx.ModelProto(ir_version=8).SerializeToString(), "--to onnx"),
    ],
)
def test_mistakes_are_explained(cli, tmp_path, monkeypatch, name, content, message):
    monkeypatch.chdir(tmp_path)
    if content:
        (tmp_path / name).write_bytes(content)
    status, out, err = cli("info", name)
    assert (status, out) == (1, "")
    assert name in err and message in err
