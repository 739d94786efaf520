"""Real TensorFlow, Keras and TVM write fresh models, and our reading agrees with theirs."""

import json
import os
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec

import numpy as np
import pytest
from support import EXAMPLE, FAULTY, HELPERS, load_internal, parse, plain_run

import opscope


def written(package, script, tmp_path_factory):
    """In a process of its own: the frameworks are large, and their libraries clash."""
    if not find_spec(package) and not os.environ.get("CI"):
        pytest.skip(f"needs {package}")
    folder = tmp_path_factory.mktemp(package)
    done = subprocess.run(
        [sys.executable, HELPERS / "writers" / script, folder], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return folder, json.loads((folder / "facts.json").read_text())


@pytest.fixture(scope="module")
def tensorflow(tmp_path_factory):
    return written("tensorflow", "tensorflow_models.py", tmp_path_factory)


@pytest.fixture(scope="module")
def tvm(tmp_path_factory):
    return written("tvm", "tvm_modules.py", tmp_path_factory)


def weights_of(node):
    inside = [value for graph in node.subgraphs for value in graph.weights]
    return [value.weight for value in (*node.reads(), *inside) if value.weight]


@pytest.mark.parametrize("name", ["open_sizes.keras", "open_sizes.h5"])
def test_input_shapes_are_followed_through_keras_layers(tensorflow, name):
    folder, facts = tensorflow
    summary = opscope.summarize(folder / name, input_shapes="image:5x21x17x3", show="layers")
    shapes = {layer.name: list(layer.outputs[0].shape) for layer in summary.graph.layers if layer.outputs}
    assert shapes == facts["computed_shapes"]
    positions = 5 * 10 * 8
    assert summary.macs.value == positions * (3 * 3 * 3 * 4 + 2 * 3 * 3 * 4 * 4 + 4 * 4) + 5 * 4 * 2


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_each_keras_rule_gives_what_keras_computes(tensorflow, suffix):
    folder, facts = tensorflow
    found = {
        name: opscope.summarize(folder / f"{name}.{suffix}", input_shapes={"x": given})
        for name, (given, _) in facts["single_layers"].items()
    }
    assert {name: list(summary.outputs[0].shape or ()) for name, summary in found.items()} == {
        name: result for name, (_, result) in facts["single_layers"].items()
    }
    macs = {
        "transposed": 2 * 17 * 23 * (3 * 3 * 4 * 8),
        "separable": 2 * 9 * 12 * (3 * 3 * 4 + 4 * 8),
        "lstm": 2 * 11 * 4 * 5 * (6 + 5),
        "both_ways": 2 * 2 * 11 * 3 * 5 * (6 + 5),
        "rescaled": 0,
        "attention": None,
    }
    assert {name: found[name].macs.value for name in macs} == macs


def test_a_keras_window_that_is_larger_than_its_input(tensorflow):
    summary = opscope.summarize(tensorflow[0] / "dilated.keras", input_shapes="x:1x4x9x4")
    assert "window is larger" in summary.warnings[0]
    assert summary.macs.value is None


def test_a_lambda_may_move_the_batch(tensorflow):
    summary = opscope.summarize(tensorflow[0] / "functional.keras", shape_inference=True, show="layers")
    shapes = {layer.name: layer.outputs[0].shape for layer in summary.graph.layers if layer.outputs}
    assert (shapes["inner"], shapes["doubled"]) == (("batch", 4), (None, 4))


@pytest.mark.parametrize("name", ["functional.keras", "functional.h5", "recurrent.keras", "recurrent.h5"])
def test_keras_layers_have_their_own_weights(tensorflow, name):
    folder, facts = tensorflow
    model, expected = load_internal(folder / name), facts[name]
    nodes = {node.name: node for node in model.graph.nodes}
    for layer, sums in expected["layers"].items():
        assert sorted(w.numpy().sum(dtype=np.float64) for w in weights_of(nodes[layer])) == pytest.approx(
            sums
        )
    summary = opscope.summarize(model)
    assert summary.parameters == expected["parameters"]
    assert [list(tensor.shape) for tensor in summary.inputs] == expected["inputs"]
    assert [list(tensor.shape) for tensor in summary.outputs] == expected["outputs"]
    if "shared" in nodes:
        assert [len(nodes[layer].writes()) for layer in ("shared", "inner")] == [2, 1]
        assert "not run" in nodes["doubled"].attributes["function"]


def test_odd_keras_files_have_the_parameters_that_keras_counts(tensorflow, cli):
    folder, facts = tensorflow
    found = {}
    for name in facts["odd"]:
        weights = [value.weight for graph in load_internal(folder / name).graphs() for value in graph.weights]
        total = sum(weight.numpy().astype(np.float64).sum() for weight in weights)
        report = cli("inspect", folder / name, "--show", "weights", "--json").json
        assert report["warnings"] == []
        found[name] = [report["parameters"], pytest.approx(total)]
    assert found == facts["odd"]
    assert load_internal(folder / "custom.keras").graph.nodes[-1].attributes["layers"] == 3
    assert "'layers/dense_2' belong to no layer" in load_internal(folder / "repeated.keras").warnings[0]


@pytest.mark.parametrize(("name", "path"), [("no_signatures", ""), ("nested", "inner.")])
def test_a_saved_model_without_signatures_shows_its_functions(tensorflow, name, path):
    folder, facts = tensorflow
    model = load_internal(folder / name)
    steps = [node for node in model.graph.nodes if node.category not in ("constant", "conversion")]
    assert [node.op for node in steps] == ["MatMul", "AddV2", "Relu"]
    kernel, bias = (node.inputs[1].producer.inputs[0].weight.numpy() for node in steps[:2])
    assert np.allclose(kernel, facts["kernel"], atol=1e-6) and bias.tolist() == facts["bias"]
    assert [str(value.type) for value in (*model.graph.inputs, *model.graph.outputs)] == [
        "float32[2, 4]",
        "float32[2, 3]",
    ]
    assert [row["signature"] for row in model.tables["other_functions"]] == [
        f"{path}__call__:1",
        f"{path}look_up",
    ]
    other = opscope.summarize(opscope.load(folder / name, signature=f"{path}look_up"))
    assert {tensor.name: tensor.shape for tensor in other.outputs} == {"count": (), "scores": (None, 100)}
    assert ([tensor.name for tensor in other.inputs], other.parameters) == (["shift", "x"], 300)


def test_a_saved_model_without_functions_shows_its_variables(tensorflow):
    summary = opscope.summarize(tensorflow[0] / "no_functions")
    assert (summary.parameters, summary.op_counts) == (12, None)


@pytest.mark.parametrize(
    "name", ["checkpoint2", "checkpoint2/ckpt-2", "checkpoint2/ckpt-2.data-00000-of-00001"]
)
def test_a_checkpoint_of_tensorflow_2(tensorflow, name):
    folder, facts = tensorflow
    weights = opscope.load(folder / name).graph.weights
    assert {f"{value.name}/.ATTRIBUTES/VARIABLE_VALUE": value.numpy().tolist() for value in weights} == facts[
        "checkpoint2"
    ]


def test_polygraphys_way_to_name_a_checkpoint(tensorflow, cli):
    words = ("inspect", "model", tensorflow[0] / "checkpoint2", "--model-type", "ckpt", "--ckpt", "ckpt-1")
    assert cli(*words, "--json").json["path"].endswith("ckpt-1")


def test_a_saved_model_with_a_loop(tensorflow):
    folder, facts = tensorflow
    graph = load_internal(folder / "looping").graph
    indices, values = graph.outputs
    # In a function these are `TopKV2:indices:0` and `TopKV2:values:0`.
    assert (indices.name, values.name, indices.producer.outputs) == ("indices", "values", [values, indices])
    (product,) = (node for inner in graph.walk() for node in inner.nodes if node.op == "MatMul")
    assert product.graph.path.endswith("then_branch")
    assert product.inputs[1].producer.inputs[0].weight.numpy().tolist() == facts["looping"]


@pytest.mark.parametrize("suffix", ["pb", "pbtxt"])
def test_frozen_graphs_and_constants_of_every_type(tensorflow, suffix):
    folder, facts = tensorflow
    nodes = load_internal(folder / f"frozen.{suffix}").graph.nodes
    assert Counter(node.op for node in nodes) == facts["frozen"]["ops"]
    assert {node.name: [value.name for value in node.inputs] for node in nodes} == facts["frozen"]["reads"]
    model = load_internal(folder / f"constants.{suffix}")
    found = {node.name: model.dialect.literal(node.outputs[0]).numpy() for node in model.graph.nodes}
    assert {name: held.astype(complex).real.ravel().tolist() for name, held in found.items()} == facts[
        "constants"
    ]
    assert all(name.startswith(f"{held.dtype}_") for name, held in found.items())


def test_a_checkpoint(tensorflow):
    folder, facts = tensorflow
    (kernel,) = load_internal(folder / "checkpoint").graph.weights
    assert (kernel.name, kernel.weight.numpy().tolist()) == ("dense/kernel", facts["checkpoint"])


@pytest.mark.parametrize("name", ["plain.json", "plain.py", "fused.json", "fused.py"])
def test_relax_modules(tvm, name):
    folder, facts = tvm
    model, found = load_internal(folder / name), {}
    for graph in (model.graph, *model.functions):
        calls = Counter(node.op for node in graph.nodes if node.op not in ("Constant", "Tuple", "PrimValue"))
        found[graph.name] = None if "PrimFunc" in calls else calls
    assert found == facts[name.partition(".")[0]]
    assert [str(value.type) for value in (*model.graph.inputs, *model.graph.outputs)] == [
        "float32[N, 3, 8, 8]",
        "float32[N, 2]",
    ]
    weights = [value.weight.numpy().ravel().tolist() for graph in model.graphs() for value in graph.weights]
    assert sorted(weights) == [[1, 2, 3, 4, 5, 6], [7, 8, 9, 10]]
    if name.startswith("plain"):
        nodes = {node.op: node.attributes for node in model.graph.nodes}
        assert (nodes["relax.nn.conv2d"]["strides"], nodes["relax.nn.softmax"]["axis"]) == ([2, 2], 1)


def test_a_live_module_with_its_parameters(tvm):
    live = tvm[1]["live"]
    assert (live["inputs"], live["weights"]) == (["x"], {"w": [1, 2, 3, 4, 5, 6], "m": [7, 8, 9, 10]})
    assert "relax.nn.conv2d" in live["picture"]


@pytest.mark.parametrize("mode", ["plain", "packed"])
def test_the_parameters_of_export_tvm_are_weights(tvm, mode):
    folder, facts = tvm
    live = facts["exported"][mode]
    assert (live["weights"], live["inputs"], live["last"]) == (live["expected"], ["x"], [5, 6])
    summary = opscope.summarize(folder / f"exported_{mode}.py")
    assert (summary.parameters, [tensor.name for tensor in summary.inputs]) == (58, ["x"])


def test_the_tvm_back_end(tvm, cli):
    model, feeds = parse("g (float[N, 4] x) => (float[N, 4] y) { t = Tanh(x) y = Mul(t, x) }"), {}
    for rows in (2, 3):
        feeds["x"] = np.linspace(-2, 2, 4 * rows, dtype=np.float32).reshape(rows, 4)
        found = opscope.Session(model, backend="tvm").run(feeds)["y"]
        np.testing.assert_allclose(found, plain_run(model, feeds)["y"], rtol=1e-5)
    report = cli("blame", EXAMPLE, "--backend", "tvm", "--json").json
    assert report["match"] and report["candidate_backend"].startswith("TVM") and 0 < report["error"] < 1e-4


def test_blame_names_a_fault_with_tvm_on_one_side(tvm):
    result = opscope.blame(EXAMPLE, FAULTY, backend="tvm", reference_backend="onnxruntime")
    assert result.culprits[0].nodes[0] == "/encoder/layer.2/attention/value/MatMul"
