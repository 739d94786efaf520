"""The layers of a network or an engine as a neutral graph, and the ONNX nodes that they come from."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from opscope.formats.graph_builder import is_small_literal
from opscope.formats.op_categories import guess_category
from opscope.formats.tensorrt.records import LayerRecord, TensorRecord
from opscope.graph.categories import Category
from opscope.graph.linking import link
from opscope.graph.model import Dialect, Graph, Node, Value
from opscope.graph.types import Dim, ValueType

_CONTROL_LAYER_TYPE = re.compile("condition|loop|recurrence|iterator|trip_limit|jmp")


def build_graph(
    layers: Sequence[LayerRecord],
    inputs: Sequence[TensorRecord],
    outputs: Sequence[TensorRecord],
    dialect: Dialect,
) -> Graph:
    """Build a graph with one node for each layer. Tensors of one name connect them."""
    graph = Graph("", dialect, None)
    values = {tensor.name: Value(tensor.name, graph, None, _value_type(tensor)) for tensor in inputs}
    graph.inputs = list(values.values())
    for index, layer in enumerate(layers):
        graph.nodes.append(Node(index, layer.name, layer.type, "", _category(layer.type), graph, layer))
    _connect_nodes(graph, layers, values)
    for tensor in outputs:
        if tensor.name not in values:
            values[tensor.name] = Value(tensor.name, graph, None, _value_type(tensor))
        graph.outputs.append(values[tensor.name])
    if not any(layer.outputs for layer in layers):  # only the order of execution is known
        for previous, node in pairwise(graph.nodes):
            node.control_inputs = [previous]
    return link(graph)


def _connect_nodes(graph: Graph, layers: Sequence[LayerRecord], values: dict[str, Value]) -> None:
    """Give each node its outputs and inputs. `values` ends up with the last value of each name.

    An engine lets several layers write parts of one tensor. Each of them then gets a value of its own, and
    takes that of the writer before it as a further input.
    """
    earlier_values = []
    for node, layer in zip(graph.nodes, layers):
        earlier_inputs = [None if tensor is None else values.get(tensor.name) for tensor in layer.inputs]
        overwritten = [values[tensor.name] for tensor in layer.outputs if tensor.name in values]
        earlier_values.append((earlier_inputs, overwritten))
        outputs = [Value(tensor.name, graph, node, _value_type(tensor)) for tensor in layer.outputs]
        node.outputs = outputs
        for output in outputs:
            values[output.name] = output

    for node, layer, (earlier_inputs, overwritten) in zip(graph.nodes, layers, earlier_values):
        inputs: list[Value | None] = []
        for tensor, value in zip(layer.inputs, earlier_inputs):
            if tensor is None:
                inputs.append(None)
            elif value is not None:
                inputs.append(value)
            elif tensor.name in values:  # a later layer writes it. If none does, it is left out
                inputs.append(values[tensor.name])
        inputs += [value for value in overwritten if value not in inputs]
        inputs += _attach_weights(node, layer)
        node.inputs = inputs


def _attach_weights(node: Node, layer: LayerRecord) -> list[Value]:
    """Add a layer's weights to the graph, and return those that become further inputs of its node.

    That is all of them, except for a constant, whose weight is its result.
    """
    if node.category == "constant":
        for value, weight in zip(node.writes(), layer.weights):
            if not is_small_literal(weight):
                value.weight = weight
                node.graph.weights.append(value)
        return []
    operands = [Value(weight.name, node.graph, None, weight.type, weight) for weight in layer.weights]
    node.graph.weights += operands
    return operands


def _value_type(tensor: TensorRecord) -> ValueType:
    if tensor.shape is None:
        return ValueType(tensor.dtype)
    dims: list[Dim] = []
    for axis, size in enumerate(tensor.shape):
        if size >= 0:
            dims.append(size)
        elif axis < len(tensor.symbols) and tensor.symbols[axis]:
            dims.append(tensor.symbols[axis])
        else:
            dims.append(None)
    return ValueType(tensor.dtype, tuple(dims))


def _category(layer_type: str) -> Category:
    lowercase = layer_type.lower()
    if lowercase == "constant":
        return "constant"
    if lowercase == "shape":
        return "shape"
    if _CONTROL_LAYER_TYPE.search(lowercase):
        return "control"
    return guess_category(layer_type)


def onnx_origins(metadata: str) -> list[list[str]]:
    """The ONNX nodes that a layer's metadata lists: each one's name, then the branches and nodes around it.

    An entry looks like `[ONNX Layer: add | then (then_branch) | choice (If)]`.
    """
    origins = []
    for entry in re.split("[\x1e\x1f]", metadata):  # ASCII's record and unit separators
        if match := re.fullmatch(r"\[ONNX Layer: (.*)\]", entry.strip(), re.DOTALL):
            origins.append(match[1].split(" | "))
    return origins
