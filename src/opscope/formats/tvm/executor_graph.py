"""The graph executor's `graph.json`: fused kernels, with every tensor's type."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from opscope.formats.graph_builder import DescribedDialect, Description, link_graph
from opscope.formats.op_categories import guess_kernel_category
from opscope.formats.tvm.arrays import weight_without_values
from opscope.formats.tvm.expressions import dtype_name
from opscope.graph.model import Graph, Node, Value
from opscope.graph.types import ValueType
from opscope.graph.weights import Weight

_KERNEL_PREFIX = re.compile(r"^(tvmgen_\w+?_)?fused_(nn_)?")
"""What precedes the operators in a kernel's name, such as `tvmgen_default_fused_nn_conv2d_add`."""
_BOUND_CONSTANT = re.compile(r"p\d+")
"""TVM calls the constants that it has bound p0, p1 and so on."""


def read_executor_graph(document: Any, dialect: DescribedDialect, parameters: Mapping[str, Weight]) -> Graph:
    """Build the graph from the parsed JSON. Inputs and parameters count as nodes, of the operator `null`."""
    graph = Graph("main", dialect, None)
    tensor_types = _read_tensor_types(document)
    # For each node, the index of its first result among all the tensors.
    first_tensor = document.get("node_row_ptr") or range(len(document["nodes"]) + 1)
    results: list[list[Value]] = []

    for node_index, entry in enumerate(document["nodes"]):
        name = str(entry["name"])
        op = str(entry["op"])
        attributes = dict(entry.get("attrs", {}))
        kernel = _KERNEL_PREFIX.sub("", str(attributes.get("func_name", "")))
        category = "constant" if op == "null" else guess_kernel_category(kernel)
        node = dialect.add_node(graph, name, op, category, Description(attributes, kernel))
        node.inputs = [results[producer][index] for producer, index, *_ in entry["inputs"]]

        output_types = tensor_types[first_tensor[node_index] : first_tensor[node_index + 1]]
        outputs = []
        for index, value_type in enumerate(output_types):
            outputs.append(Value(f"{name}:{index}" if index else name, graph, node, value_type))
        node.outputs = outputs
        results.append(outputs)
        if op == "null":
            _add_weight_or_input(node, outputs[0], parameters)

    graph.outputs = [results[producer][index] for producer, index, *_ in document["heads"]]
    return link_graph(graph)


def _read_tensor_types(document: Any) -> list[ValueType]:
    """The types of all the nodes' results, in order."""
    # Each of these attributes is a tag, such as "list_shape", and then the list.
    dtypes = document["attrs"]["dltype"][1]
    shapes = document["attrs"]["shape"][1]
    return [
        ValueType(dtype_name(str(dtype)), tuple(int(size) if size >= 0 else None for size in shape))
        for dtype, shape in zip(dtypes, shapes)
    ]


def _add_weight_or_input(node: Node, value: Value, parameters: Mapping[str, Weight]) -> None:
    """Make the result of a `null` node a weight if it is a parameter, and else an input of the graph."""
    if parameters:
        value.weight = parameters.get(node.name)
    elif _BOUND_CONSTANT.fullmatch(node.name):
        value.weight = weight_without_values(node.name, value.type, "no .params file holds it")

    if value.weight is None:
        node.outputs = []
        value.producer = None
        node.graph.inputs.append(value)
    else:
        node.graph.weights.append(value)
