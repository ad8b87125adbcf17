"""A solver file, and the layers that only training and testing use, as parts of a recipe."""

from typing import Any

from multibox.caffe.net import Net, Node, blaming
from multibox.caffe.weights import nodes_by_layer, slots_by_layer
from multibox.models.model import Model
from multibox.proto.text import Block
from multibox.settings import require
from multibox.ssd.settings import Matching, Mining, MultiBoxLoss
from multibox.training.recipe import Multiplier, Optimizer, Schedule, Validation

_OPTIMIZERS = ("sgd", "nesterov", "rmsprop", "adam")
_POLICIES = ("fixed", "step", "multistep", "exp", "inv", "poly", "sigmoid", "plateau")
_METRICS: dict[str, Any] = {"11point": "voc07", "MaxIntegral": "voc12", "Integral": "integral"}


def read_optimizer(solver: Block, multipliers: tuple[Multiplier, ...]) -> Optimizer:
    field = "solver_type" if solver.has("solver_type") else "type"
    kind = getattr(solver, field).lower()
    if kind not in _OPTIMIZERS:
        raise solver.fault(
            f"the solver type {getattr(solver, field)} is not supported. "
            "Use SGD, Nesterov, RMSProp or Adam.",
            field,
        )
    solver.refuse("regularization_type")
    if kind == "rmsprop":
        solver.refuse("momentum")
    with blaming(solver, "base_lr: "):
        return Optimizer(
            kind=kind,
            rate=solver.base_lr,
            momentum=solver.momentum,
            square_decay=solver.rms_decay if kind == "rmsprop" else solver.momentum2,
            epsilon=solver.delta,
            weight_decay=solver.weight_decay,
            # Caffe caps the sum of the accumulated gradients, and the trainer their mean.
            clip_norm=solver.clip_gradients / max(solver.iter_size, 1)
            if solver.clip_gradients >= 0
            else None,
            multipliers=multipliers,
        )


def read_multipliers(model: Model, net: Net) -> tuple[Multiplier, ...]:
    """One for every parameter, since Caffe's defaults of 1 hold for biases too."""
    learnt = dict(model.network.named_parameters())
    slots, multipliers = slots_by_layer(model.spec), []
    for layer, node in nodes_by_layer(model.spec, net).items():
        given = [(param.lr_mult, param.decay_mult) for param in node.block.param]
        for key, (rate, decay) in zip(slots[layer], [*given, (1, 1), (1, 1)], strict=False):
            if key in learnt:
                multipliers.append(Multiplier(parameter=key, rate=rate, decay=decay))
    return tuple(multipliers)


def read_schedule(solver: Block) -> Schedule:
    policy = solver.lr_policy
    if solver.max_iter <= 0:
        raise solver.fault(
            "max_iter is 0, so this solver only tests. To score a model, use `multibox import` "
            "and then `multibox eval`.",
            "max_iter",
        )
    if policy not in _POLICIES:
        raise solver.fault(
            f"the lr_policy {policy!r} is not supported. Use one of {', '.join(_POLICIES)}.",
            "lr_policy",
        )
    if policy == "step" and solver.stepsize <= 0:
        raise solver.fault("the step policy needs a positive stepsize. Add one.", "lr_policy")
    return Schedule(
        policy=policy,
        steps=solver.max_iter,
        gamma=solver.gamma,
        power=solver.power,
        step_size=max(solver.stepsize, 1),
        milestones=tuple(solver.plateau_winsize if policy == "plateau" else solver.stepvalue),
    )


def read_loss(node: Node) -> MultiBoxLoss:
    given, general = node.block.multibox_loss_param, node.block.loss_param
    given.refuse("map_object_to_agnostic", "bp_inside")
    if given.has("nms_param") and given.nms_param.nms_threshold > 0:
        raise given.fault("mining through nms_param is not supported. Remove it.", "nms_param")
    if given.has("do_neg_mining") and given.do_neg_mining != (given.mining_type != "NONE"):
        raise given.fault("do_neg_mining disagrees with mining_type. Remove it.", "do_neg_mining")
    normalization = general.normalization.lower()
    if general.has("normalize") and not general.has("normalization"):
        normalization = "valid" if general.normalize else "batch_size"
    (weight, *_) = node.block.loss_weight or [1.0]
    with blaming(node.block, f"layer {node.name!r}: "):
        flows = node.block.propagate_down or [True, True, False, False]
        require(len(flows) == 4, "Give propagate_down once for each of its four bottoms.")
        return MultiBoxLoss(
            matching=Matching(
                kind=given.match_type.lower(),
                iou_threshold=given.overlap_threshold,
                against="priors" if given.use_prior_for_matching else "predictions",
                use_difficult=given.use_difficult_gt,
                ignore_cross_boundary=given.ignore_cross_boundary_bbox,
            ),
            mining=Mining(
                kind=given.mining_type.lower(),
                negative_ratio=given.neg_pos_ratio,
                negative_iou=given.neg_overlap,
                min_negatives=0,
                sample_size=given.sample_size,
            ),
            location=given.loc_loss_type.lower(),
            location_weight=weight * given.loc_weight * flows[0],
            confidence_weight=weight * flows[1],
            normalization=normalization,
        )


def read_validation(solver: Block, test: Net | None, *, whole_split: bool) -> Validation:
    """How to score. With `whole_split`, `test_iter` was counted for other data and is not used."""
    node = test.find("DetectionEvaluate") if test else None
    if test is None or node is None:
        if test is not None:
            raise test.block.fault("the test net has no DetectionEvaluate layer. Add one.")
        return Validation(metric=_metric(solver)) if solver.has("ap_version") else Validation()
    given, data = node.block.detection_evaluate_param, test.source.block.data_param
    images = data.batch_size * solver.test_iter[0]
    return Validation(
        metric=_metric(solver),
        iou_threshold=given.overlap_threshold,
        count_difficult=given.evaluate_difficult_gt,
        pixel_rule=bool(given.name_size_file),
        every=solver.test_interval if solver.test_interval > 0 else None,
        at_start=solver.test_initialization and solver.test_interval > 0,
        max_images=None if whole_split or images <= 0 else images,
    )


def _metric(solver: Block) -> Any:
    if solver.ap_version not in _METRICS:
        raise solver.fault(f"ap_version must be one of {', '.join(_METRICS)}.", "ap_version")
    return _METRICS[solver.ap_version]
