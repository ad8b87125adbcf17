"""Other ports' checkpoints: torchvision against itself, the others against plain forward passes."""

import argparse
import itertools
import math
from pathlib import Path
from urllib.error import URLError

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from torch.testing import assert_close
from torchvision.models import detection
from torchvision.ops import box_convert

from multibox.describing import info
from multibox.errors import ModelError
from multibox.inference.detector import load
from multibox.models.file import load_model, save_model
from multibox.models.ports.checkpoints import from_checkpoint, import_checkpoint
from multibox.models.ports.published import PUBLISHED, load_published, published_classes

PETS = ("cat", "dog")


@pytest.fixture(autouse=True)
def seeded_and_offline(monkeypatch, tmp_path):
    def refuse(*_, **__):
        raise URLError("no network")

    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def picture(side, count=1):
    smooth = F.interpolate(torch.rand(count, 3, 12, 12), size=side, mode="bilinear")
    return (255 * smooth).round()


def imported(checkpoint, labels=PETS):
    return from_checkpoint(checkpoint, labels, path=Path("mine.pth"))


def assert_same_detections(peer, model):
    pixels = picture(model.spec.input_size[0])[0]
    (expected,) = peer.eval()([pixels / 255])
    found = load(model, engine="torch", device="cpu")(
        pixels.permute(1, 2, 0).byte().numpy(), score=peer.score_thresh
    )
    assert len(found) == len(expected["scores"]) == peer.detections_per_img
    assert_close(torch.tensor(found.scores), expected["scores"], rtol=0, atol=1e-4)
    # Boxes of nearly equal score may swap places, so each looks for its twin.
    same_class = torch.tensor(found.class_indices)[:, None] + 1 == expected["labels"]
    distance = (torch.tensor(found.boxes)[:, None] - expected["boxes"]).abs().amax(dim=2)
    assert ((distance < 0.05) & same_class).any(dim=0).all()


def test_torchvision_ssd300_gives_its_detections(tmp_path):
    peer = detection.ssd300_vgg16(weights_backbone=None, num_classes=3)
    peer.backbone.scale_weight.uniform_(5, 15)
    for name, bias in peer.named_parameters():
        if name.endswith("bias"):
            bias.normal_(std=0.1)
    peer.backbone.features[0].weight /= 20
    torch.save(peer.state_dict(), tmp_path / "ssd.pth")
    assert_same_detections(peer, import_checkpoint(tmp_path / "ssd.pth", labels=PETS))


@pytest.mark.parametrize("halved_tail", [True, False])
def test_torchvision_ssdlite_gives_its_detections(halved_tail, monkeypatch, tmp_path):
    def backbone(**options):
        return torchvision.models.mobilenet_v3_large(**options | {"reduced_tail": halved_tail})

    monkeypatch.setattr(detection.ssdlite, "mobilenet_v3_large", backbone)
    peer = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    # With BatchNorm's initial statistics the signal dies out, and every score is the same.
    for norm in peer.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.momentum = 1.0
            norm.weight.uniform_(0.5, 1.5)
            norm.bias.uniform_(0, 1)
    peer.head(list(peer.backbone(picture(320, count=3) / 127.5 - 1).values()))
    save_model(imported(peer.state_dict()), tmp_path / "model.safetensors")
    model = load_model(tmp_path / "model.safetensors")
    assert model.spec.architecture.halved_tail == halved_tail
    assert_same_detections(peer, model)


class Inventor:
    """Runs layers whose weights it makes up on first use, under the names that a port uses."""

    def __init__(self):
        self.weights = {}

    def new(self, name, tensor):
        self.weights[name] = tensor
        return tensor

    def conv(self, name, x, width, kernel, *, bias=True, groups=1, **options):
        shape = (width, x.shape[1] // groups, kernel, kernel)
        weight = self.new(
            f"{name}.weight", torch.randn(shape) * math.sqrt(2 / math.prod(shape[1:]))
        )
        bias = self.new(f"{name}.bias", torch.randn(width) / 10) if bias else None
        return F.conv2d(x, weight, bias, groups=groups, **options)

    def norm(self, name, x):
        roles = {"running_mean": -0.5, "running_var": 0.5, "weight": 0.5, "bias": -0.5}
        self.new(f"{name}.num_batches_tracked", torch.tensor(7))
        drawn = [self.new(f"{name}.{r}", low + torch.rand(x.shape[1])) for r, low in roles.items()]
        return F.batch_norm(x, *drawn)

    def heads(self, name, taps, per_cell, width):
        rows = [
            self.conv(f"{name}.{k}", tap, per_cell[k] * width, 3, padding=1).permute(0, 2, 3, 1)
            for k, tap in enumerate(taps)
        ]
        return torch.cat([each.reshape(1, -1, width) for each in rows], dim=1)


def clamped_priors(taps, steps, sizes, per_cell):
    rows = []
    for k, tap in enumerate(taps):
        small, big = sizes[k], math.sqrt(sizes[k] * sizes[k + 1])
        shapes = [(small, small), (big, big)]
        for root in (math.sqrt(2), math.sqrt(3)):
            shapes += [(small * root, small / root), (small / root, small * root)]
        for i, j in itertools.product(range(tap.shape[2]), repeat=2):
            centre = ((j + 0.5) * steps[k], (i + 0.5) * steps[k])
            rows += [(*centre, *shape) for shape in shapes[: per_cell[k]]]
    return box_convert((torch.tensor(rows) / 300).clamp(0, 1), "cxcywh", "xyxy")


def run_amdegroot(net, pixels):
    x = pixels - torch.tensor([123.0, 117, 104])[:, None, None]
    widths = {0: 64, 2: 64, 5: 128, 7: 128, 10: 256, 12: 256, 14: 256}
    for index in (*widths, 17, 19, 21, 24, 26, 28):
        if index in (5, 10, 17, 24):
            x = F.max_pool2d(x, 2, ceil_mode=index == 17)
        x = net.conv(f"vgg.{index}", x, widths.get(index, 512), 3, padding=1).relu()
        if index == 21:
            scale = net.new("L2Norm.weight", 20 + torch.randn(512))[:, None, None]
            taps = [scale * x / (x.norm(dim=1, keepdim=True) + 1e-10)]
    x = net.conv("vgg.31", F.max_pool2d(x, 3, 1, 1), 1024, 3, padding=6, dilation=6).relu()
    taps.append(net.conv("vgg.33", x, 1024, 1).relu())
    for k, (width, stride) in enumerate([(512, 2), (256, 2), (256, 1), (256, 1)]):
        x = net.conv(f"extras.{2 * k}", taps[-1], width // 2, 1).relu()
        x = net.conv(f"extras.{2 * k + 1}", x, width, 3, stride=stride, padding=stride - 1)
        taps.append(x.relu())
    per_cell, sizes = (4, 6, 6, 6, 4, 4), (30, 60, 111, 162, 213, 264, 315)
    priors = clamped_priors(taps, (8, 16, 32, 64, 100, 300), sizes, per_cell)
    return net.heads("loc", taps, per_cell, 4), net.heads("conf", taps, per_cell, 3), priors


def run_qfgaohao(net, pixels):
    x = net.conv("base_net.0.0", (pixels - 127) / 128, 32, 3, bias=False, stride=2, padding=1)
    x, taps = net.norm("base_net.0.1", x).relu(), []
    for n, width in enumerate([64, 128, 128, 256, 256, *[512] * 6, 1024, 1024], start=1):
        options = {"groups": x.shape[1], "stride": 2 if n in (2, 4, 6, 12) else 1, "padding": 1}
        x = net.conv(f"base_net.{n}.0", x, x.shape[1], 3, bias=False, **options)
        x = net.norm(f"base_net.{n}.1", x).relu()
        x = net.norm(f"base_net.{n}.4", net.conv(f"base_net.{n}.3", x, width, 1, bias=False)).relu()
        taps += [x] if n in (11, 13) else []
    for k, width in enumerate([512, 256, 256, 256]):
        x = net.conv(f"extras.{k}.0", taps[-1], width // 2, 1).relu()
        taps.append(net.conv(f"extras.{k}.2", x, width, 3, stride=2, padding=1).relu())
    per_cell, sizes = [6] * 6, (60, 105, 150, 195, 240, 285, 330)
    return (
        net.heads("regression_headers", taps, per_cell, 4),
        net.heads("classification_headers", taps, per_cell, 3),
        clamped_priors(taps, (16, 32, 64, 100, 150, 300), sizes, per_cell),
    )


@pytest.mark.parametrize(("run", "prior_count"), [(run_amdegroot, 8732), (run_qfgaohao, 3000)])
def test_a_port_computes_what_its_own_network_does(run, prior_count):
    net, pixels = Inventor(), picture(300)
    *expected, priors = run(net, pixels)
    model = imported(dict(sorted(net.weights.items())))
    for found, wanted in zip(model(pixels), expected, strict=True):
        assert_close(found, wanted, rtol=1e-3, atol=1e-5 * wanted.abs().max().item())
    assert len(priors) == prior_count
    assert_close(model.priors().boxes, priors)


@pytest.fixture(scope="module")
def coco_weights():
    torch.manual_seed(0)
    return detection.ssdlite320_mobilenet_v3_large(weights_backbone=None).state_dict()


@pytest.fixture(scope="module")
def weights(coco_weights):
    """The same network with two classes."""
    heads = [f"head.classification_head.module_list.{k}.1." for k in range(6)]
    return {
        key: each[:18].clone() if key.startswith(tuple(heads)) else each
        for key, each in coco_weights.items()
    }


def prefixed(prefix, weights):
    return {prefix + key: each for key, each in weights.items()}


SAVED_AS = {
    "data parallel": lambda w: prefixed("module.", w),
    "compiled": lambda w: prefixed("module._orig_mod.", w),
    "lightning": lambda w: {"epoch": 3, "state_dict": prefixed("model.", w)},
    "training script": lambda w: {
        "optimizer": {"state": {0: {"momentum_buffer": torch.ones(1)}}},
        "model": w,
        "args": argparse.Namespace(data=Path("coco")),
        "best": np.float64(0.2),
    },
    "half precision": lambda w: {key: each.half() for key, each in w.items()},
}


@pytest.mark.parametrize("wrap", SAVED_AS.values(), ids=SAVED_AS)
def test_checkpoints_as_users_save_them(weights, wrap, tmp_path):
    torch.save(wrap(weights), tmp_path / "mine.pt")
    stem = import_checkpoint(tmp_path / "mine.pt", labels=PETS).network.backbone.stem[0]
    assert_close(stem.weight, weights["backbone.features.0.0.0.weight"], rtol=0, atol=1e-4)


def test_the_file_format_of_old_pytorch(weights, tmp_path):
    torch.save(weights, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    assert import_checkpoint(tmp_path / "old.pth", labels=PETS).spec.classes == PETS


def test_two_sets_of_weights_say_which_was_taken(weights, capsys):
    imported({"model": weights, "ema": weights})
    assert "Using the first, 'model'" in capsys.readouterr().err


def test_class_names(weights, coco_weights, capsys):
    assert imported(weights, None).spec.classes == ("1", "2")
    assert "--labels" in capsys.readouterr().err
    with pytest.raises(ModelError, match=r"scores 2 classes .* 3 labels"):
        imported(weights, ("a", "b", "c"))
    assert imported(weights, ("???", "???")).spec.classes == ("??? 1", "??? 2")
    assert published_classes("ssd300_mAP_77.43_v2.pth", 20)[0] == "aeroplane"
    assert published_classes("ssd300_mAP_77.43_v2.pth", 2) is None

    names = detection.SSD300_VGG16_Weights.COCO_V1.meta["categories"][1:]
    spec = imported(coco_weights, [name for name in names if name != "N/A"]).spec
    assert [name.partition(" ")[0] for name in spec.classes] == [n.split()[0] for n in names]
    assert spec.class_ids[spec.classes.index("toothbrush")] == 90


STEM = "backbone.features.0.0.0.weight"
LAST = "head.classification_head.module_list.5.1.bias"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({STEM: torch.zeros(16, 1, 3, 3)}, r"0\.0\.0\.weight \[16, 1, 3, 3\] stands where"),
        ({STEM: torch.full((16, 3, 3, 3), math.nan)}, "not numbers"),
        ({STEM: None}, r"backbone\.stem\.0\.weight"),
        ({LAST: None}, r"nothing for class_heads\.extra4\.1\.bias"),
        ({LAST.replace("5", "0"): None}, "is missing"),
        ({LAST.replace("5", "6"): torch.zeros(18)}, r"also has head\."),
        ({"attention.weight": torch.zeros(1)}, "also has attention.weight"),
        ({"backbone.features.1.3.0.weight": None}, "no whole detector"),
    ],
)
def test_a_changed_network_is_refused_by_name(weights, change, message):
    with pytest.raises(ModelError, match=message):
        imported({key: each for key, each in (weights | change).items() if each is not None})


def test_unreadable_files_are_explained(weights, tmp_path):
    path = tmp_path / "mine.pth"
    with pytest.raises(ModelError, match="no such checkpoint"):
        import_checkpoint(path)
    torch.save(nn.Linear(1, 1), path)
    whole_model = path.read_bytes()
    torch.save(weights, path)
    for content in (whole_model, path.read_bytes()[:100_000], b"", b"<html>Quota exceeded</html>"):
        path.write_bytes(content)
        with pytest.raises(ModelError, match=r"mine\.pth cannot be read .* `model\.state_dict"):
            import_checkpoint(path)


@pytest.mark.parametrize("name", PUBLISHED)
def test_with_no_network_the_message_says_where_to_put_the_file(name, tmp_path, capsys):
    with pytest.raises(ModelError, match=r"fetch https://\S+\.pth on another") as failure:
        load_published(name)
    place = Path(str(failure.value).partition("save it as ")[2])
    assert place.parent == tmp_path / "torch" / "hub" / "checkpoints"
    assert place.name.startswith(name.partition("-")[0] + "_")
    assert capsys.readouterr().out == ""


def test_published_weights_are_fetched_once_and_named(coco_weights, monkeypatch):
    fetched = []

    def download(url, place, hash_prefix, **_):
        fetched.append((Path(url).name, hash_prefix))
        torch.save(coco_weights, place)

    monkeypatch.setattr(torch.hub, "download_url_to_file", download)
    name = "ssdlite320-mobilenetv3-coco"
    assert load_published(name).spec.classes[:2] == ("person", "bicycle")
    found = info(name)
    assert (found.spec.name, found.priors, found.parameters) == (name, 3234, 3_440_060)
    assert fetched == [("ssdlite320_mobilenet_v3_large_coco-a79551df.pth", "a79551df")]
