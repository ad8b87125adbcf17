from functools import partial

import pytest
import torch

from multibox.inference import cuda_engine
from multibox.inference.cuda_engine import CudaEngine
from multibox.inference.detector import Detector, load
from multibox.inference.probe import probe_images
from multibox.ssd.nms import detect_fixed
from tests.inference.lively import assert_same, lively_model

IMAGES = [image.repeat(2, axis=0).repeat(2, axis=1) for image in probe_images((96, 64), 7)]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no CUDA device")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("candidates", [1024, 3], ids=["settled", "unsettled"])
def test_recorded_steps_equal_the_plain_engine(device, candidates, monkeypatch):
    monkeypatch.setattr(cuda_engine, "detect_fixed", partial(detect_fixed, candidates=candidates))
    model = lively_model()
    plain = load(model, device="cpu", engine="torch")
    recorded = Detector(CudaEngine(model, torch.device(device), "float32"), source=model)
    # Three and four images share a recording, as do all thresholds.
    for images, score in ((IMAGES[:4], 0.5), (IMAGES[4:], 0.7), (IMAGES[:1], 0.01)):
        pairs = zip(recorded(images, score=score), plain(images, score=score), strict=True)
        for found, expected in pairs:
            assert_same(found, expected, pixels=0.1, score=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_float16_is_dropped_where_it_overflows(device):
    model = lively_model()
    assert CudaEngine(model, torch.device(device), "auto").precision == "float16"
    model.network.get_submodule(model.network.class_layers()[0]).weight.data *= 1e6
    assert CudaEngine(model, torch.device(device), "auto").precision == "float32"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("candidates", [1024, 3], ids=["settled", "unsettled"])
def test_float16_finds_the_same_and_leaves_the_model_as_it_was(device, candidates, monkeypatch):
    monkeypatch.setattr(cuda_engine, "detect_fixed", partial(detect_fixed, candidates=candidates))
    model = lively_model()
    half = Detector(CudaEngine(model, torch.device(device), "float16"), source=model)
    expected = load(model, device="cpu", engine="torch")(IMAGES[0])
    assert_same(half(IMAGES[0]), expected, score=0.02, count=1)
    assert {each.dtype for each in model.parameters()} == {torch.float32}


@needs_cuda
def test_cuda_is_the_default_where_there_is_any():
    model = lively_model()
    detector, plain = load(model), load(model, device="cpu", engine="torch")
    assert isinstance(detector.engine, CudaEngine)
    for found, image in zip(detector(IMAGES * 20), IMAGES * 20, strict=True):
        assert_same(found, plain(image), score=0.02, count=1)
