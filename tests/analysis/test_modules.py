"""The module tree, from metadata, from names and from structure."""

import random

import pytest
from make_tiny_transformer import make_model
from onnx import helper
from support import PUBLIC, TRICKY, needs_corpus, parse, scrambled

import opscope
from opscope.analysis.modules.folding import number_ranges


def rows(row):
    return [(child.name, child.repeats) for child in row.children]


def chain(names, ops=None):
    ops = ops or ["Relu"] * len(names)
    nodes = [
        helper.make_node(op, [f"t{at}"], [f"t{at + 1}"], name)
        for at, (name, op) in enumerate(zip(names, ops))
    ]
    ends = [[helper.make_tensor_value_info(name, 1, [1])] for name in ("t0", f"t{len(names)}")]
    return helper.make_model(helper.make_graph(nodes, "chain", *ends))


def test_names_give_the_tree_and_layers_fold():
    summary = opscope.summarize(make_model(layers=6))
    assert summary.modules_from == "names"
    assert rows(summary.modules) == [
        ("embeddings", 1),
        ("mask", 1),
        ("encoder/layer.0-5", 6),
        ("classifier", 1),
    ]
    layers = summary.modules.children[2]
    assert layers.parameters == 6 * (4 * (32 * 32 + 32) + 2 * 64 + 2 * 32 * 64 + 64 + 32)
    assert [name for name, _ in rows(layers)] == ["attention", "attention_norm", "mlp", "mlp_norm"]


def test_depth():
    tree = opscope.summarize(make_model(), depth=1).modules
    assert len(tree.children) == 4 and not any(child.children for child in tree.children)


def test_metadata_wins_over_names_and_strays_join_their_users():
    model = chain(["/a/x", "/b/x", "/c/x", "/d/x"])
    for node, scopes in zip(model.graph.node, (["net", "net.up"], None, ["net", "net.down"], ["head"])):
        if scopes:
            node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=str(["", *scopes, "relu"]))
    summary = opscope.summarize(model)
    assert summary.modules_from == "metadata"
    assert [(row.name, row.node_count) for row in summary.modules.children[0].children] == [
        ("up", 1),
        ("down", 2),
    ]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["/stage/stage.0/Relu", "/stage/stage.1/Relu", "/fc/Relu"], [("stage.0-1", 2), ("fc", 1)]),
        (["dense/Relu", "dense_1/Relu", "dense_2/Relu;other/Add"], [("dense_0-2", 3)]),
        (["h.0.act", "h.1.act", "head.act"], [("h.0-1", 2), ("head", 1)]),
        (["p2o.Relu.0", "p2o.Relu.1", "Relu_2"], []),
    ],
)
def test_naming_habits(names, expected):
    assert rows(opscope.summarize(chain(names)).modules) == expected


def test_blocks_that_differ_do_not_fold():
    model = chain([f"/block.{at}/op" for at in range(4)], ["Relu", "Relu", "Tanh", "Relu"])
    assert rows(opscope.summarize(model).modules) == [("block.0-1", 2), ("block.2", 1), ("block.3", 1)]


@pytest.mark.parametrize("shuffle", [False, True])
def test_repeats_are_found_without_names(shuffle):
    named = opscope.summarize(make_model(layers=7)).modules.children[2]
    model = scrambled(make_model(layers=7))
    if shuffle:
        nodes = random.Random(0).sample(list(model.graph.node), len(model.graph.node))
        model.graph.ClearField("node")
        model.graph.node.extend(nodes)
    summary = opscope.summarize(model)
    block = max(summary.modules.children, key=lambda row: row.repeats)
    assert summary.modules_from == "structure"
    assert block.repeats >= 7 - shuffle  # the mask may then be computed inside the first layer
    assert block.parameters * 7 == named.parameters * block.repeats


def test_the_same_operators_wired_differently_are_no_repeat():
    steps = "a = Abs (x)  b = Neg (a)  c = Add (a, b)  d = Abs (c)  e = Neg ({})  y = Add (d, e)"
    trees = [
        opscope.summarize(parse(f"g (float x) => (float y) {{ {steps.format(read)} }}")).modules
        for read in "dc"
    ]
    assert [rows(tree) for tree in trees] == [[("block.0-1", 2)], []]


def test_a_large_model_without_names_or_repeats_is_cut_into_parts():
    ops = random.Random(1).choices(["Abs", "Neg", "Relu", "Tanh", "Sin", "Cos", "Exp", "Erf", "Sign"], k=150)
    tree = opscope.summarize(chain([""] * 150, ops)).modules
    assert 2 <= len(tree.children) <= 8
    assert sum(row.node_count for row in tree.children) == 150


@needs_corpus
def test_densenet_has_its_four_dense_blocks():
    tree = opscope.summarize(PUBLIC / "onnx_light_densenet121.onnx").modules
    assert [row.repeats for row in tree.children if row.repeats > 1] == [6, 12, 24, 16]


@needs_corpus
def test_branches_are_modules():
    tree = opscope.summarize(TRICKY / "merged_if_branches.onnx").modules
    assert sorted(row.name.rpartition("/")[2] for row in tree.children) == ["else_branch", "then_branch"]


def test_number_ranges():
    assert [number_ranges(n) for n in ([3], [0, 1, 2, 5], [0, 2, 4, 6])] == ["3", "0-2,5", "0,2,…,6"]


def test_a_fused_layer_without_a_scope_keeps_its_own_weights():
    model = make_model()
    model.graph.node[
        next(at for at, node in enumerate(model.graph.node) if "embeddings.words" in node.input)
    ].name = "Fused_0"
    tree = opscope.summarize(model).modules
    assert {row.name: row.parameters for row in tree.children}["Gather"] == 256 * 32
