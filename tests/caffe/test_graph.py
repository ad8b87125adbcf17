"""Every kind of layer, against OpenCV 4's Caffe reader and in the ONNX runtimes."""

import json
import math
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from multibox.describing import info
from multibox.errors import ModelError
from multibox.importing import import_model
from multibox.inference.conversion import convert
from multibox.models.file import load_model, save_model, spec_from_json, spec_to_json
from multibox.models.finetune import with_classes
from multibox.models.graph import layers, modules
from multibox.models.model import Model
from tests.caffe import nets
from tests.exporting.run_in_opencv import run_in_opencv

BLOB = torch.randn(2, 3, 46, 61, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return nets.save(tmp_path_factory.mktemp("every"), nets.EVERY_LAYER)


@pytest.fixture
def model(files):
    return import_model(*files)


def run(model, blob=BLOB):
    with torch.no_grad():
        return model.network(blob)


@pytest.mark.parametrize("size", [(46, 61), (47, 64), (33, 30)])
def test_every_layer_computes_what_opencv_does(model, files, size, tmp_path):
    blob = torch.randn(1, 3, *size, generator=torch.Generator().manual_seed(1))
    for pair in (files, nets.write_caffe(model, tmp_path / "again")[:2]):
        offsets, logits, priors = nets.opencv_blobs(*pair, blob)
        nets.assert_close(run(model, blob)[0], offsets)
        nets.assert_close(run(model, blob)[1], logits)
        nets.assert_close(model.priors(size[::-1]).boxes, priors[0, 0])


def test_model_file_and_caffe_files_both_keep_the_model(model, tmp_path):
    save_model(model, tmp_path / "a.safetensors")
    stored = load_model(tmp_path / "a.safetensors")
    assert stored.spec == model.spec
    for again in (stored, import_model(*nets.write_caffe(model, tmp_path / "b")[:2])):
        torch.testing.assert_close(run(again), run(model))


@pytest.fixture(scope="module")
def onnx_file(files, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "every.onnx"
    path.write_bytes(convert(import_model(*files)).network.SerializeToString())
    return str(path)


def test_onnx_runtime_openvino_and_opencv_4_agree(model, onnx_file):
    import onnxruntime
    import openvino

    blob = torch.cat([BLOB, BLOB[:1] * 2])
    session = onnxruntime.InferenceSession(onnx_file)
    compiled = openvino.compile_model(onnx_file, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    net = cv2.dnn.readNetFromONNX(onnx_file)
    net.setInput(blob[:1].numpy())
    for outputs in (
        session.run(None, {"input_0": blob.numpy()}),
        compiled(blob.numpy()).to_tuple(),
        net.forward([each.name for each in session.get_outputs()]),
    ):
        for ours, theirs in zip(run(model, blob), outputs, strict=True):
            nets.assert_close(ours[: len(theirs)], theirs)


def test_info_gives_caffes_names_and_torchs_counts(model, files):
    found = info(files[0])
    with FlopCounterMode(display=False) as counter:
        offsets, _ = run(model, BLOB[:1])
    assert (found.flops, found.priors) == (counter.get_total_flops(), offsets.shape[1])
    assert found.parameters == sum(each.numel() for each in model.parameters())
    assert [(each.name, each.operation, each.output) for each in found.layers[:3]] == [
        ("a", "Conv 5x3", (61, 46, 8)),
        ("scaled", "Scale", (61, 46, 16)),
        ("max", "Pooling", (31, 24, 16)),
    ]


def test_normalize_leaves_an_empty_cell_at_zero():
    module = modules.Normalize(layers.Normalize(name="", inputs=(0,)), 2)
    assert module(torch.zeros(1, 2, 1, 1)).ravel().tolist() == [0, 0]


def test_opencv_5_agrees(model, onnx_file, tmp_path):
    np.save(tmp_path / "blob.npy", BLOB[:1])
    script = (
        f"import numpy; net = cv2.dnn.readNetFromONNX({onnx_file!r});"
        "net.setInput(numpy.load('blob.npy'));"
        f"numpy.save('logits.npy', net.forward({onnx.load(onnx_file).graph.output[1].name!r}))"
    )
    run_in_opencv(5, script, tmp_path)
    nets.assert_close(run(model, BLOB[:1])[1], np.load(tmp_path / "logits.npy"))


def test_every_parameter_learns_in_channels_last(model):
    model.train().to(memory_format=torch.channels_last)
    offsets, logits = model(BLOB.contiguous(memory_format=torch.channels_last))
    (offsets.square().sum() + logits.square().sum()).backward()
    assert all(each.grad.abs().sum() > 0 for each in model.parameters())


def test_other_classes_resize_the_heads_and_keep_known_rows(model):
    resized = with_classes(model, ["new", "2", "newer", "newest"])
    assert run(resized)[1].shape[2] == 5
    torch.testing.assert_close(run(resized)[1][..., [0, 2]], run(model)[1][..., [0, 2]])


def test_batch_norm_and_scale_are_one_module_and_stages_follow_the_stride(tmp_path):
    network = import_model(*nets.save(tmp_path, nets.PLAIN)).network
    stages = [[type(each).__name__ for each in stage] for stage in network.backbone_stages()]
    assert stages == [["Conv2d", "BatchNorm2d", "ReLU"], ["Conv2d"]]


@given(st.integers(4, 11), st.integers(1, 4), st.data(), st.sampled_from(["max", "average"]))
def test_pooling_follows_caffes_rule_at_any_size(side, kernel, data, method):
    stride, pad = data.draw(st.integers(1, kernel)), data.draw(st.integers(0, kernel // 2))
    image = torch.rand(side, side + 1, generator=torch.Generator().manual_seed(0)) - 0.7

    def windows(length):
        count = math.ceil((length + 2 * pad - kernel) / stride) + 1
        count -= bool(pad) and (count - 1) * stride >= length + pad
        starts = [index * stride - pad for index in range(count)]
        return [(slice(max(a, 0), a + kernel), min(a + kernel, length + pad) - a) for a in starts]

    expected = [
        [
            image[rows, columns].max() if method == "max" else image[rows, columns].sum() / (h * w)
            for columns, w in windows(side + 1)
        ]
        for rows, h in windows(side)
    ]
    layer = layers.Pooling(
        name="",
        inputs=(0,),
        method=method,
        kernel=(kernel,) * 2,
        stride=(stride,) * 2,
        padding=(pad,) * 2,
    )
    torch.testing.assert_close(
        modules.Pooling(layer)(image[None, None])[0, 0], torch.tensor(expected)
    )


@pytest.mark.parametrize(
    "change",
    [
        {"inputs": [5]},
        {"inputs": [-1]},
        {"inputs": []},
        {"padding": [100_000, 100_000]},
        {"transposed": True, "stride": [500, 500]},
        {"channels": 10**30},
        {"channels": None},
        {"groups": 0},
        {"kind": "python"},
    ],
)
def test_a_damaged_spec_is_refused_before_anything_is_allocated(model, change):
    stored = json.loads(spec_to_json(model.spec))
    stored["spec"]["architecture"]["layers"][0].update(change)
    with pytest.raises(ModelError), torch.device("meta"):
        Model(spec_from_json(json.dumps(stored), source="a file"))


def test_too_small_an_input_names_the_layer(tmp_path):
    spec = import_model(*nets.save(tmp_path, nets.PLAIN)).spec
    with pytest.raises(ModelError, match="2x2, because of layer 'a'"):
        Model(replace(spec, input_size=(2, 2)))
