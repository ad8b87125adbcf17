"""Caffe's DetectionOutput as plain loops, and small scenes full of ties to try it on."""

from dataclasses import dataclass

import torch
from hypothesis import strategies as st

from multibox.ssd.settings import Suppression


@dataclass(frozen=True)
class Scene:
    boxes: torch.Tensor
    logits: torch.Tensor
    scoring: dict
    suppression: Suppression


@st.composite
def scenes(draw):
    """Corners on a coarse grid and few distinct logits, so that scores and overlaps tie."""
    generator = torch.Generator().manual_seed(draw(st.integers(0, 10**6)))
    priors, classes = draw(st.integers(1, 40)), draw(st.integers(1, 4))
    low = torch.randint(-1, 5, (priors, 2), generator=generator)
    boxes = torch.cat([low, low + torch.randint(0, 7, (priors, 2), generator=generator)], 1) / 8
    activation, has_background = draw(
        st.sampled_from([("softmax", True), ("sigmoid", True), ("sigmoid", False)])
    )
    # Softmax rows are drawn whole: sums in another order would round apart and break the ties.
    rows = torch.randint(-2, 3, (4, classes + has_background), generator=generator).float()
    rows += torch.rand(rows.shape, generator=generator) * (activation == "softmax")
    logits = rows[torch.randint(0, 4, (draw(st.integers(1, 3)), priors), generator=generator)]
    suppression = Suppression(
        score_threshold=draw(st.sampled_from([0.01, 0.0, 0.3, 0.5, 1.0])),
        top_k=draw(st.sampled_from([400, None, 1, 5])),
        iou_threshold=draw(st.sampled_from([0.25, 0.5, 0.0, 1.0])),
        keep_top_k=draw(st.sampled_from([200, None, 1, 3])),
        clip_first=draw(st.booleans()),
    )
    return Scene(
        boxes, logits, {"activation": activation, "has_background": has_background}, suppression
    )


def overlap(a, b):
    width, height = min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
    if width <= 0 or height <= 0:
        return 0.0
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return width * height / (areas - width * height)


def greedy(boxes, order, threshold):
    kept = []
    for index in order:
        if all(overlap(boxes[index], boxes[other]) <= threshold for other in kept):
            kept.append(index)
    return kept


def plain_detect(scene):
    rules, logits = scene.suppression, scene.logits
    scores = logits.softmax(-1) if scene.scoring["activation"] == "softmax" else logits.sigmoid()
    scores = scores[..., int(scene.scoring["has_background"]) :]
    boxes = (scene.boxes.clamp(0, 1) if rules.clip_first else scene.boxes).tolist()
    limit = min(rules.keep_top_k or 10**9, scores.shape[2] * min(rules.top_k or 10**9, len(boxes)))
    table = torch.zeros(len(scores), limit, 6)
    for image, by_prior in enumerate(scores):
        rows = []
        for label, column in enumerate(by_prior.T.tolist()):
            order = [index for index, score in enumerate(column) if score > rules.score_threshold]
            order = sorted(order, key=lambda index: -column[index])[: rules.top_k]
            for index in greedy(boxes, order, rules.iou_threshold):
                rows.append([*boxes[index], column[index], label])
        for place, row in enumerate(sorted(rows, key=lambda row: -row[4])[:limit]):
            table[image, place] = torch.tensor(row)
    return table[..., :4], table[..., 4], table[..., 5].long()
