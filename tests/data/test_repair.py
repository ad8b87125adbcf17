import numpy as np
import pytest
from PIL import Image

from multibox.data.converting import convert
from multibox.data.source import DataSource, open_dataset
from multibox.errors import ConfigError, DatasetError
from tests.data.builders import (
    BOX,
    YOLO_BOX,
    coco,
    contents,
    encode,
    members,
    picture,
    problem,
    save,
    voc,
    voc_object,
    voc_xml,
    yolo,
)

CAT = voc_object()


@pytest.mark.parametrize(
    ("box", "kept", "kind"),
    [
        ((60, 30, 10, 5), BOX, "reversed box"),
        ((-8, 5, 130, 30), (0, 5, 100, 30), "box past the edge"),
        ((10, 5, 10, 30), None, "box without area"),
        ((100, 5, 120, 30), None, "box outside its image"),
        ((10, 5, "inf", 30), None, "unreadable box"),
        ((10, "", 60, 30), None, "unreadable box"),
    ],
)
def test_each_repair_names_its_file(tmp_path, box, kept, kind):
    dataset = open_dataset(voc(tmp_path, a=CAT + voc_object("cat", box)))
    assert contents(dataset)["train"]["a.jpg"][1:] == ([("cat", *kept)] if kept else [])
    assert "a.xml" in problem(dataset, kind) and len(dataset.problems) == 1


def test_an_image_that_loses_its_last_box_is_reported(tmp_path):
    dataset = open_dataset(voc(tmp_path, a=CAT, b=voc_object("cat", (5, 5, 5, 5))))
    assert "b.xml" in problem(dataset, "image left without boxes")


def test_mostly_reversed_boxes_suggest_widths_and_heights(tmp_path):
    dataset = open_dataset(voc(tmp_path, a=voc_object("cat", (60, 30, 10, 5)) * 2, b=CAT))
    assert "x, y, width, height" in problem(dataset, "most boxes reversed")


@pytest.mark.parametrize(
    ("size", "saved"),
    [((0, 0), BOX), ((640, 480), BOX), ((200, 100), BOX), ((400, 200), (40, 20, 240, 120))],
)
def test_a_wrong_size_yields_to_the_image_and_boxes_shrink_only_if_they_must(tmp_path, size, saved):
    picture(tmp_path / "a.jpg")
    save(tmp_path / "a.xml", voc_xml(voc_object("cat", saved), size=size))
    dataset = open_dataset(tmp_path)
    assert contents(dataset)["train"]["a.jpg"] == [("cat", *BOX)]
    assert dataset.splits["train"][0].size == (100, 50)
    assert "which is 100x50" in problem(dataset, "wrong image size")


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_boxes_stay_on_their_pixels_whichever_frame_they_were_drawn_in(tmp_path, orientation):
    stored = Image.new("RGB", (100, 50))
    stored.paste("white", BOX)
    save(tmp_path / "a.png", encode(stored, "PNG", orientation))
    save(tmp_path / "a.xml", voc_xml(CAT))
    (sample,) = open_dataset(tmp_path).splits["train"]
    white = Image.fromarray(sample.read()).getbbox()
    assert sample.size == (50, 100)
    np.testing.assert_allclose(sample.boxes[0], white, atol=1e-3)

    save(tmp_path / "a.xml", voc_xml(voc_object("cat", white), size=(50, 100)))
    upright = open_dataset(tmp_path)
    assert contents(upright)["train"]["a.png"] == [("cat", *white)] and not upright.problems


@pytest.mark.parametrize("target", ["voc", "yolo"])
def test_an_image_with_two_suffixes_keeps_its_own_labels(tmp_path, target):
    images = {"a.png.jpg": [1], "b.jpg.jpg": [2], "c.jpg": [1, 2]}
    source = convert(coco(tmp_path / "in/a.json", images), to=target, out=tmp_path / "out")
    back = open_dataset(source.folder)
    assert contents(back) == contents(source.dataset) and not back.problems


def test_images_that_differ_by_an_inner_suffix_are_told_apart(tmp_path):
    yolo(tmp_path, **{"a": f"0 {YOLO_BOX}", "a.png": f"1 {YOLO_BOX}", "a.webp": ""})
    (tmp_path / "images").rename(tmp_path / "photos")
    expected = {"a.jpg": [("cat", *BOX)], "a.png.jpg": [("dog", *BOX)], "a.webp.jpg": []}
    dataset = open_dataset(tmp_path)
    assert contents(dataset) == {"train": expected} and not dataset.problems


@pytest.mark.parametrize("twin", ["cat.", "\uff43\uff41\uff54"])
def test_a_class_with_a_stray_stop_or_wide_letters_is_pointed_out(tmp_path, twin):
    dataset = open_dataset(voc(tmp_path, a=CAT + voc_object(twin)))
    assert twin in problem(dataset, "similar class names")


def test_copies_across_splits_are_reported(tmp_path):
    voc(tmp_path, {"train": "a", "val": "b"}, a=CAT, b=CAT)
    save(tmp_path / "JPEGImages/b.jpg", (tmp_path / "JPEGImages/a.jpg").read_bytes())
    message = problem(open_dataset(tmp_path), "image duplicated across splits")
    assert "a.jpg" in message and "b.jpg" in message


def test_validation_is_carved_from_train_with_copies_on_one_side(tmp_path):
    stems = [f"{group}_{copy}" for group in range(10) for copy in range(3)]
    voc(
        tmp_path / "set",
        {"trainval": "\n".join(stems), "test": "t"},
        t=CAT,
        **dict.fromkeys(stems, CAT),
    )
    images = tmp_path / "set/JPEGImages"
    for stem in stems:
        save(images / f"{stem}.jpg", (images / f"{stem[0]}_0.jpg").read_bytes())
    split = members(open_dataset(tmp_path / "set").with_validation())
    assert [len(names) for names in split.values()] == [24, 6, 1]
    assert not {name[0] for name in split["train"]} & {name[0] for name in split["val"]}
    moved = (tmp_path / "set").rename(tmp_path / "moved")
    assert members(open_dataset(moved).with_validation()) == split


def test_both_sides_get_objects_or_else_it_is_said(tmp_path):
    voc(tmp_path / "few", a=CAT, b=CAT, **{f"empty{n}": "" for n in range(10)})
    splits = open_dataset(tmp_path / "few").with_validation().splits
    assert [(len(split), len(split.objects)) for split in splits.values()] == [(9, 1), (3, 1)]
    single = open_dataset(voc(tmp_path / "one", a=CAT)).with_validation()
    assert members(single) == {"train": ["a.jpg"], "val": ["a.jpg"]}
    assert "training images" in problem(single, "no validation images")


def test_sets_in_different_formats_are_joined_by_class_name(tmp_path):
    first = yolo(tmp_path / "first", "names: [dog, bird]", a=f"0 {YOLO_BOX}")
    second = coco(tmp_path / "second/val.json", {"b.jpg": [1, 2]})
    dataset = open_dataset(first, second)
    assert (dataset.format, dataset.classes) == ("yolo+coco", ("dog", "bird", "cat"))
    assert [s.labels.tolist() for split in dataset.splits.values() for s in split] == [[0], [2, 0]]
    swapped = DataSource((str(second),), validation=(str(first),)).open()
    assert members(swapped) == {"train": ["b.jpg"], "val": ["a.jpg"]}


def test_a_split_is_a_sequence(tmp_path):
    split = open_dataset(voc(tmp_path, a=CAT, b="", c=CAT * 2)).splits["train"]
    assert [(s.name, len(s.boxes)) for s in split[::-1]] == [
        ("c.jpg", 2),
        ("b.jpg", 0),
        ("a.jpg", 1),
    ]
    split[-1].boxes[:] = 0
    assert split[2].boxes.tolist() == [list(BOX)] * 2
    with pytest.raises(IndexError):
        split[3]


def test_links_are_followed_but_not_in_circles(tmp_path):
    voc(tmp_path / "store", a=CAT)
    (tmp_path / "set").mkdir()
    (tmp_path / "set/linked").symlink_to(tmp_path / "store")
    (tmp_path / "store/again").symlink_to(tmp_path / "store")
    (tmp_path / "store/knot").symlink_to(tmp_path / "store/knot")
    assert members(open_dataset(tmp_path / "set")) == {"train": ["a.jpg"]}


def test_images_are_not_borrowed_from_a_neighbour(tmp_path):
    voc(tmp_path / "pets", a=CAT)
    picture(tmp_path / "images/b.jpg")
    save(tmp_path / "pets/Annotations/b.xml", voc_xml(CAT, filename="b.jpg"))
    for given in ("pets", "pets/Annotations"):
        assert "b.xml" in problem(open_dataset(tmp_path / given), "missing image")


def test_what_is_no_data_set_is_refused(tmp_path):
    with pytest.raises(DatasetError, match="absent does not exist"):
        open_dataset(tmp_path / "absent")
    with pytest.raises(DatasetError, match="no labels were recognised"):
        open_dataset(picture(tmp_path / "photos/a.jpg").parent)
    with pytest.raises(DatasetError, match=r"(?s)no usable labelled image.*lost\.xml.*not found"):
        open_dataset(save(tmp_path / "xml/lost.xml", voc_xml(CAT)).parent)
    with pytest.raises(DatasetError, match=r"train\.json: It is empty"):
        open_dataset(save(tmp_path / "failed/train.json", "").parent)
    with pytest.raises(ConfigError, match="at least one"):
        open_dataset()


def test_too_many_boxes_in_one_image_are_refused(tmp_path):
    with pytest.raises(DatasetError, match=r"a\.json.*100,001 boxes, over the limit"):
        open_dataset(coco(tmp_path / "a.json", {"a.jpg": [1] * 100_001}))


@pytest.mark.parametrize("entity", ['SYSTEM "secret.txt"', '"&e8;"'])
def test_xml_entities_neither_read_files_nor_multiply(tmp_path, entity):
    voc(tmp_path, a=CAT, b="")
    save(tmp_path / "Annotations/secret.txt", "secret")
    tower = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(8))
    doctype = f'<!DOCTYPE a [<!ENTITY e0 "{"x" * 999}">{tower}<!ENTITY name {entity}>]>'
    save(tmp_path / "Annotations/b.xml", doctype + voc_xml(voc_object("&name;")))
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ("cat",) and "b.xml" in problem(dataset, "unreadable labels")
