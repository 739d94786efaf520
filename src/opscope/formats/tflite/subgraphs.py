"""A TFLite model's subgraphs as neutral graphs. One that an operator calls is nested in its node."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.limits import MAX_CALL_DEPTH, MAX_COPIED_NODES, NODES_PER_CALL
from opscope.formats.graph_builder import DescribedDialect, Description, add_weight, fixed_product
from opscope.formats.op_categories import guess_category
from opscope.formats.tflite.flatbuffer import Buffer, Table, enum_name
from opscope.formats.tflite.options import key_attributes, read_options
from opscope.formats.tflite.roles import input_roles
from opscope.formats.tflite.scopes import torch_scope
from opscope.formats.tflite.tensors import Tensors, type_of, zeros
from opscope.graph.categories import Category
from opscope.graph.model import AttributeValue, Graph, Node, Value

_CATEGORIES: dict[str, Category] = {
    **dict.fromkeys(("LOGISTIC", "HARD_SWISH"), "activation"),
    **dict.fromkeys(("ASSIGN_VARIABLE", "READ_VARIABLE", "VAR_HANDLE"), "control"),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "PADV2"), "layout"),
    **dict.fromkeys(("RANK", "SHAPE"), "shape"),
    "DENSIFY": "conversion",
    "SVDF": "layer",
}
"""Those that their names do not tell."""
_SUBGRAPH_OPTION = re.compile(r"(\w+?)_subgraph_ind(?:ex|ices)|subgraph")


class TfliteDialect(DescribedDialect):
    """What TFLite's operators and names mean, and how each tensor is quantized."""

    def __init__(self, files: Iterable[str | None]) -> None:
        super().__init__(files)
        self.quantizations: dict[Value, dict[str, Any]] = {}

    def is_branch(self, node: Node) -> bool:
        return node.op in ("IF", "STABLEHLO_CASE")

    def roles(self, node: Node) -> tuple[Sequence[str], Sequence[str]]:
        return input_roles(node), ()

    def scope(self, node: Node) -> tuple[str, ...] | None:
        return torch_scope(node.name)


class SubgraphReader:
    """Reads the subgraphs of one model."""

    def __init__(self, dialect: TfliteDialect, buffer: Buffer, model: Table) -> None:
        self._dialect = dialect
        self._buffer = buffer
        self._tensors = Tensors(buffer.source, model["buffers"])
        self._ops = [_op_of(code) for code in model["operator_codes"]]
        self._copied_nodes = 0
        self.subgraphs: list[Table] = model["subgraphs"]
        self.used: set[int] = set()
        """The indices of those that have been read."""

    def fill(
        self, graph: Graph, index: int, callers: Sequence[int] = (), outer: Sequence[Value] = ()
    ) -> None:
        """Read one subgraph. With `outer`, it reads those values in place of inputs of its own."""
        if index < 0 or index in callers or len(callers) > MAX_CALL_DEPTH:
            raise ValueError(f"its subgraph {index} does not exist, calls itself, or is nested too deeply")
        subgraph = self.subgraphs[index]
        tensors, operators, inputs = subgraph["tensors"], subgraph["operators"], subgraph["inputs"]
        self._copied_nodes += (len(operators) + NODES_PER_CALL) * (index in self.used)
        if self._copied_nodes > MAX_COPIED_NODES:
            raise OpscopeError(
                f"its subgraphs expand to more than {MAX_COPIED_NODES:,} nodes, opscope's limit"
            )
        self.used.add(index)

        values: dict[int, Value] = dict(zip(inputs, outer)) if len(inputs) == len(outer) else {}
        for at in inputs:
            if at not in values:
                values[at] = Value(tensors[at]["name"], graph, type=type_of(tensors[at]))
                graph.inputs.append(values[at])

        def value_of(at: int) -> Value:
            if at not in values:
                values[at] = self._unwritten(graph, tensors[at], tensors[at]["name"])
            return values[at]

        for position, operator in enumerate(operators):
            operands = [value_of(at) if at >= 0 else None for at in operator["inputs"]]
            node = self._add_node(graph, operator, tensors, operands)
            self._dialect.handles[node] = position
            for at in operator["outputs"]:
                if at >= 0:
                    values[at] = Value(tensors[at]["name"], graph, node, type_of(tensors[at]))
                node.outputs = [*node.outputs, values.get(at)]
            self._add_quantization(node, operator, tensors)
            for role, callee in _callees(node.attributes):
                node.category = "call" if role == "decomposition" else "control"
                shared = node.reads()[1:] if self._dialect.is_branch(node) else ()
                self.fill(self._dialect.add_subgraph(node, role), callee, [*callers, index], shared)
        graph.outputs = [value_of(at) for at in subgraph["outputs"]]
        self._dialect.handles.update((value, at) for at, value in values.items() if value.graph is graph)

    def _unwritten(self, graph: Graph, tensor: Table, name: str) -> Value:
        """A tensor that is neither an input nor a result."""
        weight = self._tensors.weight(tensor, name)
        if weight is None and (tensor["is_variable"] or 0 in tensor["shape"]):
            weight = zeros(name, tensor)
        if weight is not None:
            return add_weight(graph, weight)
        graph.dangling.append(Value(name, graph, type=type_of(tensor)))
        return graph.dangling[-1]

    def _add_node(
        self, graph: Graph, operator: Table, tensors: list[Table], operands: list[Value | None]
    ) -> Node:
        op, is_custom = self._ops[operator["opcode_index"]]
        attributes = read_options(self._buffer, operator)
        description = Description(attributes, key_attributes(attributes))
        outputs = operator["outputs"]
        name = tensors[outputs[0]]["name"].partition(";")[0] if outputs and outputs[0] >= 0 else ""
        category = "other" if is_custom else _CATEGORIES.get(op) or guess_category(op)
        node = self._dialect.add_node(graph, name, op, category, description)
        node.inputs = operands
        description.macs_per_element = _macs_per_element(node)
        return node

    def _add_quantization(self, node: Node, operator: Table, tensors: list[Table]) -> None:
        """A computed tensor's quantization is shown once, with the node that makes it."""
        shown = {}
        for position, (at, value) in enumerate(zip(operator["outputs"], node.outputs)):
            shown[f"output {position}" if node.outputs[1:] else "output"] = at, value
        for position, (at, value) in enumerate(zip(operator["inputs"], node.inputs)):
            if value is not None and value.producer is None:
                shown[f"input {position}"] = at, value
        for label, (at, value) in shown.items():
            if value is not None and (found := self._tensors.quantization(tensors[at], tensors)):
                self._dialect.quantizations[value] = found
                node.origin.attributes |= {f"{label} {name}": content for name, content in found.items()}


def _op_of(code: Table) -> tuple[str, bool]:
    """An operator's name, and whether it is a custom one. Codes above 127 are only in the newer field."""
    name = enum_name("BuiltinOperator", max(code["deprecated_builtin_code"], code["builtin_code"]))
    return (code["custom_code"], True) if name == "CUSTOM" else (name, False)


def _callees(attributes: Mapping[str, AttributeValue]) -> Iterator[tuple[str, int]]:
    """The role and the index of each subgraph that a node's options name."""
    for name, content in attributes.items():
        if match := _SUBGRAPH_OPTION.fullmatch(name):
            role = match[1] or "body"
            if isinstance(content, int):
                yield role, content
            elif isinstance(content, list):
                yield from ((f"{role} {number}", index) for number, index in enumerate(content))


def _macs_per_element(node: Node) -> int | None:
    """The length of each dot product."""
    if len(node.inputs) < 2 or node.inputs[1] is None:
        return None
    shape = node.inputs[1].type.shape or ()
    if node.op in ("CONV_2D", "FULLY_CONNECTED"):
        return fixed_product(shape[1:])
    if node.op == "DEPTHWISE_CONV_2D":
        return fixed_product(shape[1:3])
    if node.op == "BATCH_MATMUL":
        return fixed_product(shape[-1:] if node.attributes.get("adj_y") else shape[-2:-1])
    return None
