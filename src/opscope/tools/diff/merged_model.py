"""One graph to look at: the second model, with the nodes that it lacks put back in."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from itertools import count

from opscope.graph.linking import link
from opscope.graph.model import AttributeValue, Dialect, Graph, Model, Node, Types, Value
from opscope.graph.quantity import Quantity
from opscope.graph.types import ValueType
from opscope.graph.weights import Weight
from opscope.tools.diff.matching.match_graph import Web


class Merger(Dialect):
    """Also the merged model's dialect. Each copy has its original as `origin`, which answers for it."""

    def __init__(self, a: Model, b: Model, first: Web, second: Web, inputs: Mapping[Value, Value]) -> None:
        self._models, self._first, self._second = (a, b), first, second
        self._ids = count()
        self._types = Types()
        self._originals: dict[Value, Value] = {}
        self._values: dict[Value, Value] = {}
        self._twins = {old: new for new, old in inputs.items()}
        """From the first model's values to the second's."""
        self._functions = {function.name: function for function in a.functions}
        self._opened: set[Graph] = set()
        self.nodes: dict[Node, Node] = {}
        root = Graph(b.graph.name, self, None)
        self._pending: list[tuple[Graph | None, Graph | None, Graph]] = [(a.graph, b.graph, root)]
        for graphs in self._pending:
            self._copy_graph(*graphs)
        for original, copy in self.nodes.items():
            copy.inputs = [value and self._value(value, copy.graph) for value in self._operands(original)]
        self.model = Model(b.format, link(root), path=b.path, unknown=b.unknown)

    def _copy_graph(self, old: Graph | None, new: Graph | None, into: Graph) -> None:
        if old and new and into.owner:
            self._twins |= dict(zip(old.inputs, new.inputs))
        for graph in filter(None, (new, old)):
            for node in graph.nodes:
                vertex = (self._second if graph is new else self._first).of.get(node)
                twin = vertex.partner.node if vertex and vertex.partner else None
                if twin and graph is old:
                    self._twins |= {
                        ours: theirs for ours, theirs in zip(node.outputs, twin.outputs) if ours and theirs
                    }
                elif vertex:
                    self._copy_node(node, twin, graph is new, into)
            into.inputs += [self._value(value, into) for value in graph.inputs if value not in self._twins]
            names = {value.name for value in into.outputs}
            kept = graph.outputs if not (old and new) or graph is new else [] if into.owner else graph.outputs
            into.outputs += [self._value(value, into) for value in kept if value.name not in names]

    def _copy_node(self, node: Node, twin: Node | None, is_new: bool, into: Graph) -> None:
        copy = self.nodes[node] = Node(
            next(self._ids), node.name, node.op, node.domain, node.category, into, node
        )
        into.nodes.append(copy)
        copy.outputs = [value and self._value(value, into) for value in node.outputs]
        for value in copy.writes():
            value.producer = copy
        olds = {graph.name: graph for graph in (twin.subgraphs if twin else ())}
        bodies = [(olds.get(graph.name), graph) if is_new else (graph, None) for graph in node.subgraphs]
        if is_new and node.callee and node.callee not in self._opened:  # the first call shows the function
            self._opened.add(node.callee)
            bodies = [(self._functions.get(node.callee.name), node.callee)]
        for old, new in bodies:
            inner = Graph(next(graph.name for graph in (new, old) if graph), self, None, copy)
            copy.subgraphs = [*copy.subgraphs, inner]
            self._pending.append((old, new, inner))

    def _operands(self, node: Node) -> list[Value | None]:
        """A node that stays also reads what it read from removed nodes, lest those lead nowhere."""
        twin = self._second.of[node].partner if node in self._second.of else None
        pairs = zip(twin.node.inputs, twin.sources) if twin and twin.node else ()
        return [*node.inputs, *(value for value, source in pairs if source and source.partner is None)]

    def _value(self, value: Value, graph: Graph) -> Value:
        value = self._twins.get(value, value)
        if value not in self._values:
            weight = value.graph.dialect.literal(value) if value.is_stored else None
            copy = self._values[value] = Value(value.name, graph, None, value.type, value.weight)
            self._originals[copy] = value
            graph.weights += [copy] * bool(value.weight)
            if weight and not value.weight and value.producer:  # a constant that is too small for a weight
                copy.producer = Node(
                    next(self._ids),
                    "",
                    value.producer.op,
                    "",
                    "constant",
                    graph,
                    value.producer,
                    outputs=[copy],
                )
                graph.nodes.append(copy.producer)
        return self._values[value]

    def files(self) -> list[str]:
        return [path for model in self._models for path in model.dialect.files()]

    def attributes(self, node: Node) -> Mapping[str, AttributeValue]:
        return _original(node).attributes

    def key_attributes(self, node: Node) -> str:
        return _original(node).graph.dialect.key_attributes(node.origin)

    def scope(self, node: Node) -> tuple[str, ...] | None:
        return _original(node).graph.dialect.scope(node.origin)

    def source(self, node: Node) -> Sequence[str]:
        return _original(node).graph.dialect.source(node.origin)

    def literal(self, value: Value) -> Weight | None:
        original = self._originals.get(value)
        return original.graph.dialect.literal(original) if original else None

    def infer_types(
        self, model: Model, fixed: Mapping[Value, ValueType], only: Container[Node] | None = None
    ) -> Types:
        given = {self._originals[value]: held for value, held in fixed.items()}
        given |= {old: given[new] for old, new in self._twins.items() if new in given}
        self._types = Types()
        for side in self._models:
            own = {value: given[value] for value in side.graph.inputs if value in given}
            self._types.inferred |= side.dialect.infer_types(side, own).inferred
        return Types({copy: self._types.of(original) for copy, original in self._originals.items()})

    def macs(self, node: Node, types: Types) -> Quantity:
        return _original(node).graph.dialect.macs(node.origin, self._types)


def _original(node: Node) -> Node:
    original: Node = node.origin
    return original
