import io
import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from multibox.errors import ConfigError, ImageError, ModelError
from multibox.inference import compilation, cpu_engine, runtimes
from multibox.inference.detections import Detections
from multibox.inference.detector import load
from multibox.inference.probe import probe_images
from multibox.models.spec import Preprocessing
from multibox.ssd.nms import detect
from multibox.ssd.settings import Suppression
from tests.inference.lively import assert_same, lively_model

ENGINES = ("torch", "onnxruntime", "openvino")
IMAGES = list(probe_images((96, 64), 5))


@pytest.fixture(scope="module")
def model():
    return lively_model()


@pytest.fixture(scope="module", params=ENGINES)
def detector(request, model):
    return load(model, device="cpu", engine=request.param, precision="float32")


def by_hand(model, pixels):
    """The model and `detect` on the network's own input, with boxes in its pixels, unclipped."""
    spec, size = model.spec, pixels.shape[1::-1]
    with torch.no_grad():
        outputs = model(torch.from_numpy(pixels).permute(2, 0, 1)[None])
    rules = {name: getattr(spec, name) for name in ("coding", "activation", "has_background")}
    found = detect(*outputs, model.priors(size), suppression=spec.suppression, **rules)
    boxes, scores, labels = (each[0].numpy() for each in found)
    return Detections(boxes * (size * 2), scores, labels, spec.classes, size)[scores > 0.5]


def moved(found, scale, shift, size):
    boxes = ((found.boxes - (shift * 2)) * scale).clip(0, size * 2)
    return replace(found, boxes=boxes, size=size)


def doubled(image):
    """Halving this again is exact in every engine."""
    return image.repeat(2, axis=0).repeat(2, axis=1)


def test_every_engine_finds_the_model_s_boxes_in_the_image_s_pixels(detector, model):
    found = detector(doubled(IMAGES[0]))
    expected = moved(by_hand(model, IMAGES[0]), 2, (0, 0), (192, 128))
    assert_same(found, expected, pixels=0.05, score=1e-4, count=300)
    assert found.size == (192, 128) and found.boxes.dtype == np.float32
    assert (np.diff(found.scores) <= 0).all()


def test_every_kind_of_image_gives_the_same(detector, tmp_path):
    image, path = doubled(IMAGES[0]), tmp_path / "image.png"
    Image.fromarray(image).save(path)
    flipped = image[..., ::-1].copy()[..., ::-1]
    kinds = [path, str(path), path.read_bytes(), Image.fromarray(image), flipped]
    for found in detector(kinds):
        assert_same(found, detector(image), pixels=0.01, score=1e-4)


def test_the_score_is_a_threshold(detector):
    everything = detector(IMAGES[0], score=0)
    cut = float(everything.scores[9:11].mean())
    assert np.array_equal(detector(IMAGES[0], score=cut).boxes, everything.boxes[:10])
    assert detector(IMAGES[0], score=1).boxes.shape == (0, 4)
    assert detector([]) == []


def test_threads_lists_and_streams_give_what_single_calls_give(detector, monkeypatch):
    monkeypatch.setattr(runtimes, "usable_cores", lambda: 2)  # So that both sessions are used.
    expected = [detector(image) for image in IMAGES] * 4
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(detector, IMAGES * 4))
    streamed = itertools.islice(detector.stream(itertools.cycle(IMAGES)), 20)
    for results in (threaded, detector(IMAGES * 4), streamed):
        for found, single in zip(results, expected, strict=True):
            assert_same(found, single, pixels=0.01, score=1e-4)


def test_a_stream_fails_at_the_bad_image_and_names_it(model):
    stream = load(model, device="cpu").stream([IMAGES[0], "absent.jpg"])
    assert len(next(stream))
    with pytest.raises(ImageError, match=r"absent\.jpg"):
        next(stream)


def test_a_large_jpeg_is_decoded_reduced_but_boxes_are_in_its_full_size(model):
    encoded, detector = io.BytesIO(), load(model, engine="torch", device="cpu")
    Image.fromarray(IMAGES[0]).resize((1000, 600)).save(encoded, "JPEG")
    with Image.open(encoded) as quarter:
        quarter.draft(None, (250, 150))
        expected = moved(detector(np.asarray(quarter)), 4, (0, 0), (1000, 600))
    assert_same(detector(encoded.getvalue()), expected, pixels=0.01, score=1e-5)


@pytest.mark.parametrize("engine", ["torch", "auto"])
@pytest.mark.parametrize("channels", ["bgr", "rgb"])
def test_padded_models(engine, channels):
    given = Preprocessing(
        channels=channels, mean=(90, 110, 130), scale=(0.02, 0.01, 0.03), resize="pad"
    )
    model, narrow = lively_model(preprocessing=given), IMAGES[0][:, :40]
    padded = cv2.copyMakeBorder(narrow, 0, 0, 28, 28, cv2.BORDER_CONSTANT)
    found = load(model, device="cpu", engine=engine, precision="float32")(doubled(narrow))
    assert_same(found, moved(by_hand(model, padded), 2, (28, 0), (80, 128)), pixels=0.05)


def test_a_covering_model_runs_at_each_image_s_own_aspect(model):
    covering = lively_model(preprocessing=replace(model.spec.preprocessing, resize="cover"))
    wide = np.hstack(IMAGES[:2])
    found, _ = load(covering, device="cpu")([doubled(wide), IMAGES[0]])
    assert_same(found, moved(by_hand(covering, wide), 2, (0, 0), (384, 128)), pixels=0.05)


def test_the_spec_gives_the_default_score_and_tile():
    detector = load(lively_model(tile=64, suggested_score=0.8), engine="torch", device="cpu")
    image = doubled(IMAGES[0])
    assert list(detector(image)) == list(detector(image, tile=64, score=0.8))
    assert len(detector(image)) > len(detector(image, tile=0)) > 0


@pytest.mark.parametrize("iou", [0.9, 0.0], ids=["filled at once", "coming down again"])
def test_narrowing_the_scores_never_changes_the_result(monkeypatch, iou):
    def everything(scores, threshold, rules):
        return [(threshold, *map(np.arange, scores.shape))]

    model = lively_model(suppression=Suppression(keep_top_k=9, iou_threshold=iou))
    for name in model.network.class_layers():
        model.network.get_submodule(name).bias.data[0] -= 8  # So that the first class drops out.
    detector = load(model, device="cpu", precision="float32")
    quick = [list(detector(IMAGES[0], score=score)) for score in (0, 0.3, 0.8)]
    monkeypatch.setattr(cpu_engine, "candidates", everything)
    assert all(quick) and quick == [list(detector(IMAGES[0], score=s)) for s in (0, 0.3, 0.8)]


def test_bfloat16_is_dropped_where_it_disagrees(monkeypatch):
    monkeypatch.setattr(compilation, "agree", lambda *outputs: False)
    assert load(lively_model(classes=("x",)), engine="openvino").engine.precision == "float32"


def test_a_model_that_cannot_be_converted_runs_in_torch(monkeypatch, capsys):
    def refuse(*arguments):
        raise RuntimeError("no such operator")

    monkeypatch.setattr(compilation, "compile_model", refuse)
    model = lively_model(classes=("y",))
    assert load(model, device="cpu").engine.name == "torch"
    assert "no such operator" in capsys.readouterr().err
    with pytest.raises(ModelError, match="no such operator"):
        load(model, engine="openvino")


def test_a_model_in_training_is_left_as_it_was():
    model = lively_model(classes=("z",)).train()
    for engine in ("torch", "auto"):
        load(model, engine=engine)(IMAGES[0])
    assert model.training and all(each.requires_grad for each in model.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "tensorrt"}, "Choose from"),
        ({"precision": "int4"}, "Choose from"),
        ({"device": "cuda:99"}, "no device"),
        ({"device": "gpu"}, "no device"),
        ({"engine": "onnxruntime", "precision": "bfloat16"}, "cannot run in"),
    ],
)
def test_bad_options(model, options, message):
    with pytest.raises(ConfigError, match=message):
        load(model, **options)


@pytest.mark.parametrize("score", [50, -1, float("nan")])
def test_a_score_out_of_range(model, score):
    with pytest.raises(ConfigError, match="from 0 to 1"):
        load(model, engine="torch")(IMAGES[0], score=score)
