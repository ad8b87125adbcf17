"""Counts are those that the sets' authors give, less their boxes without area."""

import numpy as np
import pytest
from pycocotools.coco import COCO

from multibox.data.source import open_dataset
from tests.data.builders import assert_same_objects


@pytest.mark.parametrize(
    ("name", "format", "classes", "splits", "dropped"),
    [
        ("bccd", "voc", 3, {"train": (205, 2804), "val": (87, 1137), "test": (72, 945)}, 2),
        ("aquarium", "yolo", 7, {"train": (448, 3324), "val": (127, 909), "test": (63, 582)}, 2),
        ("football", "yolo", 4, {"train": (119, 2703), "val": (49, 1107)}, 0),
        ("raccoon", "voc", 1, {"train": (200, 217)}, 0),
        ("raccoon/data", "csv", 1, {"train": (160, 173), "test": (40, 44)}, 0),
        ("coco_tiny", "coco", 80, {"val": (50, 382)}, 0),
        ("voc100", "voc", 20, {"train": (100, 273)}, 0),
    ],
)
def test_each_set_loads_unedited(real_data, name, format, classes, splits, dropped):
    dataset = open_dataset(real_data / name)
    assert (dataset.format, len(dataset.classes)) == (format, classes)
    assert {k: (len(v), sum(len(s.boxes) for s in v)) for k, v in dataset.splits.items()} == splits
    assert sum("dropped" in problem.message for problem in dataset.problems) == dropped


def test_voc100s_five_formats_agree_and_each_is_offered(real_data):
    first = open_dataset(real_data / "voc100")
    others = [open_dataset(problem.file) for problem in first.problems]
    assert [other.format for other in others] == ["coco", "yolo", "cvat", "csv"]
    for other in others:
        assert_same_objects(first, other, within=1)


def test_raccoons_xml_and_csv_agree_and_its_copies_stay_together(real_data):
    xml = open_dataset(real_data / "raccoon")
    assert_same_objects(xml, open_dataset(real_data / "raccoon/data/raccoon_labels.csv"), within=0)
    train, val = xml.with_validation().splits.values()
    files = [{sample.image.location.read_bytes() for sample in split} for split in (train, val)]
    assert not files[0] & files[1] and len(files[0] | files[1]) == 196


def test_coco_tiny_equals_what_pycocotools_reads(real_data):
    api = COCO(real_data / "coco_tiny/annotations/instances_val2017.json")
    dataset = open_dataset(real_data / "coco_tiny")
    for sample in dataset.splits["val"]:
        annotations = api.imgToAnns[sample.image.id]
        boxes = np.reshape([a["bbox"] for a in annotations], (-1, 4))
        boxes[:, 2:] += boxes[:, :2]
        np.testing.assert_allclose(sample.boxes, boxes, atol=0.01)
        assert [dataset.class_ids[n] for n in sample.labels] == [
            a["category_id"] for a in annotations
        ]
        assert sample.crowd.tolist() == [a["iscrowd"] for a in annotations]
