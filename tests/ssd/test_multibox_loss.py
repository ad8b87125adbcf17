"""Batched matching, mining and loss against loops that follow Caffe's description step by step."""

import math
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from multibox.ssd import matching
from multibox.ssd.coding import decode
from multibox.ssd.loss import multibox_loss
from multibox.ssd.matching import match
from multibox.ssd.mining import hardest
from multibox.ssd.priors import Priors, make_priors
from multibox.ssd.settings import BoxCoding, Matching, Mining, MultiBoxLoss, PriorLevel
from multibox.ssd.targets import Targets

CLASSES = 3
VARIANCE = (0.1, 0.1, 0.2, 0.2)


def loop_area(box):
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def loop_shared(a, b):
    return loop_area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def loop_iou(a, b):
    shared = loop_shared(a, b)
    return shared / (loop_area(a) + loop_area(b) - shared) if shared else 0


def loop_match(candidates, objects, rules):
    """Returns {prior: object}, each prior's best IoU, and the priors that cross the boundary."""
    outside = {
        p
        for p, box in enumerate(candidates)
        if rules.ignore_cross_boundary and (min(box) < 0 or max(box) > 1)
    }
    pairs = [
        (overlap, p, g)
        for p, candidate in enumerate(candidates)
        for g, box in objects.items()
        if p not in outside and (overlap := loop_iou(candidate, box)) > 1e-6
    ]
    pairs.sort(key=lambda pair: (-pair[0], pair[1], pair[2]))
    matched, best = {}, [0] * len(candidates)
    for overlap, p, g in pairs:
        best[p] = max(best[p], overlap)
        if p not in matched and g not in matched.values():
            matched[p] = g
    for overlap, p, g in pairs:
        if rules.kind == "per_prediction" and overlap >= rules.iou_threshold:
            matched.setdefault(p, g)
    return matched, best, outside


def loop_offsets(box, prior, kind):
    width, height = prior[2] - prior[0], prior[3] - prior[1]
    moved = [b - p for b, p in zip(box, prior, strict=True)]
    if kind == "corner":
        return moved
    if kind == "corner_size":
        return [moved[0] / width, moved[1] / height, moved[2] / width, moved[3] / height]
    return [
        (moved[0] + moved[2]) / 2 / width,
        (moved[1] + moved[3]) / 2 / height,
        math.log((box[2] - box[0]) / width),
        math.log((box[3] - box[1]) / height),
    ]


def loop_location(predicted, box, prior, kind, coding):
    total = 0
    for x, u, v in zip(predicted, loop_offsets(box, prior, coding.kind), VARIANCE, strict=True):
        error = abs((x / v if coding.variance_in_target else x) - u / v)
        total += error**2 / 2 if kind == "l2" or error < 1 else error - 0.5
    return total


def loop_confidence(logits, column, activation):
    if activation == "softmax":
        return math.log(sum(map(math.exp, logits))) - logits[column]
    return sum(math.log1p(math.exp(-x if c == column else x)) for c, x in enumerate(logits))


def loop_mine(location, confidence, matched, best, outside, crowded, has_objects, rules):
    free = [p for p in range(len(best)) if p not in matched and p not in crowded]
    if rules.kind == "none":
        return list(matched), free
    if rules.kind == "max_negative":
        eligible = [p for p in free if p not in outside and best[p] < rules.negative_iou]
        count = max(int(len(matched) * rules.negative_ratio), rules.min_negatives)
        return list(matched), sorted(eligible, key=lambda p: -confidence[p])[:count]
    ranked = sorted([*free, *matched], key=lambda p: -(confidence[p] + location.get(p, 0)))
    taken = ranked[: rules.sample_size if has_objects else rules.min_negatives]
    return [p for p in taken if p in matched], [p for p in taken if p in set(free) - outside]


def rows_of(targets, image, mask):
    # NumPy's float32 scalars round as the tensors do, so a tie here is a tie there.
    return {g: box for g, box in enumerate(targets.boxes[image].numpy()) if mask[image, g]}


def loop_loss(offsets, logits, priors, targets, rules, coding, activation, has_background):
    location_sum = confidence_sum = positives = 0
    used = torch.zeros(logits.shape[:2], dtype=torch.bool)
    for image in range(len(offsets)):
        objects = rows_of(targets, image, targets.valid)
        by_prior = rules.matching.against == "priors"
        candidates = (priors.boxes if by_prior else decode(offsets[image], priors, coding)).numpy()
        matched, best, outside = loop_match(candidates, objects, rules.matching)
        crowded = {
            p
            for p, box in enumerate(candidates)
            for region in rows_of(targets, image, targets.ignored).values()
            if 0 < loop_shared(box, region) >= loop_area(box) / 2
        }
        location = {
            p: loop_location(
                offsets[image, p].tolist(),
                objects[g].tolist(),
                priors.boxes[p].tolist(),
                rules.location,
                coding,
            )
            for p, g in matched.items()
        }
        columns = {p: int(targets.labels[image, g]) + has_background for p, g in matched.items()}
        confidence = [
            loop_confidence(row, columns.get(p, 0 if has_background else None), activation)
            for p, row in enumerate(logits[image].tolist())
        ]
        kept, negatives = loop_mine(
            location, confidence, matched, best, outside, crowded, bool(objects), rules.mining
        )
        location_sum += rules.location_weight * sum(location[p] for p in kept)
        confidence_sum += rules.confidence_weight * sum(confidence[p] for p in kept + negatives)
        positives += len(kept)
        used[image, kept + negatives] = True
    divisors = {"valid": positives, "full": used.numel(), "batch_size": len(used), "none": 1}
    return location_sum, confidence_sum, max(1, divisors[rules.normalization]), used


def grid_boxes(random, *shape, cells):
    """Boxes on a coarse grid, where equal IoUs, repeats and shared best priors are the rule."""
    low = random.integers(-1, cells, (*shape, 2))
    high = low + random.integers(1, cells // 2 + 2, (*shape, 2))
    return torch.tensor(np.concatenate([low, high], axis=-1) / cells, dtype=torch.float32)


@st.composite
def scenes(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    cells, batch = draw(st.sampled_from([2, 4, 8])), draw(st.integers(1, 3))
    count, prior_count = draw(st.integers(1, 12)), draw(st.integers(1, 30))
    share = random.choice([0, 0.6, 1], (batch, 1))
    valid = torch.tensor(random.random((batch, count)) < share)
    targets = Targets(
        boxes=grid_boxes(random, batch, count, cells=cells),
        labels=torch.tensor(random.integers(0, CLASSES, (batch, count))),
        valid=valid,
        ignored=~valid & torch.tensor(random.random((batch, count)) < 0.15),
    )
    boxes = grid_boxes(random, prior_count, cells=cells)
    return random, Priors(boxes, torch.tensor(VARIANCE).expand_as(boxes)), targets


matchings = st.builds(
    Matching,
    kind=st.sampled_from(["per_prediction", "bipartite"]),
    iou_threshold=st.sampled_from([0.5, 0.25, 0.0, 1.0]),
    against=st.sampled_from(["priors", "predictions"]),
    ignore_cross_boundary=st.booleans(),
)
losses = st.builds(
    MultiBoxLoss,
    matching=matchings,
    mining=st.builds(
        Mining,
        kind=st.sampled_from(["max_negative", "hard_example", "none"]),
        negative_ratio=st.sampled_from([3.0, 0.5, 1.5]),
        negative_iou=st.sampled_from([0.5, 0.25]),
        min_negatives=st.sampled_from([0, 4]),
        sample_size=st.sampled_from([5, 64]),
    ),
    location=st.sampled_from(["smooth_l1", "l2"]),
    location_weight=st.sampled_from([1.0, 0.25]),
    confidence_weight=st.sampled_from([1.0, 2.0]),
    normalization=st.sampled_from(["valid", "full", "batch_size", "none"]),
)
codings = st.builds(
    BoxCoding,
    kind=st.sampled_from(["center_size", "corner", "corner_size"]),
    variance_in_target=st.booleans(),
)
scorings = st.sampled_from([("softmax", True), ("sigmoid", True), ("sigmoid", False)])


def pairs_of(matches, image):
    return {
        p: int(matches.objects[image, p]) for p in matches.positive[image].nonzero()[:, 0].tolist()
    }


def objects_at(*boxes, valid=True):
    flags = torch.full((1, len(boxes)), valid)
    return Targets(torch.tensor([boxes]), flags.long() * 0, flags, torch.zeros_like(flags))


def paper_loss(offsets, logits, priors, targets, rules):
    options = {"coding": BoxCoding(), "activation": "softmax", "has_background": True}
    return multibox_loss(offsets, logits, priors, targets, rules, **options)


@pytest.fixture
def priors():
    level = PriorLevel(min_sizes=(16,), max_sizes=(32,), aspect_ratios=(2,))
    return make_priors([level], [(4, 4)], (64, 64))


@settings(max_examples=200)
@given(scenes(), matchings, st.sampled_from([1, 2, 3, 128]), st.sampled_from([1, 100, 10**6]))
def test_matching_equals_the_loop_however_the_work_is_divided(scene, rules, shortlist, at_once):
    _, priors, targets = scene
    with mock.patch.multiple(matching, SHORTLIST=shortlist, PAIRS_AT_ONCE_CPU=at_once):
        found = match(priors.boxes, targets, rules)
    for image in range(len(targets.boxes)):
        objects = rows_of(targets, image, targets.valid)
        matched, best, outside = loop_match(priors.boxes.numpy(), objects, rules)
        assert pairs_of(found, image) == matched
        assert found.best_iou[image].tolist() == best
        assert set(found.outside[image].nonzero()[:, 0].tolist()) == outside


@settings(max_examples=200)
@given(scenes(), losses, codings, scorings)
def test_loss_equals_the_loop(scene, rules, coding, scoring):
    (random, priors, targets), (activation, has_background) = scene, scoring
    shape = (len(targets.boxes), len(priors.boxes))
    offsets = torch.tensor(random.normal(0, 0.5, (*shape, 4)), dtype=torch.float32)
    logits = torch.tensor(random.normal(0, 2, (*shape, CLASSES + has_background))).float()
    location, confidence, divisor, used = loop_loss(
        offsets, logits, priors, targets, rules, coding, activation, has_background
    )
    sums = multibox_loss(
        offsets.requires_grad_(),
        logits.requires_grad_(),
        priors,
        targets,
        rules,
        coding=coding,
        activation=activation,
        has_background=has_background,
    )
    assert sums.location.item() == pytest.approx(location, rel=1e-4)
    assert sums.confidence.item() == pytest.approx(confidence, rel=1e-4)
    assert sums.total.item() == pytest.approx((location + confidence) / divisor, rel=1e-4)
    sums.total.backward()
    assert offsets.grad.isfinite().all()
    assert torch.equal(logits.grad.any(dim=2), used)


def test_an_object_whose_best_prior_is_taken_gets_its_next_best():
    candidates = torch.tensor([[0, 0, 0.5, 0.5], [0.25, 0, 1, 1]])
    targets = objects_at([0, 0, 0.5, 0.4], [0, 0, 0.5, 0.5])
    assert pairs_of(match(candidates, targets, Matching()), 0) == {0: 1, 1: 0}


@pytest.mark.parametrize("count", [5, 128, 300])
def test_identical_objects_need_every_round_and_get_a_prior_each(count):
    box = [0.25, 0.25, 0.75, 0.75]
    found = match(torch.tensor([box] * 310), objects_at(*[box] * count), Matching(kind="bipartite"))
    assert pairs_of(found, 0) == {index: index for index in range(count)}


def test_thousands_of_objects_never_make_a_tensor_of_all_pairs():
    count, prior_count = 1500, 3000
    corners = torch.rand(prior_count, 2, generator=torch.Generator().manual_seed(0))
    boxes = torch.cat([corners, corners + 0.01], dim=1)
    sizes = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            sizes.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    with Watch():
        found = match(boxes, objects_at(*boxes[:count].tolist()), Matching(kind="bipartite"))
    assert pairs_of(found, 0) == {index: index for index in range(count)}
    assert max(sizes) < count * prior_count / 10


def test_equal_losses_are_mined_in_the_order_of_the_priors():
    eligible = torch.tensor([[False, True, True, True], [True, False, False, False]])
    chosen = hardest(torch.ones(2, 4), eligible, torch.tensor([2, 3]))
    assert chosen.tolist() == [[False, True, True, False], [True, False, False, False]]


@pytest.mark.parametrize("kind", ["max_negative", "hard_example"])
@pytest.mark.parametrize("floor", [0, 16])
def test_an_empty_image_teaches_background_through_the_floor(priors, kind, floor):
    rules = MultiBoxLoss(mining=Mining(kind=kind, min_negatives=floor))
    nothing = objects_at([0.0, 0, 0, 0], valid=False)
    sums = paper_loss(torch.zeros(1, 64, 4), torch.zeros(1, 64, 4), priors, nothing, rules)
    assert sums.total.item() == pytest.approx(floor * math.log(4))


def test_priors_inside_a_crowd_are_not_negatives(priors):
    crowd = objects_at([-1.0, -1, 2, 2], valid=False)._replace(ignored=torch.tensor([[True]]))
    sums = paper_loss(torch.zeros(1, 64, 4), torch.zeros(1, 64, 4), priors, crowd, MultiBoxLoss())
    assert sums.total == 0


@pytest.mark.parametrize("normalization", ["valid", "full", "batch_size", "none"])
def test_sums_of_two_halves_make_the_loss_of_the_whole(priors, normalization):
    offsets, logits = torch.randn(2, 2, 64, 4, generator=torch.Generator().manual_seed(0))
    images = [objects_at([0.1, 0.1, 0.4, 0.4]), objects_at([0.3, 0.5, 0.9, 0.8])]
    rules = MultiBoxLoss(normalization=normalization)
    both = Targets(*map(torch.cat, zip(*images, strict=True)))
    whole = paper_loss(offsets, logits, priors, both, rules)
    halves = [paper_loss(offsets[[b]], logits[[b]], priors, images[b], rules) for b in (0, 1)]
    torch.testing.assert_close([a + b for a, b in zip(*halves, strict=True)], list(whole))


def test_the_loss_is_float32_under_autocast(priors):
    outputs = torch.randn(2, 1, 64, 4, generator=torch.Generator().manual_seed(0)).bfloat16()
    targets = objects_at([0.1, 0.1, 0.4, 0.4])
    with torch.autocast("cpu", torch.bfloat16):
        reduced = paper_loss(*outputs, priors, targets, MultiBoxLoss())
    exact = paper_loss(*outputs.float(), priors, targets, MultiBoxLoss())
    torch.testing.assert_close(reduced.total, exact.total, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["max_negative", "hard_example", "none"])
def test_no_value_is_read_off_the_cpu(priors, kind):
    """Meta tensors have no values, so anything that a CUDA graph could not capture raises."""
    targets = Targets(*(each.to("meta") for each in objects_at(*[[0.1, 0.1, 0.4, 0.4]] * 3)))
    outputs = torch.empty(2, 1, 64, 4, device="meta", requires_grad=True)
    rules = replace(
        MultiBoxLoss(mining=Mining(kind=kind)), matching=Matching(against="predictions")
    )
    with mock.patch.object(matching, "SHORTLIST", 2):
        paper_loss(*outputs, priors.to("meta"), targets, rules).total.backward()
    assert outputs.grad.shape == outputs.shape
