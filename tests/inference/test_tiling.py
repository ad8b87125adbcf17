import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multibox.errors import ConfigError
from multibox.inference.detections import Detections
from multibox.inference.tiling import OVERLAP, detect_tiled, tile_windows


def coordinate_image(width, height):
    """Each pixel holds its own position, so that a stand-in detector knows what it is shown."""
    return np.stack([*np.meshgrid(np.arange(width), np.arange(height))], axis=-1)


def oracle(truth, classes, rng, *, noise=0.0, sees_frame=True, junk=0, size=None):
    """Reports the visible part of every object, as a perfect detector would."""

    def detect(view):
        height, width = view.shape[:2]
        limit = [width, height] * 2
        boxes = (truth - np.tile(view[0, 0], 2)).clip(0, limit)
        seen = (boxes[:, 2:] - boxes[:, :2] > 1).all(axis=1)
        if not sees_frame and (width, height) == size:
            seen[:] = False
        boxes = boxes[seen] + rng.uniform(-noise, noise, (seen.sum(), 4))
        corners = rng.uniform(0, 1, (junk, 2)) * limit[:2]
        extra = np.hstack([corners, corners + rng.uniform(5, 150, (junk, 2))])
        scores = np.r_[rng.uniform(0.6, 1, len(boxes)), rng.uniform(0.01, 0.1, junk)]
        order = np.argsort(-scores)
        return Detections(
            boxes=np.vstack([boxes, extra]).clip(0, limit).astype(np.float32)[order],
            scores=scores.astype(np.float32)[order],
            class_indices=np.r_[classes[seen], rng.integers(0, 2, junk)][order],
            classes=("a", "b"),
            size=(width, height),
        )

    return lambda views: [detect(view) for view in views]


def assert_found_once_each(found, truth, classes, tolerance):
    assert len(found) == len(truth)
    error = np.abs(found.boxes[:, None] - truth).max(axis=2)
    assert sorted(error.argmin(axis=1)) == list(range(len(truth)))
    assert error.min(axis=1).max() <= tolerance
    assert (found.class_indices == classes[error.argmin(axis=1)]).all()


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(32, 1000))
def test_tiles_cover_the_image_and_overlap(width, height, tile):
    windows = np.array(tile_windows((width, height), tile))
    for axis, length in enumerate((width, height)):
        starts, ends = np.unique(windows[:, [axis, axis + 2]], axis=0).T
        assert (starts[0], ends[-1]) == (0, length)
        assert (ends - starts == min(tile, length)).all()
        assert (ends[:-1] - starts[1:] >= tile * OVERLAP - 1e-9).all()
    assert len(windows) == len(set(windows[:, 0])) * len(set(windows[:, 1]))


def test_no_more_tiles_than_the_overlap_needs():
    assert tile_windows((1152, 500), 640) == [(0, 0, 640, 500), (512, 0, 1152, 500)]


def test_a_tile_count_given_as_a_side_is_refused():
    with pytest.raises(ConfigError, match="such as 640"):
        tile_windows((1000, 1000), 4)


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.integers(330, 1100), st.integers(200, 900), st.booleans())
def test_objects_of_any_size_come_back_whole_and_once(seed, width, height, sees_frame):
    rng = np.random.default_rng(seed)
    truth = np.empty((0, 4))
    for _ in range(40):
        sides = np.minimum(np.exp(rng.uniform(np.log(16), np.log(700), 2)), [width, height])
        corner = rng.uniform(0, 1, 2) * ([width, height] - sides)
        box = np.r_[corner, corner + sides]
        if not ((box[:2] < truth[:, 2:]) & (truth[:, :2] < box[2:])).all(axis=1).any():
            truth = np.vstack([truth, box])
    classes = rng.integers(0, 2, len(truth))
    run = oracle(truth, classes, rng, noise=1, sees_frame=sees_frame, size=(width, height))
    found = detect_tiled(run, coordinate_image(width, height), 320)
    assert_found_once_each(found, truth, classes, tolerance=1.01)
    assert found.size == (width, height)
    assert (np.diff(found.scores) <= 0).all()


@given(st.integers(0, 10**6), st.sampled_from([24, 50, 90]))
def test_neighbours_in_a_crowd_stay_apart(seed, side):
    # A queue across every seam, each overlapping the next with an IoU of 0.54.
    rng = np.random.default_rng(seed)
    lefts = np.arange(rng.uniform(0, side), 800 - side, side * 0.3)
    top = rng.uniform(150, 330)
    truth = np.array([[left, top, left + side, top + side] for left in lefts])
    classes = np.zeros(len(truth), dtype=int)
    found = detect_tiled(oracle(truth, classes, rng), coordinate_image(800, 560), 320)
    assert_found_once_each(found, truth, classes, tolerance=0.01)


@given(st.integers(0, 10**6))
def test_weak_candidates_neither_move_nor_hide_real_objects(seed):
    rng = np.random.default_rng(seed)
    truth = np.array([[200.0, 30, 400, 150], [290, 270, 340, 330], [450, 230, 700, 500]])
    classes = np.array([0, 1, 0])
    run = oracle(truth, classes, rng, junk=200, sees_frame=False, size=(800, 560))
    found = detect_tiled(run, coordinate_image(800, 560), 320)
    assert len(found) > 500
    assert_found_once_each(found[found.scores > 0.5], truth, classes, tolerance=0.01)


def test_two_classes_in_one_place_are_two_objects():
    truth, classes = np.array([[260.0, 50, 300, 90]] * 2), np.array([0, 1])
    run = oracle(truth, classes, np.random.default_rng(0))
    found = detect_tiled(run, coordinate_image(560, 200), 320)
    assert sorted(found.labels) == ["a", "b"]


@pytest.mark.parametrize("size", [(100, 80), (900, 700)])
def test_an_empty_scene_has_no_detections(size):
    run = oracle(np.empty((0, 4)), np.empty(0, dtype=int), np.random.default_rng(0))
    found = detect_tiled(run, coordinate_image(*size), 320)
    assert (found.boxes.shape, found.size) == ((0, 4), size)
