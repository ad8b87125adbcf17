import json

import pytest

from multibox.inference.detector import Detector
from tests.prediction.scenes import BrightBoxEngine


@pytest.fixture
def detector():
    return Detector(BrightBoxEngine(), source="bright")


@pytest.fixture
def run(cli, monkeypatch, tmp_path):
    """`multibox predict` with the bright-box engine, in an empty folder."""
    monkeypatch.setattr("multibox.inference.detector.start_engine", lambda *_: BrightBoxEngine())
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: cli("predict", "bright", *arguments)


@pytest.fixture
def rows(run):
    """The lines of `--json` from a run that succeeds."""

    def parsed(*arguments):
        outcome = run(*arguments, "--json")
        assert outcome.status == 0, outcome.err
        return [json.loads(line) for line in outcome.out.splitlines()]

    return parsed
