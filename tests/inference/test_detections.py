import json

import numpy as np
import pytest

from multibox.inference.detections import Detections

FOUND = Detections(
    np.array([[1, 2, 3, 4.126], [5, 6, 7, 8]], np.float32),
    np.array([0.9, 0.6], np.float32),
    np.array([1, 0]),
    ("cat", "dog"),
    (10, 20),
)


@pytest.mark.parametrize("rows", [1, -1, slice(1, None), [1], FOUND.labels == "cat"])
def test_indexing_keeps_the_type(rows):
    assert list(FOUND[rows]) == [("cat", pytest.approx(0.6), (5, 6, 7, 8))]


def test_the_json_form():
    shown = json.loads(json.dumps(FOUND[:1].to_dict()))
    detection = {"label": "dog", "score": 0.9, "box": [1, 2, 3, 4.13]}
    assert shown == {"width": 10, "height": 20, "detections": [detection]}


def test_nothing_found():
    nothing = Detections.empty(("cat",), (10, 20))
    assert (len(nothing), nothing.labels.shape, nothing.to_dict()["detections"]) == (0, (0,), [])


def test_arrays_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match=r"\[N, 4\]"):
        Detections(FOUND.boxes, FOUND.scores[:1], FOUND.class_indices, FOUND.classes, FOUND.size)
