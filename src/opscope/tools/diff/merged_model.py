"""One model to look at: a copy of the new one, with the removed nodes put back in."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from itertools import count

from opscope.graph.linking import link
from opscope.graph.model import AttributeValue, Dialect, Graph, Model, Node, Types, Value
from opscope.graph.quantity import Quantity
from opscope.graph.types import ValueType
from opscope.graph.weights import Weight
from opscope.tools.diff.matching.match_graph import InterfacePairs, MatchGraph


def merge_models(
    old: MatchGraph, new: MatchGraph, interface: InterfacePairs
) -> tuple[Model, dict[Node, Node]]:
    """The merged model, and its copy of each node of the new model and of each removed one."""
    merger = _Merger(old, new, interface)
    return merger.merge(), merger.node_copies


class _Merger:
    """Copies the graphs of two matched models into one."""

    def __init__(self, old: MatchGraph, new: MatchGraph, interface: InterfacePairs) -> None:
        self._old = old
        self._new = new
        self._old_functions = {function.name: function for function in old.model.functions}
        self._old_to_new = {old_input: new_input for new_input, old_input in interface.inputs.items()}
        """For the old model's values, their counterparts in the new one."""
        self.node_copies: dict[Node, Node] = {}
        self._value_copies: dict[Value, Value] = {}
        self._original_values: dict[Value, Value] = {}
        self._dialect = _MergedDialect(old.model, new.model, self._original_values, self._old_to_new)
        self._node_ids = count()
        self._drawn_functions: set[Graph] = set()
        self._graph_queue: list[tuple[Graph | None, Graph | None, Graph]] = []
        """An old graph, a new graph, and the empty one to merge them into. Either model may lack its own."""

    def merge(self) -> Model:
        """Make the merged model."""
        old, new = self._old.model, self._new.model
        root = Graph(new.graph.name, self._dialect, origin=None)
        self._graph_queue.append((old.graph, new.graph, root))
        for old_graph, new_graph, merged in self._graph_queue:  # it grows as subgraphs are met
            self._merge_graphs(old_graph, new_graph, merged)
        # Inputs come last, since only then is the counterpart of each old value known.
        for original, copy in self.node_copies.items():
            copy.inputs = self._copy_values(self._inputs_to_draw(original), copy.graph)
        return Model(new.format, link(root), path=new.path, unknown=new.unknown)

    def _merge_graphs(self, old: Graph | None, new: Graph | None, merged: Graph) -> None:
        """Copy all of the new graph, and then what only the old one has."""
        is_nested_pair = False
        if old and new and merged.owner:
            is_nested_pair = True
            self._old_to_new.update(zip(old.inputs, new.inputs))
        for graph in (new, old):
            if graph is None:
                continue
            self._copy_nodes(graph, merged, is_old=graph is old, is_new=graph is new)
            for value in graph.inputs:
                if value not in self._old_to_new:
                    merged.inputs.append(self._copy_value(value, merged))
            # Of two nested graphs only the new one's outputs are drawn, as their names need not agree.
            if graph is new or not is_nested_pair:
                names = {value.name for value in merged.outputs}
                for value in graph.outputs:
                    if value.name not in names:
                        merged.outputs.append(self._copy_value(value, merged))

    def _copy_nodes(self, graph: Graph, merged: Graph, is_old: bool, is_new: bool) -> None:
        """Copy a graph's nodes, except old ones with a partner, whose outputs become the partner's."""
        match_graph = self._new if is_new else self._old
        for node in graph.nodes:
            vertex = match_graph.vertex_of.get(node)
            if vertex is None:
                continue  # a constant, which is copied if a node reads it
            partner = vertex.partner.node if vertex.partner else None
            if partner and is_old:
                for old_output, new_output in zip(node.outputs, partner.outputs):
                    if old_output and new_output:
                        self._old_to_new[old_output] = new_output
                continue
            copy = self._copy_node(node, merged)
            if node.subgraphs or node.callee:
                self._queue_bodies(node, partner, copy, is_new)

    def _copy_node(self, node: Node, merged: Graph) -> Node:
        """Copy a node with its outputs, but not yet its inputs or subgraphs."""
        copy = Node(next(self._node_ids), node.name, node.op, node.domain, node.category, merged, origin=node)
        self.node_copies[node] = copy
        merged.nodes.append(copy)
        copy.outputs = self._copy_values(node.outputs, merged)
        for value in copy.writes():
            value.producer = copy
        return copy

    def _queue_bodies(self, node: Node, partner: Node | None, copy: Node, is_new: bool) -> None:
        """Give the copy a graph for each of the node's subgraphs, or for its function at the first call."""
        if not is_new:
            for subgraph in node.subgraphs:
                self._queue_subgraph(copy, subgraph.name, subgraph, None)
        elif node.callee and node.callee not in self._drawn_functions:
            function = node.callee
            self._drawn_functions.add(function)
            self._queue_subgraph(copy, function.name, self._old_functions.get(function.name), function)
        else:
            old_subgraphs = {}
            if partner:
                old_subgraphs = {subgraph.name: subgraph for subgraph in partner.subgraphs}
            for subgraph in node.subgraphs:
                self._queue_subgraph(copy, subgraph.name, old_subgraphs.get(subgraph.name), subgraph)

    def _queue_subgraph(self, owner: Node, name: str, old: Graph | None, new: Graph | None) -> None:
        merged = Graph(name, self._dialect, origin=None, owner=owner)
        owner.subgraphs = [*owner.subgraphs, merged]
        self._graph_queue.append((old, new, merged))

    def _inputs_to_draw(self, node: Node) -> list[Value | None]:
        """A node's inputs, and what it used to read from removed nodes, so that those lead somewhere."""
        inputs = list(node.inputs)
        vertex = self._new.vertex_of.get(node)
        if vertex and vertex.partner and vertex.partner.node:
            for value, producer in zip(vertex.partner.node.inputs, vertex.partner.producers):
                if producer and producer.partner is None:
                    inputs.append(value)
        return inputs

    def _copy_values(self, values: Sequence[Value | None], merged: Graph) -> list[Value | None]:
        return [None if value is None else self._copy_value(value, merged) for value in values]

    def _copy_value(self, value: Value, merged: Graph) -> Value:
        """The one copy of a value and its counterpart, which is made in `merged` if there is none yet."""
        value = self._old_to_new.get(value, value)
        if value in self._value_copies:
            return self._value_copies[value]
        copy = Value(value.name, merged, type=value.type, weight=value.weight)
        self._value_copies[value] = copy
        self._original_values[copy] = value
        if value.weight:
            if value.graph.dialect is self._new.model.dialect:  # so that only the new model's are counted
                merged.weights.append(copy)
        elif value.producer and value.is_stored and value.graph.dialect.literal(value):
            # A constant that is too small to count as a weight needs its node.
            copy.producer = Node(
                id=next(self._node_ids),
                name="",
                op=value.producer.op,
                domain="",
                category="constant",
                graph=merged,
                origin=value.producer,
                outputs=[copy],
            )
            merged.nodes.append(copy.producer)
        return copy


class _MergedDialect(Dialect):
    """Passes each question about a copy on to its original. A node's original is its `origin`."""

    def __init__(
        self,
        old: Model,
        new: Model,
        original_values: Mapping[Value, Value],
        old_to_new: Mapping[Value, Value],
    ) -> None:
        self._models = (old, new)
        self._original_values = original_values
        self._old_to_new = old_to_new
        self._original_types = Types()
        """The types of both models' own values, from the latest inference."""

    def files(self) -> list[str]:
        return [path for model in self._models for path in model.dialect.files()]

    def attributes(self, node: Node) -> Mapping[str, AttributeValue]:
        original: Node = node.origin
        return original.attributes

    def key_attributes(self, node: Node) -> str:
        return _original_dialect(node).key_attributes(node.origin)

    def roles(self, node: Node) -> tuple[Sequence[str], Sequence[str]]:
        inputs, outputs = _original_dialect(node).roles(node.origin)
        return inputs[: len(node.origin.inputs)], outputs

    def scope(self, node: Node) -> tuple[str, ...] | None:
        return _original_dialect(node).scope(node.origin)

    def source(self, node: Node) -> Sequence[str]:
        return _original_dialect(node).source(node.origin)

    def literal(self, value: Value) -> Weight | None:
        original = self._original_values.get(value)
        if original is None:
            return None
        return original.graph.dialect.literal(original)

    def infer_types(
        self, model: Model, fixed: Mapping[Value, ValueType], only: Container[Node] | None = None
    ) -> Types:
        # Each model infers its own types, with the fixed ones applied to the inputs of both.
        types = {self._original_values[copy]: value_type for copy, value_type in fixed.items()}
        types |= {old: types[new] for old, new in self._old_to_new.items() if new in types}
        self._original_types = Types()
        for original in self._models:
            input_types = {value: types[value] for value in original.graph.inputs if value in types}
            self._original_types.inferred |= original.dialect.infer_types(original, input_types).inferred
        return Types({copy: self._original_types.of(value) for copy, value in self._original_values.items()})

    def macs(self, node: Node, types: Types) -> Quantity:
        return _original_dialect(node).macs(node.origin, self._original_types)


def _original_dialect(copy: Node) -> Dialect:
    original: Node = copy.origin
    return original.graph.dialect
