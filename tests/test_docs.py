"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest

import multibox
from multibox.data.shapes import draw_dataset

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """What the examples take for granted: a data set, a photo and a trained model."""
    folder = tmp_path_factory.mktemp("docs")
    data = draw_dataset(folder / "given" / "shapes", train=32, val=6, test=6)
    shutil.copy(data / "JPEGImages" / "test_0000.jpg", folder / "given" / "photo.jpg")
    run = multibox.train(data, size=128, epochs=12, out=folder / "run")
    shutil.copy(run.best, folder / "given" / "model.safetensors")
    return folder / "given"


@pytest.mark.parametrize("page", [each for each in PAGES if examples(each)], ids=lambda p: p.name)
def test_examples_run(page, workspace, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "work"))
    names = {"__name__": "example"}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor and target.suffix == ".md":
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
