"""How long exports take, what reduced precision costs in AP, and what INT8 gains in speed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import torch

import multibox
from benchmarks.speed import export_peer
from benchmarks.speed.detectors import SCORE, pair, peer_detect, photo, trained_nano
from benchmarks.speed.timing import (
    Row,
    command_seconds,
    median_seconds,
    python_seconds,
    taking_turns,
)
from multibox.exporting.api import find_target
from multibox.exporting.quantization import Quantizer
from multibox.inference.conversion import convert
from multibox.inference.resize import resize
from multibox.models.file import save_model


def rows(data: Path, scratch: Path) -> Iterator[Row]:
    scratch.mkdir(parents=True, exist_ok=True)
    yield from _export_times(data, scratch)
    yield from _precisions(data, scratch, trained_nano())
    yield from _vgg_in_int8(data, scratch)


def _export_times(data: Path, scratch: Path) -> Iterator[Row]:
    model, peer = pair("ssdlite320-mobilenetv3", 20, photo(data))
    peer_name = "`torch.onnx.export`, checked"
    peer_out = str(scratch / "torchvision.onnx")
    peer_seconds = median_seconds(partial(export_peer.export, peer, peer_out), warmup=1)
    for target in ("onnx", "opencv", "openvino", "jetson"):
        ours = partial(multibox.export, model, to=target, out=scratch / target / "lite")
        work = f"Export `ssdlite320-mobilenetv3` to {target}, and check it there"
        yield Row(work, median_seconds(ours, warmup=1), peer_name, peer_seconds)

    file, peer_file = scratch / "lite.safetensors", scratch / "torchvision.pth"
    save_model(model, file)
    torch.save(peer.state_dict(), peer_file)
    yield Row(
        "`export --to onnx` of that model's file, process start included",
        command_seconds("export", file, "--to", "onnx", "--out", scratch / "lite.onnx"),
        peer_name,
        python_seconds("-m", export_peer.__name__, peer_file, len(model.spec.classes), peer_out),
    )


def _precisions(data: Path, scratch: Path, nano: Path) -> Iterator[Row]:
    image, bccd = photo(data), data / "bccd"
    default, exact = (multibox.load(nano, device="cpu", precision=p) for p in ("auto", "float32"))
    ap, exact_ap = (100 * multibox.evaluate(each, bccd).ap for each in (default, exact))
    default_time, exact_time = taking_turns(partial(default, image), partial(exact, image))
    yield Row(
        f"`nano` at the default precision, here {default.engine.precision}",
        default_time,
        "float32",
        exact_time,
        note=f"AP on `bccd` {ap:.2f} against {exact_ap:.2f}",
    )
    for target in ("onnx", "openvino"):
        report = multibox.export(nano, to=target, out=scratch / "int8" / target, int8=bccd).int8
        yield Row(
            f"`nano` exported to {target} in INT8",
            report.after.seconds,
            "float32",
            report.before.seconds,
            note=f"AP on `bccd` {100 * report.after.ap:.2f} against {100 * report.before.ap:.2f}",
        )


def _vgg_in_int8(data: Path, scratch: Path) -> Iterator[Row]:
    """Untrained weights have no AP to guard, so this calls the quantiser itself."""
    image = photo(data)
    model, peer = pair("ssd300-vgg16", 20, image)
    # An export's threshold is fixed, so it is given the peer's.
    rules = replace(model.spec.suppression, score_threshold=SCORE)
    model.spec = replace(model.spec, suppression=rules)
    converted, size = convert(model), model.spec.input_size
    find_target("opencv").write(converted, scratch / "vgg-opencv.onnx")
    net = cv2.dnn.readNetFromONNX(str(scratch / "vgg-opencv.onnx"))

    def in_opencv() -> None:
        net.setInput(cv2.dnn.blobFromImage(image, 1.0, size))
        net.forward()

    peers = [
        ("torchvision", median_seconds(partial(peer_detect, peer, [image]), warmup=1), 4),
        (f"OpenCV {cv2.__version__}", median_seconds(in_opencv, warmup=1), 3),
    ]
    for name in ("onnx", "openvino"):
        target = find_target(name)
        quantizer = Quantizer(converted, [resize(image, size)], target.int8_runtime)
        quantized = quantizer.quantize(quantizer.layers)
        target.write(quantized, path := scratch / f"vgg-int8{target.suffix}")
        runner = target.open(quantized, path)
        ours = median_seconds(lambda runner=runner: runner.detect(resize(image, size)))
        for peer_name, peer_seconds, goal in peers:
            work = f"`ssd300-vgg16` exported to {name} in INT8"
            yield Row(work, ours, peer_name, peer_seconds, goal, runner.runtime)
