import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from multibox.ssd.nms import class_scores, detect, detect_fixed, nms
from multibox.ssd.priors import Priors
from multibox.ssd.settings import BoxCoding, Suppression
from tests.ssd.plain_nms import Scene, greedy, plain_detect, scenes

CORNER = BoxCoding(kind="corner")


def run(scene, route=detect, **options):
    """Zero corner offsets make the priors themselves the boxes."""
    priors = Priors(scene.boxes, torch.ones_like(scene.boxes))
    offsets = torch.zeros(len(scene.logits), *scene.boxes.shape)
    shared = {"coding": CORNER, "suppression": scene.suppression}
    if route is detect:
        return detect(offsets, scene.logits, priors, **shared, **scene.scoring)
    scores = class_scores(scene.logits, **scene.scoring)
    threshold = torch.tensor(scene.suppression.score_threshold)
    return detect_fixed(offsets, scores, priors, **shared, threshold=threshold, **options)


@given(scenes())
def test_detect_equals_the_plain_loop(scene):
    for found, expected in zip(run(scene), plain_detect(scene), strict=True):
        assert torch.equal(found, expected)


@given(scenes(), st.sampled_from([2, 8, 1024]), st.sampled_from([1, 2, 12]))
def test_fixed_shapes_are_exact_whenever_they_say_so(scene, candidates, rounds):
    *outputs, is_exact = run(scene, detect_fixed, candidates=candidates, rounds=rounds)
    for found, expected in zip(outputs, plain_detect(scene), strict=True):
        assert torch.equal(found[is_exact], expected[is_exact])
    if (candidates, rounds) == (1024, 12):
        assert is_exact.all()


@given(scenes(), st.booleans())
def test_plain_nms_equals_the_plain_loop(scene, by_class):
    scores = scene.logits[0, :, 0]
    labels = torch.arange(len(scores)) % (3 if by_class else 1)
    order = sorted(range(len(scores)), key=lambda index: -scores[index])
    groups = [[index for index in order if labels[index] == label] for label in range(3)]
    survivors = {index for group in groups for index in greedy(scene.boxes.tolist(), group, 0.5)}
    kept = nms(scene.boxes * 4096, scores, 0.5, labels if by_class else None)
    assert kept.tolist() == [index for index in order if index in survivors]


def test_nms_of_nothing():
    assert nms(torch.zeros(0, 4), torch.zeros(0), 0.5, torch.zeros(0).long()).tolist() == []


@pytest.mark.parametrize("route", [detect, detect_fixed])
def test_a_weak_box_is_found_behind_many_duplicates(route):
    boxes = torch.tensor([[0, 0, 0.5, 0.5]] * 99 + [[0.5, 0.5, 1, 1]])
    crowded = Scene(
        boxes=boxes,
        logits=torch.linspace(3, 1, 100).view(1, 100, 1),
        scoring={"activation": "sigmoid", "has_background": False},
        suppression=Suppression(keep_top_k=2),
    )
    assert torch.equal(run(crowded, route)[0][0], boxes[[0, 99]])
