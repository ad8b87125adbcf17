"""How long exports take, what reduced precision costs in AP, and what INT8 gains in speed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import torch

import multibox
from benchmarks.speed.detectors import as_tensor, pair, peer_detect, photo, trained_nano
from benchmarks.speed.timing import Row, command_seconds, median_seconds, seconds
from multibox.exporting.api import find_target
from multibox.exporting.quantization import Quantizer
from multibox.inference.conversion import convert
from multibox.inference.resize import resize


def rows(data: Path, scratch: Path) -> Iterator[Row]:
    scratch.mkdir(parents=True, exist_ok=True)
    nano = trained_nano()
    yield from _export_times(data, scratch, nano)
    yield from _precisions(data, scratch, nano)
    yield from _vgg_in_int8(data, scratch)


def _export_times(data: Path, scratch: Path, nano: Path) -> Iterator[Row]:
    image = photo(data)
    model, peer = pair("ssdlite320-mobilenetv3", 20, image)
    sample, path = ([as_tensor(image)],), scratch / "torchvision.onnx"
    peer_seconds = seconds(lambda: torch.onnx.export(peer, sample, path, dynamo=False))
    for target in ("onnx", "opencv", "openvino", "jetson"):
        yield Row(
            f"Export `ssdlite320-mobilenetv3` to {target}, and check it there",
            seconds(partial(multibox.export, model, to=target, out=scratch / target / "lite")),
            "`torch.onnx.export` of torchvision's, unchecked",
            peer_seconds,
        )
    command = command_seconds("export", nano, "--to", "onnx", "--out", scratch / "nano.onnx")
    yield Row("`export --to onnx` of `nano`, process start included", command)


def _precisions(data: Path, scratch: Path, nano: Path) -> Iterator[Row]:
    image, bccd = photo(data), data / "bccd"
    default, exact = (multibox.load(nano, device="cpu", precision=p) for p in ("auto", "float32"))
    ap, exact_ap = (100 * multibox.evaluate(each, bccd).ap for each in (default, exact))
    yield Row(
        f"`nano` at the default precision, here {default.engine.precision}",
        median_seconds(partial(default, image)),
        "float32",
        median_seconds(partial(exact, image)),
        note=f"AP on `bccd` {ap:.2f} against {exact_ap:.2f}",
    )
    for target in ("onnx", "openvino"):
        report = multibox.export(nano, to=target, out=scratch / "int8" / target, int8=bccd).int8
        yield Row(
            f"`nano` exported to {target} in INT8",
            report.after.seconds,
            "float32",
            report.before.seconds,
            note=f"AP on `bccd` {100 * report.after.ap:.2f} against {100 * report.before.ap:.2f}; "
            f"{report.float_layers} of {report.layers} layers kept in float",
        )


def _vgg_in_int8(data: Path, scratch: Path) -> Iterator[Row]:
    """Untrained weights have no AP to guard, so this calls the quantiser itself."""
    image = photo(data)
    model, peer = pair("ssd300-vgg16", 20, image)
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
            work = f"CPU, array to detections, `ssd300-vgg16` exported to {name} in INT8"
            yield Row(work, ours, peer_name, peer_seconds, goal, runner.runtime)
