"""Scores of samples and detections: parity on real data, and the joining of classes."""

import json
from dataclasses import astuple, replace

import numpy as np
import pytest

from benchmarks.speed.scoring_peers import pycocotools_on
from multibox.data.samples import Sample
from multibox.data.source import open_dataset
from multibox.evaluation.classes import join_classes
from multibox.evaluation.scoring import headline, score
from multibox.evaluation.table import format_table
from multibox.inference.detections import Detections

LEFT, RIGHT = (0, 0, 40, 40), (50, 50, 90, 90)


def sample(boxes, labels, difficult=False):
    flags = np.zeros(len(labels), bool)
    corners = np.float32(boxes).reshape(-1, 4)
    return Sample("a.jpg", (100, 100), corners, np.int64(labels), flags | difficult, flags)


def found(classes, *rows):
    """Rows are (name, box, score)."""
    return Detections(
        np.float32([row[1] for row in rows]).reshape(-1, 4),
        np.float32([row[2] for row in rows]),
        np.int64([classes.index(row[0]) for row in rows]),
        classes,
        (100, 100),
    )


def assert_equals_pycocotools(data, truth, results):
    """`data` goes through multibox's reader; pycocotools gets the COCO file as it was saved."""
    dataset = open_dataset(data)
    names = {category["id"]: category["name"] for category in truth["categories"]}
    ids = {image["file_name"]: image["id"] for image in truth["images"]}
    # pycocotools settles equal scores by image id, and multibox by the order of the samples.
    samples = sorted(
        (one for split in dataset.splits.values() for one in split), key=lambda one: ids[one.name]
    )
    reversed_names = tuple(names.values())[::-1]
    detections = [
        found(
            reversed_names,
            *(
                (names[row["category_id"]], np.reshape(row["bbox"], (2, 2)).cumsum(0), row["score"])
                for row in results
                if row["image_id"] == ids[one.name]
            ),
        )
        for one in samples
    ]
    ours, theirs = score(samples, detections, dataset.classes), pycocotools_on(truth, results)
    assert 0.1 < ours.ap < 0.9
    six = [ours.ap, ours.ap50, ours.ap75, ours.ap_small, ours.ap_medium, ours.ap_large]
    np.testing.assert_allclose(six, theirs.stats[:6], atol=1e-9)
    by_class = theirs.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    ap = [ours.classes[names[number]].ap for number in theirs.params.catIds]
    np.testing.assert_allclose(np.nan_to_num(ap, nan=-1), by_class, atol=1e-9)
    quick = headline(samples, detections, dataset.classes)
    assert astuple(quick) == (ours.ap, ours.ap50, ours.suggested_score)


@pytest.mark.parametrize("labels", ["coco/instances_default.json", "voc"])
def test_coco_ap_equals_pycocotools_on_voc100(real_data, labels):
    folder = real_data / "voc100"
    truth = json.loads((folder / "labels/coco/instances_default.json").read_text())
    saved = json.loads((folder / "detections/coco_dets.json").read_text())

    def renumbering(key, field):
        numbers = {entry[field]: entry["id"] for entry in truth[key]}
        return {entry["id"]: numbers[entry[field]] for entry in saved[key]}

    images, classes = renumbering("images", "file_name"), renumbering("categories", "name")
    results = [
        {
            "image_id": images[row["image_id"]],
            "category_id": classes[row["category_id"]],
            "bbox": row["bbox"],
            "score": row["score"],
        }
        for row in saved["annotations"]
    ]
    assert len(results) == 452
    assert_equals_pycocotools(folder / "labels" / labels, truth, results)


def test_coco_ap_equals_pycocotools_with_crowds(real_data):
    truth = json.loads((real_data / "coco_tiny/annotations/instances_val2017.json").read_text())
    assert any(row["iscrowd"] for row in truth["annotations"])
    chance, results = np.random.default_rng(0), []
    for row in truth["annotations"]:
        x, y, width, height = row["bbox"]
        # Small, confident boxes inside a crowd are what its rule is there for.
        scale, count = (0.3, 8) if row["iscrowd"] else (1, 2)
        for dx, dy, dw, dh in chance.normal(0, 0.08, (count, 4)):
            sides = [scale * width * (1 + dw), scale * height * (1 + dh)]
            results.append(
                {
                    "image_id": row["image_id"],
                    "category_id": row["category_id"],
                    "bbox": [x + dx * sides[0], y + dy * sides[1], *sides],
                    "score": round(chance.uniform(0.1, 1), 2),
                }
            )
    assert_equals_pycocotools(real_data / "coco_tiny", truth, results)


def test_classes_on_one_side_or_without_objects_enter_no_mean():
    model = ("car", "owl", "dog", "Potted Plant")
    data = ("pottedplant", "fox", "dog", "owl")
    detections = found(model, ("Potted Plant", LEFT, 0.9), ("car", RIGHT, 0.95))
    result = score([sample([LEFT, RIGHT, RIGHT], [0, 1, 2])], [detections], data)
    plain = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    aps = {name: row["ap"] for name, row in plain["classes"].items()}
    assert aps == {"car": None, "owl": None, "dog": 0, "Potted Plant": pytest.approx(1)}
    assert [plain[key] for key in ("ap", "voc07", "precision")] == pytest.approx([0.5, 0.5, 1])
    assert (plain["only_in_model"], plain["only_in_data"]) == (["car"], ["fox"])
    assert "'fox'" in result.notes[0] and "'car'" in result.notes[1]


def test_names_that_could_mean_two_classes_join_only_exactly():
    assert join_classes(["Cat", "cat", "Dog", "DOG"], ["cat", "dog"]) == {"cat": "cat"}


def test_difficult_objects_count_for_coco_and_not_for_voc():
    samples = [sample([LEFT], [0]), sample([LEFT], [0], difficult=True)]
    detections = [found(("a",), ("a", LEFT, 0.9)), found(("a",))]
    result = score(samples, detections, ("a",))
    assert (result.voc12, result.ap50) == pytest.approx((1, 51 / 101))
    assert headline(samples, detections, ("a",), metric="voc12", count_difficult=True).score == 0.5


def test_the_headline_follows_the_overlap_rules():
    # The IoU is 19/40 as drawn, and 20/41 with the pixel rule.
    scene = [sample([LEFT], [0])], [found(("a",), ("a", (0, 0, 40, 19), 0.9))], ("a",)
    assert headline(*scene, metric="voc07").score == 0
    assert headline(*scene, metric="voc07", iou_threshold=0.48).score == 1
    assert headline(*scene, metric="voc07", iou_threshold=0.48, pixel_rule=False).score == 0


def test_false_positives_are_counted_on_images_with_no_label_at_all():
    samples = [sample([LEFT], [0]), sample([], []), sample([], []), sample([LEFT], [1])]
    stray = found(("a",), ("a", LEFT, 0.9), ("a", RIGHT, 0.8), ("a", RIGHT, 0.02))
    detections = [found(("a",), ("a", LEFT, 0.6)), stray, found(("a",)), stray]
    result = score(samples, detections, ("a", "unknown"))
    assert (result.background_images, result.false_positives_per_background_image) == (2, 1)
    assert [(one.missed, one.false, len(one.found)) for one in result.worst] == [(0, 2, 2)] * 2

    nothing = score(samples[1:3], detections[1:3], (), default_score=0.85)
    assert nothing.to_dict()["ap"] is None
    assert "per background image: 0.50 (2 images, scores above 0.85)" in format_table(nothing)
    assert headline(samples[1:3], detections[1:3], ()).score == 0


def test_boxes_that_are_not_numbers_are_wrong():
    detections = found(("a",), ("a", (np.nan, 0, np.inf, 40), 0.9), ("a", LEFT, 0.8))
    result = score([sample([LEFT], [0])], [detections], ("a",))
    assert (result.ap, result.voc12) == pytest.approx((0.5, 0.5))


def test_cocos_cap_on_detections_is_pointed_out():
    boxes = [(10 * x, 0, 10 * x + 8, 8) for x in range(200)]
    detections = found(("a",), *(("a", box, 0.9) for box in boxes))
    result = score([sample(boxes, [0] * 200)], [detections], ("a",))
    assert (result.ap, result.voc12) == pytest.approx((51 / 101, 1))
    assert "200 objects of one class" in result.notes[0]


def test_the_table_lines_up_wide_letters_and_defuses_control_codes():
    names = ("红细胞", "\x1b[2J")
    result = score([sample([LEFT], [0])], [found(names, (names[0], LEFT, 0.9))], names)
    assert format_table(replace(result, split="val")).splitlines()[:9] == [
        "The val split: 1 image, 1 object",
        "",
        "                     COCO   COCO   COCO     VOC07      VOC12",
        "Class      Objects     AP   AP50   AP75  11-point  all-point  Precision  Recall",
        "-" * 79,
        "红细胞           1  100.0  100.0  100.0     100.0      100.0      100.0   100.0",
        r"'\x1b[2J'        0      -      -      -         -          -          -       -",
        "-" * 79,
        "All              1  100.0  100.0  100.0     100.0      100.0      100.0   100.0",
    ]
