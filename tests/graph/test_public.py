"""Walking a model through `opscope.Graph`, `Node` and `Value`. The onnx package is the oracle."""

import copy
import pickle

import numpy as np
import onnx
import pytest
from support import EXAMPLE, each_corpus_model, parse

import opscope

BRANCHING = """g (bool c, float[N,2] x) => (float[N,2] y) <float[2] w = {1, 2}> {
    k = Constant<value=float[3]{4, 5, 6}>()
    a = Clip(x, , w)
    y = If(c) <then_branch = t () => (float[N,2] u) { u = Mul(a, a) }, else_branch = e () => (float[N,2] v) { v = Neg(a) }>
}"""


def test_the_graph_is_the_files():
    proto = onnx.load(EXAMPLE).graph
    graph = opscope.load(EXAMPLE).graph
    found = [(n.name, n.op, [v.name for v in n.inputs], [v.name for v in n.outputs]) for n in graph.nodes]
    assert found == [(n.name, n.op_type, n.input, n.output) for n in proto.node]
    weights = {value.name: value for value in graph.weights}
    for tensor in proto.initializer:
        assert np.array_equal(weights[tensor.name].numpy(), onnx.numpy_helper.to_array(tensor))
    assert (graph.inputs[0].dtype, graph.inputs[0].shape) == ("int64", ("batch", "sequence"))
    assert graph.inputs[0].numpy() is None


def test_edges_lead_both_ways_and_into_branches():
    graph = opscope.load(parse(BRANCHING)).graph
    constant, clip, branch = graph.nodes
    assert clip.inputs == (graph.inputs[1], None, graph.weights[0])
    assert graph.outputs[0].producer is branch and graph.inputs[0].producer is None
    assert [node.op for node in clip.outputs[0].consumers] == ["Mul", "Neg"]
    assert branch.attributes["then_branch"] is branch.subgraphs[0]
    assert branch.subgraphs[0].nodes[0].inputs[0] is clip.outputs[0]
    assert constant.attributes["value"].tolist() == constant.outputs[0].numpy().tolist() == [4, 5, 6]


def test_a_label_selects_its_node_whatever_the_names():
    proto = parse("g (float x) => (float y) { a = Neg(x) b = Abs(a) c = Exp(b) y = Sin(c) }")
    for node, name in zip(proto.graph.node, ["same", "same", "", "own"]):
        node.name = name
    model = opscope.load(proto)
    assert [node.label for node in model.graph.nodes] == ["Neg#0", "Abs#1", "Exp#2", "own"]
    for node in model.graph.nodes:
        assert opscope.extract(model, nodes=node.label).nodes == [node.label]


def test_nothing_can_be_changed():
    model = opscope.load(parse(BRANCHING))
    node = model.graph.nodes[0]
    for item in (model, model.graph, node, node.outputs[0]):
        for name in ["new", *(name for name in dir(item) if not name.startswith("_"))]:
            with pytest.raises(AttributeError):
                setattr(item, name, None)
            assert not isinstance(getattr(item, name, None), list | dict | set)
    with pytest.raises(TypeError):
        node.attributes["value"] = 1
    node.outputs[0].numpy()[:] = 0
    assert node.outputs[0].numpy().tolist() == [4, 5, 6]
    assert opscope.load(model) is model


@each_corpus_model
def test_attributes_hold_only_public_types(path):
    model = opscope.load(path)
    pending = [model.graph, *model.functions]
    for item in pending:
        if isinstance(item, opscope.Graph):
            pending += [value for node in item.nodes for value in node.attributes.values()]
        elif isinstance(item, tuple):
            pending += item
        else:
            assert isinstance(item, int | float | str | np.ndarray | None)


def test_a_copy_is_the_model_itself_and_a_pickle_is_refused():
    model = opscope.load(EXAMPLE, signature="unused")
    assert copy.deepcopy(model) is model and copy.copy(model) is model
    with pytest.raises(TypeError, match="Pass its path"):
        pickle.dumps(model)
    assert model.warnings == ("`signature=` is ignored, as it is only for tensorflow and tflite models",)
