"""Model files: whole round trips, clear refusals, and other classes."""

import copy
import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from multibox.errors import ModelError
from multibox.models.file import load_model, read_spec, save_model, spec_to_json
from multibox.models.finetune import with_classes
from multibox.models.model import Model
from multibox.models.presets import preset_spec

MANY = [str(number) for number in range(5000)]


@pytest.fixture(scope="module")
def model():
    return Model(preset_spec("nano", ["猫", "dog <b>"], size=(96, 64))).eval()


def test_a_saved_model_gives_the_same_outputs(model, tmp_path):
    save_model(model, tmp_path / "model.safetensors")
    loaded = load_model(tmp_path / "model.safetensors")
    pixels = torch.rand(1, 3, 64, 96) * 255
    assert loaded.spec == model.spec
    assert all(map(torch.equal, loaded(pixels), model(pixels)))
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_a_model_of_another_precision_is_saved_as_it_stands(model, tmp_path, dtype):
    cast = copy.deepcopy(model).to(dtype)
    save_model(cast, tmp_path / "model.safetensors")
    loaded = load_model(tmp_path / "model.safetensors").to(dtype)
    torch.testing.assert_close(loaded.state_dict(), cast.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("length", [0, 7, 2000, -1])
def test_a_truncated_file_is_named(model, tmp_path, length):
    path = tmp_path / "cut.safetensors"
    save_model(model, path)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ModelError, match=r"cut\.safetensors is not a whole"):
        load_model(path)


def test_flipped_bits_in_the_weights_are_noticed(model, tmp_path):
    path = tmp_path / "rotten.safetensors"
    save_model(model, path)
    content = bytearray(path.read_bytes())
    content[-5000] ^= 1
    path.write_bytes(content)
    with pytest.raises(ModelError, match=r"rotten\.safetensors is damaged"):
        load_model(path)


def rewritten(model, path, edit):
    stored = json.loads(spec_to_json(model.spec))
    edit(stored)
    save_file(model.network.state_dict(), path, {"multibox": json.dumps(stored)})
    return path


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda s: s.update(format=99), "Upgrade multibox"),
        (lambda s: s.pop("spec"), "damaged description"),
        (lambda s: s["spec"].update(input_size=[10**6, 10**6]), "input size"),
        (lambda s: s["spec"].update(colour="red"), "colour: unknown setting"),
        (lambda s: s["spec"]["architecture"].update(width=2000), "does not match its own"),
        (lambda s: s["spec"]["architecture"].update(head_depth=10**9), "head_depth"),
        (lambda s: s["spec"]["architecture"].update(backbone="local-dir:."), "no backbone named"),
        (lambda s: s["spec"]["priors"][0].update(aspect_ratios=[2.0] * 9999), "at most"),
        (lambda s: s["spec"].update(input_size=[4096] * 2, classes=MANY), "outputs an image"),
        (lambda s: s["spec"]["priors"].pop(), "three levels"),
        (lambda s: s["spec"].update(tile=-4), "tile"),
    ],
)
def test_a_strangers_description_is_checked(model, tmp_path, edit, message):
    with pytest.raises(ModelError, match=message):
        load_model(rewritten(model, tmp_path / "odd.safetensors", edit))


def test_other_safetensors_files_are_told_apart(tmp_path):
    save_file({"weight": torch.zeros(1)}, tmp_path / "other.safetensors")
    with pytest.raises(ModelError, match="not written by multibox"):
        read_spec(tmp_path / "other.safetensors")


@pytest.mark.parametrize("preset", ["nano", "ssdlite320-mobilenetv3"])
def test_other_classes_keep_the_rows_of_the_same_name(preset):
    old = Model(preset_spec(preset, ["cat", "dog", "bird"], size=(64, 64))).eval()
    for name in old.network.class_layers():
        torch.nn.init.normal_(old.network.get_submodule(name).bias)
    new = with_classes(old, ["fox", "bird", "cat", "hen"])
    pixels = torch.rand(1, 3, 64, 64) * 255
    (old_offsets, old_logits), (new_offsets, new_logits) = old(pixels), new(pixels)
    shift = int(old.spec.has_background)

    assert new.spec == replace(old.spec, classes=("fox", "bird", "cat", "hen"))
    assert torch.equal(new_offsets, old_offsets)
    for before, after in [(shift + 2, shift + 1), (shift, shift + 2), *[(0, 0)] * shift]:
        assert torch.allclose(new_logits[..., after], old_logits[..., before], atol=1e-6)


@pytest.mark.parametrize(
    ("backbone", "width"),
    [("resnet18", 100), ("convnext_atto", 100), ("test_vit", 112), ("swin_s3_tiny_224", 100)],
)
def test_any_timm_backbone(backbone, width):
    model = Model(preset_spec("nano", ["cat"], size=(width, 80), backbone=backbone))
    offsets, logits = model(torch.zeros(2, 3, 80, width))
    assert offsets.shape == (2, len(model.priors().boxes), 4)
    assert logits.shape == (2, len(model.priors().boxes), 1)
    assert model.network.backbone_stages()
