"""Solver files and train nets as a model, a data source and a recipe."""

import re
import shutil
from contextlib import suppress
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from multibox.augment.settings import Augmentation, CropSampler, Distortion, Expansion
from multibox.caffe.job import read_job
from multibox.data.shapes import draw_dataset
from multibox.errors import ModelError
from multibox.importing import import_model
from multibox.models.file import save_model
from multibox.proto.schema import SavedNet
from multibox.ssd.settings import Matching, Mining, MultiBoxLoss, Suppression
from multibox.training.recipe import Optimizer, Schedule, Validation
from tests.caffe import nets

INPUT = "scale: 0.01 mean_value: [1, 2, 3] resize_param { height: 46 width: 61 MODES }"
TRAIN_DATA = f"""include {{ phase: TRAIN }}
  transform_param {{ mirror: true {INPUT.replace("MODES", "interp_mode: [AREA, LANCZOS4]")}
    emit_constraint {{ emit_type: MIN_OVERLAP emit_overlap: 0.25 }}
    distort_param {{ brightness_prob: 0.1 brightness_delta: 9 contrast_prob: 0.2
      contrast_lower: 0.6 contrast_upper: 1.4 hue_prob: 0.3 hue_delta: 18 saturation_prob: 0.4
      saturation_lower: 0.7 saturation_upper: 1.3 random_order_prob: 0.5 }}
    expand_param {{ prob: 0.6 max_expand_ratio: 3 }} }}
  data_param {{ source: "/home/author/data/trainval_lmdb/" batch_size: 4 backend: LMDB }}
  annotated_data_param {{ label_map_file: "data\\\\labelmap.prototxt"
    batch_sampler {{ max_sample: 1 max_trials: 1 }}
    batch_sampler {{ use_original_image: false }}
    batch_sampler {{
      sampler {{ min_scale: 0.15 max_scale: 0.9 min_aspect_ratio: 0.5 max_aspect_ratio: 2 }}
      sample_constraint {{ min_object_coverage: 1 max_jaccard_overlap: 0.8 }} }} }}"""
TEST_DATA = f"""include {{ phase: TEST }} transform_param {{ {INPUT.replace("MODES", "")} }}
  data_param {{ source: "test_lmdb" batch_size: 2 backend: LMDB }}"""
LOSS = """include { phase: TRAIN } propagate_down: [true, true, false, false]
  loss_param { normalization: BATCH_SIZE }
  multibox_loss_param { num_classes: 3 code_type: CENTER_SIZE loc_loss_type: L2 loc_weight: 0.5
    match_type: BIPARTITE overlap_threshold: 0.4 use_prior_for_matching: false
    use_difficult_gt: false neg_pos_ratio: 7 neg_overlap: 0.35 ignore_cross_boundary_bbox: true }"""
SCORING = """include { phase: TEST } detection_evaluate_param { num_classes: 3
  overlap_threshold: 0.6 evaluate_difficult_gt: false name_size_file: "sizes.txt" }"""
NET = (
    nets.layer("data", "AnnotatedData", "", TRAIN_DATA, "data label")
    + nets.layer("data", "AnnotatedData", "", TEST_DATA, "data label")
    + nets.BODY
    + nets.heads("a", "b")
    + nets.layer("loss", "MultiBoxLoss", "mbox_loc mbox_conf mbox_priorbox label", LOSS)
    + nets.output()
    + nets.layer("eval", "DetectionEvaluate", "detection_out label", SCORING)
)
SOLVER = """net: "models/mine/net.prototxt"
type: "Adam" base_lr: 0.002 momentum: 0.8 momentum2: 0.95 delta: 1e-6 weight_decay: 0.01
clip_gradients: 10 iter_size: 2
lr_policy: "multistep" gamma: 0.5 stepvalue: 2 stepvalue: 3
max_iter: 4 snapshot: 2 random_seed: 5
test_iter: 3 test_interval: 2 eval_type: "detection" ap_version: "11point"
"""
LABELS = "".join(
    f'item {{ name: "{name}" label: {label} }}\n'
    for label, name in enumerate(["none_of_the_above", "door", "sofa"])
)


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return draw_dataset(tmp_path_factory.mktemp("data") / "shapes", train=6, val=2, test=0)


@pytest.fixture
def solver(tmp_path):
    """Writes the job with one piece of text replaced, and returns its solver file."""

    def write(old="", new=""):
        assert old in SOLVER + NET
        for name, text in (("solver", SOLVER), ("net", NET), ("labelmap", LABELS)):
            (tmp_path / f"{name}.prototxt").write_text(text.replace(old, new, 1))
        for name in ("trainval_lmdb", "test_lmdb"):
            (tmp_path / name).mkdir(exist_ok=True)
        return tmp_path / "solver.prototxt"

    return write


def test_every_field_reaches_the_recipe(solver, tmp_path):
    job = read_job(solver())
    recipe, spec = job.recipe, job.model.spec
    assert job.data.paths == (str(tmp_path / "trainval_lmdb"),)
    assert job.data.validation == (str(tmp_path / "test_lmdb"),)
    assert (spec.classes, spec.input_size) == (("door", "sofa"), (61, 46))
    assert (spec.preprocessing.mean, spec.preprocessing.scale) == ((1, 2, 3), (0.01,) * 3)
    assert spec.suppression == Suppression(
        score_threshold=0.05, top_k=50, iou_threshold=0.4, keep_top_k=20
    )
    assert recipe.augmentation == Augmentation(
        distortion=Distortion(
            brightness_probability=0.1,
            brightness=9,
            contrast_probability=0.2,
            contrast=(0.6, 1.4),
            hue_probability=0.3,
            hue=36,
            saturation_probability=0.4,
            saturation=(0.7, 1.3),
            shuffle_probability=0.5,
        ),
        expansion=Expansion(probability=0.6, max_ratio=3),
        samplers=(
            CropSampler(max_trials=1),
            CropSampler(
                scale=(0.15, 0.9),
                aspect_ratio=(0.5, 2),
                measure="iou",
                bounds=(0, 0.8),
                max_trials=100,
                max_samples=None,
            ),
        ),
        emit="min_overlap",
        emit_overlap=0.25,
        interpolations=("area", "lanczos"),
        mirror=True,
    )
    assert recipe.loss == MultiBoxLoss(
        matching=Matching(
            kind="bipartite",
            iou_threshold=0.4,
            against="predictions",
            use_difficult=False,
            ignore_cross_boundary=True,
        ),
        mining=Mining(negative_ratio=7, negative_iou=0.35, min_negatives=0),
        location="l2",
        location_weight=0.5,
        normalization="batch_size",
    )
    assert replace(recipe.optimizer, multipliers=()) == Optimizer(
        kind="adam",
        rate=0.002,
        momentum=0.8,
        square_decay=0.95,
        epsilon=1e-6,
        weight_decay=0.01,
        clip_norm=5,
    )
    factors = {each.parameter: (each.rate, each.decay) for each in recipe.optimizer.multipliers}
    defaults = dict.fromkeys(dict(job.model.network.named_parameters()), (1, 1))
    assert factors == {**defaults, "layers.a_1.weight": (0.1, 2)}
    assert recipe.schedule == Schedule(
        policy="multistep", steps=4, gamma=0.5, power=0, milestones=(2, 3)
    )
    assert recipe.validation == Validation(
        metric="voc07", iou_threshold=0.6, every=2, at_start=True, max_images=6
    )
    assert (recipe.batch, recipe.accumulate, recipe.snapshot_every) == (4, 2, 2)
    assert (recipe.seed, recipe.shuffle) == (5, False)


@pytest.mark.parametrize(("flags", "weights"), [("false, true", (0, 1)), ("true, false", (0.5, 0))])
def test_propagate_down_removes_a_term(solver, flags, weights):
    loss = read_job(solver("[true, true", f"[{flags}")).recipe.loss
    assert (loss.location_weight, loss.confidence_weight) == weights


def test_the_working_directory_is_searched_first(solver, tmp_path, monkeypatch):
    nearer = tmp_path / "caffe/models/mine/net.prototxt"
    nearer.parent.mkdir(parents=True)
    nearer.write_text(NET.replace("batch_size: 4", "batch_size: 9"))
    monkeypatch.chdir(tmp_path / "caffe")
    assert read_job(solver()).recipe.batch == 9


def test_use_global_stats_freezes_the_statistics(solver):
    for setting, moves in (("", True), ("batch_norm_param { use_global_stats: true }", False)):
        model = read_job(solver('"BatchNorm"', f'"BatchNorm" {setting}')).model.train()
        model(torch.full((2, 3, 46, 61), 200.0))
        assert bool(model.network.layers["a_bn_2"].running_mean.any()) == moves


def test_weights_are_taken_by_name_and_the_rest_reported(solver, shapes, tmp_path, capsys):
    text = nets.INPUT + nets.BODY + nets.heads("a", columns=9) + nets.output(9)
    files = nets.save(tmp_path, text)
    source = import_model(*files)
    save_model(source, tmp_path / "a.safetensors")
    with pytest.raises(ModelError, match="layer 'a_conf' holds"):
        read_job(solver(), weights=files[1])
    for weights in (files[1], tmp_path / "a.safetensors"):
        job = read_job(solver(), data=[shapes], weights=weights)
        assert "start afresh: b, a_conf, b_loc, b_conf" in capsys.readouterr().err
        assert job.model.spec.classes == job.data.open().classes
        assert job.recipe.shuffle and job.recipe.validation.max_images is None
        for name in ("a_1", "a_bn_2"):
            torch.testing.assert_close(
                job.model.network.layers[name].state_dict(),
                source.network.layers[name].state_dict(),
            )
    other = nets.INPUT + nets.conv("z", "data", 4) + nets.heads("z") + nets.output()
    with pytest.raises(ModelError, match="holds no layer of"):
        read_job(solver(), weights=nets.save(tmp_path, other, "other")[1])


def test_a_backbone_in_the_v1_format_gives_starting_weights(solver, tmp_path):
    filters = {"num": 8, "channels": 3, "height": 3, "width": 3, "data": range(216)}
    bias = {"num": 1, "channels": 1, "height": 1, "width": 8, "data": range(8)}
    saved = SavedNet(
        layers=[{"name": "a", "blobs": [filters, bias]}, {"name": "fc8", "blobs": [bias]}]
    )
    (tmp_path / "old.caffemodel").write_bytes(saved.SerializeToString())
    first = read_job(solver(), weights=tmp_path / "old.caffemodel").model.network.layers["a_1"]
    assert (first.weight[1, 2, 0, 1], first.bias[7]) == (27 + 18 + 1, 7)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"Adam"', '"AdaGrad"', r"solver.prototxt, line 2: the solver type AdaGrad"),
        ("iter_size: 2", 'regularization_type: "L1"', r"line 3: regularization_type is not"),
        ('"multistep"', '"cosine"', r"line 4: the lr_policy 'cosine'"),
        ("base_lr: 0.002", "", "base_lr"),
        ("net.prototxt", "gone.prototxt", r"line 1: 'models/mine/gone.prototxt' is neither"),
        ("trainval_lmdb", "gone", r"net.prototxt, line 9: '/home/author/data/gone/' is neither"),
        ("mirror: true", "crop_size: 30", r"net.prototxt, line 3: crop_size is not"),
        ("mirror: true", "noise_param { erode: true }", r"line 3: erode is not"),
        ("mirror: true", 'mean_file: "mean.binaryproto"', r"line 3: mean_file"),
        ("loc_weight: 0.5", "bp_inside: true", r"line \d+: bp_inside is not"),
        ("loc_weight: 0.5", "conf_loss_type: LOGISTIC", "differs .* Softmax or Sigmoid"),
        ("scale: 0.01", "scale: 0.02", "differs .* mean, scale"),
        ('"ReLU"', '"ReLU" include { phase: TEST }', "differs .* at layer 'a/relu'"),
    ],
)
def test_what_cannot_run_as_written_is_refused(solver, old, new, message):
    with pytest.raises(ModelError, match=message):
        read_job(solver(old, new))


@given(st.randoms(use_true_random=True))
def test_a_mistyped_job_loads_or_gives_a_message(solver, random):
    path = solver()
    spoilt = random.choice([path, *[path.with_name("net.prototxt")] * 4])
    text = spoilt.read_text()
    field = random.choice(list(re.finditer(r"""(\w+: )("[^"]*"|\[[^]]*\]|[-\w.]+)""", text)))
    values = ["0", "-1", "99", '""', '"data"', '"label"', '"Concat"', '"Scale"', '"Slice"', "[]"]
    typed = random.choice(["", f"{field[0]} {field[0]}", *(field[1] + each for each in values)])
    spoilt.write_text(text[: field.start()] + typed + text[field.end() :])
    with suppress(ModelError):
        model = read_job(path).model
        width, height = model.spec.input_size
        assert model(torch.zeros(2, 3, height, width))[0].shape[1] == len(model.priors().boxes)


def test_every_real_solver_loads_or_is_refused_for_its_true_reason(real_data, shapes):
    refused = {}
    solvers = sorted((real_data / "caffe").rglob("solver*.prototxt"))
    for path in solvers:
        try:
            job = read_job(path, data=[shapes])
        except ModelError as error:
            refused[f"{path.parent.name}/{path.stem}"] = str(error)
        else:
            assert job.model.spec.columns == len(job.data.open().classes) + 1
    reasons = {
        "faceboxes_official/solver": "fork with priors of its own",
        "mobilenet_v1/solver_test": "max_iter is 0",
        "mobilenet_v1/solver_train": "'example/MobileNetSSD_train.prototxt' is neither",
    }
    assert len(solvers) == 13 and refused.keys() == reasons.keys()
    assert all(reason in refused[name] for name, reason in reasons.items())


def test_a_job_runs_on_the_original_tools_lmdb_and_goes_back_to_caffe(
    cli, solver, real_data, tmp_path
):
    path, run = solver(), tmp_path / "run"
    for name in ("trainval_lmdb", "test_lmdb"):
        shutil.copyfile(real_data / "caffe/lmdb" / name / "data.mdb", tmp_path / name / "data.mdb")
    start = nets.save(tmp_path, nets.PLAIN)
    assert cli("train", "--solver", path, "--weights", start[1], "--out", run).status == 0
    assert (run / "step-2.safetensors").exists()
    exported = cli("export", run / "last.safetensors", "--to", "caffe", "--out", tmp_path / "tuned")
    assert exported.status == 0, exported.err
    # The user's own deploy file still fits the new weights.
    tuned, before = import_model(start[0], tmp_path / "tuned.caffemodel"), import_model(*start)
    assert tuned.spec.preprocessing.mean == (1, 2, 3)
    moved = {
        name: (each - before.get_parameter(name)).abs().max().item()
        for name, each in tuned.named_parameters()
    }
    # Adam moves a weight by about its rate each step, and the first layer has lr_mult 0.1.
    assert (
        0 < moved["network.layers.a_1.weight"] < 0.001 < moved["network.layers.b_4.weight"] < 0.01
    )
