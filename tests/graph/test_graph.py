"""The neutral graph holds what real files contain."""

import pytest
from onnx import helper
from support import TRICKY, load_internal, needs_corpus, parse, tricky_cases

import opscope


def node_making(graph, name):
    return next(value.producer for value in graph.values() if value.name == name)


@needs_corpus
@pytest.mark.parametrize("name", tricky_cases())
def test_tricky_interfaces(name):
    case = tricky_cases()[name]
    model = load_internal(TRICKY / name)
    assert len(model.graph.nodes) == case["top_level_nodes"]
    for values, expected in ((model.graph.inputs, case["inputs"]), (model.graph.outputs, case["outputs"])):
        ours = {
            value.name: str(value.type).replace(", ", ",").replace("float32", "float") for value in values
        }
        assert ours == {name: written.replace("-1", "?") for name, written in expected.items()}


@needs_corpus
def test_captures_reach_through_two_levels():
    loop = next(
        node for node in load_internal(TRICKY / "nested_capture.onnx").graph.nodes if node.op == "Loop"
    )
    assert {"gate", "bias"} <= {value.name for value in loop.captures}


@needs_corpus
def test_branches_with_the_same_names_keep_their_own_values():
    first, second = load_internal(TRICKY / "merged_if_branches.onnx").graph.nodes[0].subgraphs
    assert node_making(first, "proj").graph is first
    assert node_making(second, "proj").graph is second


@needs_corpus
def test_references_and_defaults_of_functions(cli):
    out = cli("inspect", TRICKY / "local_functions_nested.onnx", "--show", "attrs").out
    assert "= @slope" in out
    assert "slope = 0.25  the function's default" in out


@needs_corpus
def test_omitted_operands_keep_their_place():
    model = load_internal(TRICKY / "empty_optional_io.onnx")
    clip = next(node for node in model.graph.nodes if node.op == "Clip")
    assert [value is None for value in clip.inputs] == [False, True, False]
    assert all(value.name for value in model.graph.values())
    assert model.warnings == []


@needs_corpus
@pytest.mark.parametrize(
    ("name", "words"), [("unsorted_nodes", "topological"), ("duplicate_node_names", "duplicate")]
)
def test_oddities_warn_once(name, words):
    model = load_internal(TRICKY / f"{name}.onnx")
    assert len(model.warnings) == 1 and words in model.warnings[0]
    places = {node: place for place, node in enumerate(model.graph.nodes)}
    assert all(places.get(value.producer, -1) < places[node] for node in places for value in node.reads())


def test_a_capture_alone_can_put_nodes_out_of_order():
    model = load_internal(
        parse("""g (bool c, float x) => (float y) {
            y = If (c) <then_branch = a () => (float late) {}, else_branch = b () => (float y) { y = Neg (x) }>
            late = Abs (x)
        }""")
    )
    assert [node.op for node in model.graph.nodes] == ["Abs", "If"]


def test_cycles_dangling_references_and_redefinitions():
    proto = parse("g (float x) => (float b) { a = Add (x, b)  b = Add (a, ghost)  x = Neg (x) }")
    summary = opscope.summarize(proto, show="layers", shape_inference=True, list_unbounded_dds=True)
    assert len(summary.graph.layers) == 3
    assert [words in " ".join(summary.warnings) for words in ("cycle", "'ghost'", "more than once")] == [
        True
    ] * 3


def test_a_tensor_with_several_roles():
    proto = parse("g (float[1] x, float[1] w) => (float[1] x, float[1] w, float[1] x) <float[1] w = {2}> {}")
    summary = opscope.summarize(proto)
    assert [tensor.name for tensor in summary.inputs] == ["x"]
    assert [tensor.name for tensor in summary.outputs] == ["x", "w", "x"]
    assert (summary.parameters, summary.warnings) == (1, [])


def test_container_types():
    proto = parse(
        "g (optional(seq(float[N])) a, map(int64, string[2]) b, sparse_tensor(float[3]) c) => () {}"
    )
    dtypes = [tensor.dtype for tensor in opscope.summarize(proto).inputs]
    assert dtypes == ["optional(sequence(float32[N]))", "map(int64, string[2])", "sparse_tensor(float32)"]


def test_names_that_are_not_utf8():
    content = (
        parse("g (float QQ) => (float y) { [QQ] y = Neg (QQ) }")
        .SerializeToString()
        .replace(b"QQ", b"\xff\xfe")
    )
    summary = opscope.summarize(content, show="layers")
    assert summary.inputs[0].name == summary.graph.layers[0].name == "\\xff\\xfe"
    assert summary.warnings == []


def test_a_long_chain_in_reverse_order():
    nodes = [helper.make_node("Relu", [f"t{at}"], [f"t{at + 1}"]) for at in reversed(range(20_000))]
    ends = [[helper.make_tensor_value_info(name, 1, [1])] for name in ("t0", "t20000")]
    model = load_internal(helper.make_model(helper.make_graph(nodes, "chain", *ends)))
    assert [node.id for node in model.graph.nodes] == list(reversed(range(20_000)))
    assert opscope.summarize(model).modules.node_count == 20_000
