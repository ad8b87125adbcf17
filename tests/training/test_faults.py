"""Each fault ends in a message that says what to do, and loses no finished work."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file

import multibox
from multibox.errors import ModelError, TrainingError
from multibox.training import cache, host
from multibox.training.folder import Run, holding
from multibox.training.step import Step
from tests.training.tiny import TINY, same_weights

OPTIONS = TINY | {"epochs": 4}


@pytest.fixture(scope="module")
def unbroken(shapes, tmp_path_factory):
    return multibox.train(shapes, out=tmp_path_factory.mktemp("unbroken"), **OPTIONS)


@pytest.fixture
def at_step(monkeypatch):
    """`at_step(n, action)` calls `action(step)` just before the nth step, once."""

    def arrange(number, action):
        original, calls = Step.__call__, []

        def call(step, *arguments):
            calls.append(None)
            if len(calls) == number:
                action(step)
            return original(step, *arguments)

        monkeypatch.setattr(Step, "__call__", call)

    return arrange


def interrupted(data, out, at_step):
    at_step(5, lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        multibox.train(data, out=out, **OPTIONS)
    return Run(out)


def assert_resumes_exactly(folder, unbroken):
    run = multibox.resume(folder)
    assert same_weights(run.last, unbroken.last)
    assert [row["loss"] for row in run.history] == [row["loss"] for row in unbroken.history]
    assert run.report.exists()


def test_twenty_kills_leave_the_weights_bit_identical(shapes, tmp_path):
    command = [sys.executable, "-m", "tests.training.killer", shapes, tmp_path]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2], timeout=400)
    for name in ("last.safetensors", "best.safetensors"):
        assert same_weights(tmp_path / "killed" / name, tmp_path / "unbroken" / name)
    assert not list((tmp_path / "killed").glob(".partial-*"))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_first(cli, shapes, tmp_path, at_step, unbroken, number, status):
    at_step(5, lambda _: signal.raise_signal(number))
    outcome = cli("train", "--config", unbroken.config, "--out", tmp_path)
    assert outcome.status == status
    assert "Stopped at step 5" in outcome.err
    assert_resumes_exactly(tmp_path, unbroken)


def test_a_run_stopped_before_its_first_save_starts_again(tmp_path, unbroken):
    shutil.copy(unbroken.config, tmp_path)
    assert_resumes_exactly(tmp_path, unbroken)


def test_a_finished_run_resumes_to_itself(tmp_path, unbroken):
    assert_resumes_exactly(shutil.copytree(unbroken.folder, tmp_path / "moved"), unbroken)


def test_a_full_disk(shapes, tmp_path, at_step, unbroken, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as disk:
        at_step(5, lambda _: disk.setattr(os, "fsync", no_space))
        with pytest.raises(TrainingError, match=r"No space left on device.*--resume"):
            multibox.train(shapes, out=tmp_path, **OPTIONS)
    assert not list(tmp_path.glob(".partial-*"))
    assert_resumes_exactly(tmp_path, unbroken)


def test_an_unwritable_folder(shapes, tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(TrainingError, match=r"Cannot write to .*another --out"):
        multibox.train(shapes, out=tmp_path / "file" / "run", **OPTIONS)
    assert (tmp_path / "file").read_text() == "mine"


def test_two_runs_aimed_at_one_folder(shapes, tmp_path):
    with holding(Run(tmp_path)), pytest.raises(TrainingError, match="Another run is using"):
        multibox.train(shapes, out=tmp_path, **OPTIONS)
    assert {path.name for path in tmp_path.iterdir()} <= {".lock"}


@pytest.mark.parametrize("damage", [lambda b: b[:-900], lambda b: b[:9000] + bytes(64) + b[9064:]])
def test_a_damaged_resume_state(shapes, tmp_path, at_step, damage):
    run = interrupted(shapes, tmp_path, at_step)
    weights = run.last.read_bytes()
    run.state.write_bytes(damage(run.state.read_bytes()))
    with pytest.raises(TrainingError, match=r"resume\.pt is missing or damaged.*--model"):
        multibox.resume(tmp_path)
    assert run.last.read_bytes() == weights


def test_changed_labels_stop_a_resume(shapes, tmp_path, at_step):
    data = shutil.copytree(shapes, tmp_path / "data")
    run = interrupted(data, tmp_path / "run", at_step)
    state, labels = run.state.read_bytes(), data / "Annotations" / "train_0003.xml"
    labels.write_text(labels.read_text().replace("</xmin>", ".5</xmin>", 1))
    with pytest.raises(TrainingError, match="have changed since"):
        multibox.resume(run.folder)
    assert run.state.read_bytes() == state


@pytest.mark.parametrize("name", ["train_0003.jpg", "val_0001.jpg"])
def test_an_image_that_vanishes(shapes, tmp_path, at_step, unbroken, monkeypatch, name):
    monkeypatch.setattr(cache, "_SPARE_DISK_BYTES", 2**70)
    monkeypatch.setenv("MULTIBOX_CACHE", str(tmp_path / "cache"))
    image = shutil.copytree(shapes, tmp_path / "data") / "JPEGImages" / name
    at_step(2, lambda _: image.rename(tmp_path / name))
    with pytest.raises(TrainingError, match=rf"(?s){name}.*Put it back"):
        multibox.train(tmp_path / "data", out=tmp_path / "run", **OPTIONS)
    assert (tmp_path / "run" / "last.safetensors").exists()
    (tmp_path / name).rename(image)
    assert_resumes_exactly(tmp_path / "run", unbroken)


def test_images_are_decoded_once_and_a_damaged_cache_is_rebuilt(
    shapes, tmp_path, unbroken, monkeypatch
):
    monkeypatch.setenv("MULTIBOX_CACHE", str(tmp_path / "cache"))
    decoded, decode = [], cache.ImageCache._decode
    monkeypatch.setattr(cache.ImageCache, "_decode", lambda *a: decoded.append(a) or decode(*a))
    multibox.train(shapes, out=tmp_path / "first", **OPTIONS)
    assert len(decoded) == 12

    cut, flipped, *_ = (tmp_path / "cache" / "images").iterdir()
    cut.write_bytes(cut.read_bytes()[:100])
    flipped.write_bytes(flipped.read_bytes()[::-1])
    second = multibox.train(shapes, out=tmp_path / "second", **OPTIONS)
    assert len(decoded) == 12 + 2
    assert same_weights(second.last, unbroken.last)


def test_a_run_takes_no_more_threads_than_it_has_cores(shapes, tmp_path, at_step, monkeypatch):
    monkeypatch.setattr(host, "usable_cores", lambda: 1)
    before, seen = torch.get_num_threads(), []
    at_step(1, lambda _: seen.append(torch.get_num_threads()))
    torch.set_num_threads(3)
    try:
        multibox.train(shapes, out=tmp_path, **OPTIONS | {"epochs": 1})
        assert [*seen, torch.get_num_threads()] == [1, 3]
    finally:
        torch.set_num_threads(before)


def test_no_network_for_the_backbone(shapes, tmp_path, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("Name or service not known")

    monkeypatch.setattr(timm.models._builder, "load_pretrained", offline)
    with pytest.raises(ModelError, match=r"(?s)Name or service not known.*--no-pretrained"):
        multibox.train(shapes, out=tmp_path / "run", epochs=1)
    assert not (tmp_path / "run").exists()


def test_a_loss_that_stays_non_finite(shapes, tmp_path, at_step):
    at_step(5, lambda step: step.model.register_forward_pre_hook(lambda _, x: x[0] * torch.nan))
    with pytest.raises(TrainingError, match=r"not finite at step 12, on train_\d+\.jpg, train_"):
        multibox.train(shapes, out=tmp_path, **OPTIONS | {"epochs": 9})
    assert all(each.isfinite().all() for each in load_file(tmp_path / "last.safetensors").values())
