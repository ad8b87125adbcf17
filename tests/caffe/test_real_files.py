"""Other people's Caffe files, against what OpenCV 4 makes of them."""

import cv2
import numpy as np
import pytest
import torch

from multibox.errors import ModelError
from multibox.importing import import_model
from multibox.inference.detector import load
from multibox.models.model import Model
from multibox.models.presets import preset_spec
from tests.caffe import nets
from tests.caffe.nets import read_prototxt

VGG_MEAN = (104, 117, 123)
# Folder: image, size, mean, scale, whether the caffemodel records those two, detections.
TRAINED = {
    "yufacedetectnet_v1": ("yufacedetectnet_v1/test2.jpg", (320, 240), VGG_MEAN, 1, True, 11),
    "retinaface_minivision": (
        "retinaface_minivision/image_T1.jpg",
        (166, 221),
        VGG_MEAN,
        1,
        False,
        1,
    ),
    "sfd_mobilenetv2_nvcaffe": (
        "retinaface_minivision/image_T1.jpg",
        (320, 320),
        VGG_MEAN,
        1,
        True,
        1,
    ),
    "wechat_qrcode": ("wechat_qrcode/generated_qr.png", (384, 384), (0,), 1 / 255, False, 1),
}


@pytest.mark.parametrize("name", TRAINED)
def test_trained_models_detect_as_in_opencv_and_so_do_their_exports(name, real_data, tmp_path):
    image, size, mean, scale, recorded, count = TRAINED[name]
    folder = real_data / "caffe/models"
    files = [folder / name / "deploy.prototxt", folder / name / "weights.caffemodel"]
    model = import_model(*files, size=size, **({} if recorded else {"mean": mean, "scale": scale}))
    bgr = cv2.imread(str(folder / image))
    found = load(model, engine="torch", precision="float32")(bgr[..., ::-1], score=0.5)

    pixels = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY) if len(mean) == 1 else bgr
    for pair in (files, nets.write_caffe(model, tmp_path / "again")[:2]):
        rows = nets.opencv_detections(*pair, pixels, size=size, mean=mean, scale=scale)
        assert len(rows) == count
        nets.assert_same_detections(found, rows)


def test_every_network_file_loads_but_the_fork_with_its_own_priors(real_data):
    refused, loaded = {}, 0
    for path in sorted((real_data / "caffe").rglob("*.prototxt")):
        if "solver" not in path.name and "labelmap" not in path.name:
            try:
                model = read_prototxt(path)
            except ModelError as error:
                refused[f"{path.parent.name}/{path.name}"] = str(error)
                continue
            width, height = model.spec.input_size
            offsets, logits = model(torch.zeros(0, 3, height, width))
            assert offsets.shape[1] == logits.shape[1] == len(model.priors().boxes)
            loaded += 1
    assert loaded == 36
    assert set(refused) == {f"faceboxes_official/{each}.prototxt" for each in ("deploy", "train")}
    assert (
        "deploy.prototxt, line 1345: layer 'inception_a3_concat_mbox_loc': it gives 84 channels"
        in refused["faceboxes_official/deploy.prototxt"]
    )


@pytest.mark.parametrize(
    ("file", "preset"),
    [
        ("vgg300_voc/deploy", "ssd300-vgg16"),
        ("mobilenet_v1/deploy", "ssd300-mobilenetv1"),
        ("mobilenet_v1_voc/MobileNetSSD_deploy", "ssd300-mobilenetv1"),
        ("mobilenet_v2_ssdlite/deploy", None),
        ("res10_face/deploy", None),
        ("squeezenet/squeezenet_ssd_voc_deploy", None),
    ],
)
def test_random_weights_give_opencvs_numbers_and_the_presets_priors(
    file, preset, real_data, tmp_path
):
    prototxt = real_data / f"caffe/prototxt/{file}.prototxt"
    model = nets.random_model(prototxt)
    blob = torch.randn(1, 3, 300, 300, generator=torch.Generator().manual_seed(0))
    offsets, logits, priors = nets.opencv_blobs(
        prototxt, nets.write_caffe(model, tmp_path / "a")[1], blob
    )
    with torch.no_grad():
        for ours, theirs in zip(model.network(blob), (offsets, logits), strict=True):
            # OpenCV reads out of bounds in a 3x3 depthwise head on a 1x1 map: SSDLite's last six.
            count = ours.shape[1] - 6 * ("ssdlite" in file)
            nets.assert_close(ours[:, :count], theirs.reshape(ours.shape)[:, :count])
    expected = [priors[0].reshape(2, -1, 4)]
    if preset:
        expected.append(Model(preset_spec(preset)).priors())
    for boxes, variances in expected:
        np.testing.assert_allclose(model.priors().boxes, boxes, atol=1e-6)
        np.testing.assert_allclose(model.priors().variances, variances)


def test_prior_sizes_lose_their_fractions_as_in_caffe(real_data):
    first = read_prototxt(real_data / "caffe/prototxt/vgg512_voc/deploy.prototxt").spec.priors[0]
    assert (first.min_sizes, first.max_sizes) == ((35,), (76,))
