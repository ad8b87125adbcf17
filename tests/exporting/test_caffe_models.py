"""The trained Caffe models in every target, beside what OpenCV 4 makes of their own files."""

import json

import numpy as np
import pytest

from multibox.exporting import caffe as caffe_target
from multibox.exporting.api import export_converted, find_target
from multibox.importing import import_model
from multibox.inference.conversion import convert
from tests.exporting.run_in_opencv import run_in_opencv

BGR_MEAN, FACES = (104, 117, 123), "yufacedetectnet_v1/test2.jpg"
MODELS = {
    "yufacedetectnet_v1": ((320, 240), 1.0, BGR_MEAN, FACES),
    "retinaface_minivision": ((166, 221), 1.0, BGR_MEAN, "retinaface_minivision/image_T1.jpg"),
    "sfd_mobilenetv2_nvcaffe": ((320, 320), 1.0, BGR_MEAN, FACES),
    "wechat_qrcode": ((384, 384), 1 / 255, (0,), "wechat_qrcode/generated_qr.png"),
}
SCRIPT = """
net = {reader}
image = cv2.imread({photo!r}, {flag})
net.setInput(cv2.dnn.blobFromImage(image, {scale}, {size}, {mean}), "data")
rows = net.forward({output})
print(sorted(rows[0, 0, rows[0, 0, :, 2] > 0.5].tolist(), key=lambda row: row[3]))
"""


@pytest.fixture(scope="module", params=MODELS)
def case(request, real_data):
    folder = real_data / "caffe" / "models"
    size, scale, mean, photo = MODELS[request.param]
    files = [
        str(folder / request.param / name) for name in ("deploy.prototxt", "weights.caffemodel")
    ]
    converted = convert(import_model(*files, mean=mean, scale=scale, size=size))

    def run(major, reader, size=size):
        flag, image = int(len(mean) == 3), str(folder / photo)
        output = "" if "wechat" in photo else '"detection_out"'  # It alone has another name.
        script = SCRIPT.format(
            output=output, reader=reader, photo=image, flag=flag, scale=scale, size=size, mean=mean
        )
        return np.array(json.loads(run_in_opencv(major, script, folder)))

    return converted, files, run


@pytest.mark.parametrize("major", [4, 5])
def test_a_caffe_script_works_with_only_its_reader_changed(case, tmp_path, major):
    converted, files, run = case
    export_converted(converted, find_target("opencv"), tmp_path / "model.onnx")
    reader = f"cv2.dnn.readNetFromONNX({str(tmp_path / 'model.onnx')!r})"
    before, after = run(4, f"cv2.dnn.readNetFromCaffe(*{files})"), run(major, reader)
    assert len(before) and before.shape == after.shape
    assert (
        abs(after - before) <= [0, 0, 0.01, *(1 / np.array(converted.spec.input_size * 2))]
    ).all()
    # Caffe files take a blob of any size, and scripts rely on that.
    other = run(major, reader, (400, 500))
    assert (abs(other - before[before[:, 2].argmax()]).max(axis=1) < 0.03).any()


@pytest.mark.parametrize("name", ["onnx", "openvino", "jetson", "caffe"])
def test_the_other_targets_pass_their_check(case, tmp_path, name):
    target = find_target(name)
    check = export_converted(case[0], target, tmp_path / f"model{target.suffix}").check
    assert check.detections > 0 and check.box_error < 0.1 and check.score_error < 1e-3


def test_caffe_files_are_read_back_where_opencv_cannot(case, tmp_path, monkeypatch):
    monkeypatch.setattr(caffe_target, "find_opencv", lambda: None)
    check = export_converted(case[0], find_target("caffe"), tmp_path / "model.prototxt").check
    assert check.detections > 0 and "own Caffe reader" in check.runtime
