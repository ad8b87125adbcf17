from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given

from multibox.errors import ModelError
from multibox.inference.builder import GraphBuilder
from multibox.inference.conversion import convert, trace
from multibox.inference.graph import add_detections, network_graph, suppression_graph
from multibox.inference.probe import agree, probe_images
from multibox.inference.runtimes import (
    OnnxRuntimeProgram,
    OpenVinoProgram,
    compile_for_openvino,
    has_bfloat16,
    read_for_openvino,
)
from multibox.ssd.nms import class_scores
from multibox.ssd.priors import Priors
from multibox.ssd.settings import BoxCoding
from tests.inference.lively import lively_model
from tests.ssd.plain_nms import plain_detect, scenes


@pytest.fixture(scope="module")
def converted():
    return convert(lively_model(coding=BoxCoding(kind="corner")))


@given(scene=scenes())
def test_suppression_in_onnx_equals_the_plain_loop(converted, scene):
    scores = class_scores(scene.logits, **scene.scoring).contiguous().numpy()
    classes = tuple("abcd"[: scores.shape[2]])
    staged = replace(
        converted,
        spec=replace(converted.spec, classes=classes, suppression=scene.suppression),
        priors=Priors(scene.boxes, torch.ones_like(scene.boxes)),
    )
    offsets = np.zeros((*scores.shape[:2], 4), np.float32)
    threshold = np.array([scene.suppression.score_threshold], np.float32)
    graph, given = GraphBuilder(), {"offsets": offsets, "class_scores": scores, "cut": threshold}
    add_detections(graph, staged, *(graph.input(k, np.float32, v.shape) for k, v in given.items()))
    in_an_export = OnnxRuntimeProgram(graph.finish())(*given.values())
    places = np.arange(scores.shape[1])
    in_an_engine = OnnxRuntimeProgram(suppression_graph(staged))(places, *given.values())
    for outputs in (in_an_export, in_an_engine):
        for found, expected in zip(outputs, plain_detect(scene), strict=True):
            assert np.array_equal(found, expected)


@pytest.mark.skipif(not has_bfloat16(), reason="This CPU has no bfloat16")
def test_predictions_are_not_rounded_to_bfloat16(converted):
    compiled = compile_for_openvino(read_for_openvino(network_graph(converted)), "bfloat16")
    offsets, _ = OpenVinoProgram(compiled, "bfloat16")(probe_images(converted.spec.input_size, 1))
    assert np.mean(offsets.view(np.uint32) & 0xFFFF != 0) > 0.9


def test_agreement_notices_moved_boxes_and_moved_scores(converted):
    pixels = torch.from_numpy(probe_images(converted.spec.input_size)).permute(0, 3, 1, 2)
    offsets, logits = converted.model(pixels)
    offsets *= 0.1

    def holds(shift, lift):
        rough = offsets + shift, (logits + lift).sigmoid()
        return agree((offsets, logits.sigmoid()), rough, converted.priors, converted.spec)

    assert holds(1e-4, 0.01) and not holds(0.3, 0) and not holds(0, 0.5)
    assert not holds(torch.nan, 0) and not holds(0, torch.nan)


def test_an_operator_that_tracing_lacks_goes_through_torch_export():
    class Rare(torch.nn.Module):
        def forward(self, values):
            return values.asinh()

    values = torch.arange(6.0).view(3, 2)
    graph = trace(Rare(), (values[:1],), [{0: "B"}], "rare").SerializeToString()
    assert np.allclose(OnnxRuntimeProgram(graph)(values.numpy())[0], np.arcsinh(values.numpy()))


def test_a_network_that_cannot_be_converted_is_named():
    class Impossible(torch.nn.Module):
        def forward(self, values):
            return values.digamma()

    with pytest.raises(ModelError, match="odd cannot be converted"):
        trace(Impossible(), (torch.ones(1, 2),), [{0: "B"}], "odd")
