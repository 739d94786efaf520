"""What we read is what the onnx package reads."""

import math
from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper
from support import each_corpus_model, holding, load_internal, operator_cases, same_array

import opscope
from opscope.formats.onnx import reader
from opscope.formats.onnx.tensors import skeleton


def described(info):
    if not info.type.HasField("tensor_type"):
        return info.name, None, None
    tensor = info.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name if tensor.elem_type else None
    dims = [
        (dim.dim_value if dim.dim_value >= 0 else None)
        if dim.HasField("dim_value")
        else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    dims = [None if dim in ("None", "?", "-1") else dim for dim in dims]
    return (
        info.name,
        "string" if dtype == "object" else dtype,
        tuple(dims) if tensor.HasField("shape") else None,
    )


def densified(sparse):
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.zeros(sparse.dims, values.dtype)
    if indices.ndim == 2:
        dense[tuple(indices.T)] = values
    else:
        dense.flat[indices] = values
    return dense


def assert_same_graph(graph, proto):
    nodes = sorted(graph.nodes, key=lambda node: node.id)
    names = lambda values: [value.name if value else "" for value in values]  # noqa: E731
    ours = [(node.name, node.op, names(node.inputs), names(node.outputs)) for node in nodes]
    assert ours == [(node.name, node.op_type, node.input[:], node.output[:]) for node in proto.node]
    expected = {tensor.name: numpy_helper.to_array(tensor) for tensor in getattr(proto, "initializer", [])}
    expected |= {tensor.values.name: densified(tensor) for tensor in getattr(proto, "sparse_initializer", [])}
    held = {value.name: value.weight for value in graph.weights if value.producer is None}
    assert held.keys() == expected.keys()
    for name, array in expected.items():
        assert same_array(held[name].numpy(), array), name
    for node, node_proto in zip(nodes, proto.node):
        for attribute in node_proto.attribute:
            value = node.attributes[attribute.name]
            if attribute.ref_attr_name:
                assert value.name == attribute.ref_attr_name
            elif attribute.HasField("g"):
                assert_same_graph(value, attribute.g)
            elif attribute.HasField("t"):
                assert same_array(value.numpy(), numpy_helper.to_array(attribute.t))
            elif attribute.type in (attribute.FLOAT, attribute.FLOATS, attribute.INT, attribute.INTS):
                wanted = onnx.helper.get_attribute_value(attribute)
                kind = np.float32 if attribute.type in (attribute.FLOAT, attribute.FLOATS) else np.int64
                np.testing.assert_array_equal(np.array(value, kind), np.array(wanted, kind))


def assert_agrees(model, proto):
    summary = opscope.summarize(model)
    graph = proto.graph
    assert summary.node_count == len(graph.node)
    assert summary.op_counts == Counter(node.op_type for node in graph.node)
    assert [(f.name, f.node_count) for f in summary.functions] == [
        (f.name, len(f.node)) for f in proto.functions
    ]
    weights = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    inputs = [info for info in graph.input if info.name not in weights]
    for ours, theirs in ((summary.inputs, inputs), (summary.outputs, graph.output)):
        assert [tensor.name for tensor in ours] == [info.name for info in theirs]
        for tensor, (_, dtype, shape) in zip(ours, map(described, theirs)):
            if dtype is not None:
                assert tensor.dtype == dtype
            if shape is not None:
                assert tensor.shape == shape
    if not summary.subgraphs and "Constant" not in summary.op_counts and not proto.functions:
        assert summary.parameters == sum(
            math.prod(t.dims) for t in (*graph.initializer, *graph.sparse_initializer)
        )
    assert (summary.modules.parameters, summary.modules.weight_bytes) == (
        summary.parameters,
        summary.weight_bytes,
    )
    assert summary.modules.node_count == summary.node_count + sum(
        inner.node_count for inner in summary.subgraphs
    )
    for ours, theirs in zip((model.graph, *model.functions), (graph, *proto.functions)):
        assert_same_graph(ours, theirs)


@each_corpus_model
def test_corpus_model(path, monkeypatch):
    proto = onnx.load(path)
    assert_agrees(load_internal(path), proto)
    assert_agrees(load_internal(proto), proto)
    monkeypatch.setattr(reader, "read_skeleton", lambda source: skeleton.read_skeleton(source, large_bytes=0))
    assert_agrees(load_internal(path), proto)


@each_corpus_model
def test_corpus_model_with_everything_shown(path, cli):
    everything = ["--show", "layers", "attrs", "weights", "--shape-inference", "--list-unbounded-dds"]
    text = cli("inspect", path, *everything)
    assert text.status == 0
    report = cli("inspect", path, "--json", *everything).json
    assert len(report["graph"]["layers"]) == report["node_count"]
    assert sum(weight["bytes"] for weight in report["weights"]) == report["weight_bytes"]
    assert all(weight["problem"] is None and weight["name"] in text.out for weight in report["weights"])
    assert len(cli("inspect", path).out.splitlines()) <= 55


def test_operator_cases():
    assert len(operator_cases()) > 1500
    for case in operator_cases():
        assert_agrees(load_internal(case.model.SerializeToString()), case.model)


def test_operator_cases_tensors_decode():
    """The cases' inputs and outputs cover every element type."""
    dtypes = set()
    for case in operator_cases():
        for data in (item for inputs, outputs in case.data_sets for item in (*inputs, *outputs)):
            if isinstance(data, np.ndarray) and data.size < 10_000:
                data = numpy_helper.from_array(data)
            if isinstance(data, onnx.TensorProto):
                weight = load_internal(holding(data).SerializeToString()).graph.weights[0].weight
                assert same_array(weight.numpy(), numpy_helper.to_array(data)), case.name
                dtypes.add(weight.dtype)
    assert {"bfloat16", "float8_e4m3fn", "float4_e2m1fn", "int4", "string"} <= dtypes


def test_operator_cases_inferred_shapes_are_the_real_ones():
    wrong, known, total = [], 0, 0
    for case in operator_cases():
        proto = onnx.ModelProto.FromString(case.model.SerializeToString())
        for output in proto.graph.output:
            output.ClearField("type")
        summary = opscope.summarize(proto, shape_inference=True, list_unbounded_dds=True)
        for tensor, real in zip(summary.outputs, case.data_sets[0][1]):
            if isinstance(real, np.ndarray):
                total += 1
                known += tensor.shape == real.shape
                shape = real.shape if tensor.shape is None else tensor.shape
                if len(shape) != real.ndim or any(
                    isinstance(a, int) and a != b for a, b in zip(shape, real.shape)
                ):
                    wrong.append((case.name, tensor.shape, real.shape))
    assert not wrong, "\n".join(map(str, wrong))
    assert known > 0.7 * total


def test_every_standard_operator_has_a_category():
    from opscope.formats.onnx.operators.categories import CATEGORIES, WITHOUT_GRAPHS

    schemas = [
        s for s in onnx.defs.get_all_schemas() if s.domain in ("", "ai.onnx.ml") and s.since_version <= 29
    ]
    assert [schema.name for schema in schemas if schema.name not in CATEGORIES] == []
    enclosing_nodes = {s.name for s in schemas if any("GRAPH" in a.type.name for a in s.attributes.values())}
    assert enclosing_nodes and not enclosing_nodes & WITHOUT_GRAPHS
