"""Stored files, kept as descriptions: every name, shape and setting, with made-up weights.

`python -m tests.stored.likeness` describes what today's code stores. Run it once for a new format
version, and never change the description of a released one.
"""

import json
import signal
import tempfile
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.utils._pytree import tree_map

import multibox
from multibox.models.file import FORMAT_VERSION, load_model, save_model
from multibox.models.model import Model
from multibox.models.presets import preset_spec
from multibox.training.step import Step
from tests.caffe.nets import read_prototxt
from tests.training.tiny import TINY

HERE = Path(__file__).parent
DEPLOY = """
input: "data" input_shape { dim: 1 dim: 3 dim: 64 dim: 64 }
layer { name: "c" type: "Convolution" bottom: "data" top: "c"
        convolution_param { num_output: 4 kernel_size: 3 stride: 4 bias_term: false } }
layer { name: "n" type: "BatchNorm" bottom: "c" top: "c" }
layer { name: "s" type: "Scale" bottom: "c" top: "c" scale_param { bias_term: true } }
layer { name: "r" type: "ReLU" bottom: "c" top: "c" }
layer { name: "m" type: "Pooling" bottom: "c" top: "m" pooling_param { kernel_size: 2 stride: 2 } }
layer { name: "l" type: "Convolution" bottom: "m" top: "l"
        convolution_param { num_output: 4 kernel_size: 1 } }
layer { name: "k" type: "Convolution" bottom: "m" top: "k"
        convolution_param { num_output: 2 kernel_size: 1 } }
layer { name: "lp" type: "Permute" bottom: "l" top: "lp" permute_param { order: [0, 2, 3, 1] } }
layer { name: "kp" type: "Permute" bottom: "k" top: "kp" permute_param { order: [0, 2, 3, 1] } }
layer { name: "lf" type: "Flatten" bottom: "lp" top: "lf" }
layer { name: "kr" type: "Reshape" bottom: "kp" top: "kr"
        reshape_param { shape { dim: [0, -1, 2] } } }
layer { name: "ks" type: "Softmax" bottom: "kr" top: "ks" softmax_param { axis: 2 } }
layer { name: "kf" type: "Flatten" bottom: "ks" top: "kf" }
layer { name: "p" type: "PriorBox" bottom: "m" bottom: "data" top: "p"
        prior_box_param { min_size: 20 } }
layer { name: "out" type: "DetectionOutput" bottom: "lf" bottom: "kf" bottom: "p" top: "out"
        detection_output_param { num_classes: 2 nms_param { nms_threshold: 0.4 } } }
"""


def describe(tensor):
    return " ".join(["tensor", str(tensor.dtype).removeprefix("torch."), *map(str, tensor.shape)])


def make_up(description):
    _, dtype, *sides = description.split()
    shape = [int(side) for side in sides]
    waves = np.sin(np.arange(np.prod(shape, dtype=int)) ** 1.5).reshape(shape)
    # Positive where it may be a variance, and of a size that keeps activations near 1.
    values = 1 + waves / 4 if len(shape) < 2 else waves / np.sqrt(np.prod(shape[1:]))
    return torch.tensor(values).to(getattr(torch, dtype))


def write_model(description, path):
    weights = {name: make_up(each) for name, each in description["tensors"].items()}
    checksum = zlib.crc32(b"".join(weights[name].numpy().tobytes() for name in sorted(weights)))
    metadata = {"multibox": json.dumps(description["multibox"]), "crc32": f"{checksum:08x}"}
    save_file(weights, path, metadata)
    return path


@torch.no_grad()
def behaviour(path):
    """A few numbers that depend on every weight, on preprocessing and on the priors."""
    model = load_model(path)
    width, height = model.spec.input_size
    offsets, logits = model(make_up(f"tensor float32 1 3 {height} {width}") * 9000 + 128)
    spread = [each.flatten() for each in (offsets, logits, model.priors().boxes)]
    return [value for each in spread for value in each[:: len(each) // 6].tolist()]


def write_data(folder):
    """BMP files, since their bytes do not depend on an encoder's version."""
    for split in ("train", "val"):
        (folder / split).mkdir(parents=True)
        for number in range(4):
            image = Image.new("RGB", (64, 48), (number, len(split), 0))
            image.paste("red", (16, 12, 48, 36))
            image.save(folder / split / f"{number}.bmp")
            (folder / split / f"{number}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    (folder / "classes.txt").write_text("brick\n")
    return folder


def write_run(description, folder, data):
    folder.mkdir()
    (folder / "config.yaml").write_text(description["config"].replace("DATA", str(data)))
    state = tree_map(
        lambda x: make_up(x) if str(x).startswith("tensor ") else x, description["state"]
    )
    for rule in state["optimizer"]:
        rule["state"] = {int(key): tree_map(torch.abs, each) for key, each in rule["state"].items()}
    torch.save(state, folder / "resume.pt")
    return folder


def describe_models(scratch):
    (scratch / "deploy.prototxt").write_text(DEPLOY)
    yield "caffe", read_prototxt(scratch / "deploy.prototxt")
    for name in ("nano", "ssd300-vgg16", "ssd300-mobilenetv1", "ssdlite320-mobilenetv3"):
        yield name, Model(preset_spec(name, ["cat"], size=None if "vgg" in name else (96, 64)))


def describe_run(scratch):
    data, step = write_data(scratch / "data"), Step.__call__

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return step(*arguments)

    with mock.patch.object(Step, "__call__", interrupted):
        try:
            multibox.train(data, epochs=3, out=scratch / "run", **TINY)
        except KeyboardInterrupt:
            state = torch.load(scratch / "run" / "resume.pt")
    return {
        "config": (scratch / "run" / "config.yaml").read_text().replace(str(data), "DATA"),
        "state": tree_map(lambda x: describe(x) if torch.is_tensor(x) else x, state),
    }


def main(scratch):
    for name, model in describe_models(scratch):
        save_model(model, path := scratch / "model.safetensors")
        with safe_open(path, "pt") as stored:
            description = {"multibox": json.loads(stored.metadata()["multibox"])}
        description["tensors"] = {key: describe(each) for key, each in load_file(path).items()}
        description["behaviour"] = behaviour(write_model(description, scratch / f"{name}.made-up"))
        (HERE / f"model-{FORMAT_VERSION}-{name}.json").write_text(json.dumps(description) + "\n")
    (HERE / f"run-{FORMAT_VERSION}.json").write_text(json.dumps(describe_run(scratch)) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
