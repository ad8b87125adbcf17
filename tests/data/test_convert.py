import json
import shutil

import pytest
from pycocotools.coco import COCO

from multibox.data.converting import TARGETS, convert
from multibox.data.source import open_dataset
from multibox.errors import ConfigError
from tests.data.builders import (
    YOLO_BOX,
    assert_same_objects,
    coco,
    members,
    picture,
    save,
    voc,
    voc_object,
)

NAMES = ["a <b> & 'c'", "no", "#1", "猫: é", "unused"]


@pytest.fixture
def awkward(tmp_path):
    categories = [{"id": 10 * n + 10, "name": name} for n, name in enumerate(NAMES)]
    fields = [{"category_id": 10, "iscrowd": 1}, {"category_id": 20, "difficult": 1}, 30]
    root = tmp_path / "source"
    coco(root / "train.json", {"photo 1.jpg": fields, "classes.png": [40]}, categories)
    coco(
        root / "val.json",
        {"é & 猫.jpg": [{"category_id": 40, "bbox": [0.25, 3, 9.5, 47]}]},
        categories,
    )
    coco(root / "test.json", {"empty.jpg": []}, categories)
    return root


@pytest.mark.parametrize(
    ("target", "difficult", "crowd", "said"),
    [
        ("voc", [0, 1, 0], [1, 0, 0], ["no crowd flag", "class ids"]),
        ("coco", [0, 1, 0], [1, 0, 0], ["no difficult flag"]),
        ("yolo", [0, 0, 0], [0, 0, 0], ["no difficult flag", "no crowd flag", "class ids"]),
        ("lmdb", [1, 1, 0], [0, 0, 0], ["no crowd flag", "class ids"]),
    ],
)
def test_what_a_format_holds_is_kept_and_the_rest_is_said(
    awkward, tmp_path, target, difficult, crowd, said
):
    result = convert(awkward, to=target, out=tmp_path / "out")
    back = open_dataset(result.folder)
    assert (back.format, back.classes, back.problems) == (target, tuple(NAMES), ())
    assert members(back) == members(result.dataset)
    assert_same_objects(result.dataset, back, within=0.01)
    (flagged,) = [sample for sample in back.splits["train"] if sample.name == "photo 1.jpg"]
    assert (flagged.difficult.tolist(), flagged.crowd.tolist()) == (difficult, crowd)
    assert flagged.image.location.read_bytes() == (awkward / "photo 1.jpg").read_bytes()
    assert all(part in note for part, note in zip(said, result.notes, strict=True))


@pytest.mark.parametrize("name", ["bccd", "coco_tiny"])
def test_real_sets_come_back_through_every_format(real_data, tmp_path, name):
    original, folder = open_dataset(real_data / name), real_data / name
    for target in TARGETS:
        folder = convert(folder, to=target, out=tmp_path / target).folder
        back = open_dataset(folder)
        assert (members(back), back.classes) == (members(original), original.classes)
        assert_same_objects(original, back, within=0.02)
        assert not back.problems


def test_pycocotools_reads_the_same_from_a_written_file(real_data, tmp_path):
    def table(path):
        api = COCO(path)
        keys = ("image_id", "category_id", "iscrowd", "bbox")
        return sorted([*(a[key] for key in keys), round(a["area"])] for a in api.anns.values())

    convert(real_data / "coco_tiny", to="coco", out=tmp_path)
    original = real_data / "coco_tiny/annotations/instances_val2017.json"
    assert table(tmp_path / "annotations/instances_val.json") == table(original)


def test_yolo_rows_are_centres_and_sizes(tmp_path):
    convert(voc(tmp_path / "source", a=voc_object()), to="yolo", out=tmp_path / "out")
    row = (tmp_path / "out/labels/train/a.txt").read_text().split()
    assert [*map(float, row)] == [0, *map(float, YOLO_BOX.split())]
    assert (tmp_path / "out/images/train/a.jpg").is_file()


@pytest.mark.parametrize("target", TARGETS)
def test_names_in_annotations_cannot_lead_out_or_collide(tmp_path, target):
    far = picture(tmp_path / "far/a.jpg")
    for name in ("one/a.jpg", "two/A.png", "a_2.jpg"):
        picture(tmp_path / "deep/set" / name)
    names = ["../../far/a.jpg", "one/a.jpg", "two/A.png", "a_2.jpg", "../../../../none.jpg"]
    names.append(str(picture(tmp_path / "far/b.jpg")))
    categories = [{"id": 1, "name": "../../cat"}]
    path = coco(
        tmp_path / "deep/set/x.json", dict.fromkeys(names, (1,)), categories, pictures=False
    )
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    result = convert(path, to=target, out=tmp_path / "deep/out")
    rest = [f for f in tmp_path.rglob("*") if f.is_file() and not f.is_relative_to(result.folder)]
    assert {file: file.read_bytes() for file in rest} == before
    written = {s.image.location.read_bytes() for s in open_dataset(result.folder).splits["train"]}
    assert len(written) == 5 and far.read_bytes() in written
    assert "Renamed" in result.notes[-1]


def test_nothing_is_overwritten_and_nothing_goes_into_the_data_set(tmp_path):
    source = voc(tmp_path / "source", a=voc_object())
    mine = save(tmp_path / "full/mine.txt", "mine")
    (tmp_path / "link").symlink_to(source)
    for out, cause in (
        (mine.parent, "not empty"),
        (mine, "is a file"),
        (source / "new", "inside the data set"),
        (tmp_path / "link/new", "inside the data set"),
    ):
        with pytest.raises(ConfigError, match=cause):
            convert(source, to="voc", out=out)
    with pytest.raises(ConfigError, match="inside the data set"):
        convert(source / "Annotations", to="voc", out=source / "new")
    with pytest.raises(ConfigError, match="Choose from voc, coco"):
        convert(source, to="tfrecord", out=tmp_path / "new")
    assert mine.read_text() == "mine" and len(list(source.iterdir())) == 2


def test_a_full_disk_leaves_no_half_set(awkward, tmp_path, monkeypatch, cli):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", full)
    outcome = cli("convert", awkward, "--to", "coco", "--out", tmp_path / "out")
    assert outcome.status == 1 and "No space left" in outcome.err
    assert not (tmp_path / "out").exists()


def test_the_command_says_what_is_lost(awkward, tmp_path, cli):
    outcome = cli("convert", awkward, "--to", "YOLO", "--out", tmp_path / "out")
    assert outcome.status == 0 and "no crowd flag: 1 crowd" in outcome.err
    assert json.loads(cli("check", tmp_path / "out", "--json").out)["format"] == "yolo"
