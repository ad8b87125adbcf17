import random

import numpy as np
import pytest
from PIL import Image

from multibox.data import shapes
from multibox.data.source import open_dataset
from multibox.errors import DatasetError


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_it_reads_back_as_voc_with_the_boxes_that_were_drawn(tmp_path):
    dataset = open_dataset(shapes.draw_dataset(tmp_path, train=30, val=4, test=3, seed=5))
    assert (dataset.format, list(dataset.problems)) == ("voc", [])
    assert dataset.classes == ("circle", "square", "star", "triangle")
    assert [len(dataset.splits[name]) for name in ("train", "val", "test")] == [30, 4, 3]
    counts = [len(sample.boxes) for sample in dataset.splits["train"]]
    assert (counts.count(0), max(counts)) == (1, 6)

    chance = random.Random("5 val_0000")
    _, objects = shapes.draw_scene(chance, chance.randint(1, shapes.MOST_OBJECTS))
    assert dataset.splits["val"][0].boxes.tolist() == [list(box) for _, box in objects]


@pytest.mark.parametrize("seed", range(24))
def test_a_box_is_tight_around_its_shape(seed, monkeypatch):
    monkeypatch.setattr(shapes, "_background", lambda _: Image.new("RGB", (400, 300)))
    image, [(_, box)] = shapes.draw_scene(random.Random(seed), 1)
    ys, xs = np.nonzero(np.asarray(image).max(axis=2) > 14)  # Brighter than the shadow.
    assert (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1) == box
    assert all(30 <= side <= 130 for side in (box[2] - box[0], box[3] - box[1]))


def test_the_seed_decides_everything_and_no_image_repeats(tmp_path):
    first, again, other = (
        contents(shapes.draw_dataset(tmp_path / name, train=2, val=2, test=2, seed=seed))
        for name, seed in (("a", 0), ("b", 0), ("c", 1))
    )
    assert first == again
    images = [data for files in (first, other) for p, data in files.items() if p.suffix == ".jpg"]
    assert len(set(images)) == 12


def test_a_folder_in_use_is_left_alone(tmp_path):
    (tmp_path / "mine.txt").touch()
    with pytest.raises(DatasetError, match="already holds files"):
        shapes.draw_dataset(tmp_path, train=1, val=1, test=1)
