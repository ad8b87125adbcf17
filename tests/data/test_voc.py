import pytest

from multibox.data.source import DataSource, open_dataset
from tests.data.builders import (
    BOX,
    contents,
    members,
    picture,
    problem,
    save,
    voc,
    voc_object,
    voc_xml,
)

CAT = voc_object()


def test_an_image_without_objects_is_background_and_difficult_ones_are_flagged(tmp_path):
    dataset = open_dataset(voc(tmp_path, a="", b=voc_object(extra="<difficult>1</difficult>")))
    assert contents(dataset) == {"train": {"a.jpg": [], "b.jpg": [("cat", *BOX)]}}
    assert dataset.splits["train"][1].difficult.tolist() == [True]
    assert "1 background image" in dataset.summary()
    assert not dataset.problems


def test_parts_tag_order_fractions_and_decimal_commas(tmp_path):
    person = """<object><part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax>
        <ymax>2</ymax></bndbox></part><bndbox><ymax>30</ymax><XMAX> 60,5 </XMAX><ymin>5</ymin>
        <xmin>45.70000076</xmin></bndbox><name>\n person\n</name></object>"""
    dataset = open_dataset(voc(tmp_path, a=person))
    assert contents(dataset)["train"]["a.jpg"] == [("person", 45.7, 5, 60.5, 30)]


@pytest.mark.parametrize(
    ("labels", "images"),
    [(".", "."), ("xmls", "photos"), ("标注/voc", "图片"), ("a/Annotations", "a/JPEGImages")],
)
def test_folders_may_have_any_name(tmp_path, labels, images):
    picture(tmp_path / images / "Café 1.JPG")
    picture(tmp_path / "SegmentationClass" / "Café 1.png")
    save(tmp_path / labels / "cafe\u0301 1.XML", voc_xml(CAT, filename="C:\\old\\other.jpg"))
    for folder in (labels, images):
        save(tmp_path / folder / ".DS_Store", b"\0")
        save(tmp_path / folder / "._Café 1.xml", b"\0")
    dataset = open_dataset(tmp_path)
    assert contents(dataset) == {"train": {"Café 1.JPG": [("cat", *BOX)]}}
    assert not dataset.problems


def test_the_name_inside_is_used_only_when_the_file_has_no_twin(tmp_path):
    voc(tmp_path, b=CAT)
    picture(tmp_path / "JPEGImages/c.jpg")
    save(tmp_path / "Annotations/1.xml", voc_xml(voc_object("dog"), filename="c.jpg"))
    save(tmp_path / "Annotations/a.xml", voc_xml(voc_object("stale"), filename="b.jpg"))
    dataset = open_dataset(tmp_path)
    assert contents(dataset)["train"] == {"b.jpg": [("cat", *BOX)], "c.jpg": [("dog", *BOX)]}
    assert "Annotations" in problem(dataset, "second copy of labels")


def test_folders_of_splits_may_repeat_file_names(tmp_path):
    for split in ("Train", "validation", "test"):
        voc(tmp_path / split, a=voc_object(split))
    found = contents(open_dataset(tmp_path))
    assert {split: images["a.jpg"][0][0] for split, images in found.items()} == {
        "train": "Train",
        "val": "validation",
        "test": "test",
    }


@pytest.mark.parametrize(
    ("lists", "expected"),
    [
        ({"default": "a\nb\nc\n"}, {"train": "abc"}),
        ({"trainval": "a\nb", "val": "b", "test": "c"}, {"train": "a", "val": "b", "test": "c"}),
        ({"Train": "\ufeffa.jpg\r\n\r\nb\r\n", "Validation": "c"}, {"train": "ab", "val": "c"}),
        ({"train": "a\nb", "val": "c", "cat_val": "a  1\nc -1\n"}, {"train": "ab", "val": "c"}),
        ({"train": "a\nb\nc", "val": "c"}, {"train": "ab", "val": "c"}),
        ({"train": "a\nb\nc", "val": "a\nb\nc"}, {"train": "abc"}),
        ({"train": "JPEGImages/a.jpg Annotations/a.xml", "all": "a\nb\nc"}, {"train": "abc"}),
    ],
)
def test_lists_of_splits(tmp_path, lists, expected):
    dataset = open_dataset(voc(tmp_path, lists, a=CAT, b=CAT, c=CAT))
    assert members(dataset) == {k: [f"{stem}.jpg" for stem in v] for k, v in expected.items()}


def test_no_image_is_left_out_or_made_background_without_a_word(tmp_path):
    voc(tmp_path, {"train": "a\nbare\nghost\nbroken\nlost"}, a=CAT, unlisted=CAT, broken="<object>")
    picture(tmp_path / "JPEGImages/bare.jpg")
    picture(tmp_path / "JPEGImages/extra.jpg")
    save(tmp_path / "Annotations/lost.xml", voc_xml(CAT))
    dataset = open_dataset(tmp_path)
    assert members(dataset) == {"train": ["a.jpg", "bare.jpg"]}
    assert "bare.jpg" in problem(dataset, "image without a label file")
    assert "unlisted.xml" in problem(dataset, "in no split")
    assert "broken.xml: It is not well-formed" in problem(dataset, "unreadable labels")
    assert "extra.jpg" in problem(dataset, "unlabelled images")
    missing = [str(each) for each in dataset.problems if each.kind == "missing image"]
    assert len(missing) == 2 and "lost.xml" in missing[0] and "'ghost'" in missing[1]


def test_a_split_whose_labels_are_withheld_is_not_background(tmp_path):
    picture(voc(tmp_path, {"train": "a", "test": "b"}, a=CAT) / "JPEGImages/b.jpg")
    dataset = open_dataset(tmp_path)
    assert members(dataset) == {"train": ["a.jpg"]}
    assert "b.jpg" in problem(dataset, "unlabelled images")


def test_subfolders_may_repeat_names(tmp_path):
    voc(tmp_path, {"train": "x/a", "val": "y/a"}, **{"x/a": CAT, "y/a": voc_object("dog")})
    dataset = open_dataset(tmp_path)
    assert contents(dataset)["val"] == {"a.jpg": [("dog", *BOX)]} and not dataset.problems
    assert dataset.splits["val"][0].image.location.path.endswith("JPEGImages/y/a.jpg")


def test_the_devkit_gives_the_papers_07_plus_12(tmp_path):
    lists = {"train": "a", "val": "b", "trainval": "a\nb"}
    old = voc(tmp_path / "VOC2007", lists | {"test": "c"}, a=CAT, b=CAT, c=CAT)
    new = voc(tmp_path / "VOC2012", lists, a=voc_object("dog"), b=CAT)
    expected = {"train": ["a.jpg", "a.jpg", "b.jpg", "b.jpg"], "test": ["c.jpg"]}
    assert members(open_dataset(tmp_path)) == members(open_dataset(old, new)) == expected
    assert members(open_dataset(new)) == {"train": ["a.jpg"], "val": ["b.jpg"]}
    test_list = str(old / "ImageSets/Main/test.txt")
    against_test = DataSource((str(tmp_path),), validation=(test_list,)).open()
    assert members(against_test) == {"train": expected["train"], "val": ["c.jpg"]}


def test_a_class_that_the_list_lacks_is_kept_and_reported(tmp_path):
    voc(tmp_path, a=voc_object("persn") * 2, b=voc_object("Dog") + voc_object("dog"))
    save(tmp_path / "labels.txt", "\ufeffBACKGROUND\r\nperson\r\ndog\r\nDog\r\n\r\n")
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ("person", "dog", "Dog", "persn")
    message = problem(dataset, "unlisted class")
    assert all(part in message for part in ("a.xml", "'persn' (2 boxes)", "'person'"))
    assert "'dog' and 'Dog'" in problem(dataset, "similar class names")


def test_one_of_two_copies_is_used_and_the_other_can_be_chosen(tmp_path):
    voc(tmp_path, a=CAT, b=CAT, c=CAT)
    for stem in "abc":
        save(tmp_path / "Annotations_old" / f"{stem}.xml", voc_xml(voc_object("old")))
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ("cat",)
    assert "Annotations_old: It labels 3 images" in problem(dataset, "second copy of labels")
    assert open_dataset(tmp_path / "Annotations_old").classes == ("old",)
