"""The graph executor's `graph.json`: fused kernels, with every tensor's type."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from opscope.formats.graph_builder import DescribedDialect, Description, finish, guess_category
from opscope.formats.tvm.arrays import without_values
from opscope.formats.tvm.expressions import dtype_name
from opscope.graph.model import Graph, Value
from opscope.graph.types import ValueType
from opscope.graph.weights import Weight


def executor_graph(parsed: Any, dialect: DescribedDialect, parameters: Mapping[str, Weight]) -> Graph:
    """Inputs and parameters are nodes of the operator `null`, and count as such."""
    graph = Graph("main", dialect, None)
    dtypes, shapes = (parsed["attrs"][key][1] for key in ("dltype", "shape"))
    types = [
        ValueType(dtype_name(str(dtype)), tuple(int(n) if n >= 0 else None for n in shape))
        for dtype, shape in zip(dtypes, shapes)
    ]
    rows = parsed.get("node_row_ptr") or range(len(parsed["nodes"]) + 1)
    results: list[list[Value]] = []
    for number, entry in enumerate(parsed["nodes"]):
        name, op, attributes = str(entry["name"]), str(entry["op"]), dict(entry.get("attrs", {}))
        kernel = re.sub(r"^(tvmgen_\w+?_)?fused_(nn_)?", "", str(attributes.get("func_name", "")))
        category = "constant" if op == "null" else guess_category(kernel)
        node = dialect.add_node(graph, name, op, category, Description(attributes, kernel))
        node.inputs = [results[source][place] for source, place, *_ in entry["inputs"]]
        made = types[rows[number] : rows[number + 1]]
        values = [Value(f"{name}:{at}" if at else name, graph, node, held) for at, held in enumerate(made)]
        node.outputs = values
        results.append(values)
        if op == "null":
            value = values[0]
            # TVM calls the constants that it has bound p0, p1 and so on.
            is_bound = not parameters and re.fullmatch(r"p\d+", name)
            value.weight = parameters.get(name) or (
                without_values(name, value.type, "no .params file holds it") if is_bound else None
            )
            if value.weight is None:
                node.outputs, value.producer = [], None
            (graph.weights if value.weight else graph.inputs).append(value)
    graph.outputs = [results[source][place] for source, place, *_ in parsed["heads"]]
    return finish(graph)
