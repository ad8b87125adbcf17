import json
import os
import re
import subprocess
import sys

import pytest

from multibox.checking import check
from multibox.errors import ConfigError
from tests.data.builders import coco, picture, save, voc, voc_object, yolo


@pytest.fixture
def pets(tmp_path):
    flat, difficult = voc_object("cat", (5, 5, 5, 9)), "<difficult>1</difficult>"
    objects = voc_object() + voc_object("&lt;script&gt;", extra=difficult) + flat
    return voc(tmp_path / "pets", {"train": "a\nb", "valid": "c"}, a=objects, b="", c=voc_object())


def test_json_counts_what_is_kept(pets, cli):
    result = json.loads(cli("check", pets, "--json").out)
    assert (result["format"], result["classes"]) == ("voc", ["<script>", "cat"])
    assert result["splits"] == {
        "train": {"images": 2, "boxes": 2, "background": 1, "difficult": 1, "crowd": 0},
        "val": {"images": 1, "boxes": 1, "background": 0, "difficult": 0, "crowd": 0},
    }
    assert result["class_counts"]["cat"] == {"train": 1, "val": 1}
    (problem,) = result["problems"]
    assert problem["file"].endswith("a.xml") and "dropped" in problem["message"]


def test_text_has_counts_sizes_and_problems(pets, cli):
    out = cli("check", pets, "--size", "200x100").out
    assert re.search(r"\ncat +1 +1\n", out) and "the median is 71 pixels" in out
    assert re.search(r"a\.xml: .* has no area, so it is dropped", out)


def test_coverage_is_the_best_iou_of_a_priors_shape(tmp_path):
    # At 300x300 these are 30x30, which SSD300's first prior is, and 15x15, a quarter of it.
    boxes = [{"bbox": [0, 0, 10, 5]}, {"bbox": [0, 0, 5, 2.5]}, {"iscrowd": 1}]
    fit = check(coco(tmp_path / "a.json", {"a.jpg": boxes}), model="ssd300-vgg16").fit
    assert fit.best_ious.tolist() == pytest.approx([1, 0.25]) and fit.uncovered == 0.5


def test_small_objects_in_large_images_get_advice_that_works(tmp_path):
    yolo(tmp_path, a="0 0.5 0.5 0.01 0.01\n" * 50)
    picture(tmp_path / "images/a.jpg", (2000, 2000))
    result = check(tmp_path)
    assert result.fit.tiny == 1
    size, tile = re.search(r"--size (\d+) or --tile (\d+)", result.advice[-1]).groups()
    assert check(tmp_path, size=int(size)).fit.tiny == check(tmp_path, tile=int(tile)).fit.tiny == 0


def test_a_set_without_boxes_can_be_checked(tmp_path, cli):
    outcome = cli("check", voc(tmp_path / "set", a=""), "--out", tmp_path / "out")
    assert outcome.status == 0 and re.search(r"train +1 +0 +1", outcome.out)


def test_the_page_is_self_contained_and_users_text_stays_text(pets, tmp_path):
    page = check(pets, out=tmp_path / "out").page.read_text()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert page.count('src="data:image/jpeg') == page.count("src=") == 3
    assert "pets/Annotations/a.xml" in page and str(tmp_path) not in page


def test_the_page_replaces_only_its_own_kind_and_stays_out_of_the_data(pets, tmp_path):
    assert check(pets, out=tmp_path / "out").page == check(pets, out=tmp_path / "out").page
    mine = save(tmp_path / "out/check.html", "mine")
    with pytest.raises(ConfigError, match="would be lost"):
        check(pets, out=mine.parent)
    with pytest.raises(ConfigError, match="inside the data set"):
        check(pets, out=pets)
    assert mine.read_text() == "mine"


def test_control_codes_in_names_do_not_reach_the_terminal(tmp_path, cli):
    categories = [{"id": 1, "name": "cat\x1b[2J"}]
    path = coco(tmp_path / "a.json", {"a\x1b[2J.jpg": [1, {"bbox": [1, 1, 0, 0]}]}, categories)
    out = cli("check", path).out
    assert "no area" in out and "\x1b" not in out


def test_check_and_convert_import_no_torch(pets, tmp_path):
    script = (
        "import sys; from multibox.checking import check; "
        "from multibox.data.converting import convert; "
        "check(sys.argv[1], out=sys.argv[2] + '/a'); "
        "convert(sys.argv[1], to='lmdb', out=sys.argv[2] + '/b'); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, pets, tmp_path], check=True)


def test_names_that_the_terminal_cannot_show_are_escaped(tmp_path):
    command = [sys.executable, "-m", "multibox", "check", voc(tmp_path, a=voc_object("猫"))]
    ascii_only = {**os.environ, "PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, env=ascii_only, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and r"\u732b" in done.stdout


def test_a_reader_that_has_left_ends_the_command_quietly(pets):
    reader, writer = os.pipe()
    os.close(reader)
    command, buffered = [sys.executable, "-m", "multibox", "check", pets], {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(command, env=os.environ | buffered, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
