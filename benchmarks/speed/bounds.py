"""Where the time of a CPU detection goes, beside the least that this machine could take."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.speed import detectors
from benchmarks.speed.predict import large_photos
from benchmarks.speed.timing import median_seconds, taking_turns
from multibox.data.images import read_image, verify_image
from multibox.inference import runtimes
from multibox.inference.conversion import convert, trace
from multibox.inference.graph import network_graph
from multibox.inference.resize import resize
from multibox.models.model import Model

KINDS = ("dense", "depthwise", "other")


def report(data: Path, scratch: Path) -> Iterator[str]:
    image = detectors.photo(data)
    precision = "bfloat16" if runtimes.has_bfloat16() else "float32"
    yield f"One wide convolution reaches {peak_rate(precision):.0f} GFLOP/s in {precision}.\n"
    yield "| Model | Resize | Dense layers | Depthwise | Other layers | Dense layers' rate |"
    yield "|---|---|---|---|---|---|"
    for model in (detectors.nano_with(3), detectors.pair(detectors.LITE, 3, image)[0]):
        yield profile_row(model, image, precision)
    yield f"\n{decoding(data, scratch)}"


def peak_rate(precision: str) -> float:
    layer, maps = torch.nn.Conv2d(512, 512, 3), torch.zeros(1, 512, 66, 66)
    graph = trace(layer, (maps,), [{}], "A convolution").SerializeToString()
    times, operations = layer_times(graph, precision)
    return operations / times["dense"] / 1e9


def profile_row(model: Model, image: np.ndarray, precision: str) -> str:
    times, operations = layer_times(network_graph(convert(model)), precision)
    resizing = median_seconds(partial(resize, image, model.spec.input_size))
    cells = [f"{1000 * each:.2f} ms" for each in (resizing, *(times[kind] for kind in KINDS))]
    rate = f"{operations / times['dense'] / 1e9:.0f} GFLOP/s"
    return "| " + " | ".join([f"`{model.spec.name}`", *cells, rate]) + " |"


def layer_times(graph: bytes, precision: str) -> tuple[Counter[str], int]:
    """Seconds in each kind of layer, by OpenVINO's counters, and the dense layers' operations."""
    model = runtimes.read_for_openvino(graph)
    config = runtimes.openvino_config(precision, busy=False) | {"PERF_COUNT": True}
    # Counters average over a compiled model's life, and a bound is the best of several spells.
    compiled = (runtimes.openvino_core().compile_model(model, "CPU", config) for _ in range(8))
    times = min((_counted(each.create_infer_request()) for each in compiled), key=Counter.total)
    operations = sum(
        2 * math.prod(node.get_input_shape(1)) * math.prod(list(node.get_output_shape(0))[2:])
        for node in model.get_ops()
        if node.get_type_name() == "Convolution"
    )
    return times, operations


def _counted(request) -> Counter[str]:
    request.get_input_tensor().data[...] = 1
    median_seconds(request.infer, budget=0.25)
    times: Counter[str] = Counter()
    # A reorder is of constants, and ran once.
    for layer in (each for each in request.profiling_info if each.node_type != "Reorder"):
        kind = {"Convolution": "dense", "GroupConvolution": "depthwise"}.get(layer.node_type)
        times[kind or "other"] += layer.real_time.total_seconds()
    return times


def decoding(data: Path, scratch: Path) -> str:
    encoded = large_photos(data, scratch)[0].read_bytes()
    ours, least = taking_turns(
        partial(read_image, encoded, min_size=(640, 640)), partial(verify_image, encoded, name="")
    )
    return (
        f"A 12-megapixel JPEG of {len(encoded) / 1e6:.1f} MB takes one core {1000 * ours:.1f} ms "
        f"to read, and {1000 * least:.1f} ms at an eighth of its size in grey."
    )
