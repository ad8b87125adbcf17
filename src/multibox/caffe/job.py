"""What `caffe train` is given, as a model, a data source and a recipe for the one trainer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path, PureWindowsPath

from multibox.caffe.augmentation import read_augmentation
from multibox.caffe.caffemodel import Weights, read_caffemodel
from multibox.caffe.fillers import fill_weights
from multibox.caffe.net import Net, blaming
from multibox.caffe.preprocessing import read_preprocessing
from multibox.caffe.solver import (
    read_loss,
    read_multipliers,
    read_optimizer,
    read_schedule,
    read_validation,
)
from multibox.caffe.translate import translate, with_names
from multibox.caffe.weights import class_heads, from_blobs, to_blobs
from multibox.console import warn
from multibox.data.names import read_numbered_names
from multibox.data.source import DataSource
from multibox.errors import ModelError
from multibox.models.arrays import load_arrays, to_arrays
from multibox.models.file import load_model
from multibox.models.finetune import with_classes
from multibox.models.graph.spec import graph_of
from multibox.models.model import Model
from multibox.models.spec import ModelSpec
from multibox.proto.schema import NetParameter, SolverParameter
from multibox.proto.text import Block, read_text
from multibox.training.recipe import Recipe


@dataclass(frozen=True)
class Job:
    model: Model
    data: DataSource
    recipe: Recipe


def read_job(
    solver: str | Path, *, data: Sequence[str | Path] = (), weights: str | Path | None = None
) -> Job:
    """Translate a solver file and the nets that it names.

    Args:
        data: A data set to use in place of the nets' LMDB sources. The classes become its own.
        weights: A caffemodel, or a model file imported from one, to start from. As in Caffe,
            layers that it does not hold start from their fillers.
    """
    given = read_text(Path(solver), SolverParameter)
    schedule = read_schedule(given)
    train, test = _train_net(given), _test_net(given, required=not data)
    loss = train.find("MultiBoxLoss")
    if loss is None or train.transform is None:
        raise train.block.fault("a train net needs an AnnotatedData and a MultiBoxLoss layer.")
    seed = max(given.random_seed, 0)
    model = _starting_model(given, train, test, weights, seed=seed, own_classes=bool(data))
    with blaming(given):
        recipe = Recipe(
            augmentation=read_augmentation(train.source.block),
            loss=read_loss(loss),
            optimizer=read_optimizer(given, read_multipliers(model, train)),
            schedule=schedule,
            validation=read_validation(given, test, whole_split=bool(data)),
            batch=train.source.block.data_param.batch_size,
            accumulate=given.iter_size,
            # Caffe reads in key order, as its LMDBs are shuffled when written. Other data is not.
            shuffle=bool(data),
            snapshot_every=given.snapshot if given.snapshot > 0 else None,
            seed=seed,
        )
    if data:
        source = DataSource(paths=tuple(map(str, data)))
        return Job(with_classes(model, source.open().classes), source, recipe)
    labels = _label_map(given, train)
    source = DataSource(
        paths=(_database(given, train),),
        validation=(_database(given, test),) if test else (),
        names=str(labels) if labels else None,
    )
    return Job(model, source, recipe)


def _locate(name: str, solver: Block) -> Path | None:
    """From the working directory, as Caffe looks; then beside the solver, as files get copied."""
    parts = [part for part in PureWindowsPath(name).parts if part not in "\\/"]
    tails = [solver.path.parent.joinpath(*parts[start:]) for start in range(len(parts))]
    return next((path for path in (Path(name), *tails) if name and path.exists()), None)


def _not_found(block: Block, field: str, name: str, solver: Block, advice: str) -> ModelError:
    return block.fault(
        f"{name!r} is neither in the working directory nor beside {solver.path.name}. {advice}",
        field,
    )


def _named_net(solver: Block, field: str, name: str) -> Block:
    path = _locate(name, solver)
    if path is None:
        raise _not_found(solver, field, name, solver, "Correct the path.")
    return read_text(path, NetParameter)


def _train_net(solver: Block) -> Net:
    fields = [f for f in ("net", "net_param", "train_net", "train_net_param") if solver.has(f)]
    if len(fields) != 1:
        raise solver.fault("a solver must name one network, with net or train_net.")
    value = getattr(solver, fields[0])
    block = value if isinstance(value, Block) else _named_net(solver, fields[0], value)
    return Net(block, "TRAIN", solver.train_state)


def _test_net(solver: Block, *, required: bool) -> Net | None:
    if not solver.test_iter:
        return None
    if len(solver.test_iter) > 1:
        raise solver.fault("several test nets are not supported. Keep one.", "test_iter")
    if solver.test_net_param or (solver.has("net_param") and not solver.test_net):
        (block, *_) = solver.test_net_param or [solver.net_param]
    else:
        field, name = ("test_net", solver.test_net[0]) if solver.test_net else ("net", solver.net)
        if not required and _locate(name, solver) is None:
            warn(
                f"{solver.place(field)}: the test net {name!r} was not found, so the train net is "
                "scored, with the paper's DetectionOutput settings."
            )
            return None
        block = _named_net(solver, field, name)
    return Net(block, "TEST", next(iter(solver.test_state), None))


def _database(solver: Block, net: Net) -> str:
    given = net.source.block.data_param
    advice = "Correct the path, or train on other data with `multibox train DATA --solver ...`."
    if given.backend != "LMDB":
        raise given.fault("only the LMDB backend is supported. Give the images as DATA.", "backend")
    path = _locate(given.source, solver)
    if path is None:
        raise _not_found(given, "source", given.source, solver, advice)
    return str(path)


def _label_map(solver: Block, train: Net) -> Path | None:
    return _locate(train.source.block.annotated_data_param.label_map_file, solver)


def _starting_model(
    solver: Block,
    train: Net,
    test: Net | None,
    path: str | Path | None,
    *,
    seed: int,
    own_classes: bool,
) -> Model:
    weights, earlier = _read_weights(Path(path)) if path else (None, None)
    shapes = weights.shapes if weights else {}
    spec = _spec_of(train, shapes, training=True)
    if test is not None:
        tested = _spec_of(test, shapes)
        _check_same_detector(_spec_of(train, shapes), tested, test)
        spec = replace(spec, suppression=tested.suppression)
    elif earlier is not None:
        spec = replace(spec, suppression=earlier.suppression)
    if own_classes and earlier is not None and earlier.columns == spec.columns:
        spec = replace(spec, classes=earlier.classes)
    elif labels := _label_map(solver, train):
        names = {str(label): name for label, name in read_numbered_names(str(labels)).items()}
        if max(map(int, names)) >= spec.columns and not own_classes:
            raise ModelError(
                f"{labels} has labels beyond the {spec.columns} of {train.block.path}. "
                "Raise num_classes and the heads' num_output."
            )
        spec = with_names(spec, [names.get(label, label) for label in spec.classes], labels)
    origin = f"Fine-tuned from {weights.path.name}, and under its licence" if weights else ""
    model = Model(replace(spec, origin=origin))
    fill_weights(model, train, seed=seed)
    if weights:
        optional = class_heads(spec) if own_classes else ()
        arrays, absent = from_blobs(spec, weights, train, optional=optional)
        load_arrays(model, arrays, partly=True)
        if not arrays:
            raise ModelError(
                f"{weights.path} holds no layer of {train.block.path}: layers are matched by name. "
                "Give weights that were made for this network or for its backbone."
            )
        if absent:
            listed = ", ".join(absent[:6]) + (", ..." if len(absent) > 6 else "")
            warn(f"{len(absent)} layers are not in {weights.path}, and start afresh: {listed}")
    return model


def _read_weights(path: Path) -> tuple[Weights, ModelSpec | None]:
    if path.suffix.lower() != ".safetensors":
        return read_caffemodel(path), None
    model = load_model(path)
    if model.spec.architecture.kind != "graph":
        raise ModelError(f"{path} did not come from Caffe files. Fine-tune it with --model.")
    return Weights(path, to_blobs(model.spec, to_arrays(model)), {}), model.spec


def _spec_of(net: Net, shapes: dict[str, tuple[int, ...]], *, training: bool = False) -> ModelSpec:
    if net.transform is None:
        raise net.source.fault("a net that trains or tests must start with an AnnotatedData layer.")
    preprocessing = read_preprocessing(net.transform, net.input_shape()[0])
    return translate(net, preprocessing, training=training, saved_shapes=shapes)


def _check_same_detector(trained: ModelSpec, tested: ModelSpec, test: Net) -> None:
    """There is one model, so the test net may differ from the train net only in its tail."""
    assert test.transform is not None
    test.transform.refuse("mirror", "crop_size", "crop_h", "crop_w", "noise_param")
    test.transform.refuse("distort_param", "expand_param")
    for each in test.source.block.annotated_data_param.batch_sampler:
        each.sampler.refuse("min_scale", "max_scale")
    for field, words in {
        "input_size": "input size",
        "preprocessing": "mean, scale or resize mode",
        "classes": "num_classes or background_label_id",
        "priors": "PriorBox layers",
        "coding": "code_type",
        "activation": "use of Softmax or Sigmoid",
    }.items():
        if getattr(trained, field) != getattr(tested, field):
            raise test.block.fault(
                f"the test net differs from the train net in its {words}, which is not supported. "
                "Make the two agree."
            )
    for ours, theirs in zip_longest(graph_of(trained).layers, graph_of(tested).layers):
        if not ours or not theirs or replace(ours, name=theirs.name) != theirs:
            raise test.block.fault(
                f"the test net differs from the train net at layer {(theirs or ours).name!r}, "
                "which is not supported. Make the two agree."
            )
