"""Trained Caffe weights on real faces, labelled with the float model's own confident boxes."""

from collections import Counter

import numpy as np
import onnx
import pytest
from PIL import Image

import multibox
from multibox.errors import ExportError
from multibox.exporting.onnx_edits import attributes
from multibox.exporting.quantization import Quantizer
from multibox.exporting.widening import widen_depthwise
from multibox.importing import import_model
from multibox.inference.conversion import convert
from multibox.inference.probe import probe_images
from multibox.inference.runtimes import OnnxRuntimeProgram
from multibox.models.file import save_model
from tests.inference.lively import lively_model


@pytest.fixture(scope="module")
def faces(real_data, tmp_path_factory):
    source, folder = real_data / "caffe/models/yufacedetectnet_v1", tmp_path_factory.mktemp("faces")
    files = [source / "deploy.prototxt", source / "weights.caffemodel"]
    model = import_model(*files, mean=(104, 117, 123), scale=1)
    save_model(model, folder / "model.safetensors")
    detector, photo = multibox.load(model, engine="torch"), Image.open(source / "test2.jpg")
    for index in range(12):
        split = folder / "data" / ("train" if index % 2 else "val")
        for part in ("images", "labels"):
            (split / part).mkdir(parents=True, exist_ok=True)
        image = photo.crop((5 * index, 2 * index, *photo.size))
        image.save(split / "images" / f"{index}.png")
        boxes = detector(image, score=0.9).boxes / (image.size * 2)
        rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
        np.savetxt(split / "labels" / f"{index}.txt", rows, "0 %.5f %.5f %.5f %.5f")
    (folder / "data" / "data.yaml").write_text("train: train/images\nval: val/images\nnames: ['1']")
    return folder / "model.safetensors", folder / "data"


@pytest.mark.parametrize("target", ["onnx", "openvino"])
def test_int8_is_smaller_and_its_printed_ap_is_the_file_s(faces, tmp_path, target):
    exported = multibox.export(faces[0], to=target, out=tmp_path / "m", int8=faces[1], tolerance=15)
    before, after = exported.int8.before, exported.int8.after
    assert before.ap > 0.95 and after.ap >= before.ap - 0.15
    assert after.size == sum(each.stat().st_size for each in exported.files) < 0.5 * before.size
    if target == "onnx":
        onnx.checker.check_model(exported.files[0])
        assert multibox.load(exported.files[0]).engine.precision == "int8"
        assert multibox.evaluate(exported.files[0], faces[1]).ap == pytest.approx(after.ap)


@pytest.mark.parametrize("spoilt", [slice(1), slice(None)], ids=["one layer", "all layers"])
def test_harmful_layers_stay_in_float_or_nothing_is_written(faces, tmp_path, monkeypatch, spoilt):
    calibrate = Quantizer._calibrate

    def badly(self):
        ranges = calibrate(self)
        return ranges | dict.fromkeys(self._tensors(self.layers[spoilt]), (0.0, 1e-3))

    monkeypatch.setattr(Quantizer, "_calibrate", badly)
    options = {"to": "onnx", "out": tmp_path / "m.onnx", "int8": faces[1], "tolerance": 15}
    if spoilt.stop:
        report = multibox.export(faces[0], **options).int8
        assert 0 < report.float_layers < report.layers / 3 and "stay in float" in str(report)
    else:
        # Half of this network serves larger faces than these, and can be spared.
        monkeypatch.setattr(Quantizer, "by_sensitivity", lambda self: self.layers[::-1])
        with pytest.raises(ExportError, match="Raise --tolerance"):
            multibox.export(faces[0], **options)
        assert list(tmp_path.iterdir()) == []


def test_data_that_the_model_knows_nothing_of_is_refused(cli, faces, real_data, tmp_path):
    arguments = "--to", "onnx", "--int8", real_data / "coco_tiny", "--out", tmp_path / "m.onnx"
    status, _, err = cli("export", faces[0], *arguments)
    assert status == 1 and "AP of 0" in err and list(tmp_path.iterdir()) == []


def logits(network, blob):
    return OnnxRuntimeProgram(network.SerializeToString())(blob)[1][0]


@pytest.mark.parametrize("preset", ["nano", "ssdlite320-mobilenetv3"])
def test_gates_in_integers_follow_float_and_leave_no_float_between_the_layers(preset):
    converted = convert(lively_model(preset, (96, 64)))
    images = probe_images(converted.spec.input_size, 4)
    errors, networks = {}, {}
    for runtime in ("onnxruntime", "openvino"):
        quantizer = Quantizer(converted, images, runtime)
        networks[runtime] = quantizer.quantize(quantizer.layers).network
        blob = quantizer._blob(images[0])
        exact, rough = logits(converted.network, blob), logits(networks[runtime], blob)
        assert 0.8 < np.corrcoef(exact, rough)[0, 1] < 1
        errors[runtime] = np.std(exact - rough)
    assert errors["onnxruntime"] < 1.3 * errors["openvino"]
    kinds = Counter(node.op_type for node in networks["onnxruntime"].graph.node)
    assert (kinds["HardSigmoid"], kinds["ReduceMean"]) == (1, 0)  # The stem's, which is in float.


@pytest.mark.parametrize(
    ("backbone", "all_widen"), [("mobilenetv3_large_100", True), ("mixnet_s", False)]
)
def test_widening_changes_no_result(backbone, all_widen):
    network = convert(lively_model(size=(96, 64), backbone=backbone)).network
    widened = widen_depthwise(network)
    before, after = (
        [attributes(node).get("group", 1) % 16 > 1 for node in each.graph.node]
        for each in (network, widened)
    )
    assert any(before) and any(after) != all_widen
    blob = np.random.default_rng(0).normal(size=(1, 3, 64, 96)).astype(np.float32)
    np.testing.assert_allclose(logits(widened, blob), logits(network, blob), atol=1e-3)
