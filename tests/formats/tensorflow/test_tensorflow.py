"""TensorFlow and Keras files, against what the frameworks recorded for the corpus."""

import json
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
from support import CORPUS, EXAMPLE, load_internal, needs_corpus, recorded_cases

import opscope

pytestmark = needs_corpus

FOLDER = CORPUS / "tensorflow"
EXPECTED = recorded_cases(FOLDER)
KWS = FOLDER / "mlperf_kws_savedmodel"


def each(key):
    return pytest.mark.parametrize("name", [name for name, facts in EXPECTED.items() if facts.get(key)])


def stored_graph(model):
    return next((graph for graph in model.functions if graph.name == "top-level graph"), model.graph)


def shape_of(value):
    return None if value.type.shape is None else list(value.type.shape)


@each("nodes")
def test_the_stored_graph_is_what_tensorflow_parses(name, cli):
    expected, model = EXPECTED[name], load_internal(FOLDER / name)
    graph = stored_graph(model)
    assert Counter(node.op for node in graph.nodes) == expected["ops"]
    assert sum(len(node.control_inputs) for node in graph.nodes) == expected["control_edges"]
    assert sum(len(node.inputs) for node in graph.nodes) == expected["data_edges"]
    assert sum(len(node.outputs) for node in graph.nodes) + len(graph.inputs) == expected["tensors"]
    assert {v.name: {"dtype": v.type.dtype, "shape": shape_of(v)} for v in graph.inputs} == expected[
        "placeholders"
    ]
    assert {value.producer.name for value in graph.outputs} <= set(expected["sinks"])
    assert not [value for inner in model.graphs() for value in inner.dangling]
    summary = cli("inspect", FOLDER / name, "--json", "--show", "attrs", "weights", "--shape-inference").json
    functions = {f["name"]: {"nodes": f["node_count"], "ops": f["op_counts"]} for f in summary["functions"]}
    top = functions.pop("top-level graph", {"nodes": summary["node_count"], "ops": summary["op_counts"]})
    assert (top, functions) == ({"nodes": expected["nodes"], "ops": expected["ops"]}, expected["functions"])


@each("signatures")
def test_every_signature_has_its_inputs_and_outputs(name):
    for signature, expected in EXPECTED[name]["signatures"].items():
        if not signature.startswith("__"):
            graph = load_internal(FOLDER / name, signature=signature).graph
            for side in ("inputs", "outputs"):
                found = {value.name: value for value in getattr(graph, side)}
                assert found.keys() == expected[side].keys()
                for key, stated in expected[side].items():
                    assert found[key].type.dtype == stated["dtype"]
                    assert stated["shape"] in (None, shape_of(found[key]))


@each("variables")
def test_variables_have_the_checkpoints_values(name):
    weights = [
        v.weight for g in load_internal(FOLDER / name).graphs() for v in g.weights if v.weight.location
    ]
    found = sorted(
        (w.dtype, list(w.shape), w.numpy().sum(dtype=np.float64)) for w in weights if w.dtype == "float32"
    )
    expected = sorted(
        (v["dtype"], v["shape"], v["sum"]) for v in EXPECTED[name]["variables"].values() if "sum" in v
    )
    assert [row[:2] for row in found] == [row[:2] for row in expected]
    assert [row[2] for row in found] == pytest.approx([row[2] for row in expected], rel=1e-9)


@each("layers")
def test_keras_files_are_what_keras_loads(name, cli):
    expected, summary = EXPECTED[name], cli("inspect", FOLDER / name, "--json", "--show", "weights").json
    assert (summary["node_count"], summary["op_counts"]) == (expected["layers"], expected["ops"])
    assert summary["parameters"] == expected["params"]
    for side in ("inputs", "outputs"):
        assert [tensor["shape"] for tensor in summary[side]] == expected[side]


def test_a_saved_model_shows_the_network_and_not_its_plumbing():
    summary = opscope.summarize(KWS)
    assert (summary.op_counts["Conv2D"], summary.op_counts["DepthwiseConv2dNative"]) == (5, 4)
    assert not {"SaveV2", "RestoreV2", "StatefulPartitionedCall"} & set(summary.op_counts)
    assert [row.name for row in summary.modules.children] == ["functional_1"]
    # The optimizer's slots are in the checkpoint too, and are not the network's.
    variables = EXPECTED[KWS.name]["variables"]
    own = [
        v["shape"] for key, v in variables.items() if key.startswith("layer_with") and "OPTIMIZER" not in key
    ]
    assert summary.parameters == sum(map(np.prod, own))


def test_v2_bodies_are_nested_and_v1_loops_are_cycles():
    paths = [graph.name for graph in opscope.summarize(FOLDER / "gen_v2_while_if.pbtxt").subgraphs]
    assert paths[:2] == ["while/cond", "while/body"]
    assert [path.rpartition("/")[2] for path in paths[2:]] == ["then_branch", "else_branch"]
    merge = next(n for n in load_internal(FOLDER / "dl4j_v1_while.pbtxt").graph.nodes if n.op == "Merge")
    assert [value.producer.op for value in merge.inputs] == ["Enter", "NextIteration"]
    assert merge.inputs[0].position < merge.position < merge.inputs[1].position


def test_every_way_to_name_a_checkpoint_or_saved_model():
    folder = FOLDER / "tf2onnx_regression_ckpt"
    prefix = str(next(folder.glob("*.meta")))[: -len(".meta")]
    for path in (folder, prefix, f"{prefix}.meta", f"{prefix}.index"):
        assert opscope.summarize(path).node_count == 128
    assert opscope.summarize(KWS / "saved_model.pb").parameters == opscope.summarize(KWS).parameters


def test_the_content_tells_the_format(tmp_path):
    assert load_internal(shutil.copy(EXAMPLE, tmp_path / "frozen.pb")).format == "onnx"
    assert load_internal(shutil.copy(FOLDER / "dl4j_v1_cond.pb", tmp_path / "a.onnx")).format == "tensorflow"
    with pytest.raises(opscope.OpscopeError, match="not a TensorFlow graph"):
        load_internal(EXAMPLE, model_type="tensorflow")


def test_bad_input_is_explained(cli, tmp_path):
    (cut := tmp_path / "cut.pb").write_bytes((FOLDER / "tf2onnx_lstm_frozen.pb").read_bytes()[:30_000])
    assert "truncated TensorFlow GraphDef" in cli("inspect", cut).error
    (text := tmp_path / "bad.pbtxt").write_text('node {\n  name: "a"\n  op: 3\n}\n')
    assert "line 3, column 7" in cli("inspect", text).error
    assert "There are: serving_default" in cli("inspect", KWS, "--signature", "predict").error
    assert "It has: serve" in cli("inspect", KWS, "--tags", "train").error


def test_missing_variables_are_unknown_and_not_zero(cli, tmp_path):
    outcome = cli("inspect", shutil.copy(KWS / "saved_model.pb", tmp_path), "--json")
    assert json.loads(outcome.out)["parameters"] is None
    assert "the variables are unknown" in outcome.err


@pytest.mark.parametrize("words", [["extract", "-o", "absent.onnx"], ["run"], ["blame"], ["check"]])
@pytest.mark.parametrize("path", [KWS, FOLDER / "gen_residual.keras"], ids=["saved", "keras"])
def test_commands_that_need_onnx_say_how_to_convert(cli, words, path):
    message = cli(words[0], path, *words[1:]).error
    assert "ONNX model" in message and ("tf2onnx" in message or 'format="onnx"' in message)


@pytest.mark.parametrize(
    ("attribute", "roles"),
    [
        ("i: 2", ["values[0]", "values[1]", "axis"]),
        ("i: 1000000000000", ["values[0]", "values[1]", "values[2]"]),
        ('s: "2"', []),
    ],
    ids=["right", "too large", "no number"],
)
def test_operands_that_are_lists_have_a_role_each(tmp_path, attribute, roles):
    (tmp_path / "graph.pbtxt").write_text(f"""
        node {{ name: "x" op: "Placeholder" }}
        node {{ name: "y" op: "ConcatV2" input: ["x", "x", "x"] attr {{ key: "N" value {{ {attribute} }} }} }}
    """)
    graph = load_internal(tmp_path / "graph.pbtxt").graph
    assert graph.dialect.roles(graph.nodes[-1]) == (roles, ["output"])


@each("nodes")
def test_every_operand_and_result_has_a_role(name):
    for node in stored_graph(load_internal(FOLDER / name)).nodes:
        counts = [len(roles) for roles in node.graph.dialect.roles(node)]
        assert counts == [len(node.inputs), len(node.outputs)], node.op


def test_no_framework_is_imported():
    script = "import sys, opscope; [opscope.summarize(p) for p in sys.argv[1:]]; print(*sys.modules)"
    paths = [KWS, FOLDER / "gen_residual_frozen.pb", CORPUS / "tvm" / "relax27_byoc.json"]
    modules = subprocess.check_output([sys.executable, "-c", script, *paths], text=True).split()
    assert not {"tensorflow", "keras", "tvm", "numpy", "onnx"} & set(modules)


def test_a_sequential_without_an_input_layer_has_shapes(tmp_path):
    h5py = pytest.importorskip("h5py")
    dense = {"name": "dense", "units": 3, "dtype": "float32", "batch_input_shape": [None, 4]}
    with h5py.File(tmp_path / "old.h5", "w") as file:
        layers = [{"class_name": "Dense", "config": dense}]
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": layers})
    assert opscope.summarize(tmp_path / "old.h5").outputs[0].shape == (None, 3)
    assert opscope.summarize(tmp_path / "old.h5", input_shapes="*:2x4").outputs[0].shape == (2, 3)
