"""The published networks: their sizes, their priors and their ImageNet weights."""

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from multibox.models.classic.presets import CLASSIC_PRESETS, classic_spec
from multibox.models.classic.scales import paper_scales, released_sizes
from multibox.models.model import Model

VGG300, VGG512, MOBILENET, SSDLITE = CLASSIC_PRESETS


def build(name, size=None, **options):
    torch.manual_seed(0)
    return Model(classic_spec(name, ("cat", "dog"), size), **options).eval()


def test_the_papers_scales():
    assert paper_scales(6) == pytest.approx([0.2, 0.34, 0.48, 0.62, 0.76, 0.9])


@pytest.mark.parametrize(
    ("side", "first", "second", "sizes"),
    [
        (300, 10, 20, [30, 60, 111, 162, 213, 264, 315]),
        (300, 7, 15, [21, 45, 99, 153, 207, 261, 315]),
        (512, 7, 15, [35, 76, 153, 230, 307, 384, 460, 537]),
        (512, 4, 10, [20, 51, 133, 215, 296, 378, 460, 542]),
    ],
)
def test_the_released_models_sizes(side, first, second, sizes):
    assert released_sizes(side, len(sizes) - 1, first=first, second=second) == sizes


def test_mobilenet_has_its_caffe_files_priors():
    levels = classic_spec(MOBILENET, ["cat"]).priors
    assert [(*level.min_sizes, *level.max_sizes) for level in levels] == [
        (60,), (105, 150), (150, 195), (195, 240), (240, 285), (285, 300)
    ]  # fmt: skip


def test_priors_grow_with_the_shorter_side():
    first = classic_spec(VGG300, ["cat"], (1000, 600)).priors[0]
    assert (first.min_sizes, first.max_sizes, first.step) == ((60,), (120,), None)


@pytest.mark.parametrize("name", CLASSIC_PRESETS)
def test_any_input_size_has_one_prior_per_prediction_and_covers_the_image(name):
    for width, height in [(1, 1), (17, 33), (257, 129), (640, 384), (300, 1000)]:
        with torch.device("meta"):
            model = build(name, (width, height))
        assert all(each.is_meta for each in model.parameters())
        model.to_empty(device="cpu")
        offsets, logits = model(torch.zeros(0, 3, height, width))
        boxes = model.priors().boxes
        assert (offsets.shape, logits.shape) == ((0, len(boxes), 4), (0, len(boxes), 3))
        assert_close((boxes[:, :2] + boxes[:, 2:]).mean(dim=0), torch.ones(2))


@pytest.mark.parametrize("name", [VGG300, MOBILENET, SSDLITE])
def test_class_layers_stages_and_gradients(name):
    model = build(name, (64, 32)).to(memory_format=torch.channels_last).train()
    network, pixels = model.network, 255 * torch.rand(2, 3, 32, 64)
    offsets, logits = model(pixels)
    (offsets.square().sum() + logits.square().sum()).backward()
    assert all(each.grad.any() and each.grad.isfinite().all() for each in model.parameters())

    features = model.normalize(pixels)
    stages = network.backbone_stages()
    for depth, stage in enumerate(stages, start=1):
        features = nn.Sequential(*stage)(features)
        assert features.shape[3] == 64 // 2**depth
    assert [layer for stage in stages for layer in stage] == list(network.backbone)

    for layer in network.class_layers():
        nn.init.zeros_(network.get_submodule(layer).weight)
    offsets, logits = model(pixels)
    assert offsets.any() and not logits.any()


def framed_pixels(model, classifier, side):
    """An image as each network takes it. timm's has a frame of the preset's mean colour, which is
    what the preset's zero padding stands for, so its first convolution must not pad again."""
    pixels = 255 * F.interpolate(torch.rand(2, 3, 8, 8), size=side, mode="bilinear")
    colour = model.mean.flip(1) if model.spec.preprocessing.channels == "bgr" else model.mean
    framed = F.pad(pixels - colour, (1, 1, 1, 1)) + colour
    mean, std = (torch.tensor(classifier.pretrained_cfg[key]) for key in ("mean", "std"))
    next(each for each in classifier.modules() if isinstance(each, nn.Conv2d)).padding = (0, 0)
    return model.normalize(pixels), (framed / 255 - mean[:, None, None]) / std[:, None, None]


def assert_alike(found, expected):
    assert expected.std() > 0.01
    assert_close(found, expected, rtol=1e-3, atol=1e-3 * expected.abs().max().item())


@pytest.fixture
def created(monkeypatch):
    """Keeps each classifier that timm makes."""
    made, create = [], timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda *a, **k: made.append(create(*a, **k).eval()) or made[-1]
    )
    return made


@torch.no_grad()
def test_vgg_computes_the_features_of_the_imagenet_classifier(created):
    model = build(VGG300, (112, 112), pretrained=True)
    (vgg,) = created
    ours, theirs = framed_pixels(model, vgg, 112)
    found = model.network.features(ours)

    conv4_3 = vgg.features[:23](theirs)
    assert_alike(found["conv4_3"], 20 * F.normalize(conv4_3))
    pool5 = F.max_pool2d(vgg.features[23:30](conv4_3), 3, stride=1, padding=1)
    fc6, fc7 = vgg.pre_logits.fc1, vgg.pre_logits.fc2
    window = fc6.weight[::4][:, :, [0, 3, 6]][..., [0, 3, 6]]
    hidden = F.conv2d(pool5, window, fc6.bias[::4], padding=6, dilation=6).relu()
    assert_alike(found["fc7"], F.conv2d(hidden, fc7.weight[::4, ::4], fc7.bias[::4]).relu())

    # One learning rate must suit all layers, so none may have been rescaled much.
    assert 0.7 < model.network.backbone.conv1_1[0].weight.std() / vgg.features[0].weight.std() < 1


@torch.no_grad()
def test_ssdlite_computes_the_features_of_the_imagenet_classifier(created):
    model = build(SSDLITE, pretrained=True)
    ours, theirs = framed_pixels(model, created[0], 96)
    assert_alike(model.network.backbone(ours), created[0].forward_features(theirs))


@torch.no_grad()
def test_mobilenet_takes_the_layers_of_timms_network(monkeypatch):
    torch.manual_seed(0)
    # The published SSD has plain ReLU where the classifier has ReLU6.
    classifier = timm.create_model("mobilenetv1_100.ra4_e3600_r224_in1k", act_layer="relu")
    for norm in classifier.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
            nn.init.uniform_(norm.weight, 0.5, 1.5)
            nn.init.uniform_(norm.bias, 0.5, 1)
    classifier(torch.randn(4, 3, 64, 64))
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: classifier.eval())
    model = build(MOBILENET, pretrained=True)
    ours, theirs = framed_pixels(model, classifier, 64)
    assert_alike(model.network.backbone(ours), classifier.forward_features(theirs))
