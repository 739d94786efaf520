"""Expressions as neutral graphs. A let only names a value; a function called on the spot opens there."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from opscope.base.limits import DEEPEST_CALL, MOST_COPIED_NODES
from opscope.formats.graph_builder import DescribedDialect, Description, finish, guess_category, hold_constant
from opscope.formats.tvm.arrays import without_values
from opscope.formats.tvm.expressions import FUNCTION_TYPE, Expression, Module, Steps, each, run_steps
from opscope.formats.tvm.operators import key_settings, products
from opscope.graph.categories import Category
from opscope.graph.model import Graph, Node, Value
from opscope.graph.types import UNKNOWN, ValueType, fill_unknown, tuple_type
from opscope.graph.weights import Weight

_TARGETS = ("Compiler", "Codegen")


class TvmDialect(DescribedDialect):
    def __init__(self, module: Module, files: Iterable[str | None]) -> None:
        super().__init__(files)
        self.module = module
        self.graphs = {name: Graph(name, self, ()) for name in module.functions}
        """A graph's `origin` is the functions that it is a copy inside of."""
        self._instances: dict[Node, Graph | None] = {}
        self._copied = 0

    def is_branch(self, node: Node) -> bool:
        return node.op in ("If", "Match") and node.category == "control"

    def default_attributes(self, function: Graph) -> Mapping[str, Any]:
        return {
            key: held
            for key, held in self.module.functions[function.name].attributes.items()
            if key != "text"
        }

    def instance(self, call: Node) -> Graph | None:
        """None for a recursive call, and past the limits."""
        if call not in self._instances and call.callee is not None:
            root = call.graph
            while root.owner is not None:
                root = root.owner.graph
            inside = (*root.origin, root.name)
            self._instances[call] = None
            if (
                call.callee.name not in inside
                and len(inside) < DEEPEST_CALL
                and self._copied < MOST_COPIED_NODES
            ):
                copy = self._instances[call] = self.fill(Graph(call.callee.name, self, inside), {})
                self._copied += sum(len(graph.nodes) for graph in copy.walk()) + 1
        return self._instances.get(call)

    def fill(self, graph: Graph, parameters: Mapping[str, Weight], is_main: bool = False) -> Graph:
        function = self.module.functions[graph.name]
        if function.kind == "primitive":
            self.add_node(
                graph, graph.name, "PrimFunc", "other", Description(source=function.attributes["text"])
            )
            graph.is_listed_only = True  # each call shows the text
            return finish(graph)
        lowering = _Lowering(self, graph)
        inputs = function.attributes.get("num_input") if is_main else None
        for place, variable in enumerate(function.variables):
            value = lowering.values[variable] = Value(variable.name, graph, None, variable.type)
            value.weight = parameters.get(variable.name)
            if value.weight is None and isinstance(inputs, int) and place >= inputs:
                value.weight = without_values(variable.name, variable.type, "no .params file holds it")
            value.type = value.weight.type if value.weight else value.type
            (graph.weights if value.weight else graph.inputs).append(value)
        graph.outputs = [run_steps(lowering.value(function.parts[0], graph))]
        lowering.close(is_main)
        return finish(graph)


class _Lowering:
    def __init__(self, dialect: TvmDialect, root: Graph) -> None:
        self._dialect, self._root = dialect, root
        self._is_relax = dialect.module.language == "Relax"
        self.values: dict[Expression, Value] = {}
        self._composites: dict[Expression, Expression] = {}
        self._nodes: list[Node] = []
        self._constants: list[tuple[Value, Expression]] = []
        self._depths = {root: 0}

    def close(self, is_main: bool) -> None:
        for graph in self._depths:
            graph.nodes = []
        for number, node in enumerate(self._nodes):
            node.graph.nodes.append(node)
            for value in node.writes():
                value.name = value.name or f"%{number}"
        for value, constant in self._constants:
            if weight := constant.weight or without_values(
                "", constant.type, "the text has no metadata section"
            ):
                weight.name = weight.name or value.name
                hold_constant(value, weight)
        for node in (node for node in self._nodes if node.category == "layer"):
            node.origin.products_per_result = products(node)
        result = self._root.outputs[0]
        if (
            is_main
            and (last := result.producer)
            and last.op == "Tuple"
            and last.inputs
            and last is self._nodes[-1]
        ):
            # Each of the results is an output of its own.
            last.outputs = [
                Value(f"{result.name}.{at}", last.graph, last, v.type) for at, v in enumerate(last.reads())
            ]
            self._root.outputs = last.writes()

    def value(self, expression: Expression, graph: Graph) -> Steps[Value]:
        if expression not in self.values:
            self.values[expression] = yield from self._make(expression, graph)
            self._refine(self.values[expression], expression.type)
        self._lift(self.values[expression], graph)
        return self.values[expression]

    def _refine(self, value: Value, stated: ValueType) -> None:
        if stated != UNKNOWN:
            value.type = fill_unknown(value.type, stated) if value.type != UNKNOWN else stated

    def _lift(self, value: Value, user: Graph) -> None:
        """What a branch shares with the outside belongs to the graph around both."""
        pending = [(value, user)]
        while pending:
            value, user = pending.pop()
            home = value.graph
            while home is not user and (owner := max(home, user, key=self._depths.__getitem__).owner):
                home, user = (
                    (owner.graph, user) if self._depths[home] >= self._depths[user] else (home, owner.graph)
                )
            if home is not value.graph and value.producer is not None and not value.producer.subgraphs:
                value.graph = value.producer.graph = home
                pending += [(operand, home) for operand in value.producer.reads()]

    def _node(self, graph: Graph, op: str, category: Category, inputs: list[Value], **described: Any) -> Node:
        node = self._dialect.add_node(graph, "", op, category, Description(**described))
        node.inputs, node.outputs = inputs, [Value("", graph, node)]
        self._nodes.append(node)
        return node

    def _body(
        self,
        holder: Node,
        role: str,
        variables: list[Expression],
        result: Expression,
        given: list[Value] | None = None,
    ) -> Steps[None]:
        body = self._dialect.add_subgraph(holder, role)
        self._depths[body] = self._depths[holder.graph] + 1
        if self._depths[body] > 5 * DEEPEST_CALL:
            raise ValueError("its branches and functions are nested too deeply")
        body.inputs = [Value(v.name, body, None, v.type) for v in variables[len(given or ()) :]]
        outer = self.values
        if given is not None:  # a function that is called twice has two bodies
            self.values = {e: v for e, v in outer.items() if e.kind == "var"} if result in outer else outer
        self.values |= dict(zip(variables, [*(given or ())[: len(variables)], *body.inputs]))
        body.outputs = [(yield self.value(result, body))]
        self.values = outer

    def _make(self, expression: Expression, graph: Graph) -> Steps[Value]:
        kind, parts = expression.kind, expression.parts
        if kind == "block":
            for variable, bound in zip(expression.variables, parts):
                yield self._bind(variable, bound, graph)
            result: Value = yield self.value(parts[-1], graph)
            return result
        if kind == "var" and expression not in self._composites:
            self._root.dangling.append(Value(expression.name, self._root, None, expression.type))
            return self._root.dangling[-1]
        if kind == "call":
            node = yield self._call(expression, graph)
        elif kind == "built in":
            operands = yield each(self.value(part, graph) for part in parts)
            index = expression.attributes.get("index")
            node = self._node(
                graph,
                expression.name,
                "container",
                operands,
                attributes=expression.attributes,
                key="" if index is None else f"item {index}",
            )
            fields = operands[0].type.parts if operands else ()
            if expression.name == "Tuple":
                node.writes()[0].type = tuple_type(value.type for value in operands)
            elif (
                expression.name == "RefRead"
                and (maker := operands and operands[0].producer)
                and maker.op == "RefCreate"
            ):
                node.writes()[0].type = next((value.type for value in maker.reads()), UNKNOWN)
            elif isinstance(index, int) and 0 <= index < len(fields):
                node.writes()[0].type = fields[index]
        elif kind in ("if", "match"):
            node = self._node(graph, kind.title(), "control", [(yield self.value(parts[0], graph))])
            for role, part in zip(
                ("then", "else") if kind == "if" else (p.name for p in parts[1:]), parts[1:]
            ):
                variables, result_part = ([], part) if kind == "if" else (part.variables, part.parts[0])
                yield self._body(node, role, variables, result_part)
            node.writes()[0].type = node.subgraphs[0].outputs[0].type if node.subgraphs else UNKNOWN
        elif kind in ("function", "var"):
            node = yield self._closure(self._composites.get(expression, expression), graph, None)
        else:
            node = self._leaf(expression, graph)
        made: Value = node.writes()[0]
        return made

    def _leaf(self, expression: Expression, graph: Graph) -> Node:
        if expression.kind == "constructor":
            return self._node(graph, expression.name, "container", [])
        if expression.kind == "constant":
            node = self._node(graph, "Constant", "constant", [])
            self._constants.append((node.writes()[0], expression))
            return node
        op = {"global": "GlobalVar", "setting": "PrimValue"}.get(expression.kind, "Op")
        return self._node(
            graph, op, "constant", [], attributes=expression.attributes or {"name": expression.name}
        )

    def _bind(self, variable: Expression, bound: Expression, graph: Graph) -> Steps[None]:
        if bound.kind == "function" and ("Composite" in bound.attributes or "Primitive" in bound.attributes):
            self._composites[variable] = bound
            return
        if bound.kind == "function" and bound not in self.values:
            value = (yield self._closure(bound, graph, variable)).writes()[0]
        else:
            value = yield self.value(bound, graph)
        self.values[variable] = value
        self._refine(value, variable.type)
        if value.producer is not None and not value.name:
            value.name = value.producer.name = variable.name

    def _closure(self, function: Expression, graph: Graph, variable: Expression | None) -> Steps[Node]:
        node = self._node(graph, "Function", "control", [], attributes=function.attributes)
        node.writes()[0].type = FUNCTION_TYPE
        self.values[variable or function] = node.writes()[0]  # it may call itself
        yield self._body(node, "body", function.variables, function.parts[0])
        return node

    def _call(self, call: Expression, graph: Graph) -> Steps[Node]:
        callee, *arguments = call.parts
        callee = self._composites.get(callee, callee)
        attributes, given = dict(call.attributes), []
        for place, argument in enumerate(arguments):
            is_list = (
                self._is_relax
                and callee.kind == "operator"
                and argument.name == "Tuple"
                and argument.kind == "built in"
            )
            listed = argument.parts if is_list else [argument]
            if callee.kind == "operator" and argument.kind == "global":
                attributes["function"] = argument.name
            elif (
                callee.kind in ("operator", "setting")
                and listed
                and all(part.kind == "setting" for part in listed)
            ):
                settings = [part.attributes["value"] for part in listed]
                attributes[f"argument {place}"] = settings if is_list else settings[0]
            else:
                given += listed
        operands: list[Value] = yield each(self.value(part, graph) for part in given)
        if callee.kind == "function":
            op = str(callee.attributes.get("Composite", "anonymous"))
            node = self._node(graph, op, "call", operands, attributes=callee.attributes, key=_target(callee))
            yield self._body(node, "body", callee.variables, callee.parts[0], operands)
            node.writes()[0].type = node.subgraphs[0].outputs[0].type
            return node
        if callee.kind not in ("operator", "constructor", "global", "setting"):
            return self._node(
                graph, "Call", "call", [(yield self.value(callee, graph)), *operands], key=callee.name
            )
        return self._named_call(callee, graph, operands, attributes)

    def _named_call(
        self, callee: Expression, graph: Graph, operands: list[Value], attributes: dict[str, Any]
    ) -> Node:
        name = callee.name or str(callee.attributes["value"])
        function = self._dialect.module.functions.get(
            str(attributes.get("function", name)) if callee.kind != "constructor" else ""
        )
        if callee.kind == "global" and function is not None and function.kind == "function":
            node = self._node(graph, name, "call", operands, attributes=attributes, key=_target(function))
            node.callee = self._dialect.graphs[name]
            return node
        if (
            function is not None
            and function.kind == "primitive"
            and (callee.kind == "global" or "function" in attributes)
        ):
            kernel = str(attributes.get("function", name))
            category = guess_category(kernel.removeprefix("fused_").rstrip("0123456789"))
            return self._node(
                graph,
                name,
                category,
                operands,
                attributes=attributes,
                key=kernel,
                source=function.attributes["text"],
            )
        category = (
            "container"
            if callee.kind == "constructor"
            else "shape"
            if name.endswith("shape_of")
            else guess_category(name)
        )
        return self._node(
            graph, name, category, operands, attributes=attributes, key=key_settings(attributes)
        )


def _target(function: Expression) -> str:
    return next((f"target {function.attributes[key]}" for key in _TARGETS if key in function.attributes), "")
