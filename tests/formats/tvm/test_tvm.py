"""TVM's files, against what TVM recorded for the corpus."""

import shutil
from collections import Counter

import pytest
from support import CORPUS, load_internal, needs_corpus, recorded_cases

import opscope

FOLDER = CORPUS / "tvm"
EXPECTED = recorded_cases(FOLDER)
NOT_CALLS = [
    "Constant",
    "Function",
    "GlobalVar",
    "If",
    "Match",
    "RefCreate",
    "RefRead",
    "RefWrite",
    "Tuple",
    "TupleGetItem",
]


def relay(text):
    return load_internal(text.encode())


def all_nodes(root):
    return [node for graph in root.walk() for node in graph.nodes]


def callee_of(node, is_relax):
    """As `expected.json` spells it."""
    if node.callee:
        return f"@{node.op}"
    if node.subgraphs:
        return "<local fn>" if is_relax else "<Function>"
    return "<Var>" if node.op == "Call" else "<Constructor>" if node.op[0].isupper() else node.op


def spelled(held, is_relax):
    dims = ", ".join("?" if dim is None else str(dim) for dim in held.shape)
    if is_relax:
        return f'R.Tensor(({dims}{"," * (len(held.shape) == 1)}), dtype="{held.dtype}")'
    return f"Tensor[({dims}), {held.dtype}]" if held.shape else held.dtype


@needs_corpus
@pytest.mark.parametrize("name", [name for name, facts in EXPECTED.items() if "functions" in facts])
def test_functions_are_what_tvm_reports(name, cli):
    model, is_relax = load_internal(FOLDER / name), name.startswith("relax")
    graphs = {graph.name: graph for graph in (model.graph, *model.functions)}
    assert graphs.keys() == EXPECTED[name]["functions"].keys()
    for function, expected in EXPECTED[name]["functions"].items():
        graph, nodes = graphs[function], all_nodes(graphs[function])
        if expected.get("kind") == "PrimFunc":
            assert [node.op for node in nodes] == ["PrimFunc"]
            assert model.dialect.source(nodes[0])[0].startswith(f"def {function}(")
            continue
        calls = Counter(callee_of(node, is_relax) for node in nodes if node.op not in NOT_CALLS)
        assert calls == expected["calls"]
        variables = {v.name: v.type for v in (*graph.inputs, *graph.weights) if v.producer is None}
        assert variables.keys() == expected["params"].keys()
        for variable, held in variables.items():
            assert not held.is_tensor or spelled(held, is_relax) == expected["params"][variable]
        for kind in set(NOT_CALLS) - {"Function", "GlobalVar"} if "expr_kinds" in expected else ():
            assert sum(node.op == kind for node in nodes) == expected["expr_kinds"].get(kind, 0), kind
        assert not graph.dangling
    assert cli("inspect", FOLDER / name, "--show", "attrs", "weights", "--shape-inference").status == 0


def wiring(model):
    """Each node with its operator, result types, weights and the places of its operands' makers."""
    described = {}
    for root in (model.graph, *model.functions):
        places = {node: at for at, node in enumerate(all_nodes(root))}
        described[root.name] = [
            (
                node.op,
                [
                    places[v.producer] if v.producer else [*v.graph.inputs, *v.graph.weights].index(v)
                    for v in node.reads()
                ],
                [str(value.type) for value in node.writes() if value.type.is_tensor],
                [v.weight.numpy().tolist() for v in node.writes() if v.weight],
            )
            for node in places
        ]
    return described


@needs_corpus
@pytest.mark.parametrize(
    "text, stored",
    [
        ("relay14_byoc.relay", "relay14_byoc.json"),
        ("relay14_control_flow.relay", "relay14_control_flow.json"),
        ("relax27_byoc.tvmscript.txt", "relax27_byoc.json"),
    ],
)
def test_text_and_json_give_the_same_graph(text, stored):
    first, second = load_internal(FOLDER / text), load_internal(FOLDER / stored)
    assert wiring(first) == wiring(second)
    for ours, theirs in zip(*([n for g in model.graphs() for n in g.nodes] for model in (first, second))):
        # The text leaves out attributes that have their default.
        assert {key: theirs.attributes[key] for key in ours.attributes if key in theirs.attributes} == {
            key: held for key, held in ours.attributes.items() if key in theirs.attributes
        }


@needs_corpus
def test_parameters_are_found_beside_the_model_or_named(tmp_path):
    alone = shutil.copy(FOLDER / "relay14_byoc.relay", tmp_path)
    assert [value.name for value in load_internal(alone).graph.inputs] == ["x", "fc_weight"]
    params = FOLDER / "relay14_byoc.params"
    for model in (
        load_internal(FOLDER / "relay14_byoc.relay"),
        load_internal(alone, params=params),
        load_internal(params),
    ):
        (weight,) = (value.weight for value in model.graph.weights if value.name == "fc_weight")
        assert weight.numpy().sum(dtype="float64") == pytest.approx(EXPECTED[params.name]["fc_weight"]["sum"])
        assert "fc_weight" not in [value.name for value in model.graph.inputs]


@needs_corpus
def test_the_graph_executors_json(cli):
    name = "arduino_person_detection.graph.json"
    summary, graph = cli("inspect", FOLDER / name, "--json").json, load_internal(FOLDER / name).graph
    assert (summary["node_count"], summary["op_counts"]) == (EXPECTED[name]["nodes"], EXPECTED[name]["ops"])
    assert [value.name for value in (*graph.inputs, *graph.weights)] == EXPECTED[name]["arg_nodes"]


@needs_corpus
def test_partitions_are_labelled_with_their_target():
    assert str(opscope.view(FOLDER / "relay14_byoc.relay")).count("target npu") == 2
    assert str(opscope.view(FOLDER / "relax27_byoc.json")).count("target dnnl") == 2


def test_relay_as_people_write_it():
    model = relay("""
    def @main(%x: Tensor[(?, 4), float32]) {  // no version header, and no metadata
      %0 = nn.dense(%x, meta[relay.Constant][0] /* ty=Tensor[(2, 4), float32] */, units=2);
      %1 = fn (%a, Composite="npu.relu") { nn.relu(%a) };
      %2 = fn (%b) { %b + 1f };
      (%1(%0), %2(%0)).1
    }""")
    ops = [node.op for node in model.graph.nodes]
    assert ops == ["Constant", "nn.dense", "npu.relu", "anonymous", "Tuple", "TupleGetItem"]
    assert model.graph.inputs[0].type.shape == (None, 4)
    assert opscope.summarize(model).parameters == 8


@pytest.mark.parametrize(
    "text, place",
    [
        ("def @main(%x) {\n  add(%x, %x\n}", "line 3, column 1: expected ',' or ')'"),
        ("def @main(%x) {\n  add(%x, %y)\n}", "line 2, column 11: expected a variable that has been defined"),
        ("@I.ir_module\nclass Module:\n    def f(:\n", "line 3, column 11"),
        ('{"root": 1,\n "nodes": [}', "line 2, column 12"),
    ],
)
def test_syntax_errors_give_line_and_column(text, place):
    with pytest.raises(opscope.OpscopeError) as raised:
        relay(text)
    assert place in str(raised.value)


@pytest.mark.parametrize("binding", ["let %v{1} = nn.relu(%v{0});", "%{1} = nn.relu(%{0});"])
def test_a_chain_of_20000_bindings(binding):
    stem = "%v" if "let" in binding else "%"
    lines = "\n".join(binding.format(at, at + 1) for at in range(20_000))
    model = relay(f"def @main({stem}0: Tensor[(1), float32]) {{\n{lines}\n{stem}20000\n}}")
    assert opscope.summarize(model).op_counts == {"nn.relu": 20_000}


def test_tvmscript_is_never_executed(tmp_path):
    witness = tmp_path / "ran"
    model = relay(f"""open({str(witness)!r}, "w")
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        y = R.nn.relu(x, note=open({str(witness)!r}, "w"))
        return y
""")
    assert [node.op for node in model.graph.nodes] == ["relax.nn.relu"] and not witness.exists()


def test_commands_that_need_onnx_say_so(cli, tmp_path):
    (path := tmp_path / "model.relay").write_text("def @main(%x) { nn.relu(%x) }")
    assert "ONNX model" in cli("run", path).error
