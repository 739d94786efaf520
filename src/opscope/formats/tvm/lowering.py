"""Turning a function's expressions into a neutral graph.

A let only names a value. A function that is called on the spot becomes a subgraph of the call's node.
The methods that return `Steps` are recursive, and are run by `trampoline.py`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from opscope.base.limits import MAX_CALL_DEPTH
from opscope.formats.graph_builder import DescribedDialect, Description, set_constant
from opscope.formats.op_categories import guess_category, guess_kernel_category
from opscope.formats.tvm.arrays import weight_without_values
from opscope.formats.tvm.expressions import FUNCTION_TYPE, Expression, Module
from opscope.formats.tvm.operators import format_key_attributes, macs_per_output_element
from opscope.formats.tvm.trampoline import Steps, gather_engine, run_steps
from opscope.graph.categories import Category
from opscope.graph.model import Graph, Node, Value
from opscope.graph.types import UNKNOWN, ValueType, fill_unknown, tuple_type
from opscope.graph.weights import Weight

_MAX_NESTING = 5 * MAX_CALL_DEPTH
_LEAF_OPS = {"global": "GlobalVar", "immediate": "PrimValue"}


class FunctionLowering:
    """Fills `root`, and the graphs nested in it, from one function of a module."""

    def __init__(
        self, dialect: DescribedDialect, module: Module, function_graphs: Mapping[str, Graph], root: Graph
    ) -> None:
        self._dialect = dialect
        self._module = module
        self._function_graphs = function_graphs
        self._root = root
        self._is_relax = module.language == "Relax"
        self._values: dict[Expression, Value] = {}
        self._composites: dict[Expression, Expression] = {}
        """The composite or fused function that a variable is bound to. It is expanded at each call."""
        self._packed: set[Expression] = set()
        """The variables that are tuples of weights. Each item becomes a weight where a let takes it out."""
        self._parameters: Mapping[str, Weight] = {}
        self._nodes: list[Node] = []
        self._constants: list[tuple[Value, Expression]] = []
        self._depths = {root: 0}

    def run(self, function: Expression, parameters: Mapping[str, Weight], *, is_main: bool) -> None:
        """Add the function's inputs, weights, nodes and outputs to the root graph."""
        input_count = function.attributes.get("num_input") if is_main else None
        # Where `export_tvm` unpacks a parameter, its variable has underscores for the dots in its name.
        self._parameters = {name.replace(".", "_"): weight for name, weight in parameters.items()} | dict(
            parameters
        )
        self._add_inputs(function.variables, input_count)
        self._root.outputs = [run_steps(self._lower(function.children[0], self._root))]
        self._place_nodes()
        self._attach_constants()
        for node in self._nodes:
            if node.category == "layer":
                node.origin.macs_per_element = macs_per_output_element(node)
        if is_main:
            self._unpack_output_tuple()

    def _add_inputs(self, variables: list[Expression], input_count: object) -> None:
        """Make each variable an input or a weight. In Relax, all after the first `num_input` are weights."""
        for position, variable in enumerate(variables):
            is_weight = isinstance(input_count, int) and position >= input_count
            if is_weight and variable.type.kind == "tuple":
                self._packed.add(variable)
            else:
                self._add_variable(variable, is_weight)

    def _add_variable(self, variable: Expression, is_weight: bool) -> Value:
        weight = self._parameters.get(variable.name)
        if weight is None and is_weight:
            weight = weight_without_values(variable.name, variable.type, "no .params file holds it")
        if weight is None:
            value = Value(variable.name, self._root, None, variable.type)
            self._root.inputs.append(value)
        else:
            value = Value(variable.name, self._root, None, weight.type, weight)
            self._root.weights.append(value)
        self._values[variable] = value
        return value

    def _place_nodes(self) -> None:
        """List each node in the graph that it was hoisted to, and number the results that have no name."""
        for graph in self._depths:
            graph.nodes = []
        for number, node in enumerate(self._nodes):
            node.graph.nodes.append(node)
            for value in node.writes():
                value.name = value.name or f"%{number}"

    def _attach_constants(self) -> None:
        for value, constant in self._constants:
            weight = constant.weight
            if weight is None:
                weight = weight_without_values("", constant.type, "the text has no metadata section")
            if weight is not None:
                weight.name = weight.name or value.name
                set_constant(value, weight)

    def _unpack_output_tuple(self) -> None:
        """If the function ends by packing a tuple, make each item an output of its own."""
        result = self._root.outputs[0]
        node = result.producer
        if node is None or node.op != "Tuple" or not node.inputs or node is not self._nodes[-1]:
            return
        node.outputs = [
            Value(f"{result.name}.{index}", node.graph, node, item.type)
            for index, item in enumerate(node.reads())
        ]
        self._root.outputs = node.writes()

    def _lower(self, expression: Expression, graph: Graph) -> Steps[Value]:
        """The value of an expression, for use in `graph`. A shared expression is lowered only once."""
        value = self._values.get(expression)
        if value is None:
            value = yield from self._lower_by_kind(expression, graph)
            self._values[expression] = value
            _refine_type(value, expression.type)
        if value.graph is not graph:
            self._hoist(value, graph)
        return value

    def _hoist(self, value: Value, user_graph: Graph) -> None:
        """Move what a branch shares with the outside to the graph around both, along with its operands."""
        pending = [(value, user_graph)]
        while pending:
            value, user_graph = pending.pop()
            target = self._enclosing_graph(value.graph, user_graph)
            producer = value.producer
            if target is not value.graph and producer is not None and not producer.subgraphs:
                value.graph = producer.graph = target
                pending += [(operand, target) for operand in producer.reads()]

    def _enclosing_graph(self, first: Graph, second: Graph) -> Graph:
        """The innermost graph that is, or contains, each of the two."""
        while first is not second:
            if self._depths[first] < self._depths[second]:
                first, second = second, first
            assert first.owner is not None  # only the root has none, and it is never the deeper one
            first = first.owner.graph
        return first

    def _add_node(
        self, graph: Graph, op: str, category: Category, inputs: list[Value], description: Description
    ) -> Node:
        """Add a node with one result. Both are without a name until a let gives them one."""
        node = self._dialect.add_node(graph, "", op, category, description)
        node.inputs = inputs
        node.outputs = [Value("", graph, node)]
        self._nodes.append(node)
        return node

    def _lower_by_kind(self, expression: Expression, graph: Graph) -> Steps[Value]:
        kind = expression.kind
        if kind == "block":
            for variable, bound in zip(expression.variables, expression.children):
                yield self._bind(variable, bound, graph)
            result: Value = yield self._lower(expression.children[-1], graph)
            return result
        if expression in self._packed:  # it is also used whole
            return self._add_variable(expression, is_weight=False)
        if kind == "var" and expression not in self._composites:
            undefined = Value(expression.name, self._root, None, expression.type)
            self._root.dangling.append(undefined)
            return undefined

        if kind == "call":
            node = yield self._lower_call(expression, graph)
        elif kind == "builtin":
            operands = yield gather_engine(self._lower(child, graph) for child in expression.children)
            node = self._add_builtin(expression, graph, operands)
        elif kind in ("if", "match"):
            node = yield self._lower_branches(expression, graph)
        elif kind in ("function", "var"):
            node = yield self._lower_closure(self._composites.get(expression, expression), graph)
        else:
            node = self._add_leaf(expression, graph)
        return _result(node)

    def _bind(self, variable: Expression, bound: Expression, graph: Graph) -> Steps[None]:
        """Lower one let. The variable gives its name to the value and its node, unless they have one."""
        if bound.kind == "function" and ("Composite" in bound.attributes or "Primitive" in bound.attributes):
            self._composites[variable] = bound
            return
        if bound.kind == "builtin" and bound.name == "TupleGetItem" and bound.children[0] in self._packed:
            self._add_variable(variable, is_weight=True)
            return
        if bound.kind == "function" and bound not in self._values:
            node = yield self._lower_closure(bound, graph, variable)
            value = _result(node)
        else:
            value = yield self._lower(bound, graph)
        self._values[variable] = value
        _refine_type(value, variable.type)
        if value.producer is not None and not value.name:
            value.name = value.producer.name = variable.name

    def _add_builtin(self, builtin: Expression, graph: Graph, operands: list[Value]) -> Node:
        index = builtin.attributes.get("index")
        description = Description(builtin.attributes)
        if index is not None:
            description.key_attributes = f"item {index}"
        node = self._add_node(graph, builtin.name, "container", operands, description)
        _result(node).type = _builtin_type(builtin.name, operands, index)
        return node

    def _add_leaf(self, expression: Expression, graph: Graph) -> Node:
        """Add a node without operands: a constant, an immediate, or a callable that is used as a value."""
        if expression.kind == "constructor":
            return self._add_node(graph, expression.name, "container", [], Description())
        if expression.kind == "constant":
            node = self._add_node(graph, "Constant", "constant", [], Description())
            self._constants.append((_result(node), expression))
            return node
        description = Description(expression.attributes or {"name": expression.name})
        return self._add_node(graph, _LEAF_OPS.get(expression.kind, "Op"), "constant", [], description)

    def _lower_branches(self, expression: Expression, graph: Graph) -> Steps[Node]:
        """Lower an if or a match to a node with a subgraph for each branch."""
        subject, *branches = expression.children
        operand = yield self._lower(subject, graph)
        node = self._add_node(graph, expression.kind.title(), "control", [operand], Description())
        if expression.kind == "if":
            for role, branch in zip(("then", "else"), branches):
                yield self._lower_subgraph(node, role, [], branch)
        else:
            for clause in branches:
                yield self._lower_subgraph(node, clause.name, clause.variables, clause.children[0])
        if node.subgraphs:
            _result(node).type = node.subgraphs[0].outputs[0].type
        return node

    def _lower_closure(
        self, function: Expression, graph: Graph, variable: Expression | None = None
    ) -> Steps[Node]:
        """Lower a function that is used as a value. `variable` is the one that a let binds it to."""
        node = self._add_node(graph, "Function", "control", [], Description(function.attributes))
        closure = _result(node)
        closure.type = FUNCTION_TYPE
        self._values[variable or function] = closure  # before the body, in which it may call itself
        yield self._lower_subgraph(node, "body", function.variables, function.children[0])
        return node

    def _lower_subgraph(
        self,
        owner: Node,
        role: str,
        variables: list[Expression],
        body: Expression,
        arguments: list[Value] | None = None,
    ) -> Steps[None]:
        """Lower `body` to a subgraph of `owner`.

        For a call, the first variables stand for the `arguments`. All others are the subgraph's inputs.
        """
        subgraph = self._dialect.add_subgraph(owner, role)
        self._depths[subgraph] = self._depths[owner.graph] + 1
        if self._depths[subgraph] > _MAX_NESTING:
            raise ValueError("its branches and functions are nested too deeply")

        outer_values = self._values
        if arguments is not None and body in outer_values:
            # A function that is called twice has two bodies, so forget all but the variables.
            self._values = {key: value for key, value in outer_values.items() if key.kind == "var"}
        arguments = arguments or []
        unbound = variables[len(arguments) :]
        subgraph.inputs = [Value(variable.name, subgraph, None, variable.type) for variable in unbound]
        self._values.update(zip(variables, [*arguments, *subgraph.inputs]))
        result = yield self._lower(body, subgraph)
        subgraph.outputs = [result]
        self._values = outer_values

    def _lower_call(self, call: Expression, graph: Graph) -> Steps[Node]:
        callee = call.children[0]
        callee = self._composites.get(callee, callee)
        arguments, attributes = self._split_arguments(call, callee)
        operands = yield gather_engine(self._lower(argument, graph) for argument in arguments)

        if callee.kind in ("operator", "constructor", "global", "immediate"):
            return self._add_named_call(callee, graph, operands, attributes)
        if callee.kind == "function":
            op = str(callee.attributes.get("Composite", "anonymous"))
            description = Description(callee.attributes, _target_label(callee))
            node = self._add_node(graph, op, "call", operands, description)
            yield self._lower_subgraph(node, "body", callee.variables, callee.children[0], operands)
            _result(node).type = node.subgraphs[0].outputs[0].type
            return node
        closure = yield self._lower(callee, graph)
        return self._add_node(
            graph, "Call", "call", [closure, *operands], Description(key_attributes=callee.name)
        )

    def _split_arguments(
        self, call: Expression, callee: Expression
    ) -> tuple[list[Expression], dict[str, Any]]:
        """The arguments that become operands, and the call's attributes with all other arguments added."""
        operands = []
        attributes = dict(call.attributes)
        is_operator = callee.kind == "operator"
        takes_immediates = is_operator or callee.kind == "immediate"
        for position, argument in enumerate(call.children[1:]):
            if is_operator and argument.kind == "global":  # such as the kernel of a call_tir
                attributes["function"] = argument.name
                continue
            # Relax passes a list of operands to an operator as a tuple.
            is_tuple = argument.kind == "builtin" and argument.name == "Tuple"
            is_list = is_tuple and is_operator and self._is_relax
            items = argument.children if is_list else [argument]
            if takes_immediates and items and all(item.kind == "immediate" for item in items):
                immediates = [item.attributes["value"] for item in items]
                attributes[f"argument {position}"] = immediates if is_list else immediates[0]
            else:
                operands += items
        return operands, attributes

    def _add_named_call(
        self, callee: Expression, graph: Graph, operands: list[Value], attributes: dict[str, Any]
    ) -> Node:
        """Add a call of an operator, a constructor, or a function of the module or from outside it."""
        op = callee.name or str(callee.attributes["value"])
        function_name = str(attributes.get("function", op))
        function = self._module.functions.get(function_name)
        is_global = callee.kind == "global"

        if function is not None and callee.kind != "constructor":
            if function.kind == "function" and is_global:
                description = Description(attributes, _target_label(function))
                node = self._add_node(graph, op, "call", operands, description)
                node.callee = self._function_graphs[op]
                return node
            if function.kind == "prim_func" and (is_global or "function" in attributes):
                # Kernels are named for their operators, and numbered: `fused_conv2d_relu1`.
                category = guess_kernel_category(function_name)
                description = Description(attributes, function_name, source=function.attributes["text"])
                return self._add_node(graph, op, category, operands, description)

        if callee.kind == "constructor":
            category = "container"
        elif op.endswith("shape_of"):
            category = "shape"
        else:
            category = guess_category(op)
        description = Description(attributes, format_key_attributes(attributes))
        return self._add_node(graph, op, category, operands, description)


def _result(node: Node) -> Value:
    """The one result that `_add_node` gave the node."""
    result = node.outputs[0]
    assert result is not None
    return result


def _refine_type(value: Value, declared: ValueType) -> None:
    """Take what is unknown of a value's type from the type that the file declares."""
    if declared == UNKNOWN:
        return
    if value.type == UNKNOWN:
        value.type = declared
    else:
        value.type = fill_unknown(value.type, declared)


def _builtin_type(op: str, operands: list[Value], index: object) -> ValueType:
    """The type of a builtin's result, as far as its operands tell. `index` is that of a TupleGetItem."""
    if op == "Tuple":
        return tuple_type(operand.type for operand in operands)
    if not operands:
        return UNKNOWN
    producer = operands[0].producer
    if op == "RefRead" and producer is not None and producer.op == "RefCreate":
        return next((initial.type for initial in producer.reads()), UNKNOWN)
    item_types = operands[0].type.parts
    if isinstance(index, int) and 0 <= index < len(item_types):
        return item_types[index]
    return UNKNOWN


def _target_label(function: Expression) -> str:
    """`target dnnl` for a function that is handed to an external code generator, else empty."""
    for key in ("Compiler", "Codegen"):  # as Relay and as Relax call it
        if key in function.attributes:
            return f"target {function.attributes[key]}"
    return ""
