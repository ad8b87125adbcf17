import json

import pytest

from multibox.data.source import open_dataset
from multibox.errors import DatasetError
from tests.data.builders import BOX, coco, contents, members, picture, problem, save


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}2017.json", "images/{}2017"),
        ("{}/_annotations.coco.json", "{}"),
        ("annotations/instances_{}.json", "images/{}"),
        ("{}.json", "{}"),
        ("{}/labels.json", "{}/data"),
    ],
)
def test_layouts_whose_splits_repeat_file_names(tmp_path, labels, images):
    for split in ("train", "val"):
        folder = tmp_path / images.format(split)
        coco(tmp_path / labels.format(split), {"1.jpg": [1]}, pictures=folder)
    save(tmp_path / "annotations/captions_val2017.json", '{"images": [{"id": 1}]}')
    dataset = open_dataset(tmp_path)
    alone = open_dataset(tmp_path / labels.format("val"))
    for split, samples in (*dataset.splits.items(), ("val", alone.splits["val"])):
        assert samples[0].image.location.path == str(tmp_path / images.format(split) / "1.jpg")
    assert list(dataset.splits) == ["train", "val"] and not dataset.problems


def test_both_files_may_point_into_one_folder(tmp_path):
    coco(tmp_path / "train.json", {"a.jpg": [1]}, pictures=tmp_path / "train")
    coco(tmp_path / "val.json", {"b.jpg": [1]}, pictures=tmp_path / "train")
    assert members(open_dataset(tmp_path)) == {"train": ["a.jpg"], "val": ["b.jpg"]}


def test_categories_are_joined_by_name_and_keep_their_ids(tmp_path):
    cat, dog = {"id": 90, "name": "cat"}, {"id": 3, "name": "dog"}
    coco(tmp_path / "train.json", {"a.jpg": [90], "empty.jpg": []}, [cat, dog])
    coco(tmp_path / "dev_val.json", {"b.jpg": [3]}, [cat | {"id": 3}, dog | {"id": 90}])
    dataset = open_dataset(tmp_path)
    assert (dataset.classes, dataset.class_ids) == (("dog", "cat"), (3, 90))
    assert contents(dataset) == {
        "train": {"a.jpg": [("cat", *BOX)], "empty.jpg": []},
        "val": {"b.jpg": [("cat", *BOX)]},
    }


def test_area_is_the_files_or_else_the_boxs_and_flags_are_kept(tmp_path):
    fields = [{"area": 7, "iscrowd": 1}, {"ignore": 1}, {"attributes": {"difficult": "true"}}]
    (sample,) = open_dataset(coco(tmp_path / "a.json", {"a.jpg": fields})).splits["train"]
    assert sample.areas.tolist() == [7, 1250, 1250]
    assert sample.crowd.tolist() == [True, False, False]
    assert sample.difficult.tolist() == [False, True, True]


@pytest.mark.parametrize("parent", ["animals", "cat"])
def test_roboflows_parent_category_is_no_class(tmp_path, parent):
    categories = [
        {"id": 0, "name": parent, "supercategory": "none"},
        {"id": 1, "name": "cat", "supercategory": parent},
    ]
    dataset = open_dataset(coco(tmp_path / "a.json", {"a.jpg": [1]}, categories))
    assert (dataset.classes, dataset.class_ids) == (("cat",), (1,))
    assert [p.kind for p in dataset.problems] == ["unused parent category"] * (parent != "cat")


def test_numbers_as_text_and_paths_of_another_computer(tmp_path):
    picture(tmp_path / "pictures/a.jpg")
    content = {
        "images": [{"id": "a", "file_name": "D:\\work\\a.jpg", "width": "100", "height": "50"}],
        "annotations": [
            {"image_id": "a", "category_id": "1", "bbox": ["10", 5, 50, 25], "iscrowd": "0"}
        ],
        "categories": [{"id": 1.0, "name": "猫"}],
    }
    dataset = open_dataset(save(tmp_path / "a.json", "\ufeff" + json.dumps(content)))
    assert contents(dataset) == {"train": {"a.jpg": [("猫", *BOX)]}}


def test_an_image_listed_once_per_box_keeps_them_all(tmp_path):
    path = coco(tmp_path / "a.json", {"a.jpg": [1], "b.jpg": [{"category_id": 2, "iscrowd": 0.0}]})
    dataset = open_dataset(save(path, path.read_text().replace("b.jpg", "a.jpg")))
    assert contents(dataset) == {"train": {"a.jpg": [("cat", *BOX), ("dog", *BOX)]}}


def test_only_the_bad_boxes_are_dropped(tmp_path):
    bad = [{"bbox": [1, float("nan"), 5, 5]}, {"bbox": []}, {"category_id": 9}, {"image_id": 9}]
    dataset = open_dataset(coco(tmp_path / "a.json", {"a.jpg": [1, *bad]}))
    assert contents(dataset) == {"train": {"a.jpg": [("cat", *BOX)]}}
    assert "1 box" in problem(dataset, "box without an image")
    assert any("category_id 9" in each.message for each in dataset.problems)
    assert any("lacks a usable number" in each.message for each in dataset.problems)


def test_detections_beside_the_labels_are_not_labels(tmp_path):
    coco(tmp_path / "truth.json", {"a.jpg": [1]})
    coco(tmp_path / "model_val.json", {"a.jpg": [{"score": 0.4, "category_id": 2}]})
    dataset = open_dataset(tmp_path)
    assert contents(dataset) == {"train": {"a.jpg": [("cat", *BOX)]}}
    assert "model_val.json" in problem(dataset, "not labels")


def test_an_emptied_split_file_is_noticed(tmp_path):
    coco(tmp_path / "train.json", {"a.jpg": [1]})
    save(tmp_path / "val.json", "")
    assert "val.json" in problem(open_dataset(tmp_path), "unreadable labels")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"images": [{"id": 1, "file_n', "truncated"),
        ('{"annotations": []}', "missing required field `images`"),
        ('[{"image_id": 1, "score": 0.5}]', "Expected `object`"),
        ('{"images": [{"id": 1, "file_name": "a"}, {"id": 1, "file_name": "b"}]}', "share the id"),
        ('{"info": ' + "[" * 200_000 + "]" * 200_000 + ', "images": []}', "nested too deeply"),
        ('{"images": []}'.encode("utf-16"), "not UTF-8"),
    ],
    ids=["cut", "no-images", "results", "same-id", "deep", "utf-16"],
)
def test_a_broken_file_is_named_with_its_cause(tmp_path, text, cause):
    with pytest.raises(DatasetError, match=rf"bad\.json.*{cause}"):
        open_dataset(save(tmp_path / "bad.json", text))


@pytest.mark.parametrize("ids", [(9, -4, 1 << 40), (3, "2", 1), (1 << 63, 5, 4), ("b", "a", "c")])
def test_boxes_find_their_images_under_ids_of_any_kind_and_order(tmp_path, ids):
    path = coco(tmp_path / "a.json", {"a.jpg": [1], "b.jpg": [2], "c.jpg": [1, 2]})
    content = json.loads(path.read_text())
    for image in content["images"]:
        image["id"] = ids[image["id"] - 1]
    for annotation in content["annotations"]:
        annotation["image_id"] = ids[annotation["image_id"] - 1]
    split = open_dataset(save(path, json.dumps(content))).splits["train"]
    assert [sample.labels.tolist() for sample in split] == [[0], [1], [0, 1]]


def test_a_category_whose_name_is_null_is_named_by_its_id(tmp_path):
    path = coco(tmp_path / "a.json", {"a.jpg": [1]}, [{"id": 1, "name": None}])
    assert open_dataset(path).classes == ("class 1",)
