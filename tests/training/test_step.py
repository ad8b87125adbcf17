"""The step: its update rules, its gradients and its guards."""

import copy
import math
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from multibox.errors import TrainingError
from multibox.models.model import Model
from multibox.models.presets import preset_spec
from multibox.training import muon, objective
from multibox.training.cpu_layers import adapt_to_cpu
from multibox.training.optimizer import Updater, rate_and_decay_factors
from multibox.training.ranks import Ranks
from multibox.training.recipe import Multiplier, Optimizer, Schedule
from multibox.training.schedule import Plateau, rate_factor
from multibox.training.step import Step
from tests.training.tiny import step_and_batches, tiny_plan


@pytest.mark.parametrize("stride", [1, 2, (2, 1)])
@pytest.mark.parametrize("kernel", [3, 5, 7, (5, 1)])
def test_rewritten_depthwise_gradients_equal_torchs(kernel, stride):
    padding = (2, 0) if kernel == (5, 1) else kernel // 2
    plain = nn.Conv2d(6, 6, kernel, stride, padding, groups=6).double()
    quick = copy.deepcopy(plain)
    adapt_to_cpu(quick)
    images = torch.randn(2, 6, 9, 12, dtype=torch.float64, requires_grad=True)
    expected, found = (
        torch.autograd.grad(layer(images).square().sum(), [images, *layer.parameters()])
        for layer in (plain, quick)
    )
    assert (type(quick) is nn.Conv2d) == (kernel == 3 and stride == 1)
    assert all(map(torch.allclose, expected, found))


@pytest.mark.parametrize("preset", ["nano", "ssdlite320-mobilenetv3"])
def test_an_adapted_network_has_the_same_gradients(preset):
    plain = Model(preset_spec(preset, ["cat"], size=(64, 64))).double().network
    quick = copy.deepcopy(plain)
    adapt_to_cpu(quick)
    images = torch.randn(3, 3, 64, 64, dtype=torch.float64)
    for network in (plain, quick):
        sum(each.square().sum() for each in network(images)).backward()
    for expected, found in zip(plain.parameters(), quick.parameters(), strict=True):
        assert torch.allclose(expected.grad, found.grad, rtol=1e-4, atol=1e-5)


def test_a_filter_wider_than_its_map_has_a_true_gradient_in_bfloat16():
    layer = nn.Conv2d(64, 128, 3, stride=2, padding=1).to(memory_format=torch.channels_last)
    adapt_to_cpu(layer)
    images = torch.randn(4, 64, 1, 1).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        layer(images).sum().backward()
    expected = torch.zeros_like(layer.weight)
    expected[:, :, 1, 1] = images.float().sum(dim=0).flatten()
    assert torch.allclose(layer.weight.grad, expected, atol=1e-3)


def caffe_update(kind, weight, slopes, rates, *, rate_factor, decay):
    velocity = square = 0.0
    for step, (slope, rate) in enumerate(zip(slopes, rates, strict=True), start=1):
        slope, rate = slope + decay * weight, rate * rate_factor
        if kind in ("sgd", "nesterov"):
            before, velocity = velocity, 0.9 * velocity + rate * slope
            weight -= velocity if kind == "sgd" else 1.9 * velocity - 0.9 * before
            continue
        square = 0.99 * square + 0.01 * slope**2
        if kind == "adam":
            velocity = 0.9 * velocity + 0.1 * slope
            slope, rate = velocity, rate * math.sqrt(1 - 0.99**step) / (1 - 0.9**step)
        weight -= rate * slope / (math.sqrt(square) + 1e-8)
    return weight


@pytest.mark.parametrize("kind", ["sgd", "nesterov", "rmsprop", "adam"])
def test_updates_equal_caffes_across_a_change_of_rate(kind):
    layer = nn.Linear(1, 1)
    multipliers = (Multiplier(parameter="weight", rate=0.5, decay=3),)
    settings = Optimizer(
        kind=kind, square_decay=0.99, weight_decay=0.1, bias_rate=2, multipliers=multipliers
    )
    slopes, rates = [1.0, -0.5, 2.0, 0.3], [0.1, 0.1, 0.01, 0.01]
    expected = [
        caffe_update(kind, layer.weight.item(), slopes, rates, rate_factor=0.5, decay=0.3),
        caffe_update(kind, layer.bias.item(), slopes, rates, rate_factor=2, decay=0),
    ]
    updater = Updater(layer, rate_and_decay_factors(layer, [], settings, 0), settings)
    for slope, rate in zip(slopes, rates, strict=True):
        for parameter in layer.parameters():
            parameter.grad = torch.full_like(parameter, slope)
        updater.step(rate)
    assert [layer.weight.item(), layer.bias.item()] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("has_units", [False, True])
def test_muon_equals_torchs_and_carries_on_from_its_state(monkeypatch, has_units):
    monkeypatch.setattr(muon, "has_bfloat16_units", lambda _: has_units)
    torch.manual_seed(0)
    theirs = [torch.randn(shape) for shape in [(24, 40), (40, 24), (24, 40), (16, 16)]]
    settings = {"lr": 0.1, "weight_decay": 0.2, "momentum": 0.8}
    reference = torch.optim.Muon(theirs, adjust_lr_fn="match_rms_adamw", **settings)
    for each in theirs:
        each.grad = torch.randn_like(each)
    reference.step()

    start, ours = copy.deepcopy(theirs), copy.deepcopy(theirs)
    rule = muon.Muon([{"params": ours}], momentum=0.8)
    rule.load_state_dict(copy.deepcopy(reference.state_dict()))
    for _ in range(3):
        for size, first, second in zip([1, 1, 1e-3, 50], theirs, ours, strict=True):
            first.grad = second.grad = size * torch.randn_like(first)
        reference.step()
        rule.step()
    for before, expected, found in zip(start, theirs, ours, strict=True):
        assert (found - expected).norm() < 0.03 * (expected - before).norm()


@pytest.mark.parametrize(
    ("fields", "step", "expected"),
    [
        ({"policy": "fixed"}, 77, 1),
        ({"policy": "step", "step_size": 29}, 58, 0.01),
        ({"policy": "multistep", "milestones": (29, 57)}, 56, 0.1),
        ({"policy": "multistep", "milestones": (29, 57)}, 57, 0.01),
        ({"policy": "exp", "gamma": 0.5}, 3, 0.125),
        ({"policy": "inv", "power": 2}, 10, 0.25),
        ({"policy": "poly", "power": 2}, 50, 0.25),
        ({"policy": "sigmoid", "step_size": 30}, 40, 1 / (1 + math.exp(-1))),
        ({"policy": "cosine"}, 50, 0.5),
        ({"policy": "fixed", "warmup": 0.2}, 10, 0.55),
    ],
)
def test_rate_policies(fields, step, expected):
    assert rate_factor(Schedule(steps=100, **fields), step / 100) == pytest.approx(expected)


def test_the_rate_falls_once_for_each_plateau():
    schedule, plateau = Schedule(policy="plateau", steps=64, milestones=(8, 16)), Plateau()
    falls = []
    for step in range(64):
        plateau.observe(schedule, step / 64, 1.0)
        falls.append(plateau.falls)
    assert falls == [0] * 8 + [1] * 16 + [2] * 40


def test_frozen_stages_keep_their_weights_and_statistics(shapes):
    plan = tiny_plan(shapes, frozen_stages=2)
    before = copy.deepcopy(plan.model.state_dict())
    step, batches = step_and_batches(plan)
    step(next(batches), 0.01)
    same = {name for name, now in plan.model.state_dict().items() if torch.equal(now, before[name])}
    assert {"network.backbone.conv_stem.weight", "network.backbone.bn1.running_mean"} <= same
    assert all(".backbone." in name for name in same)
    assert not any(".blocks.3." in name for name in same)


def limit_memory(step, images):
    def refuse(_, inputs):
        if len(inputs[0]) > images:
            raise torch.OutOfMemoryError

    step.model.register_forward_pre_hook(refuse)


@pytest.mark.parametrize("model", ["nano", "ssdlite320-mobilenetv3"])
def test_running_out_of_memory_splits_the_batch_and_keeps_the_gradient(shapes, capsys, model):
    gradients = []
    for room in (6, 2):
        step, batches = step_and_batches(tiny_plan(shapes, model=model, frozen_batch_norm="all"))
        limit_memory(step, room)
        step.differentiate(next(batches))
        gradients.append(step.gradients)
    assert gradients[0].norm() > 0
    assert (gradients[0] - gradients[1]).norm() < 1e-4 * gradients[0].norm()
    assert "taking 2 images at a time" in capsys.readouterr().err


def test_no_room_for_one_image_is_an_error(shapes):
    step, batches = step_and_batches(tiny_plan(shapes))
    limit_memory(step, 0)
    with pytest.raises(TrainingError, match="out of memory on a single image"):
        step(next(batches), 0.01)


def test_a_non_finite_batch_changes_nothing(shapes):
    plan = tiny_plan(shapes, optimizer={"weight_decay": 0})
    step, batches = step_and_batches(plan)
    before = copy.deepcopy(plan.model.state_dict())
    plan.model.register_forward_pre_hook(lambda _, inputs: inputs[0] * torch.nan)
    assert step(next(batches), 0.01).isnan().all()
    for name, now in plan.model.state_dict().items():
        assert torch.equal(now, before[name]) or name.endswith("num_batches_tracked"), name


def test_images_kept_on_the_device_give_the_same_batches(shapes):
    plan = tiny_plan(shapes)
    step, streamed = step_and_batches(plan)
    _, resident = step_and_batches(plan, resident=True)
    for _ in range(6):
        first, second = (step.objective.augmenter(*next(each)) for each in (streamed, resident))
        assert all(map(torch.equal, tree_leaves(first), tree_leaves(second)))


class OnTheDeviceOnly(TorchDispatchMode):
    """Fails at any tensor on the host, bar the single numbers that kernels take as arguments."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **options or {})
        tensors = filter(torch.is_tensor, tree_leaves((arguments, options, result)))
        assert not any(each.is_cpu and each.ndim for each in tensors), operator
        return result


@pytest.mark.parametrize("model", ["nano", "ssd300-vgg16", "ssdlite320-mobilenetv3"])
def test_a_step_needs_nothing_that_a_cuda_graph_cannot_hold(shapes, monkeypatch, model):
    """Meta tensors have no values, so reading one raises."""
    monkeypatch.setattr(objective, "mixed_precision", lambda *_: nullcontext())
    plan = tiny_plan(shapes, model=model, augmentation={})
    batch = tree_map(lambda each: each.to("meta"), next(step_and_batches(copy.deepcopy(plan))[1]))
    step = Step(plan.model, plan.recipe, Ranks(torch.device("meta")))
    step.differentiate(batch)  # The first makes the priors.
    with OnTheDeviceOnly():
        assert step.differentiate(batch).is_meta


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("model", ["nano", "ssdlite320-mobilenetv3"])
def test_the_cuda_graph_gives_the_cpus_losses_and_gradients(shapes, capsys, model):
    ranks = [Ranks(torch.device(name)) for name in ("cpu", "cuda:0")]
    runs = [step_and_batches(tiny_plan(shapes, each, model=model), each) for each in ranks]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for _ in range(8):  # past the warm-up, into replays
            cpu, gpu = (step.differentiate(next(batches)).cpu() for step, batches in runs)
            assert torch.allclose(cpu, gpu, rtol=1e-2)
            cpu, gpu = (step.gradients.cpu() for step, _ in runs)
            assert torch.cosine_similarity(cpu, gpu, dim=0) > 0.99
    assert "cannot be replayed" not in capsys.readouterr().err
