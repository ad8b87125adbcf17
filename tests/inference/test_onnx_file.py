import subprocess
import sys

import onnx
import pytest
from onnx import helper

from multibox.errors import ConfigError, ModelError
from multibox.exporting.api import export
from multibox.inference.detector import load
from multibox.inference.onnx_file import TARGET_KEY
from multibox.inference.probe import probe_images
from multibox.models.file import METADATA_KEY
from tests.inference.lively import assert_same, lively_model
from tests.inference.test_cache import GUARDED

[IMAGE] = probe_images((96, 64), 1)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    model, path = lively_model(), tmp_path_factory.mktemp("export") / "model.onnx"
    export(model, to="onnx", out=path)
    return model, path


def test_an_export_loads_as_the_same_detector(exported):
    model, path = exported
    assert load(path).spec == model.spec
    expected = load(model, engine="torch", device="cpu")(IMAGE, score=0.7)
    assert_same(load(path)(IMAGE, score=0.7), expected, pixels=0.05, score=1e-4)
    with pytest.raises(ConfigError, match="runs as it is"):
        load(path, engine="torch")


def test_an_export_needs_no_torch_and_sends_no_telemetry(exported):
    done = subprocess.run([sys.executable, "-c", GUARDED, exported[1]], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 0


def outside():
    tensor = onnx.TensorProto(name="outside", data_type=onnx.TensorProto.FLOAT, dims=[1])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="private.bin")
    return tensor


def in_weights(model):
    model.graph.initializer.append(outside())


def in_a_constant(model):
    model.graph.node.append(helper.make_node("Constant", [], ["x"], value=outside()))


def in_a_branch(model):
    branch = helper.make_graph([], "branch", [], [], [outside()])
    model.graph.node.append(helper.make_node("If", ["x"], ["y"], then_branch=branch))


def in_sparse_weights(model):
    model.graph.sparse_initializer.add(values=outside())


def in_a_function(model):
    model.functions.add(name="f", node=[helper.make_node("Constant", [], ["x"], value=outside())])


def in_a_custom_operator(model):
    options = {"domain": "com.microsoft", "ep_cache_context": "private.bin"}
    model.graph.node.append(helper.make_node("EPContext", [], ["x"], **options))


@pytest.mark.parametrize(
    "plant",
    [
        in_weights,
        in_a_constant,
        in_a_branch,
        in_sparse_weights,
        in_a_function,
        in_a_custom_operator,
    ],
)
def test_a_path_inside_the_file_is_never_followed(exported, tmp_path, monkeypatch, plant):
    model = onnx.load(exported[1])
    plant(model)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="open other files"):
        load("model.onnx")


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        (METADATA_KEY, None, "not written by multibox"),
        (METADATA_KEY, ('"format": 1', '"format": 99'), "Upgrade"),
        (METADATA_KEY, ("[96, 64]", "[64, 64]"), "does not match"),
        (METADATA_KEY, (', "dog", "hen"', ""), "does not match"),
        (TARGET_KEY, ("onnx", "opencv"), "exported for 'opencv'"),
    ],
)
def test_wrong_metadata(exported, tmp_path, key, change, message):
    model = onnx.load(exported[1])
    metadata = {each.key: each.value for each in model.metadata_props}
    value = metadata.pop(key)
    helper.set_model_props(model, metadata | ({key: value.replace(*change)} if change else {}))
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(ModelError, match=message):
        load(tmp_path / "model.onnx")(IMAGE)


@pytest.mark.parametrize("length", [0, 1, 1000, -5])
def test_a_file_cut_short(exported, tmp_path, length):
    (tmp_path / "cut.ONNX").write_bytes(exported[1].read_bytes()[:length])
    with pytest.raises(ModelError, match=r"cut\.ONNX"):
        load(tmp_path / "cut.ONNX")
