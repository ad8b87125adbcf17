from dataclasses import replace

import numpy as np
import pytest

from multibox.errors import ExportError
from multibox.exporting.api import export, export_converted, find_target
from multibox.exporting.target import Runner
from multibox.inference.conversion import convert
from multibox.inference.engine import Found
from multibox.models.model import Model
from multibox.models.presets import preset_spec
from multibox.ssd.settings import Suppression
from tests.inference.lively import lively_model


@pytest.fixture(scope="module")
def converted():
    return convert(lively_model())


def picked(found, rows):
    return Found(*(each[rows] for each in found))


FAULTS = {
    "x and y swapped": (lambda f: f._replace(boxes=f.boxes[:, [1, 0, 3, 2]]), "px"),
    "two pixels off": (lambda f: f._replace(boxes=f.boxes + np.float32(2 / 64)), "px"),
    "scores too low": (lambda f: f._replace(scores=f.scores * np.float32(0.97)), "in score"),
    "boxes not numbers": (lambda f: f._replace(boxes=f.boxes * np.nan), "not numbers"),
    "background offset": (lambda f: f._replace(labels=f.labels + 1), "no class"),
    "classes permuted": (lambda f: f._replace(labels=(f.labels + 1) % 3), "in score"),
    "unsorted": (lambda f: picked(f, slice(None, None, -1)), "best score first"),
    "a duplicate": (lambda f: picked(f, [0, *range(len(f.scores))]), "overlapping"),
    "a class lost": (lambda f: picked(f, f.labels != 1), "misses"),
    "nothing found": (lambda f: picked(f, slice(0)), "misses"),
    "a crash": (lambda f: 1 / 0, "cannot run"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_export_fails_and_leaves_nothing(converted, tmp_path, fault):
    spoil, message = FAULTS[fault]
    target = find_target("onnx")

    def open_spoilt(converted, path):
        detect = target.open(converted, path).detect
        return Runner("a faulty runtime", lambda pixels: spoil(detect(pixels)))

    with pytest.raises(ExportError, match=message):
        export_converted(converted, target._replace(open=open_spoilt), tmp_path / "new" / "m.onnx")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["onnx", "opencv", "openvino", "jetson"])
def test_fresh_weights_with_no_score_above_the_threshold_are_still_compared(tmp_path, name):
    spec = replace(preset_spec("nano", size=(96, 64)), suppression=Suppression(score_threshold=0.5))
    exported = export(Model(spec), to=name, out=tmp_path / "model")
    assert exported.check.detections > 0
