"""Small Caffe files for the tests, and OpenCV 4 as the independent reader of them."""

import cv2
import numpy as np
import torch

from multibox.caffe.fillers import fill_weights
from multibox.caffe.importer import read_network
from multibox.caffe.saving import to_caffe
from multibox.models.arrays import to_arrays
from multibox.models.model import Model


def read_prototxt(path):
    """The network of a file, with its fillers' weights."""
    spec, net = read_network(path)
    model = Model(spec)
    fill_weights(model, net)
    return model.eval()


def layer(name, kind, bottoms, settings="", tops=None):
    ends = [f'bottom: "{each}"' for each in bottoms.split()]
    ends += [f'top: "{each}"' for each in (name if tops is None else tops).split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)}\n  {settings} }}\n'


def conv(name, bottom, width, more="kernel_size: 3 pad: 1", kind="Convolution", params=""):
    fillers = 'weight_filler { type: "msra" } bias_filler { type: "gaussian" std: 0.1 }'
    given = f"{params} convolution_param {{ num_output: {width} {more} {fillers} }}"
    return layer(name, kind, bottom, given)


def norm(blob, given=""):
    return layer(f"{blob}/bn", "BatchNorm", blob, given, blob) + layer(
        f"{blob}/scale", "Scale", blob, "scale_param { bias_term: true }", blob
    )


def heads(*taps, columns=3):
    text = ""
    for index, tap in enumerate(taps, start=1):
        for part, width in (("loc", 4), ("conf", columns)):
            name = f"{tap}_{part}"
            text += conv(name, tap, 4 * width)
            text += layer(f"{name}_p", "Permute", name, "permute_param { order: [0, 2, 3, 1] }")
            text += layer(f"{name}_f", "Flatten", f"{name}_p")
        sizes = f"min_size: {10 * index} max_size: {20 * index} aspect_ratio: 2 clip: false"
        given = f"prior_box_param {{ {sizes} variance: [0.1, 0.1, 0.2, 0.2] }}"
        text += layer(f"{tap}_priorbox_f", "PriorBox", f"{tap} data", given)
    for part, axis in (("loc", 1), ("conf", 1), ("priorbox", 2)):
        bottoms = " ".join(f"{tap}_{part}_f" for tap in taps)
        text += layer(f"mbox_{part}", "Concat", bottoms, f"concat_param {{ axis: {axis} }}")
    return text


def output(columns=3, background=0):
    given = f"""detection_output_param {{ num_classes: {columns} code_type: CENTER_SIZE
        background_label_id: {background} confidence_threshold: 0.05 keep_top_k: 20
        share_location: true
        nms_param {{ nms_threshold: 0.4 top_k: 50 }} }}"""
    only = "include { phase: TEST }"
    shape = f"reshape_param {{ shape {{ dim: [0, -1, {columns}] }} }}"
    return (
        layer("rows", "Reshape", "mbox_conf", f"{only} {shape}")
        + layer("scores", "Softmax", "rows", f"{only} softmax_param {{ axis: 2 }}")
        + layer("flat", "Flatten", "scores", only)
        + layer("detection_out", "DetectionOutput", "mbox_loc flat mbox_priorbox", only + given)
    )


INPUT = 'input: "data"\ninput_shape { dim: 1 dim: 3 dim: 46 dim: 61 }\n'

BODY = (
    conv("a", "data", 8, "kernel_size: 3 stride: 2", params="param { lr_mult: 0.1 decay_mult: 2 }")
    + norm("a")
    + layer("a/relu", "ReLU", "a", tops="a")
    + conv("b", "a", 8, "kernel_size: 3 stride: 2 pad: 1")
)
PLAIN = INPUT + BODY + heads("a", "b") + output()


def pool(name, bottom, given):
    return layer(name, "Pooling", bottom, f"pooling_param {{ {given} }}")


EVERY_LAYER = (
    INPUT
    + conv("a", "data", 8, "kernel_h: 3 kernel_w: 5 pad_h: 1 pad_w: 2 bias_term: false")
    + layer("a/bn", "BatchNorm", "a", "batch_norm_param { eps: 0.01 }", "a")
    + layer("minus", "Power", "a", "power_param { scale: -1 shift: 0.5 }")
    + layer("both", "Concat", "a minus")
    + layer("scaled", "Scale", "both", "scale_param { bias_term: true }")
    + layer("relu", "ReLU", "scaled", "relu_param { negative_slope: 0.1 }", "scaled")
    + pool("max", "scaled", "pool: MAX kernel_size: 3 stride: 2 pad: 1")
    + pool("mean", "scaled", "pool: AVE kernel_size: 3 stride: 2 pad: 1")
    + layer("mix", "Eltwise", "max mean", "eltwise_param { coeff: [0.5, -2] }")
    + conv("b", "mix", 16, "kernel_size: 3 pad: 2 dilation: 2 group: 4")
    + norm("b")
    + layer("relu", "ReLU6", "b", tops="b")
    + layer("shuffled", "ShuffleChannel", "b", "shuffle_channel_param { group: 4 }")
    + layer("halves", "Slice", "shuffled", tops="left right")
    + layer("gate", "Sigmoid", "left")
    + layer("lower", "Power", "right", "power_param { shift: -1 }")
    + layer("bent", "TanH", "lower")
    + layer("gated", "Eltwise", "gate bent", "eltwise_param { operation: PROD }")
    + layer("drop", "Dropout", "gated", tops="gated")
    + layer("cut", "Slice", "gated", "slice_param { axis: 2 slice_point: 1 }", "row rest")
    + layer("quiet", "Silence", "row", tops="")
    + pool("small", "rest", "pool: AVE kernel_size: 2 stride: 2")
    + layer("elu", "ELU", "small")
    + conv("up", "elu", 8, "kernel_size: 4 stride: 2 group: 2", kind="Deconvolution")
    + layer("fit", "Crop", "up rest", "crop_param { axis: 2 offset: [1, 2] }")
    + layer("best", "Eltwise", "fit rest", "eltwise_param { operation: MAX }")
    + layer("prelu", "PReLU", "best")
    + layer(
        "cell", "Normalize", "prelu", "norm_param { across_spatial: false channel_shared: false }"
    )
    + layer("whole", "Normalize", "elu", "norm_param { across_spatial: true channel_shared: true }")
    + pool("global", "elu", "pool: AVE global_pooling: true")
    + pool("peak", "elu", "pool: MAX global_pooling: true")
    + heads("cell", "whole", "global", "peak")
    + output()
)


def random_model(prototxt):
    """Fillers leave every vector constant, which would hide a mix-up among them."""
    model = read_prototxt(prototxt)
    generator = torch.Generator().manual_seed(0)
    for name, tensor in model.network.state_dict().items():
        if tensor.ndim == 1:
            noise = torch.rand(tensor.shape, generator=generator)
            tensor += 0.2 * (noise if name.endswith("var") else noise - 0.5)
    return model


def write_caffe(model, stem):
    paths = [stem.with_suffix(end) for end in (".prototxt", ".caffemodel", ".labelmap.prototxt")]
    for path, content in zip(paths, to_caffe(model.spec, to_arrays(model)), strict=True):
        path.write_bytes(content)
    return paths


def save(folder, text, name="deploy"):
    """A prototxt with this text, and a caffemodel of random weights for it."""
    prototxt = folder / f"{name}.prototxt"
    prototxt.write_text(text)
    return prototxt, write_caffe(random_model(prototxt), folder / f"{name}-random")[1]


def opencv_blobs(prototxt, caffemodel, blob, names=("mbox_loc", "mbox_conf", "mbox_priorbox")):
    net = cv2.dnn.readNetFromCaffe(str(prototxt), str(caffemodel))
    net.setInput(np.ascontiguousarray(blob))
    return net.forward(list(names))


def opencv_detections(prototxt, caffemodel, bgr, *, size, mean, scale, above=0.5):
    """Rows of label, score and pixel box, best first."""
    blob = cv2.dnn.blobFromImage(bgr, scale, size, mean)
    net = cv2.dnn.readNetFromCaffe(str(prototxt), str(caffemodel))
    net.setInput(blob)
    rows = net.forward()[0, 0, :, 1:]
    rows[:, 2:] = rows[:, 2:].clip(0, 1) * np.tile(bgr.shape[1::-1], 2)
    rows = rows[np.argsort(-rows[:, 1], kind="stable")]
    return rows[rows[:, 1] > above]


def assert_same_detections(found, rows, labels=None):
    assert len(found) == len(rows) > 0
    labels = found.class_indices + 1 if labels is None else labels
    # Paired by box, since scores that nearly tie may come in either order.
    nearest = np.abs(found.boxes[:, None] - rows[:, 2:]).max(2)
    nearest = (nearest + 1000 * (np.asarray(labels)[:, None] != rows[:, 0])).argmin(1)
    assert sorted(nearest) == list(range(len(rows)))
    np.testing.assert_array_equal(labels, rows[nearest, 0])
    np.testing.assert_allclose(found.scores, rows[nearest, 1], atol=0.01)
    np.testing.assert_allclose(found.boxes, rows[nearest, 2:], atol=1)


def assert_close(ours, theirs):
    ours, theirs = np.asarray(ours).ravel(), np.asarray(theirs).ravel()
    assert theirs.std() > 1e-3
    np.testing.assert_allclose(ours, theirs, atol=2e-4 * np.abs(theirs).max())
