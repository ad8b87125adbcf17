"""What any release stored still opens, and means what it meant."""

import json

import pytest

import multibox
from multibox.models import file
from multibox.training import config
from tests.stored.likeness import HERE, behaviour, write_data, write_model, write_run


def test_every_version_is_described():
    for kind, newest in (("model", file.FORMAT_VERSION), ("run", config.FORMAT_VERSION)):
        described = {int(path.stem.split("-")[1]) for path in HERE.glob(f"{kind}-*.json")}
        assert described == set(range(1, newest + 1))


@pytest.mark.parametrize("path", sorted(HERE.glob("model-*.json")), ids=lambda path: path.stem)
def test_a_stored_model_gives_its_outputs(path, tmp_path):
    description = json.loads(path.read_text())
    found = behaviour(write_model(description, tmp_path / "model.safetensors"))
    assert found == pytest.approx(description["behaviour"], rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("path", sorted(HERE.glob("run-*.json")), ids=lambda path: path.stem)
def test_a_stored_run_resumes(path, tmp_path):
    description = json.loads(path.read_text())
    run = multibox.resume(write_run(description, tmp_path / "run", write_data(tmp_path / "data")))
    assert run.history[0] == description["state"]["progress"]["history"][0]
    assert [row["step"] for row in run.history] == [1, 2, 3]
    assert run.best.exists()
