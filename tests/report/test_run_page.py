"""report.html: what it holds, and that it stands alone whatever the data."""

import base64
import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from multibox.data.samples import Location, Sample, StoredImage
from multibox.evaluation.scoring import score
from multibox.inference.detections import Detections
from multibox.report.charts import Series, line_chart
from multibox.report.confusion import MAX_CLASSES, confusion_table
from multibox.report.run_page import write_report

HISTORY = [
    {"step": 0, "score": 0.0, "metric": "COCO AP"},
    {"step": 10, "loss": 4.0, "location": 1.0, "confidence": 3.0},
    {"step": 15, "loss": float("nan"), "location": None, "confidence": float("inf")},
    {"step": 20, "loss": 2.0, "location": 0.5, "confidence": 1.5, "score": 0.5, "ap50": 0.7},
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def values(self, name):
        return [attributes[name] for _, attributes in self.tags if name in attributes]


def scored(folder, names, guesses, *, file_name="photo.jpg"):
    """One image with a box for each class, and detections that call them `guesses`."""
    path = folder / "photo.jpg"
    Image.new("RGB", (1000, 40), "grey").save(path)
    boxes = np.float32([[12 * label, 5, 12 * label + 10, 30] for label in range(len(names))])
    no = np.zeros(len(names), bool)
    stored = StoredImage(Location(str(path)), (1000, 40), "")
    sample = Sample(file_name, (1000, 40), boxes, np.arange(len(names)), no, no, image=stored)
    count = len(guesses)
    found = Detections(
        boxes[:count], np.full(count, 0.8, "f"), np.int64(guesses), names, (1000, 40)
    )
    return score([sample], [found], names), found


def test_the_page_has_every_part_and_fetches_nothing(tmp_path):
    evaluation, found = scored(tmp_path, ("cat", "dog", "owl"), [0, 1, 0])
    augmented = [(np.zeros((32, 32, 3), np.uint8), found)]
    path = tmp_path / "report.html"
    write_report(
        path, evaluation, title="Run", history=HISTORY, augmented=augmented, facts={"Seed": "7"}
    )
    page = Page(path)
    assert {
        "Training loss",
        "Validation score",
        "Precision against recall",
        "Choosing a threshold",
        "Confusion matrix",
        "Augmented samples",
        "1 missed, 1 false",
        "Seed",
        "66.7",
        f"--score {evaluation.suggested_score}",
    } <= set(page.texts)
    assert "script" not in dict(page.tags)
    assert all(link.startswith("data:") for link in page.values("src") + page.values("href"))
    pictures = [base64.b64decode(source.partition(",")[2]) for source in page.values("src")]
    sizes = [Image.open(io.BytesIO(picture)).size for picture in pictures]
    assert sizes == [(560, 22), (560, 22), (320, 320)]
    assert not any(word in "".join(page.values("points")) for word in ("nan", "inf"))


def test_users_text_stays_text(tmp_path):
    names = ("<b>bold</b>", '"><b x="', "红细胞", "{{ 1 + 1 }}", "a&amp;b")
    evaluation, _ = scored(tmp_path, names, [1, 1, 2, 3, 4], file_name='"><b>.jpg')
    evaluation = replace(evaluation, notes=("<b>note",))
    write_report(tmp_path / "a.html", evaluation, title="</title><b>", facts={"<b>k": "<b>v"})
    page = Page(tmp_path / "a.html")
    assert "b" not in dict(page.tags)
    assert {*names, '"><b>.jpg', "<b>note", "<b>k", "<b>v"} <= set(page.texts)


@pytest.mark.parametrize("count", [1, 80])
def test_a_model_that_finds_nothing_gets_a_page(tmp_path, count):
    evaluation, _ = scored(tmp_path, tuple(f"c{label}" for label in range(count)), [])
    write_report(tmp_path / "a.html", evaluation, title="Nothing")
    texts = Page(tmp_path / "a.html").texts
    assert "No detection is right, so no score threshold is suggested." in texts
    assert f"{count} missed, 0 false" in texts
    assert "Training" not in texts


def test_an_image_that_has_gone_costs_only_its_picture(tmp_path):
    evaluation, _ = scored(tmp_path, ("cat", "dog"), [0])
    (tmp_path / "photo.jpg").unlink()
    write_report(tmp_path / "a.html", evaluation, title="Gone")
    page = Page(tmp_path / "a.html")
    assert "cat" in page.texts and not page.values("src")


def test_a_large_confusion_matrix_keeps_the_mistakes_and_the_total(tmp_path):
    evaluation, _ = scored(tmp_path, tuple(f"c{label}" for label in range(80)), [*range(79), 70])
    table = confusion_table(evaluation)
    assert len(table.names) == MAX_CLASSES and table.names[-1] == "61 other classes"
    assert table.counts[table.names.index("c79")][table.names.index("c70")] == 1
    assert np.sum(table.counts) == 80


def test_a_chart_places_points_on_round_axes():
    chart = line_chart([Series("a", [0, 350, 700], [0.3, np.nan, 0.15])], x_label="Step")
    assert [text for _, text in chart.x.marks] == ["0", "200", "400", "600", "800"]
    assert [text for _, text in chart.y.marks] == ["0", "0.1", "0.2", "0.3"]
    assert chart.lines[0].dots == [(0, 0), (87.5, 50)]
    long = line_chart([Series("a", range(50_000), np.ones(50_000))], x_label="Step")
    assert len(long.lines[0].points.split()) == 300
