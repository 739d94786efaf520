"""Building neutral graphs from GraphDef and FunctionDef messages."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from opscope.base.limits import MAX_CALL_DEPTH, MAX_COPIED_NODES, NODES_PER_CALL
from opscope.base.source import Source
from opscope.formats.graph_builder import (
    DescribedDialect,
    Description,
    set_constant,
    window_labels,
)
from opscope.formats.op_categories import guess_category
from opscope.formats.tensorflow import tensors
from opscope.formats.tensorflow.roles import roles_of
from opscope.formats.tensorflow.schema import Proto, operator_results, results_of
from opscope.graph.categories import Category
from opscope.graph.model import Graph, Node, Value
from opscope.graph.types import Shape, ValueType
from opscope.graph.weights import Weight

CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
_VARIABLE_OPS = ("VarHandleOp", "Variable", "VariableV2")
_V1_CONTROL_OPS = ("Enter", "Exit", "LoopCond", "Merge", "NextIteration", "Switch")
_BODY_ATTRIBUTES = {
    **dict.fromkeys(("If", "StatelessIf"), ("then_branch", "else_branch")),
    **dict.fromkeys(("While", "StatelessWhile"), ("cond", "body")),
    **dict.fromkeys(("Case", "StatelessCase"), ("branches",)),
    **dict.fromkeys(CALL_OPS, ("f",)),
}
"""For each operator that runs functions, the attributes that name them."""
_CATEGORIES: dict[str, Category] = {
    **dict.fromkeys(_V1_CONTROL_OPS, "control"),
    **{f"Ref{op}": "control" for op in _V1_CONTROL_OPS},
    **dict.fromkeys(_BODY_ATTRIBUTES, "control"),
    **dict.fromkeys(CALL_OPS, "call"),
    **dict.fromkeys(("Const", "Placeholder", *_VARIABLE_OPS), "constant"),
    **dict.fromkeys(("Rank", "Shape", "ShapeN", "Size"), "shape"),
}
_MAX_REPEATED_RESULTS = 10_000
"""Caps an attribute that counts a node's results, such as a Split's `num_split`."""


class TensorFlowDialect(DescribedDialect):
    """What TensorFlow's operators mean."""

    def is_branch(self, node: Node) -> bool:
        return node.op.endswith(("If", "Case"))

    def roles(self, node: Node) -> tuple[Sequence[str], Sequence[str]]:
        return roles_of(node)


@dataclass(slots=True)
class Scope:
    """What the names mean in one GraphDef, or in one use of a function."""

    graph: Graph
    bound_values: dict[str, Value] = field(default_factory=dict)
    """The values that none of its nodes produce: arguments, fed tensors and dangling references."""
    call_stack: tuple[str, ...] = ()
    """The functions that are being copied, outermost first."""
    nodes: dict[str, tuple[Node, Proto]] = field(default_factory=dict)
    """Each node with its NodeDef, by name."""


class Builder:
    """Builds the graphs of one file. Each use of a function gets its own copy, as a subgraph."""

    def __init__(
        self, dialect: TensorFlowDialect, source: Source, graph_def: Proto, op_defs: Iterable[Proto]
    ) -> None:
        self.dialect = dialect
        self.functions = {function.signature.name: function for function in graph_def.library.function}
        self.claim_variable: Callable[[str], Weight | None] = lambda name: None
        """Returns the weight for a top-level variable of that name."""
        self._source = source
        self._copied_node_count = 0
        self._declared_results = {op_def.name: results_of(op_def) for op_def in op_defs}
        for name, function in self.functions.items():
            self._declared_results[name] = results_of(function.signature)

    def add_nodes(self, scope: Scope, protos: Sequence[Proto]) -> None:
        """Add NodeDefs to the scope's graph. They may come in any order, and refer to later ones."""
        for proto in protos:
            if proto.name not in scope.bound_values:
                scope.nodes[proto.name] = (self._add_node(scope, proto), proto)

        for node, proto in scope.nodes.values():
            inputs = []
            control_inputs = []
            for reference in proto.input:
                if not reference.startswith("^"):
                    inputs.append(self.resolve(scope, reference))
                elif reference[1:] in scope.nodes:
                    predecessor, _ = scope.nodes[reference[1:]]
                    control_inputs.append(predecessor)
            node.inputs = inputs
            node.control_inputs = control_inputs
            if node.category == "layer":
                node.origin.macs_per_element = _macs_per_element(node)

        if scope.graph.is_listed_only:
            return
        for node, proto in scope.nodes.values():
            if node.op in _BODY_ATTRIBUTES or node.op in self.functions:
                self._add_bodies(scope, node, proto)

    def copy_function(self, name: str, scope: Scope) -> list[Value]:
        """Add a function's nodes to the scope's graph, and return its results.

        Arguments that the scope does not bind become inputs of the graph.
        """
        function = self.functions[name]
        for index, argument in enumerate(function.signature.input_arg):
            if argument.name not in scope.bound_values:
                value_type = ValueType(tensors.dtype_name(argument.type), _argument_shape(function, index))
                value = Value(argument.name, scope.graph, None, value_type)
                scope.bound_values[argument.name] = value
                scope.graph.inputs.append(value)
        self._copied_node_count += len(function.node_def) + NODES_PER_CALL
        self.add_nodes(scope, function.node_def)
        references = [function.ret.get(result.name, "") for result in function.signature.output_arg]
        return [self.resolve(scope, reference) for reference in references]

    def resolve(self, scope: Scope, reference: str) -> Value:
        """The value that a reference means: `node`, `node:1` or, in a function, `node:output_name:1`."""
        name, *suffixes = reference.split(":")
        index = 0
        if suffixes and re.fullmatch(r"[0-9]{1,4}", suffixes[-1]):
            index = int(suffixes[-1])
        key = f"{name}:{index}" if index else name
        if key in scope.bound_values:
            return scope.bound_values[key]
        if name not in scope.nodes:
            dangling = Value(reference, scope.graph)
            scope.graph.dangling.append(dangling)
            scope.bound_values[key] = dangling
            return dangling

        node, proto = scope.nodes[name]
        if suffixes and not suffixes[0].isdecimal():  # the index counts within the named output
            output_names = [output_name for output_name, _ in self._list_results(proto)]
            if suffixes[0] in output_names:
                index += output_names.index(suffixes[0])
        while len(node.outputs) <= index:  # an unknown operator has as many results as are read
            node.outputs = [*node.outputs, Value(_tensor_name(node, len(node.outputs)), scope.graph, node)]
        result = node.outputs[index]
        assert result is not None
        return result

    def _list_results(self, proto: Proto) -> list[tuple[str, int]]:
        """The output name and type code of each of a node's results. One output can be a list of tensors."""
        specs = self._declared_results.get(proto.op) or operator_results().get(proto.op, [])
        results: list[tuple[str, int]] = []
        for name, count_attribute, type_attribute, type_code in specs:
            if type_attribute and type_attribute in proto.attr:
                type_code = proto.attr[type_attribute].type
            if not count_attribute or count_attribute not in proto.attr:
                results.append((name, type_code))
                continue
            types_or_count = proto.attr[count_attribute]
            if types_or_count.list.type:
                results += [(name, code) for code in types_or_count.list.type]
            else:
                results += [(name, type_code)] * min(types_or_count.i, _MAX_REPEATED_RESULTS)
        return results

    def _add_node(self, scope: Scope, proto: Proto) -> Node:
        """Add a node with its outputs. Its inputs have to wait until all nodes exist."""
        op = proto.op
        if op in _CATEGORIES:
            category = _CATEGORIES[op]
        elif op in self.functions:
            category = "call"
        else:
            category = guess_category(op)
        attributes = tensors.Attributes(proto, self._source)
        description = Description(attributes, loops_back=op.endswith("NextIteration"))
        node = self.dialect.add_node(scope.graph, proto.name, op, category, description)

        shapes: Sequence[Proto] = ()
        if "_output_shapes" in proto.attr:
            shapes = proto.attr["_output_shapes"].list.shape
        outputs = []
        for index, (_, type_code) in enumerate(self._list_results(proto)):
            shape = None
            if index < len(shapes):
                shape = tensors.shape_of(shapes[index])
            value_type = ValueType(tensors.dtype_name(type_code), shape)
            outputs.append(Value(_tensor_name(node, index), scope.graph, node, value_type))
        node.outputs = outputs

        if category in ("layer", "pooling") or op.endswith("Enter"):
            description.key_attributes = _key_attributes(attributes)
        if category == "constant" and outputs:
            self._define_input_or_weight(scope, node, proto, outputs[0])
        return node

    def _define_input_or_weight(self, scope: Scope, node: Node, proto: Proto, value: Value) -> None:
        """Make a Placeholder's result an input, and give a constant's or a variable's its content."""
        if "shape" in proto.attr:
            value.type = replace(value.type, shape=tensors.shape_of(proto.attr["shape"].shape))
        if node.op == "Placeholder":
            # The node stays, so that it is counted, but an input has no producer.
            node.outputs = []
            value.producer = None
            scope.bound_values[proto.name] = value
            scope.graph.inputs.append(value)
        elif node.op == "Const" and "value" in proto.attr:
            constant = tensors.constant_weight(node.name, proto.attr["value"].tensor, self._source)
            node.origin.literal = constant
            value.type = constant.type
            if not scope.graph.is_listed_only and constant.dtype != "string":
                set_constant(value, constant)
        elif node.op in _VARIABLE_OPS:
            variable = self.claim_variable(proto.name)
            if variable is not None:
                value.weight = variable
                value.type = variable.type
                scope.graph.weights.append(value)

    def _add_bodies(self, scope: Scope, node: Node, proto: Proto) -> None:
        """Copy the functions that a node runs into its subgraphs: all of them, or none."""
        bodies = self._list_bodies(node, proto)
        if not bodies or not all(self._may_copy(name, scope) for _, name in bodies):
            return
        is_branch = self.dialect.is_branch(node)
        inputs = node.inputs
        if is_branch:
            inputs = inputs[1:]  # the first one selects the branch
        operands = [value for value in inputs if value is not None]
        for role, name in bodies:
            argument_names = [argument.name for argument in self.functions[name].signature.input_arg]
            arguments = dict(zip(argument_names, operands))
            if node.op.endswith("While"):
                # Only variables are the same in every iteration. The rest become the body's inputs.
                arguments = {key: value for key, value in arguments.items() if _is_variable(value)}
            body = self.dialect.add_subgraph(node, role)
            body_scope = Scope(body, bound_values=arguments, call_stack=(*scope.call_stack, name))
            body.outputs = self.copy_function(name, body_scope)
        if is_branch:
            node.inputs = node.inputs[:1]  # the branches capture the rest

    def _list_bodies(self, node: Node, proto: Proto) -> list[tuple[str, str]]:
        """The role and the name of each function that a node runs."""
        bodies = []
        if node.op in self.functions:
            bodies.append(("body", node.op))
        for role in _BODY_ATTRIBUTES.get(node.op, ()):
            if role not in proto.attr:
                continue
            attribute = proto.attr[role]
            if attribute.list.func:
                for index, function in enumerate(attribute.list.func):
                    bodies.append((f"branch.{index}", function.name))
            else:
                bodies.append((role, attribute.func.name))
        return bodies

    def _may_copy(self, name: str, scope: Scope) -> bool:
        """Whether the function exists, is not being called recursively, and no limit is reached."""
        if name not in self.functions or name in scope.call_stack:
            return False
        return len(scope.call_stack) < MAX_CALL_DEPTH and self._copied_node_count < MAX_COPIED_NODES


def _argument_shape(function: Proto, index: int) -> Shape | None:
    """The shape that a FunctionDef records for one of its arguments, if it does."""
    if index not in function.arg_attr:
        return None
    attribute = function.arg_attr[index].attr.get("_output_shapes")
    if attribute is None or not attribute.list.shape:
        return None
    return tensors.shape_of(attribute.list.shape[0])


def _is_variable(value: Value) -> bool:
    return value.producer is not None and value.producer.op in _VARIABLE_OPS


def _tensor_name(node: Node, index: int) -> str:
    if index == 0:
        return node.name
    return f"{node.name}:{index}"


def _key_attributes(attributes: Mapping[str, object]) -> str:
    """The line for a node's box, such as `stride 2×2, same`."""
    is_channels_first = str(attributes.get("data_format")).startswith("NC")
    spatial_axes = slice(2, None) if is_channels_first else slice(1, -1)
    pool = attributes.get("ksize")
    if isinstance(pool, list):
        pool = pool[spatial_axes]
    strides = attributes.get("strides")
    if isinstance(strides, list):
        strides = strides[spatial_axes]
    words = window_labels(pool, strides)
    if "padding" in attributes:
        words.append(str(attributes["padding"]).lower())
    if attributes.get("is_constant"):  # of an Enter node
        words.append("unchanged in the loop")
    return ", ".join(words)


def _macs_per_element(node: Node) -> int | None:
    """The multiply-accumulates for one element of a product's or a convolution's result. None if unknown."""
    if len(node.inputs) < 2 or node.inputs[1] is None:
        return None
    kernel_shape = node.inputs[1].type.shape
    if kernel_shape is None or len(kernel_shape) < 2:
        return None
    if "MatMul" in node.op:
        is_transposed = node.attributes.get("transpose_b") or node.attributes.get("adj_y")
        summed_sizes = kernel_shape[-1:] if is_transposed else kernel_shape[-2:-1]
    elif node.op in ("Conv2D", "Conv3D"):
        summed_sizes = kernel_shape[:-1]  # the window and the input channels
    elif node.op == "DepthwiseConv2dNative":
        summed_sizes = kernel_shape[:2]  # the window
    else:
        return None
    if None in summed_sizes:
        return None
    return math.prod(size for size in summed_sizes if isinstance(size, int))
