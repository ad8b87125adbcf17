import numpy as np
import pytest
import torch
from torch import nn

from multibox.inference import compilation, winograd
from multibox.inference.conversion import trace
from multibox.inference.detector import load
from multibox.inference.probe import probe_images
from multibox.inference.runtimes import OpenVinoProgram, compile_for_openvino, read_for_openvino
from tests.inference.lively import assert_same, lively_model


@pytest.fixture
def any_width(monkeypatch):
    monkeypatch.setattr(winograd, "_LEAST_CHANNELS", 4)
    monkeypatch.setattr(winograd, "_LEAST_CELLS", 1)


def rewritten(network, maps):
    graph = trace(network, (maps,), [{}], "layers").SerializeToString()
    return winograd.with_winograd(read_for_openvino(graph))


@pytest.mark.parametrize("size", [(8, 8), (7, 10), (6, 5), (1, 2), (3, 1)])
def test_it_equals_torchs_convolution_on_even_and_odd_sides(any_width, size):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(5, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 4, 3, padding=1))
    maps = torch.randn(1, 5, *size)
    model = rewritten(network, maps)
    layers = [each for each in model.get_ops() if each.get_type_name() == "Convolution"]
    assert [list(each.get_input_shape(1))[2:] for each in layers] == [[1, 1]] * 32
    [found] = OpenVinoProgram(compile_for_openvino(model, "float32"), "float32")(maps.numpy())
    assert np.allclose(found, network(maps).detach(), atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        {"stride": 2},
        {"dilation": 2},
        {"padding": 0},
        {"padding": (1, 0)},
        {"groups": 2},
        {"kernel_size": (3, 1)},
        {"out_channels": 3},
    ],
)
def test_other_convolutions_are_left_alone(any_width, change):
    layer = {"in_channels": 8, "out_channels": 8, "kernel_size": 3, "padding": 1} | change
    assert rewritten(nn.Conv2d(**layer), torch.zeros(1, 8, 9, 9)) is None


def test_a_detector_in_this_form_finds_what_torch_finds(monkeypatch):
    monkeypatch.setattr(winograd, "_LEAST_CELLS", 1)
    offered = []
    monkeypatch.setattr(
        compilation, "_quickest", lambda forms, _: offered.extend(forms) or forms[1]
    )
    model, [image] = lively_model(backbone="resnet10t"), probe_images((96, 64), 1)
    found = load(model, engine="openvino", precision="float32")(image)
    assert len(offered) == 2
    assert_same(found, load(model, device="cpu", engine="torch")(image), pixels=0.05, score=1e-4)
