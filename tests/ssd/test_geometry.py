"""Boxes, priors and box coding."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision import ops

from multibox.errors import ConfigError
from multibox.ssd import boxes as geometry
from multibox.ssd.coding import decode, encode
from multibox.ssd.priors import Priors, make_priors
from multibox.ssd.settings import BoxCoding, PriorLevel

corner, side = st.floats(-0.5, 1), st.floats(0.05, 1)
box = st.builds(lambda x, y, w, h: [x, y, x + w, y + h], corner, corner, side, side)
five_boxes = st.lists(box, min_size=5, max_size=5).map(torch.tensor)
KINDS = ["center_size", "corner", "corner_size"]


def as_priors(boxes):
    return Priors(boxes, torch.tensor([0.1, 0.1, 0.2, 0.2]).expand_as(boxes))


@given(five_boxes, five_boxes)
def test_box_maths_equals_torchvision(first, second):
    assert_close(geometry.area(first), ops.box_area(first))
    assert_close(geometry.pairwise_iou(first, second[:3]), ops.box_iou(first, second[:3]))
    assert_close(
        geometry.generalized_iou(first, second), ops.generalized_box_iou(first, second).diagonal()
    )
    assert_close(geometry.to_center_size(first), ops.box_convert(first, "xyxy", "cxcywh"))
    assert_close(geometry.to_corners(geometry.to_center_size(first)), first)


def test_empty_and_inverted_boxes_overlap_nothing():
    odd = torch.tensor([[0.5, 0.5, 0.5, 0.5], [0.8, 0.8, 0.2, 0.2], [0.8, 0.2, 0.2, 0.8]])
    assert not geometry.area(odd).any()
    assert not geometry.pairwise_iou(odd, torch.cat([odd, torch.tensor([[0.0, 0, 1, 1]])])).any()
    assert geometry.pairwise_iou(odd[:0], odd).shape == (0, 3)


@given(five_boxes, five_boxes, st.sampled_from(KINDS), st.booleans())
def test_decoding_inverts_encoding(boxes, anchors, kind, variance_in_target):
    coding, priors = BoxCoding(kind=kind, variance_in_target=variance_in_target), as_priors(anchors)
    assert_close(decode(encode(boxes, priors, coding), priors, coding), boxes)


@pytest.mark.parametrize(
    ("kind", "plain"),
    [
        ("center_size", [0.2 / 0.2, 0.0, math.log(2), math.log(0.5)]),
        ("corner", [0.1, 0.1, 0.3, -0.1]),
        ("corner_size", [0.1 / 0.2, 0.1 / 0.4, 0.3 / 0.2, -0.1 / 0.4]),
    ],
)
def test_offsets_worked_by_hand(kind, plain):
    priors = as_priors(torch.tensor([[0.2, 0.2, 0.4, 0.6]]))
    boxes, plain = torch.tensor([[0.3, 0.3, 0.7, 0.5]]), torch.tensor([plain])
    assert_close(encode(boxes, priors, BoxCoding(kind=kind, variance_in_target=True)), plain)
    assert_close(encode(boxes, priors, BoxCoding(kind=kind)), plain * torch.tensor([10, 10, 5, 5]))


def test_extreme_values_stay_finite():
    priors = as_priors(torch.tensor([[0.2, 0.2, 0.4, 0.6]]))
    assert decode(torch.full((1, 4), 6e4).half(), priors, BoxCoding()).isfinite().all()
    assert encode(torch.zeros(1, 4), priors, BoxCoding()).isfinite().all()


def loop_priors(level, columns, rows, width, height):
    width, height = level.image_size or (width, height)
    step_x, step_y = level.step or (width / columns, height / rows)
    ratios = [1]
    for ratio in level.aspect_ratios:
        if not any(abs(ratio - listed) < 1e-6 for listed in ratios):
            ratios.append(ratio)
            if level.flip:
                ratios.append(1 / ratio)
    for row in range(rows):
        for column in range(columns):
            for index, size in enumerate(level.min_sizes):
                sides = [size, *(math.sqrt(size * big) for big in level.max_sizes[index:][:1])]
                shapes = [(each, each) for each in sides]
                shapes += [(size * math.sqrt(r), size / math.sqrt(r)) for r in ratios[1:]]
                for w, h in shapes:
                    x = (column + level.offset) * step_x / width
                    y = (row + level.offset) * step_y / height
                    w, h = w / width, h / height
                    if level.clip in ("size", "center_size"):
                        w, h = min(w, 1), min(h, 1)
                    if level.clip == "center_size":
                        x, y = min(x, 1), min(y, 1)
                    corners = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
                    yield [min(max(c, 0), 1) if level.clip == "corners" else c for c in corners]


levels = st.builds(
    PriorLevel,
    min_sizes=st.just((20.0, 70.0)),
    max_sizes=st.sampled_from([(), (45.0, 130.0)]),
    aspect_ratios=st.lists(st.sampled_from([1.0, 2.0, 0.5, 3.0]), max_size=4).map(tuple),
    flip=st.booleans(),
    clip=st.sampled_from(["none", "corners", "size", "center_size"]),
    variance=st.sampled_from([(0.1, 0.1, 0.2, 0.2), (1.0, 2.0, 3.0, 4.0)]),
    step=st.sampled_from([None, (16.0, 40.0)]),
    offset=st.sampled_from([0.5, 0.0]),
    image_size=st.sampled_from([None, (200, 150)]),
)


@given(st.lists(st.tuples(levels, st.integers(1, 4), st.integers(1, 4)), min_size=1, max_size=3))
def test_priors_equal_the_loop(maps):
    priors = make_priors([level for level, *_ in maps], [size for _, *size in maps], (96, 64))
    expected = [(box, each[0].variance) for each in maps for box in loop_priors(*each, 96, 64)]
    assert_close(priors.boxes, torch.tensor([box for box, _ in expected], dtype=torch.float32))
    assert_close(priors.variances, torch.tensor([variance for _, variance in expected]))


@pytest.mark.parametrize(
    "fields",
    [
        {"min_sizes": ()},
        {"min_sizes": (0,)},
        {"min_sizes": (30,), "max_sizes": (30,)},
        {"min_sizes": (30, 40), "max_sizes": (60,)},
        {"min_sizes": (30,), "aspect_ratios": (-2,)},
    ],
)
def test_impossible_priors_are_refused(fields):
    with pytest.raises(ConfigError):
        PriorLevel(**fields)
