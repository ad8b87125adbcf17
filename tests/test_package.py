"""The public names, the cost of importing them, and the demo."""

import subprocess
import sys

import pytest

import multibox
from multibox.cli.app import COMMANDS


def test_every_public_name_is_a_function_or_a_class():
    assert sorted(multibox._MODULES) == sorted(multibox.__all__)
    # Twice, since importing a submodule would hide a function of the same name.
    assert all(callable(getattr(multibox, name)) for name in 2 * multibox.__all__)


@pytest.mark.parametrize("arguments", [["-c", "import multibox"], ["-m", "multibox", "--help"]])
def test_starting_imports_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "multibox" in imported
    assert not imported & {"torch", "timm", "openvino", "onnxruntime"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(cli, command):
    outcome = cli(command, "--help")
    assert (outcome.status, outcome.out.split()[:3]) == (0, ["Usage:", "multibox", command])


def test_the_demo_downloads_nothing_and_leaves_pictures(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("timm.models._builder.load_pretrained", None)
    outcome = cli("demo", "--minutes", 0.05, "--out", tmp_path)
    assert outcome.status == 0
    assert "triangle" in outcome.out
    assert len(list((tmp_path / "predictions").glob("*.jpg"))) == 8
    assert "already holds files" in cli("demo", "--out", tmp_path).err
