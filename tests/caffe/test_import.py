"""`multibox import` and its way back, on files written here."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from multibox.errors import ExportError, ModelError, MultiboxError
from multibox.exporting.api import export
from multibox.importing import import_model
from multibox.inference.detector import load
from multibox.models.file import load_model, read_spec
from multibox.models.finetune import with_classes
from multibox.proto.schema import NetParameter
from tests.caffe import nets
from tests.caffe.nets import read_prototxt

BGR = np.random.default_rng(0).integers(0, 256, (46, 61, 3), dtype=np.uint8)
INPUT = {"mean": (110, 120, 130), "scale": 0.005}


@pytest.fixture
def files(tmp_path):
    return nets.save(tmp_path, nets.PLAIN)


def edit(caffemodel, change):
    saved = NetParameter.FromString(caffemodel.read_bytes())
    change({layer.name: layer for layer in saved.layer})
    caffemodel.write_bytes(saved.SerializeToString())


def forget_the_input(layers):
    layers["data"].ClearField("transform_param")


def detect(model):
    return load(model, engine="torch")(BGR[..., ::-1], score=0.05)


def opencv(files):
    return nets.opencv_detections(*files[:2], BGR, size=(61, 46), above=0.05, **INPUT)


def test_mean_and_scale_are_never_guessed(cli, files, tmp_path):
    edit(files[1], forget_the_input)
    out = tmp_path / "model.safetensors"
    assert "give --mean and --scale" in cli("import", *files, "--out", out).err
    assert "give --scale as" in cli("import", *files, "--mean", "1", "--out", out).err
    assert "2 values for 3" in cli("import", *files, "--mean=1,2", "--scale=1", "--out", out).err
    assert "'1/0' is not a" in cli("import", *files, "--mean=1", "--scale=1/0", "--out", out).err
    assert not out.exists()

    (tmp_path / "names.txt").write_text("BACKGROUND\r\ncat\r\ndog\r\n\r\n")
    options = ["--mean", "(1, 2, 3)", "--scale", "1/4", "--size", "80x40", "--out", out]
    assert cli("import", *files[::-1], "--labels", tmp_path / "names.txt", *options).status == 0
    spec = read_spec(out)
    assert (spec.classes, spec.input_size) == (("cat", "dog"), (80, 40))
    assert (spec.preprocessing.mean, spec.preprocessing.scale) == ((1, 2, 3), (0.25,) * 3)
    assert "already exists" in cli("import", *files, *options).err


def test_import_and_info_load_no_torch_and_the_file_is_whole(tmp_path):
    files, out = nets.save(tmp_path, nets.EVERY_LAYER), tmp_path / "model.safetensors"
    script = "import sys; sys.modules['torch'] = None; from multibox.cli.app import main; main()"
    for arguments in (["import", *files, "--out", out], ["info", out], ["info", files[0]]):
        subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    torch.testing.assert_close(load_model(out).state_dict(), import_model(*files).state_dict())


def test_a_size_too_small_for_a_port_leaves_no_file(cli, tmp_path):
    from torchvision.models.detection import ssd300_vgg16

    path, out = tmp_path / "port.pth", tmp_path / "model.safetensors"
    torch.save(ssd300_vgg16(weights_backbone=None, num_classes=2).state_dict(), path)
    assert "64x64" in cli("import", path, "--size", "64", "--out", out).err
    assert not out.exists()


def test_a_single_checkpoint_goes_to_the_ports(cli, tmp_path):
    from torchvision.models.detection import ssdlite320_mobilenet_v3_large

    path, out = tmp_path / "port.pth", tmp_path / "model.safetensors"
    torch.save(
        ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3).state_dict(), path
    )
    (tmp_path / "names.txt").write_text("cat\ndog\n")
    assert "Drop --mean" in cli("import", path, "--mean", "0", "--out", out).err
    assert (
        cli(
            "import", path, "--labels", tmp_path / "names.txt", "--size", "640", "--out", out
        ).status
        == 0
    )
    spec = read_spec(out)
    assert (spec.classes, spec.input_size) == (("cat", "dog"), (640, 640))
    assert spec.priors[0].min_sizes == (128,)


def test_a_train_file_gives_the_preprocessing(files, tmp_path):
    transform = """transform_param { scale: 0.5 mean_value: 7 resize_param { height: 9 width: 9
        resize_mode: FIT_LARGE_SIZE_AND_PAD pad_value: [1, 2, 3] } }"""
    train = tmp_path / "train.prototxt"
    train.write_text(nets.layer("data", "AnnotatedData", "", transform, "data label"))
    spec = import_model(train, *files).spec
    given = spec.preprocessing
    assert (given.channels, given.mean, given.scale) == ("bgr", (7,) * 3, (0.5,) * 3)
    assert (given.resize, given.pad_color, spec.input_size) == ("pad", (3, 2, 1), (61, 46))


def test_class_names_must_fit_and_may_repeat(files, tmp_path):
    names = tmp_path / "names.txt"
    names.write_text("N/A\nN/A\n")
    assert import_model(*files, labels=names).spec.classes == ("N/A (1)", "N/A (2)")
    names.write_text("a\nb\nc\n")
    with pytest.raises(ModelError, match=r"names\.txt names 3 classes, and deploy has 2"):
        import_model(*files, labels=names)


def test_folded_and_unfolded_files_do_not_mix(files, tmp_path):
    folded = nets.save(tmp_path, nets.PLAIN.replace(nets.norm("a"), ""), "folded")
    with pytest.raises(ModelError, match=r"line 5: layer 'a/bn': .* has no weights for it"):
        import_model(files[0], folded[1])
    with pytest.raises(ModelError, match="has the BatchNorm layer 'a/bn' after 'a'"):
        import_model(folded[0], files[1])
    edit(files[1], lambda layers: layers["a"].blobs.pop())
    with pytest.raises(
        ModelError, match=r"layer 'a' holds \[8, 3, 3, 3\], and .* and \[8\]. A file"
    ):
        import_model(folded[0], files[1])


def test_wrong_and_damaged_weights_are_named(files, tmp_path):
    wider = nets.save(
        tmp_path, nets.INPUT + nets.BODY + nets.heads("a", "b", columns=5) + nets.output(5), "wider"
    )
    with pytest.raises(ModelError, match=r"layer 'a_conf' holds \[20, 8, 3, 3\]"):
        import_model(files[0], wider[1])
    edit(files[1], lambda layers: layers["b"].blobs[1].data.__setitem__(0, np.nan))
    with pytest.raises(ModelError, match="layer 'b' are incomplete or not numbers"):
        import_model(*files)
    for content in (files[1].read_bytes()[:-9], b"", b"version https://git-lfs.github.com/spec/v1"):
        files[1].write_bytes(content)
        with pytest.raises(ModelError, match="is not a whole caffemodel"):
            import_model(*files)


def test_summed_statistics_and_old_shapes_read_as_in_opencv(files):
    def as_a_long_run_saved_them(layers):
        for blob in layers["a/bn"].blobs:
            blob.data[:] = [999 * value for value in blob.data]
        bias = layers["b"].blobs[1]
        bias.ClearField("shape")
        bias.num, bias.channels, bias.height, bias.width = 1, 1, 1, 8

    edit(files[1], as_a_long_run_saved_them)
    nets.assert_same_detections(detect(import_model(*files, **INPUT)), opencv(files))


def test_nvidias_half_precision_blobs(files):
    def as_raw_halves(layers):
        blob = layers["a"].blobs[1]
        blob.ClearField("data")
        blob.raw_data_type, blob.raw_data = "FLOAT16", np.arange(8, dtype="<f2").tobytes()

    edit(files[1], as_raw_halves)
    assert import_model(*files).network.layers["a_1"].bias.tolist() == list(range(8))


@pytest.mark.parametrize("background", [1, 2])
def test_background_at_another_label_survives_the_round_trip(background, tmp_path):
    files = nets.save(tmp_path, nets.PLAIN.replace("label_id: 0", f"label_id: {background}"))
    model = import_model(*files, **INPUT)
    found = detect(model)
    for pair in (files, nets.write_caffe(model, tmp_path / "again")):
        nets.assert_same_detections(found, opencv(pair), labels=list(map(int, found.labels)))


def test_depthwise_without_group_follows_its_weights(tmp_path):
    fork = nets.PLAIN.replace('"b" type: "Convolution"', '"b" type: "DepthwiseConvolution"')
    depthwise, dense = nets.save(tmp_path, fork, "fork"), nets.save(tmp_path, nets.PLAIN)
    assert import_model(*depthwise).network.layers["b_4"].groups == 8
    assert import_model(depthwise[0], dense[1]).network.layers["b_4"].groups == 1


def test_a_fine_tuned_model_is_written_with_its_classes_and_input(files, tmp_path):
    model = with_classes(import_model(*files, **INPUT), ["猫", 'a "b"', "c", "d"])
    written = export(model, to="caffe", out=tmp_path / "new" / "v1.2.caffemodel").files
    assert [each.name for each in written] == [
        "v1.2.prototxt",
        "v1.2.caffemodel",
        "v1.2.labelmap.prototxt",
    ]
    nets.assert_same_detections(detect(model), opencv(written))
    again = import_model(*written[:2], labels=written[2]).spec
    assert (
        replace(again, architecture=model.spec.architecture, origin=model.spec.origin) == model.spec
    )
    with pytest.raises(ExportError, match="already exists"):
        export(model, to="caffe", out=written[0])


def test_one_number_is_the_mean_of_every_channel(files):
    assert import_model(*files, mean=127.5, scale=1).spec.preprocessing.mean == (127.5,) * 3


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('type: "ReLU"', 'type: "LRN"', "the type LRN is not supported"),
        ("max_size: 20", "max_size: 20 density: 2", "density is not a supported field"),
        ("max_size: 20", "max_size: 5", "hold one larger size"),
        ("share_location: true", "share_location: false", "share_location is not"),
        ("max_size: 20", "max_size: nan", "max_size is nan"),
        ("top_k: 50", "top_k: 50 eta: 0.9", "eta is not supported"),
        ("stride: 2 pad: 1", "stride: 2 pad: 1 group: 3", None),
        ("stride: 2 pad: 1", "stride: 2 pad: 1 axis: 2", "axis is not supported"),
        ("stride: 2 pad: 1", "stride: two", "two"),
        (
            'type: "Convolution" bottom: "a" top: "b"',
            'type: "Convolution" bottom: "z" top: "b"',
            "reads 'z'",
        ),
        ('name: "b"', 'name: "a"', "the same name"),
        ('type: "Softmax"', 'type: "TanH"', "must end in a Softmax or Sigmoid"),
        ('"BatchNorm"', '"BatchNorm" batch_norm_param { use_global_stats: false }', "its batch"),
    ],
)
def test_what_is_not_supported_is_refused_by_name_file_and_line(old, new, reason, tmp_path):
    text = "# a { comment: 'with' } layer {\n" + nets.PLAIN.replace(old, new)
    path = tmp_path / "deploy.prototxt"
    path.write_text(text)
    # A fault of a whole layer is reported at its first line, which here is the one before.
    line = (
        text[: text.index(new, 33 + nets.PLAIN.index(old) - 1)].count("\n") + 1 - (reason is None)
    )
    with pytest.raises(MultiboxError) as caught:
        read_prototxt(path)
    assert f"{path}, line {line}: " in str(caught.value)
    assert (reason or "3 groups do not divide 8 inputs") in str(caught.value)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    clean, other = tmp_path / "a" / "net.prototxt", tmp_path / "net.prototxt"
    clean.parent.mkdir()
    clean.write_text(nets.PLAIN)
    text = nets.PLAIN.replace("\n", "\r\n").replace('"', "'").replace("layer {", "layer: {")
    other.write_bytes(b"\xef\xbb\xbf" + "# 卷积\r\n".encode("gbk") + text.encode())
    assert read_prototxt(other).spec == read_prototxt(clean).spec


def test_fillers_have_caffes_spread(tmp_path):
    text = nets.PLAIN.replace("num_output: 8", "num_output: 400").replace("msra", "xavier", 1)
    (tmp_path / "wide.prototxt").write_text(text)
    built = read_prototxt(tmp_path / "wide.prototxt").network.layers
    assert built["a_1"].weight.abs().max().item() == pytest.approx((3 / 27) ** 0.5, rel=0.01)
    assert built["b_4"].weight.std().item() == pytest.approx((2 / 3600) ** 0.5, rel=0.01)
    assert built["b_4"].bias.std().item() == pytest.approx(0.1, rel=0.15)
