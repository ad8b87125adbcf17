"""Everything that the CPU engine needs of a model, made once."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from multibox.inference import runtimes
from multibox.inference.cache import Entry
from multibox.inference.conversion import Converted
from multibox.inference.graph import network_graph, suppression_graph
from multibox.inference.probe import agree, probe_images
from multibox.inference.winograd import with_winograd
from multibox.models.file import spec_to_json
from multibox.ssd.nms import class_scores

_TIMED_ROUNDS = 3


class _Form(NamedTuple):
    """One way to run a network on OpenVINO."""

    compiled: bytes
    program: runtimes.OpenVinoProgram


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
    """The quickest form of the network whose results can be trusted, and its precision."""
    plain = runtimes.read_for_openvino(graph)
    models = [model for model in (plain, with_winograd(plain)) if model is not None]
    images = probe_images(converted.spec.input_size)
    if precision != "float32" and runtimes.has_bfloat16():
        forms = [_compile(model, "bfloat16") for model in models]
        if precision == "auto":
            forms = list(filter(_fidelity_test(converted, images), forms))
        if forms:
            return _quickest(forms, images[:1]).compiled, "bfloat16"
    forms = [_compile(model, "float32") for model in models]
    return _quickest(forms, images[:1]).compiled, "float32"


def _compile(model: Any, precision: str) -> _Form:
    compiled = runtimes.compile_for_openvino(model, precision)
    return _Form(compiled, runtimes.OpenVinoProgram(compiled, precision))


def _fidelity_test(converted: Converted, images: np.ndarray) -> Callable[[_Form], bool]:
    spec = converted.spec
    offsets, logits = converted.model(torch.from_numpy(images).permute(0, 3, 1, 2))
    exact = offsets, class_scores(logits, spec.activation, spec.has_background)

    def is_faithful(form: _Form) -> bool:
        outputs = zip(*(form.program(image[None]) for image in images), strict=True)
        offsets, scores = (torch.from_numpy(np.concatenate(each)) for each in outputs)
        return agree(exact, (offsets, scores), converted.priors, spec)

    return is_faithful


def _quickest(forms: list[_Form], image: np.ndarray) -> _Form:
    """Fewer products in more steps can lose, on a CPU with matrix units or with many cores."""
    if len(forms) == 1:
        return forms[0]

    def seconds(form: _Form) -> float:
        start = time.perf_counter()
        form.program(image)
        return time.perf_counter() - start

    rounds = [[seconds(form) for form in forms] for _ in range(_TIMED_ROUNDS)]
    return forms[np.min(rounds, axis=0).argmin()]
