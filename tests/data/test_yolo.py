import re

import pytest

from multibox.data.source import DataSource, open_dataset
from multibox.errors import DatasetError
from tests.data.builders import (
    BOX,
    YOLO_BOX,
    contents,
    members,
    picture,
    problem,
    save,
    voc_object,
    voc_xml,
    yolo,
)

DOG = f"1 {YOLO_BOX}\n"


@pytest.mark.parametrize(
    "row",
    [
        f"\ufeff\r\n1 {YOLO_BOX}  \r\n\r\n",
        "1\t0,35\t0,35\t0,5\t0,5",
        "1;0,35;0,35;0,5;0,5\n;;;;",
        "1,0.35,0.35,0.5,0.5",
        "1, 0.35, 0.35, 0.5, 0.5",
        "#from a model\n1.0 3.5e-1 .35 0.5 0.5 0.93",
        f"traffic light {YOLO_BOX}",
        f"Traffic Light {YOLO_BOX}",
        "1 0.1 0.1 0.6 0.2 0.3 0.6",
        "1 0.1 0.1 0.6 0.1 0.6 0.6 0.1 0.6",
    ],
)
def test_rows_as_people_save_them(tmp_path, row):
    dataset = open_dataset(yolo(tmp_path, "names: [cat, traffic light]", a=row))
    assert contents(dataset) == {"train": {"a.jpg": [("traffic light", *BOX)]}}
    assert not dataset.problems


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    yolo(tmp_path, "names: [cat]\nkpt_shape: [1, 2]", a=f"0 {YOLO_BOX} 0.9 0.9")
    assert contents(open_dataset(tmp_path))["train"]["a.jpg"] == [("cat", *BOX)]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (f"dgo {YOLO_BOX}", "'dgo'.*nearest is 'dog'"),
        (f"2 {YOLO_BOX}", "class 2, but the names run 0 to 1"),
        ("0 0.5 half 0.1 0.1", "'half' where a number"),
        ("0 nan 0.5 0.1 0.1", "'nan' where a number"),
        ("0 0.5 0.5 0.1", "3 values"),
        ("0 50 25 10 10", "not in fractions"),
        ("0 1.3 0.5 0.1 0.1", "outside the image"),
    ],
)
def test_a_bad_row_costs_only_itself(tmp_path, row, cause):
    dataset = open_dataset(yolo(tmp_path, a=DOG + row))
    assert contents(dataset) == {"train": {"a.jpg": [("dog", *BOX)]}}
    (only,) = dataset.problems
    assert only.file.endswith("a.txt") and "line 2" in only.message
    assert re.search(cause, only.message)


def test_an_overshoot_is_clipped(tmp_path):
    dataset = open_dataset(yolo(tmp_path, a="0 0.95 0.5 0.2 1.001"))
    assert contents(dataset)["train"]["a.jpg"] == [("cat", 85, 0, 100, 50)]
    assert "line 1" in problem(dataset, "box past the edge")


def test_only_an_image_without_rows_is_background(tmp_path):
    yolo(tmp_path, a=DOG, empty="", unknown=f"bird {YOLO_BOX}")
    picture(tmp_path / "images/bare.jpg")
    picture(tmp_path / "to_label/later.jpg")
    dataset = open_dataset(tmp_path)
    assert members(dataset) == {"train": ["a.jpg", "bare.jpg", "empty.jpg"]}
    assert "bare.jpg" in problem(dataset, "image without a label file")
    assert "unknown.txt" in problem(dataset, "image without a readable box")
    assert "later.jpg" in problem(dataset, "unlabelled images")


def two_parts(root, images="images/{}", labels="labels/{}"):
    for part, row in (("one", f"0 {YOLO_BOX}"), ("two", DOG)):
        picture(root / images.format(part) / "a.jpg")
        save(root / labels.format(part) / "a.txt", row)


TWO_PARTS = {"train": {"a.jpg": [("cat", *BOX)]}, "val": {"a.jpg": [("dog", *BOX)]}}


@pytest.mark.parametrize(
    ("images", "labels", "paths"),
    [
        ("images/{}", "labels/{}", "path: /home/else/pets\ntrain: images/one\nval: [images/two]"),
        ("{}/images", "{}/labels", "train: ../one/images\nval: ../two/images\ntest:"),
        ("{}/images", "{}/labels", "Train: C:\\pets\\one\\images\r\nVALID: C:\\pets\\two\r\n"),
        ("images/{}", "labels/{}", "train: Images/One\rval: IMAGES/two\r"),
        ("{}", "{}", "path: .\ntrain: one\nval: two/"),
        ("images/{}", "labels/{}", "train: first.txt\nval: second.txt"),
    ],
)
def test_splits_follow_the_yaml(tmp_path, images, labels, paths):
    two_parts(tmp_path, images, labels)
    save(tmp_path / "first.txt", "./images/one/a.jpg\n")
    save(tmp_path / "second.txt", "D:\\pets\\images\\two\\a.jpg\r\n")
    config = save(tmp_path / "pets.yml", f"{paths}\nnames:\n  1: dog\n  0: cat\n")
    for given in (tmp_path, config):
        dataset = open_dataset(given)
        assert contents(dataset) == TWO_PARTS and not dataset.problems


def test_a_yaml_may_lie_apart_from_its_data(tmp_path):
    two_parts(tmp_path / "datasets/pets")
    text = "path: ../datasets/pets\ntrain: images/one\nval: images/two\nnames: [cat, dog]"
    assert contents(open_dataset(save(tmp_path / "configs/pets.yaml", text))) == TWO_PARTS


def test_a_yaml_above_several_sets_takes_only_its_own(tmp_path):
    two_parts(tmp_path / "pets")
    yolo(tmp_path / "cars/test", None, b=DOG)
    text = "path: pets\ntrain: images/one\nval: images/two\nnames: [cat, dog]"
    assert contents(open_dataset(save(tmp_path / "pets.yaml", text))) == TWO_PARTS


@pytest.mark.parametrize(
    ("file", "texts"),
    [
        ("classes.txt", ("cat\ndog", "dog\ncat")),
        ("data.yaml", ("names: [cat, dog]", "names: [dog, cat]")),
    ],
)
def test_each_batch_is_numbered_by_its_own_list(tmp_path, file, texts):
    for batch, text in zip("ab", texts, strict=True):
        save(yolo(tmp_path / batch, None, **{batch: DOG}) / file, text)
    dataset = open_dataset(tmp_path)
    assert contents(dataset) == {"train": {"a.jpg": [("dog", *BOX)], "b.jpg": [("cat", *BOX)]}}
    assert not dataset.problems


def test_a_folder_of_only_empty_files_is_background(tmp_path):
    picture(yolo(tmp_path, a=DOG) / "negatives/b.jpg")
    save(tmp_path / "negatives/b.txt", "")
    assert contents(open_dataset(tmp_path))["train"]["b.jpg"] == []


def test_darknets_layout(tmp_path):
    two_parts(tmp_path, "obj/{}", "obj/{}")
    save(tmp_path / "obj.names", "cat\ndog\n\n")
    save(tmp_path / "train.txt", "data/obj/one/a.jpg")
    save(tmp_path / "valid.txt", "data/obj/two/a.jpg")
    config = save(tmp_path / "obj.data", "classes = 2\nnames = data/obj.names")
    assert contents(open_dataset(tmp_path)) == contents(open_dataset(config)) == TWO_PARTS
    assert contents(open_dataset(tmp_path / "valid.txt")) == {"val": TWO_PARTS["val"]}


def test_a_label_is_not_given_to_another_splits_image(tmp_path):
    yolo(tmp_path / "train", None, a=DOG)
    yolo(tmp_path / "val", None, c=DOG)
    save(tmp_path / "train/labels/b.txt", DOG)
    picture(tmp_path / "val/images/b.jpg")
    dataset = open_dataset(tmp_path)
    assert contents(dataset)["val"]["b.jpg"] == []
    assert "b.txt" in problem(dataset, "missing image")


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("names: [no, 010, é, 猫]", ("no", "010", "é", "猫")),
        ("names: [background, cat]", ("cat",)),
        ("names: {1: cat}", ("cat",)),
        ("nc: 2", ("1",)),
        (None, ("1",)),
    ],
)
def test_names_stay_text_and_background_keeps_its_number(tmp_path, names, classes):
    assert open_dataset(yolo(tmp_path, names, a=DOG)).classes == classes


def test_a_bare_string_is_one_class(tmp_path):
    assert open_dataset(yolo(tmp_path, "names: cat", a=f"0 {YOLO_BOX}")).classes == ("cat",)


def test_labelimgs_classes_file_and_the_users_own(tmp_path):
    picture(tmp_path / "set/a.jpg")
    save(tmp_path / "set/a.txt", DOG)
    save(tmp_path / "set/classes.txt", "cat\ndog\n")
    dataset = open_dataset(tmp_path / "set")
    assert dataset.classes == ("cat", "dog") and not dataset.problems
    own = save(tmp_path / "mine.txt", "x\ny")
    assert DataSource((str(tmp_path / "set"),), names=str(own)).open().classes == ("x", "y")


def test_a_stray_xml_file_does_not_hide_the_set(tmp_path):
    yolo(tmp_path, a=DOG, b=DOG, c=DOG)
    save(tmp_path / "images/a.xml", voc_xml(voc_object()))
    assert open_dataset(tmp_path).format == "yolo"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("names: [cat", "not valid YAML"),
        ("nmaes: [cat]", "must list the classes"),
        ("names: [[cat]]", "must list the classes"),
        ("names: " + "[" * 1000, "nested too deeply"),
        ("names: [cat]\n" + "#" * (1 << 20), "over the limit of 1 MiB"),
        ("names: [café]".encode("cp1252"), "not UTF-8"),
    ],
    ids=["syntax", "misspelt", "shape", "deep", "large", "cp1252"],
)
def test_a_broken_yaml_is_named_with_its_cause(tmp_path, text, cause):
    with pytest.raises(DatasetError, match=rf"data\.yaml.*{cause}"):
        open_dataset(yolo(tmp_path, text, a=DOG))
