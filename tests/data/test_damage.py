"""Whatever is done to a file, the outcome is a sound data set or an error that names a file."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multibox.data.converting import convert
from multibox.data.source import open_dataset
from multibox.errors import DatasetError
from tests.data.builders import YOLO_BOX, coco, picture, save, voc, voc_object, yolo

TOKENS = [
    b"",
    b"nan",
    b"NaN",
    b"-inf",
    b"1e999",
    b"1e38",
    b"1e-30",
    b"-1",
    b"0",
    b"9" * 30,
    b"null",
]
TOKENS += [
    b"[]",
    b"{}",
    b'"',
    b"<",
    b"&",
    b",",
    b":",
    b"\n",
    b"\0",
    b"\xff",
    b"../",
    b"*a",
    b"\\ud800",
]
EDITS = st.lists(
    st.tuples(
        st.sampled_from(["word", "word", "word", "byte", "delete", "repeat", "cut"]),
        st.integers(0, 1 << 16),
        st.sampled_from(TOKENS),
    ),
    min_size=1,
    max_size=3,
)
FILES = [
    "voc/Annotations/a.xml",
    "voc/ImageSets/Main/train.txt",
    "voc/labels.txt",
    "voc/JPEGImages/a.jpg",
    "coco/train.json",
    "yolo/labels/a.txt",
    "yolo/data.yaml",
    "yolo/train.txt",
    "cvat/annotations.xml",
    "csv/labels.csv",
    "lmdb/train_lmdb/data.mdb",
    "lmdb/labelmap.prototxt",
]


def damage(content, edits):
    for kind, place, token in edits:
        at = place % (len(content) or 1)
        if kind == "word" and (words := list(re.finditer(rb"[\w.]+", content))):
            word = words[place % len(words)]
            content = content[: word.start()] + token + content[word.end() :]
        elif kind == "byte":
            content = content[:at] + token + content[at + len(token) :]
        elif kind == "delete":
            content = content[:at] + content[at + 7 :]
        else:
            content = content[:at] + content[at // 2 :] * (kind == "repeat")
    return content


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    voc(root / "voc", {"train": "a\nb\n"}, a=voc_object() * 2, b=voc_object("dog"))
    save(root / "voc/labels.txt", "cat\ndog\n")
    coco(root / "coco/train.json", {"a.jpg": [1, {"iscrowd": 1, "area": 9}], "b.jpg": [2]})
    config = "path: .\ntrain: train.txt\nval: [images]\nnames:\n  0: cat\n  1: dog\n"
    yolo(root / "yolo", config, a=f"0 {YOLO_BOX}\n1 0.1 0.1 0.6 0.2 0.3 0.6\n", b="")
    save(root / "yolo/train.txt", "images/a.jpg\nimages/b.jpg\n")
    picture(root / "cvat/a.jpg")
    shapes = '<box label="cat" xtl="1" ytl="2" xbr="30" ybr="40" rotation="9"/>'
    shapes += '<polygon label="dog" points="1,2;30,4;5,40"/>'
    image = f'<image name="a.jpg" width="100" height="50">{shapes}</image>'
    save(root / "cvat/annotations.xml", f"<annotations>{image}</annotations>")
    picture(root / "csv/a.jpg")
    rows = "a.jpg,100,50,cat,10,5,60,30\n" * 3
    save(root / "csv/labels.csv", "filename,width,height,class,xmin,ymin,xmax,ymax\n" + rows)
    convert(root / "voc", to="lmdb", out=root / "lmdb")
    return root


@pytest.mark.parametrize("name", FILES)
@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=80)
@given(edits=EDITS)
def test_a_damaged_file_gives_sound_boxes_or_a_named_error(sets, name, edits):
    file, root = sets / name, sets / name.partition("/")[0]
    clean = file.read_bytes()
    try:
        file.write_bytes(damage(clean, edits))
        dataset = open_dataset(root).with_validation()
        assert dataset.summary().encode()
        for sample in (sample for split in dataset.splits.values() for sample in split):
            assert sample.read().shape == (sample.size[1], sample.size[0], 3)
            assert (sample.boxes >= 0).all() and (sample.boxes <= sample.size * 2).all()
            # The logarithm that box coding takes is what turns a bad box into a NaN loss.
            assert np.isfinite(np.log(sample.boxes[:, 2:] - sample.boxes[:, :2])).all()
            assert np.isfinite(sample.areas).all()
            assert set(sample.labels.tolist()) <= set(range(len(dataset.classes)))
    except DatasetError as error:
        assert str(root) in str(error)
    finally:
        file.write_bytes(clean)
