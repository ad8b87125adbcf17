"""`train` as users call it."""

import json
import shutil
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import multibox
from multibox.data.shapes import draw_dataset
from multibox.data.source import open_dataset
from multibox.errors import ConfigError, TrainingError
from multibox.inference import selection
from multibox.models.file import read_spec
from multibox.models.presets import preset_spec
from multibox.training import display, loop, plan
from multibox.training.defaults import default_recipe
from multibox.training.progress import done_after
from multibox.training.step import Step
from multibox.training.views import Views
from tests.training.tiny import CPU, TINY, same_weights, tiny_plan

FLAGS = ["--backbone", TINY["backbone"], "--size", 64, "--no-pretrained", "--device", "cpu"]


@pytest.fixture(scope="module")
def run(shapes, tmp_path_factory):
    return multibox.train(shapes, epochs=2, seed=5, out=tmp_path_factory.mktemp("run"), **TINY)


def test_a_run_folder_holds_what_the_contract_says(run):
    names = {"best.safetensors", "last.safetensors", "resume.pt", "config.yaml", "metrics.jsonl"}
    assert names | {"report.html", "tensorboard"} <= {path.name for path in run.folder.iterdir()}
    assert [row["step"] for row in run.history] == [1, 2, 3, 4, 5, 6]
    assert run.history[-1]["metric"] == "COCO AP"
    assert read_spec(run.best).classes == ("circle", "square", "star", "triangle")


def test_tensorboard_gets_the_same_curve(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    points = EventAccumulator(str(run.folder / "tensorboard")).Reload().Scalars("loss/total")
    assert [point.value for point in points] == pytest.approx([row["loss"] for row in run.history])


def test_a_runs_config_repeats_the_run(run, tmp_path, cli):
    outcome = cli("train", "--config", run.config, "--out", tmp_path / "again")
    assert outcome.status == 0
    assert "best.safetensors" in outcome.out
    assert same_weights(run.last, tmp_path / "again" / "last.safetensors")
    assert (tmp_path / "again" / "config.yaml").read_text() == run.config.read_text()


def test_the_command_leaves_its_model_converted(shapes, tmp_path, cli, monkeypatch):
    monkeypatch.setattr(selection, "_has_cuda", lambda: False)
    assert cli("train", shapes, *FLAGS, "--seed", 41, "--out", tmp_path / "run").status == 0
    monkeypatch.delattr(selection, "open_source")
    assert multibox.load(tmp_path / "run/best.safetensors").engine.name != "torch"


def test_arguments_come_before_a_partial_config(shapes, tmp_path):
    config = tmp_path / "mine.yaml"
    text = "recipe:\n  minutes: 9\n  optimizer: {rate: 1e-3}\nspec:\n  suppression: {top_k: 7}\n"
    config.write_text(text, encoding="utf-8-sig", newline="\r\n")
    state = torch.get_rng_state()
    run = multibox.train(shapes, config=config, epochs=1, out=tmp_path / "run", **TINY)
    recipe = yaml.safe_load(run.config.read_text())["recipe"]
    assert (recipe["epochs"], recipe["minutes"], recipe["optimizer"]["rate"]) == (1, None, 1e-3)
    assert recipe["loss"]["kind"] == "aligned"
    assert read_spec(run.best).suppression.top_k == 7
    assert torch.equal(state, torch.get_rng_state())


def test_a_runs_config_at_another_size_gets_priors_for_that_size(shapes, tmp_path):
    options = {"pretrained": False, "epochs": 1, "batch": 12}
    first = multibox.train(shapes, model="ssd300-mobilenetv1", size=64, out=tmp_path, **options)
    second = multibox.train(config=first.config, size=96, out=tmp_path / "second")
    assert read_spec(second.best).priors == preset_spec("ssd300-mobilenetv1", size=(96, 96)).priors


def test_a_config_may_hold_part_of_the_loss_an_empty_section_and_relative_paths(
    shapes, tmp_path, monkeypatch
):
    config = tmp_path / "mine.yaml"
    config.write_text("data: {paths: [shapes]}\nspec:\nrecipe: {loss: {top_k: 5}}")
    monkeypatch.chdir(shapes.parent)
    run = multibox.train(config=config, epochs=1, out=tmp_path / "run", **TINY)
    stored = yaml.safe_load(run.config.read_text())
    assert stored["data"]["paths"] == [shapes.as_posix()]
    assert stored["recipe"]["loss"].items() >= {"kind": "aligned", "top_k": 5}.items()
    assert str(shapes.parent) not in run.report.read_text(encoding="utf-8")


def test_a_backbone_keeps_its_normalisation_beside_other_preprocessing(shapes, monkeypatch):
    monkeypatch.setattr(plan, "Model", lambda spec, pretrained: spec)
    spec = {"architecture": {"backbone": "tf_efficientnet_lite0"}}
    values = {"data": {"paths": [str(shapes)]}, "spec": spec | {"preprocessing": {"resize": "pad"}}}
    spec = plan.make_plan(values, CPU, source="test").model
    assert (spec.preprocessing.resize, spec.preprocessing.mean) == ("pad", (127.5,) * 3)
    assert "tf_efficientnet_lite0" in spec.origin


def test_a_log_gets_a_line_between_validations(capsys, monkeypatch):
    bar = display.Display(shown=True)
    bar.update(done=0.1, images=8, epoch=1, loss=2)
    assert not capsys.readouterr().err
    monkeypatch.setattr(display, "_SECONDS_BETWEEN_LINES", -1)
    bar.update(done=0.2, images=16, epoch=2, loss=1.5)
    assert "20%  epoch 2.0  loss 1.500" in capsys.readouterr().err


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_it_learns(tmp_path, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
    data = draw_dataset(tmp_path / "shapes", train=80, val=20, test=0)
    options = TINY | {"size": 128, "batch": 8, "device": device}
    run = multibox.train(data, epochs=16, out=tmp_path / "run", **options)
    evaluation = multibox.evaluate(multibox.load(run.best, engine="torch"), data)
    assert evaluation.ap50 > 0.7
    assert evaluation.ap == pytest.approx(max(row.get("score", 0) for row in run.history), abs=0.03)


def test_a_timed_schedule_ends_with_its_time_despite_pauses():
    done, clock = 0.0, 0.0
    while done < 1:
        clock += 0.1 + (5 if 0.5 < done < 0.503 else 0)
        done = done_after(done, step_seconds=0.1, seconds_left=60 - clock)
    assert clock == pytest.approx(60, abs=0.1)


def test_a_run_in_minutes_finishes_its_schedule(shapes, tmp_path):
    run = multibox.train(shapes, minutes=0.05, out=tmp_path, **TINY)
    assert run.history[-1]["rate"] == 0
    assert run.report.exists()


def test_a_slow_first_step_does_not_use_up_the_warm_up(shapes, tmp_path, monkeypatch):
    rates, original = [], Step.__call__
    monkeypatch.setattr(Step, "__call__", lambda *a: rates.append(a[2]) or original(*a))
    # The first step takes 20 seconds on this clock, and each other one 2.
    clock = SimpleNamespace(monotonic=lambda: 19 + 2 * len(rates) if rates else 1)
    monkeypatch.setattr(loop, "time", clock)
    multibox.train(shapes, minutes=1, started=1, out=tmp_path, **TINY)
    assert rates[1] < rates[2] < rates[3]


def test_fine_tuning_takes_the_classes_of_the_new_data(run, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "renamed")
    for path in data.glob("Annotations/*.xml"):
        path.write_text(path.read_text().replace("star", "étoile"), encoding="utf-8")
    tuned = multibox.train(data, model=run.best, size=(96, 64), epochs=1, out=tmp_path / "run")
    spec = read_spec(tuned.best)
    assert set(spec.classes) == {"circle", "square", "triangle", "étoile"}
    assert (spec.input_size, spec.architecture) == ((96, 64), read_spec(run.best).architecture)


@pytest.mark.parametrize("batch", [1, 4])
def test_a_classic_preset_trains_even_one_image_at_a_time(shapes, tmp_path, batch):
    options = {"size": 64, "pretrained": False, "epochs": 1, "batch": batch}
    run = multibox.train(shapes, model="ssd300-mobilenetv1", out=tmp_path, **options)
    assert all(np.isfinite(row["loss"]) for row in run.history)
    assert run.history[-1]["metric"] == "VOC07 AP"


def test_the_published_rate_is_scaled_to_the_batch(shapes):
    recipe = tiny_plan(shapes, model="ssdlite320-mobilenetv3", batch=48).recipe
    assert (recipe.optimizer.kind, recipe.optimizer.rate) == ("sgd", 0.15 / 4)


def test_the_recipe_follows_the_length_of_the_run():
    def recipe(**length):
        given = {"batch": None, "epochs": None, "minutes": None} | length
        return default_recipe(preset_spec("nano"), images=1000, gpus=0, pretrained=True, **given)

    for short, long in [({"epochs": 10}, {"epochs": 300}), ({"minutes": 1}, {"minutes": 600})]:
        assert recipe(**short).frozen_stages > recipe(**long).frozen_stages
        assert recipe(**short).augmentation.zoom < recipe(**long).augmentation.zoom
    assert recipe().epochs == 47


def test_tiles_of_a_rare_class_are_repeated(tmp_path):
    Image.new("RGB", (640, 64)).save(tmp_path / "strip.png")
    common = [f"0 {x / 640} 0.5 0.01 0.1" for x in range(32, 640, 48)]
    (tmp_path / "strip.txt").write_text("\n".join([*common, "1 0.02 0.5 0.01 0.1"]))
    views = Views(open_dataset(tmp_path).splits["train"], [0, 1], tile=64, use_difficult=True)
    assert list(Counter(views.all).values()) == [8] + [1] * 12


def test_tiles_show_each_object_where_the_image_has_it(shapes):
    samples = open_dataset(shapes).splits["train"]
    views = Views(samples, range(4), tile=160, use_difficult=True)
    seen = set()
    for index, (owner, (x1, y1, x2, y2)) in enumerate(views.all):
        targets = views.targets([index])
        boxes = targets.boxes[targets.valid].numpy() * ([x2 - x1, y2 - y1] * 2) + [x1, y1] * 2
        clipped = samples[owner].boxes.clip([x1, y1] * 2, [x2, y2] * 2)
        for box in boxes:
            errors = np.abs(clipped - box).max(axis=1)
            assert errors.min() < 1e-3
            seen.add((owner, errors.argmin()))
    assert len(seen) == len(samples.objects)


def test_a_model_remembers_its_tile(shapes, tmp_path):
    options = {key: value for key, value in TINY.items() if key != "size"} | {"batch": 32}
    spec = read_spec(multibox.train(shapes, tile=160, epochs=1, out=tmp_path, **options).best)
    assert (spec.tile, spec.input_size) == (160, (160, 160))


def test_objects_too_small_for_the_input_are_reported(shapes, tmp_path, capsys):
    multibox.train(shapes, epochs=1, out=tmp_path, **TINY | {"size": 32})
    assert "--size" in capsys.readouterr().err


def test_a_run_is_never_overwritten(run, shapes):
    before = run.best.read_bytes()
    with pytest.raises(TrainingError, match="never overwritten"):
        multibox.train(shapes, out=run.folder, **TINY)
    assert run.best.read_bytes() == before


def test_nothing_is_written_into_the_data(shapes, tmp_path, monkeypatch):
    data = shutil.copytree(shapes, tmp_path / "mine")
    before = sorted(data.rglob("*"))
    monkeypatch.chdir(data)
    with pytest.raises(ConfigError, match="inside the data set"):
        multibox.train(".", out="results", **TINY)
    assert multibox.train(".", epochs=1, **TINY).folder == tmp_path / "runs" / "mine"
    assert sorted(data.rglob("*")) == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--epochs", 1, "--minutes", 1], "not both"),
        (["--epochs", 0], "epochs must be positive"),
        (["--model", "nanno"], "neither a model file nor a preset"),
        (["--model", "ssd300-vgg16"], "fixed backbone"),
        (["--backbone", "resnet_18"], "Did you mean resnet18"),
        (["--size", "big"], "not a size"),
        (["--size", 0], "input size"),
        (["--tile", 3], "tile"),
        (["--device", "tpu"], "This machine has: cpu"),
        (["--config", "absent.yaml"], "absent.yaml cannot be opened"),
        (["--resume", "somewhere"], "Leave out the other arguments"),
        (["--weights", "a.caffemodel"], "goes with --solver"),
    ],
)
def test_a_mistake_is_explained_and_leaves_no_folder(cli, shapes, tmp_path, arguments, message):
    outcome = cli("train", shapes, *FLAGS, "--out", tmp_path / "run", *arguments)
    assert (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("recipe: {optimiser: {}}", "recipe.optimiser: unknown setting"),
        ("recipe: [1]", "must be laid out"),
        ("recipe: {seed: 1}\nrecipe: {batch: 2}", "line 2 repeats 'recipe'"),
        ("recipe: {loss: {topk: 5}}", "topk: unknown setting"),
        ("recipe: {loss: {iou_power: 0}}", "iou_power must be positive"),
        ("recipe: {optimizer: {clip_norm: -1}}", "clip_norm must be at least 0"),
        ("recipe: {optimizer: {momentum: 1.5}}", "from 0 to below 1"),
        ("recipe: {validation: {max_images: 0}}", "max_images must be at least 1"),
        ("recipe: {augmentation: {expansion: {probability: 50}}}", "from 0 to 1, not 50"),
        ("recipe: {", "not valid YAML"),
        ("spec: {classes: [a]}", "spec.classes cannot be set"),
        (json.dumps({"format": 99}), "Upgrade multibox"),
    ],
)
def test_a_faulty_config_is_explained(shapes, tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        multibox.train(shapes, config=tmp_path / "mine.yaml", out=tmp_path / "run", **TINY)


def test_a_stored_run_resumes_with_a_value_that_a_new_run_may_not_have(run, tmp_path):
    stored = shutil.copytree(run.folder, tmp_path / "stored") / "config.yaml"
    values = yaml.safe_load(stored.read_bytes())
    values["recipe"]["augmentation"]["expansion"] = {"probability": 1.5}
    stored.write_text(yaml.safe_dump(values))
    assert multibox.resume(stored.parent).history == run.history
    with pytest.raises(multibox.MultiboxError, match="probability must be from 0 to 1"):
        multibox.train(config=stored, out=tmp_path / "new")
