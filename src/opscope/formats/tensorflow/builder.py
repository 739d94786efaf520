"""Neutral graphs from GraphDef and FunctionDef messages."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from opscope.base.limits import DEEPEST_CALL, MOST_COPIED_NODES
from opscope.base.source import Source
from opscope.formats.graph_builder import (
    DescribedDialect,
    Description,
    guess_category,
    hold_constant,
    window_words,
)
from opscope.formats.tensorflow import tensors
from opscope.formats.tensorflow.schema import Proto, Result, operator_results, results_of
from opscope.graph.categories import Category
from opscope.graph.model import Graph, Node, Value
from opscope.graph.types import UNKNOWN, ValueType
from opscope.graph.weights import Weight

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
VARIABLES = ("VarHandleOp", "Variable", "VariableV2")
_BODIES = {
    **dict.fromkeys(("If", "StatelessIf"), ("then_branch", "else_branch")),
    **dict.fromkeys(("While", "StatelessWhile"), ("cond", "body")),
    **dict.fromkeys(("Case", "StatelessCase"), ("branches",)),
    **dict.fromkeys(CALLS, ("f",)),
}
_V1_CONTROL = "Enter Exit LoopCond Merge NextIteration Switch"
_CATEGORIES: dict[str, Category] = {
    **{ref + op: "control" for op in _V1_CONTROL.split() for ref in ("", "Ref")},
    **dict.fromkeys(_BODIES, "control"),
    **dict.fromkeys(CALLS, "call"),
    **dict.fromkeys(("Const", "Placeholder", *VARIABLES), "constant"),
    **dict.fromkeys(("Rank", "Shape", "ShapeN", "Size"), "shape"),
}


class TensorFlowDialect(DescribedDialect):
    def is_branch(self, node: Node) -> bool:
        return node.op.endswith(("If", "Case"))


@dataclass(slots=True)
class Scope:
    """One GraphDef or one use of a function: what its references mean."""

    graph: Graph
    given: dict[str, Value] = field(default_factory=dict)
    """A function's arguments, and tensors that are fed."""
    prefix: str = ""
    inside: tuple[str, ...] = ()
    """The functions that are being copied, outermost first."""
    nodes: dict[str, tuple[Node, Proto]] = field(default_factory=dict)


class Builder:
    def __init__(
        self, dialect: TensorFlowDialect, source: Source, graph_def: Proto, declared: Iterable[Proto]
    ) -> None:
        self.dialect, self.source = dialect, source
        self.functions = {function.signature.name: function for function in graph_def.library.function}
        self._declared = {definition.name: results_of(definition) for definition in declared}
        self._declared |= {name: results_of(function.signature) for name, function in self.functions.items()}
        self._copied = 0
        self.variable: Callable[[str], Weight | None] = lambda name: None
        """The weight for a top-level variable of that name."""

    def fill(self, scope: Scope, protos: Sequence[Proto]) -> None:
        """Nodes may come in any order, and refer to later ones."""
        for proto in protos:
            if proto.name not in scope.given:
                scope.nodes[proto.name] = (self._node(scope, proto), proto)
        for node, proto in scope.nodes.values():
            node.inputs = [self.value(scope, name) for name in proto.input if not name.startswith("^")]
            node.after = [
                scope.nodes[n[1:]][0] for n in proto.input if n.startswith("^") and n[1:] in scope.nodes
            ]
            node.origin.products_per_result = _products(node) if node.category == "layer" else None
        for node, proto in scope.nodes.values() if not scope.graph.is_listed_only else ():
            self._add_bodies(scope, node, proto)

    def function(self, name: str, scope: Scope) -> list[Value]:
        """Adds the function's nodes to the scope's graph. Returns its results."""
        function = self.functions[name]
        for place, argument in enumerate(function.signature.input_arg):
            if argument.name not in scope.given:
                shapes = (
                    function.arg_attr[place].attr.get("_output_shapes")
                    if place in function.arg_attr
                    else None
                )
                shape = tensors.shape_of(shapes.list.shape[0]) if shapes and shapes.list.shape else None
                value = Value(
                    argument.name, scope.graph, None, ValueType(tensors.dtype_name(argument.type), shape)
                )
                scope.graph.inputs.append(scope.given.setdefault(argument.name, value))
        self._copied += len(function.node_def)
        self.fill(scope, function.node_def)
        return [
            self.value(scope, function.ret.get(result.name, "")) for result in function.signature.output_arg
        ]

    def may_copy(self, name: str, scope: Scope) -> bool:
        is_within_limits = len(scope.inside) < DEEPEST_CALL and self._copied < MOST_COPIED_NODES
        return name in self.functions and name not in scope.inside and is_within_limits

    def value(self, scope: Scope, reference: str) -> Value:
        """`node`, `node:1` or, in a function, `node:output_name:1`."""
        name, *rest = reference.split(":")
        index = int(rest[-1]) if rest and re.fullmatch(r"[0-9]{1,4}", rest[-1]) else 0
        if (key := f"{name}:{index}" if index else name) in scope.given:
            return scope.given[key]
        if name not in scope.nodes:
            scope.graph.dangling.append(Value(reference, scope.graph))
            return scope.given.setdefault(key, scope.graph.dangling[-1])
        node, proto = scope.nodes[name]
        if rest and not rest[0].isdecimal():
            names = [result for result, _ in self._results(proto)]
            index += names.index(rest[0]) if rest[0] in names else 0
        while len(node.outputs) <= index:  # of an operator that we do not know
            node.outputs = [*node.outputs, Value(_tensor_name(node, len(node.outputs)), scope.graph, node)]
        result = node.outputs[index]
        assert result is not None
        return result

    def _results(self, proto: Proto) -> list[tuple[str, int]]:
        """Each result's name and type code."""
        listed: list[Result] = self._declared.get(proto.op) or operator_results().get(proto.op, [])
        results = []
        for name, counter, typer, usual in listed:
            code = proto.attr[typer].type if typer and typer in proto.attr else usual
            counted = proto.attr[counter] if counter and counter in proto.attr else None
            codes = [code] if counted is None else counted.list.type or [code] * min(counted.i, 10_000)
            results += [(name, each) for each in codes]
        return results

    def _node(self, scope: Scope, proto: Proto) -> Node:
        op, graph = proto.op, scope.graph
        category = _CATEGORIES.get(op) or ("call" if op in self.functions else guess_category(op))
        described = Description(
            tensors.Attributes(proto, self.source), loops_back=op.endswith("NextIteration")
        )
        node = self.dialect.add_node(graph, scope.prefix + proto.name, op, category, described)
        shapes = proto.attr["_output_shapes"].list.shape if "_output_shapes" in proto.attr else ()
        values = []
        for place, (_, code) in enumerate(self._results(proto)):
            shape = tensors.shape_of(shapes[place]) if place < len(shapes) else None
            values.append(
                Value(_tensor_name(node, place), graph, node, ValueType(tensors.dtype_name(code), shape))
            )
        node.outputs = values
        if category in ("layer", "pooling") or op.endswith("Enter"):
            described.key = _key(described.attributes)
        if category == "constant" and values:
            self._define(scope, node, proto, values[0])
        return node

    def _define(self, scope: Scope, node: Node, proto: Proto, value: Value) -> None:
        if "shape" in proto.attr:
            value.type = replace(value.type, shape=tensors.shape_of(proto.attr["shape"].shape))
        if node.op == "Placeholder":  # the node counts, and its result is the graph's input
            node.outputs, value.producer = [], None
            scope.graph.inputs.append(scope.given.setdefault(proto.name, value))
        elif node.op == "Const" and "value" in proto.attr:
            weight = tensors.constant(node.name, proto.attr["value"].tensor, self.source)
            node.origin.literal, value.type = weight, weight.type
            if not scope.graph.is_listed_only and weight.dtype != "string":
                hold_constant(value, weight)
        elif node.op in VARIABLES and (stored := self.variable(proto.name)):
            value.weight, value.type = stored, stored.type
            scope.graph.weights.append(value)

    def _add_bodies(self, scope: Scope, node: Node, proto: Proto) -> None:
        bodies = [("body", node.op)] if node.op in self.functions else []
        for role in (role for role in _BODIES.get(node.op, ()) if role in proto.attr):
            held = proto.attr[role]
            bodies += [(f"branch.{at}", f.name) for at, f in enumerate(held.list.func)] or [
                (role, held.func.name)
            ]
        if not bodies or not all(self.may_copy(name, scope) for _, name in bodies):
            return
        is_branch = self.dialect.is_branch(node)
        operands = [value for value in node.inputs[is_branch:] if value]
        for role, name in bodies:
            names = [argument.name for argument in self.functions[name].signature.input_arg]
            given = dict(zip(names, operands))
            if node.op.endswith("While"):  # it hands on what it carries; variables never change hands
                given = {argument: value for argument, value in given.items() if _is_variable(value)}
            body = self.dialect.add_subgraph(node, role)
            body.outputs = self.function(name, Scope(body, given, "", (*scope.inside, name)))
        if is_branch:
            node.inputs = node.inputs[:1]  # the branches read the rest themselves


def _is_variable(value: Value) -> bool:
    return value.producer is not None and value.producer.op in VARIABLES


def _tensor_name(node: Node, place: int) -> str:
    return f"{node.name}:{place}" if place else node.name


def _key(attributes: Mapping[str, object]) -> str:
    spatial = slice(2, None) if str(attributes.get("data_format")).startswith("NC") else slice(1, -1)
    sizes = (attributes.get(name) for name in ("ksize", "strides"))
    words = window_words(*(held[spatial] if isinstance(held, list) else None for held in sizes))
    words += [str(attributes["padding"]).lower()] if "padding" in attributes else []
    return ", ".join(words + ["unchanged in the loop"] * bool(attributes.get("is_constant")))


def _products(node: Node) -> int | None:
    kernel = node.inputs[1] if len(node.inputs) > 1 else None
    shape = (kernel.type if kernel else UNKNOWN).shape
    if not shape or len(shape) < 2:
        return None
    if "MatMul" in node.op:
        factors = [shape[-1 if node.attributes.get("transpose_b") or node.attributes.get("adj_y") else -2]]
    else:
        factors = {
            "Conv2D": list(shape[:-1]),
            "Conv3D": list(shape[:-1]),
            "DepthwiseConv2dNative": list(shape[:2]),
        }.get(node.op, [None])
    return math.prod(size for size in factors if isinstance(size, int)) if None not in factors else None
