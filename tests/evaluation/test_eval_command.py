"""`multibox eval` from files to text, with an engine that finds the one bright rectangle."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from multibox.data.source import open_dataset
from multibox.errors import DatasetError
from multibox.evaluation import api
from multibox.evaluation.splits import training_marks
from multibox.inference.detector import Detector
from multibox.inference.engine import Engine, Found
from multibox.models.presets import preset_spec

WIDTH, HEIGHT = 640, 512


class RectangleFinder(Engine):
    name = "rectangles"

    def __init__(self):
        self.spec = preset_spec("nano", ("box",), size=(64, 64))
        self.widths = set()

    def run(self, images, fits, threshold, *, busy):
        self.widths |= {pixels.shape[1] for pixels in images}
        return [self.find(pixels[..., 0] > 128) for pixels in images]

    def find(self, bright):
        x, y = np.flatnonzero(bright.any(axis=0)), np.flatnonzero(bright.any(axis=1))
        corners = [x[0], y[0], x[-1] + 1, y[-1] + 1] if len(x) else [0, 0, 0, 0]
        box = np.float32([corners]) / (bright.shape[::-1] * 2)
        return Found(box.astype("f"), np.float32([0.2 if len(x) else 0]), np.int64([0]))


@pytest.fixture
def engine(monkeypatch):
    engine = RectangleFinder()
    monkeypatch.setattr(api, "load", lambda model: Detector(engine, source=model))
    return engine


def write_data(folder, **splits):
    """A VOC folder. Splits are named by their keyword, and `pile` gets no list."""
    for part in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / part).mkdir(parents=True)
    left = 0
    for split, count in splits.items():
        names = [f"{split}{number}" for number in range(count)]
        for name in names:
            left += 16
            image = Image.new("RGB", (WIDTH, HEIGHT))
            image.paste("white", (left, 128, left + 256, 384))
            image.save(folder / "JPEGImages" / f"{name}.jpg")
            (folder / "Annotations" / f"{name}.xml").write_text(
                f"<annotation><filename>{name}.jpg</filename><object><name>box</name><bndbox>"
                f"<xmin>{left}</xmin><ymin>128</ymin><xmax>{left + 256}</xmax><ymax>384</ymax>"
                "</bndbox></object></annotation>"
            )
        if split != "pile":
            (folder / "ImageSets/Main" / f"{split}.txt").write_text("\n".join(names))
    return folder


def train_on(engine, data):
    marks = training_marks(open_dataset(data).with_validation().splits["train"])
    engine.spec = replace(engine.spec, trained_on=marks)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"), train=4, val=3, test=2)


def test_json_follows_the_contract_and_boxes_come_back_from_reduced_images(cli, engine, data):
    status, out, err = cli("eval", "model", data, "--json")
    result = json.loads(out)
    assert (status, err, result["split"], result["images"]) == (0, "", "val", 3)
    scores = [result[key] for key in ("ap", "ap50", "ap75", "voc07", "voc12")]
    assert [*scores, result["classes"]["box"]["ap"]] == pytest.approx([1] * 6)
    assert engine.widths == {WIDTH // 4}


def test_tiles_are_cut_from_the_full_image(cli, engine, data):
    assert cli("eval", "model", data, "--tile", 400).status == 0
    assert engine.widths == {400, WIDTH}


def test_the_table_names_its_split_and_protocols(cli, engine, data):
    lines = cli("eval", "model", data, "--split", "test").out.splitlines()
    assert lines[0] == "The test split: 2 images, 2 objects"
    assert lines[2].split() == ["COCO", "COCO", "COCO", "VOC07", "VOC12"]
    assert lines[5].split() == ["box", "2", *["100.0"] * 7]


SPLIT = {"train": 10, "val": 3, "test": 2}


@pytest.mark.parametrize(
    ("layout", "trained", "asked", "scored", "images", "note"),
    [
        (SPLIT, True, None, "val", 3, None),
        (SPLIT, True, " Validation", "val", 3, None),
        (SPLIT, False, "valid", "val", 3, None),
        (SPLIT, True, "train", "train", 10, "trained on at least 10 of the 10"),
        (SPLIT, True, "all", "all", 15, "trained on at least 10 of the 15"),
        (SPLIT, False, "train", "train", 10, "only if the model was not trained on"),
        ({"pile": 10}, True, None, "val", 2, "`--split all` scores all 10"),
        ({"pile": 10}, True, "all", "all", 10, "trained on at least 8 of the 10"),
        ({"pile": 10}, False, None, "all", 10, "only if the model was not trained on"),
        ({"pile": 10}, False, "val", "val", 2, "holds out"),
        ({"pile": 1}, True, None, "val", 1, "trained on at least 1 of the 1"),
        ({"val": 10}, False, None, "val", 10, None),
        ({"val": 10}, True, None, "val", 2, "holds out"),
        ({"train": 10, "test": 3}, True, None, "val", 2, "holds out"),
        ({"train": 10, "test": 3}, False, None, "test", 3, "its test split is scored"),
    ],
)
def test_which_images_are_scored(
    engine, tmp_path, capsys, layout, trained, asked, scored, images, note
):
    folder = write_data(tmp_path, **layout)
    if trained:
        train_on(engine, folder)
    result = api.evaluate("model", folder, split=asked)
    assert (result.split, result.images, len(result.notes)) == (scored, images, int(bool(note)))
    assert note is None or note in capsys.readouterr().err


def test_training_images_are_recognised_under_another_name(engine, tmp_path):
    train_on(engine, write_data(tmp_path / "first", train=4, val=1))
    result = api.evaluate("model", write_data(tmp_path / "second", val=2, train=1), split="val")
    assert "trained on at least 2 of the 2" in result.notes[0]


@pytest.mark.parametrize("name", ["holdout", "trainval", ""])
def test_an_unknown_split_lists_the_choices(cli, engine, data, name):
    status, out, err = cli("eval", "model", data, "--split", name)
    assert (status, out) == (1, "")
    assert f"{data} has no split named {name!r}. Choose from: train, val, test, all." in err


@pytest.mark.parametrize(("name", "fix"), [("1", "--labels FILE"), ("cat", "multibox train")])
def test_no_shared_class_is_an_error_with_a_fix(engine, data, name, fix):
    engine.spec = replace(engine.spec, classes=(name,))
    with pytest.raises(DatasetError, match=f"(?s)'{name}'.*'box'.*{fix}"):
        api.evaluate("model", data)
    assert not engine.widths


def test_a_high_floor_on_scores_is_pointed_out(engine, data):
    suppression = replace(engine.spec.suppression, score_threshold=0.25)
    engine.spec = replace(engine.spec, suppression=suppression)
    result = api.evaluate("model", data)
    assert result.ap == 0 and "drops scores up to 0.25" in result.notes[0]


def test_out_gets_the_report_and_the_json_and_may_be_renewed(cli, engine, data, tmp_path):
    out = tmp_path / "new" / "scores"
    for split in ("val", "test"):
        printed = cli("eval", "model", data, "--split", split, "--json", "--out", out).out
        assert json.loads((out / "eval.json").read_text()) == json.loads(printed)
        assert f"The {split} split" in (out / "report.html").read_text(encoding="utf-8")
    assert sorted(path.name for path in out.iterdir()) == ["eval.json", "report.html"]
    (out / "eval.json").unlink()  # What is left looks like a training run's report.
    assert "would be lost" in cli("eval", "model", data, "--out", out).err


@pytest.mark.parametrize("name", ["report.html", "eval.json"])
def test_out_never_replaces_a_users_file(cli, engine, data, tmp_path, name):
    (tmp_path / name).write_text("mine")
    status, _, err = cli("eval", "model", data, "--out", tmp_path)
    assert status == 1 and name in err and not engine.widths
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("given", [".", "Annotations"])
@pytest.mark.parametrize("out", [".", "scores", "JPEGImages/scores"])
def test_out_never_lies_in_the_data_set(cli, engine, data, given, out):
    before = set(data.rglob("*"))
    status, _, err = cli("eval", "model", data / given, "--out", data / out)
    assert status == 1 and "inside the data set" in err
    assert set(data.rglob("*")) == before


def test_scoring_and_the_report_import_no_torch():
    modules = "multibox.evaluation.api, multibox.evaluation.table, multibox.report.run_page"
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
