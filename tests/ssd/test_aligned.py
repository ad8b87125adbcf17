"""The aligned loss against a plain loop over objects and priors."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou, generalized_box_iou

from multibox.ssd.aligned import aligned_loss
from multibox.ssd.coding import decode
from multibox.ssd.priors import make_priors
from multibox.ssd.settings import AlignedLoss, BoxCoding, PriorLevel
from multibox.ssd.targets import Targets

SIZE = (64, 48)
LEVELS = [PriorLevel(min_sizes=(30.0,)), PriorLevel(min_sizes=(50.0,))]
PRIORS = make_priors(LEVELS, [(8, 6), (4, 3)], SIZE)
CENTERS = ((PRIORS.boxes[:, :2] + PRIORS.boxes[:, 2:]) / 2).tolist()


def centred_in(box, settings):
    def holds(point, axis):
        half = max(box[axis + 2] - box[axis], settings.min_side / SIZE[axis]) / 2
        return abs(point[axis] - (box[axis] + box[axis + 2]) / 2) < half

    return [prior for prior, point in enumerate(CENTERS) if holds(point, 0) and holds(point, 1)]


def loop_loss(boxes, scores, truth, labels, valid, ignored, settings):
    overlaps, owner = box_iou(truth, boxes).tolist(), {}
    for row in valid.nonzero()[:, 0].tolist():
        merit = {
            prior: scores[prior][labels[row]] ** settings.score_power
            * overlaps[row][prior] ** settings.iou_power
            for prior in centred_in(truth[row].tolist(), settings)
        }
        for prior in sorted(merit, key=merit.get, reverse=True)[: settings.top_k]:
            if prior not in owner or overlaps[row][prior] >= overlaps[owner[prior]][prior]:
                owner[prior] = row
    skipped = {prior for box in truth[ignored].tolist() for prior in centred_in(box, settings)}

    generalized = generalized_box_iou(truth, boxes).tolist()
    location = confidence = total = 0
    for prior in range(len(boxes)):
        wanted = [0.0] * len(scores[prior])
        if prior in owner:
            quality = wanted[labels[owner[prior]]] = overlaps[owner[prior]][prior]
            location += quality * (1 - generalized[owner[prior]][prior])
            total += quality
        elif prior in skipped:
            continue
        for score, target in zip(scores[prior], wanted, strict=True):
            entropy = -target * math.log(score) - (1 - target) * math.log(1 - score)
            confidence += (score - target) ** 2 * entropy
    return [settings.box_weight * location, settings.class_weight * confidence, total]


@given(st.integers(0, 2**31), st.sampled_from([1, 3, 40]), st.sampled_from([1, 4, 10]))
def test_the_loss_equals_the_loop(seed, count, top_k):
    torch.manual_seed(seed)
    settings = AlignedLoss(top_k=top_k)
    offsets, logits = torch.randn(3, len(CENTERS), 4), torch.randn(3, len(CENTERS), 2)
    truth = torch.rand(3, count, 2, 2).sort(dim=2).values.flatten(2)
    truth[:, -1] = truth[:, 0]  # a tie for every prior
    role = torch.rand(3, count)
    role[0] = 0  # an image of padding only
    targets = Targets(truth, torch.randint(2, (3, count)), role > 0.3, (role > 0.2) & (role <= 0.3))

    sums = aligned_loss(
        offsets, logits, PRIORS, targets, settings, coding=BoxCoding(), input_size=SIZE
    )

    images = zip(
        decode(offsets, PRIORS, BoxCoding()), logits.sigmoid().tolist(), *targets, strict=True
    )
    expected = torch.tensor([loop_loss(*image, settings) for image in images]).sum(dim=0)
    assert [float(each) for each in sums] == pytest.approx(expected.tolist(), rel=1e-4, abs=1e-5)


def test_an_object_smaller_than_a_cell_is_still_learnt():
    offsets = torch.zeros(1, len(CENTERS), 4, requires_grad=True)
    speck, yes = torch.tensor([[[0.24, 0.32, 0.26, 0.35]]]), torch.tensor([[True]])
    targets = Targets(speck, torch.tensor([[0]]), yes, ~yes)
    logits = torch.zeros(1, len(CENTERS), 1)
    sums = aligned_loss(
        offsets, logits, PRIORS, targets, AlignedLoss(), coding=BoxCoding(), input_size=SIZE
    )
    sums.total.backward()
    assert offsets.grad.isfinite().all()
    assert offsets.grad[..., 2:].sum() > 0  # so a step shrinks the predicted boxes
