"""Batched sampling against the original's loop, fed the same random numbers."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from multibox.augment.dice import Dice, dice_per_image
from multibox.augment.settings import Augmentation, CropSampler, Expansion
from multibox.augment.windows import crop_targets, draw_windows, sample_crops
from multibox.ssd.targets import Targets
from multibox.training.defaults import PAPER_AUGMENTATION


def area(box):
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def measure(kind, crop, box):
    shared = area([*map(max, crop[:2], box[:2]), *map(min, crop[2:], box[2:])])
    whole = {
        "iou": area(crop) + area(box) - shared,
        "crop_coverage": area(crop),
        "object_coverage": area(box),
    }
    return shared / whole[kind]


def loop_sample(boxes, samplers, numbers):
    accepted, trial_number = [], 0
    for sampler in samplers:
        trials, found = sampler.max_trials, 0
        own, numbers = numbers[: 4 * trials], numbers[4 * trials :]
        for trial in range(trials):
            if found == sampler.max_samples:
                break
            (least, most), (narrowest, widest) = sampler.scale, sampler.aspect_ratio
            scale = least + (most - least) * own[trial]
            aspect = narrowest + (widest - narrowest) * own[trials + trial]
            aspect = min(max(aspect, scale**2), 1 / scale**2)
            width, height = scale * math.sqrt(aspect), scale / math.sqrt(aspect)
            x, y = own[2 * trials + 2 * trial :][:2]
            x, y = x * (1 - width), y * (1 - height)
            crop = [x, y, x + width, y + height]
            low, high = sampler.bounds
            if sampler.measure is None or any(
                low <= measure(sampler.measure, crop, box) <= high for box in boxes
            ):
                found += 1
                accepted.append((trial_number + trial, crop))
        trial_number += trials
    return max(accepted, key=lambda each: numbers[each[0]])[1] if accepted else [0, 0, 1, 1]


SAMPLER = st.builds(
    CropSampler,
    scale=st.sampled_from([(0.3, 1.0), (0.1, 0.4), (1.0, 1.0)]),
    aspect_ratio=st.sampled_from([(0.5, 2.0), (1.0, 1.0), (0.2, 5.0)]),
    measure=st.sampled_from([None, "iou", "crop_coverage", "object_coverage"]),
    bounds=st.sampled_from([(0.1, 1.1), (0.7, 1.1), (0.0, 1.1), (0.0, 0.2)]),
    max_trials=st.integers(1, 20),
    max_samples=st.sampled_from([1, 3, None]),
)


@given(st.lists(SAMPLER, min_size=1, max_size=4), st.integers(0, 2**31))
def test_sampling_equals_the_loop(samplers, seed):
    torch.manual_seed(seed)
    corners = torch.rand(5, 4, 2, 2, dtype=torch.float64).sort(dim=2).values.flatten(2)
    present = torch.arange(4) < torch.arange(5)[:, None]  # from no object to four
    count = dice_per_image(Augmentation(samplers=tuple(samplers)))
    numbers = torch.rand(5, count, dtype=torch.float64)

    crops = sample_crops(corners, present, tuple(samplers), Dice(numbers))

    for crop, boxes, kept, own in zip(crops, corners, present, numbers, strict=True):
        expected = loop_sample(boxes[kept].tolist(), samplers, own.tolist())
        assert crop.tolist() == pytest.approx(expected)


def objects(*boxes, images=1):
    boxes = torch.tensor(boxes).expand(images, -1, 4)
    valid = torch.ones(boxes.shape[:2], dtype=torch.bool)
    return Targets(boxes, valid.long(), valid, ~valid)


def test_expansion_is_a_square_canvas_around_the_image_half_the_time():
    torch.manual_seed(0)
    settings = Augmentation(expansion=Expansion(probability=0.5, max_ratio=4))
    targets = objects([0.2, 0.2, 0.6, 0.6], images=4000)
    windows = draw_windows(targets, settings, Dice(torch.rand(4000, dice_per_image(settings))))
    width, height = (windows[:, 2:] - windows[:, :2]).T

    assert torch.allclose(width, height, atol=1e-5)
    assert (windows[:, :2] <= 0).all()
    assert (windows[:, 2:] >= 1 - 1e-6).all()
    assert (width > 1.0001).float().mean() == pytest.approx(0.5, abs=0.03)
    assert width[width > 1.0001].mean() == pytest.approx(2.5, abs=0.06)


def test_the_papers_samplers_leave_an_empty_image_whole():
    settings = Augmentation(samplers=PAPER_AUGMENTATION.samplers)
    targets = objects([0.2, 0.2, 0.6, 0.6], images=50)
    targets = targets._replace(valid=targets.ignored)
    windows = draw_windows(targets, settings, Dice(torch.rand(50, dice_per_image(settings))))
    assert windows.tolist() == [[0, 0, 1, 1]] * 50


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (Augmentation(emit="center"), [True, True, False, False]),
        (Augmentation(emit="min_overlap"), [True, True, True, False]),
        (Augmentation(emit="min_overlap", emit_overlap=0.5), [True, False, False, False]),
    ],
)
def test_emission(settings, expected):
    inside, centred_on_edge = [0.125, 0, 0.25, 1], [0.25, 0, 0.75, 1]
    mostly_outside, outside = [0.375, 0, 1, 1], [0.5, 0, 1, 1]
    targets = objects(inside, centred_on_edge, mostly_outside, outside)
    shown = crop_targets(targets, torch.tensor([[0, 0, 0.5, 1]]), settings)
    assert shown.valid[0].tolist() == expected
    assert shown.boxes[0, :2].tolist() == [[0.25, 0, 0.5, 1], [0.5, 0, 1, 1]]
