import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from multibox.cli.predict_command import _describe
from multibox.errors import ConfigError
from multibox.inference.detections import Detections
from multibox.prediction import stills
from multibox.prediction.api import predict
from multibox.prediction.results import Prediction
from multibox.report.drawing import class_color
from tests.prediction.scenes import scene, write_image


def write(*names):
    for name in names:
        write_image(Path(name))


def files(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("*") if p.is_file())


def sources(rows):
    return [row["source"] for row in rows]


def test_json_follows_the_contract(rows):
    write("a.png")
    found = [{"label": "box", "score": 0.9, "box": [32, 48, 64, 80]}]
    assert rows("a.png") == [{"source": "a.png", "width": 128, "height": 96, "detections": found}]
    assert rows("a.png", "--score", 0.95)[0]["detections"] == []


def test_one_image_is_listed_in_full_and_several_are_counted(run):
    write("a.png")
    write_image(Path("b.png"), box=(0, 0, 0, 0))
    assert run("a.png").out.splitlines()[-1].split() == ["box", "0.90", "32", "48", "64", "80"]
    assert run(".").out == "a.png: 1 box\nb.png: nothing found\n"


def test_a_tiled_object_is_joined_across_seams(rows):
    write_image(Path("a.png"), box=(50, 40, 210, 150), size=(300, 200))
    (found,) = rows("a.png", "--tile", 100)[0]["detections"]
    assert found["box"] == pytest.approx([50, 40, 210, 150], abs=0.1)


def test_folders_are_read_in_natural_order_without_their_litter(rows):
    wanted = ["in/2.JPG", "in/10.png", "in/deep/é [1].webp"]
    write(*wanted, "in/.hidden/a.png")
    for litter in ("in/._2.JPG", "in/notes.txt", "in/Thumbs.db"):
        Path(litter).write_text("no image")
    assert sources(rows("in/**")) == wanted
    Path("in/deep/loop").symlink_to("..")
    assert sources(rows("in")) == wanted
    assert sources(rows("in/*.png", "in/deep/é [1].webp")) == wanted[1:]


def test_what_cannot_be_read_is_named_and_the_rest_goes_on(run):
    write("in/a.png", "in/cut.jpg", "in/z.png")
    Path("in/cut.jpg").write_bytes(Path("in/cut.jpg").read_bytes()[:-60])
    for name in ("in/empty.png", "in/empty.mp4", "in/phone.HEIC"):
        Path(name).touch()
    Path("bare").mkdir()
    outcome = run("typo.jpg", "in", "bare", "*.bmp", "--json", "--out", "out")
    assert outcome.status == 1
    assert sources(map(json.loads, outcome.out.splitlines())) == ["in/a.png", "in/z.png"]
    for name in ("typo.jpg", "cut.jpg", "empty.png", "empty.mp4", "phone.HEIC", "bare", "*.bmp"):
        assert name in outcome.err
    assert "7 sources could not be read" in outcome.err
    assert files("out") == ["a.png", "z.png"]


def test_no_copy_replaces_another_an_input_or_an_earlier_file(rows):
    write("left/a.png", "right/a.png", "right/deep/a.png", "right/b.gif", "out/a.png")
    before = Path("out/a.png").read_bytes()
    drawn = [row["drawn"] for row in rows("left/a.png", "right", "out/a.png", "--out", "out")]
    names = ["a-2.png", "a-3.png", "b.gif.png", "deep/a.png", "a-4.png"]
    assert drawn == [f"out/{name}" for name in names]
    assert Path("out/a.png").read_bytes() == before
    assert Image.open(drawn[0]).getpixel((32, 70)) == class_color(0)


@pytest.mark.parametrize("source", ["in", "in/**/*.png", "in/*"])
def test_an_output_folder_inside_the_source_is_not_read(rows, source):
    write(*(f"in/{number}.png" for number in range(30)))
    for _ in range(2):
        assert len(rows(source, "--out", "in/z")) == 30


def test_copies_written_among_the_inputs_are_not_read(rows):
    write("a.png", *(f"b{number}.png" for number in range(30)))
    assert len(rows("a.png", ".", "--out", ".")) == 32


def test_a_large_turned_photo_is_drawn_upright_at_full_size(rows):
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = scene((160, 320, 400, 640), (800, 1200))
    Image.fromarray(np.rot90(upright)).save("a.jpg", exif=exif)
    (plain,), (drawn,) = rows("a.jpg"), rows("a.jpg", "--out", "out")
    assert plain["detections"] == drawn["detections"]
    assert plain["detections"][0]["box"] == pytest.approx([160, 320, 400, 640], abs=4)
    assert Image.open("out/a.jpg").size == (800, 1200)


def test_a_large_folder_is_read_only_as_results_are_taken(detector, tmp_path, monkeypatch):
    first = write_image(tmp_path / "0.png")
    for number in range(1, 500):
        os.link(first, tmp_path / f"{number}.png")
    reads, read_image = [], stills.read_image
    monkeypatch.setattr(
        stills, "read_image", lambda *a, **k: reads.append(a) or read_image(*a, **k)
    )
    with predict(detector, tmp_path) as results:
        assert not reads
        assert next(results).source == str(first)
    assert len(reads) < 40


@pytest.mark.skipif(sys.platform != "linux", reason="needs a name that is not UTF-8")
def test_a_name_in_another_encoding_is_printed(run):
    write(os.fsdecode(b"caf\xe9.png"))
    assert run(".").out == "caf\\udce9.png: 1 box\n"


def test_without_pyav_a_video_says_how_to_get_it(run, monkeypatch):
    write("a.png")
    Path("b.mp4").touch()
    monkeypatch.setitem(sys.modules, "av", None)
    status, out, err = run(".")
    assert (status, out) == (1, "a.png: 1 box\n")
    assert "pip install av" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("--out", "a.png"), "is a file"), (("--score", 50), "0 to 1"), (("--tile", 2), "too small")],
)
def test_mistaken_options_are_explained(run, arguments, message):
    write("a.png")
    outcome = run("a.png", *arguments)
    assert outcome.status == 1
    assert message in outcome.err


def test_an_array_is_not_a_source(detector):
    with pytest.raises(ConfigError, match="call the detector"):
        predict(detector, scene())


def test_a_class_that_is_a_number_is_not_run_into_its_count():
    boxes, scores = np.ones((3, 4), np.float32), np.ones(3, np.float32)
    found = Detections(boxes, scores, np.array([0, 0, 1]), ("7", "cat"), (9, 9))
    assert _describe(Prediction("a.jpg", found), in_full=False) == "a.jpg: 2 of class 7, 1 cat"
