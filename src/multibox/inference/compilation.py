"""Everything that the CPU engine needs of a model, made once."""

import numpy as np
import torch

from multibox.inference import runtimes
from multibox.inference.cache import Entry
from multibox.inference.conversion import Converted
from multibox.inference.graph import network_graph, suppression_graph
from multibox.inference.probe import agree, probe_images
from multibox.models.file import spec_to_json
from multibox.ssd.nms import class_scores


def compile_model(converted: Converted, runtime: str, precision: str) -> Entry:
    network = network_graph(converted)
    if runtime == "openvino":
        network, precision = _compile_for_openvino(converted, network, precision)
    return {
        "spec": spec_to_json(converted.spec).encode(),
        "runtime": runtime.encode(),
        "precision": (precision if runtime == "openvino" else "float32").encode(),
        "network": network,
        "suppression": suppression_graph(converted),
    }


def _compile_for_openvino(converted: Converted, graph: bytes, precision: str) -> tuple[bytes, str]:
    model = runtimes.read_for_openvino(graph)
    if precision != "float32" and runtimes.has_bfloat16():
        compiled = runtimes.compile_for_openvino(model, "bfloat16")
        if precision == "bfloat16" or _is_faithful(converted, compiled):
            return compiled, "bfloat16"
    return runtimes.compile_for_openvino(model, "float32"), "float32"


def _is_faithful(converted: Converted, compiled: bytes) -> bool:
    spec, images = converted.spec, probe_images(converted.spec.input_size)
    program = runtimes.OpenVinoProgram(compiled, "bfloat16")
    outputs = zip(*(program(image[None]) for image in images), strict=True)
    rough_offsets, rough_scores = (torch.from_numpy(np.concatenate(each)) for each in outputs)
    offsets, logits = converted.model(torch.from_numpy(images).permute(0, 3, 1, 2))
    scores = class_scores(logits, spec.activation, spec.has_background)
    return agree((offsets, scores), (rough_offsets, rough_scores), converted.priors, spec)
