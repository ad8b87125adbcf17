import os
import subprocess
import sys

import pytest

from multibox.inference import cache, selection
from multibox.inference.detector import load
from multibox.inference.probe import probe_images
from multibox.models.file import save_model
from tests.inference.lively import lively_model

[IMAGE] = probe_images((96, 64), 1)

# The guard stops the import itself, so that a fault here sends nothing either.
GUARDED = """
import os, sys
SWITCHES = {"onnxruntime": "ORT_DISABLE_TELEMETRY", "openvino": "OPENVINO_TELEMETRY_OPTOUT"}
class Guard:
    def find_spec(self, name, *rest):
        if name == "torch" or (name in SWITCHES and os.environ.get(SWITCHES[name]) != "1"):
            sys.exit(f"{name} was imported too soon")
sys.meta_path.insert(0, Guard())
for switch in SWITCHES.values():
    del os.environ[switch]
import multibox, numpy
detector = multibox.load(sys.argv[1], device="cpu")
print(len(detector(numpy.zeros((50, 50, 3), "uint8"), score=0)))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MULTIBOX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "engines"


def fetch(name, builds):
    def build():
        builds.append(name)
        return {"content": name.encode() * 1000}

    return cache.cached([name], build, lambda entry: entry["content"][:1].decode())


def test_a_second_process_needs_no_torch_and_sends_no_telemetry(tmp_path):
    save_model(lively_model(), tmp_path / "model.safetensors")
    load(tmp_path / "model.safetensors", device="cpu")
    command = [sys.executable, "-c", GUARDED, tmp_path / "model.safetensors"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 0


@pytest.mark.parametrize("as_file", [True, False])
def test_new_weights_under_an_old_name_are_converted_anew(tmp_path, as_file):
    model, path, best = lively_model(), tmp_path / "model.safetensors", []
    for _ in range(2):
        save_model(model, path)
        best.append(load(path if as_file else model, engine="onnxruntime")(IMAGE).scores[0])
        for name in model.network.class_layers():
            model.network.get_submodule(name).bias.data += 1
    assert best[1] > best[0]


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:500], lambda b: b.replace(b"aa", b"bb")]
)
def test_a_damaged_entry_is_rebuilt_once(folder, damage):
    builds = []
    assert fetch("a", builds) == fetch("a", builds) == "a" and builds == ["a"]
    [entry] = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert fetch("a", builds) == fetch("a", builds) == "a" and builds == ["a", "a"]


def test_a_file_renewed_while_it_loads_does_not_spoil_the_cache(folder, tmp_path, monkeypatch):
    path, old, new = tmp_path / "best.safetensors", lively_model(), lively_model(classes=["new"])
    save_model(old, path)
    with monkeypatch.context() as patch:
        patch.setattr(selection, "open_source", lambda path: save_model(new, path) or new)
        assert load(path, engine="onnxruntime").classes == ("new",)
    save_model(old, path)
    assert load(path, engine="onnxruntime").classes == old.spec.classes


def test_a_cache_that_cannot_be_made_costs_only_time(folder):
    folder.parent.write_text("a file in the way")
    assert fetch("a", []) == "a"


def test_the_longest_unused_entries_make_room(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 2500)
    builds = []
    for name in "abacab":
        fetch(name, builds)
        for entry in folder.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
    assert builds == list("abcb")
