"""A model as one flat graph for matching, in which the names and the order of nodes play no part.

There is a vertex for each node, in nested graphs and functions too, and for each input and output of the
main graph or a function. A control node, such as an If, reads the outputs and inputs of its subgraphs as
further operands. Weights and constants get no vertex: they are part of the labels of the nodes that
read them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opscope.graph.model import Graph, Model, Node, Value
from opscope.tools.diff.matching.labels import Labeller

_NOT_STORED = -1
"""The label of an operand that is neither a weight nor a constant."""
_NO_PRODUCER = (None, 0)


class InterfacePairs(NamedTuple):
    """For the inputs and outputs of the new model's main graph, their counterparts in the old model."""

    inputs: Mapping[Value, Value]
    outputs: Mapping[Value, Value]


@dataclass(slots=True, eq=False, repr=False)
class Vertex:
    """A node, or a graph's input or output, with its edges and its partner in the other model."""

    node: Node | None
    """None for a graph's input or output, and for a value that nothing defines."""
    op: str
    """With its domain. Without a node it says what the vertex stands for, such as `input x`."""
    graph: Graph
    operands: Sequence[Value | None]
    labels: tuple[int, int] = (0, 0)
    """The exact and the structural label of its operator, attributes and stored operands together."""
    producers: list[Vertex | None] = field(default_factory=list)
    """For each operand, the vertex that makes it. None if it is stored or omitted."""
    output_indices: list[int] = field(default_factory=list)
    """For each operand, which of its producer's outputs it is."""
    operand_labels: list[Hashable] = field(default_factory=list)
    """For each operand, its exact label if it is stored, None if it is omitted, and else `_NOT_STORED`."""
    consumers: list[tuple[Vertex, int]] = field(default_factory=list)
    """The vertices that read its outputs, each with the index of that operand."""
    partner: Vertex | None = None
    """The vertex of the other model that it is paired with."""

    def producer_at(self, index: int) -> Vertex | None:
        """The producer of an operand. None also if there is no such operand."""
        if index < len(self.producers):
            return self.producers[index]
        return None


class MatchGraph:
    """The vertices of one model."""

    def __init__(self, model: Model, labeller: Labeller, interface: InterfacePairs) -> None:
        self.model = model
        self.labeller = labeller
        self.vertices: list[Vertex] = []
        """Each comes after those that it reads, as far as cycles allow."""
        self.vertex_of: dict[Node, Vertex] = {}
        self._producer_of: dict[Value, tuple[Vertex, int]] = {}
        """Each value's vertex, and which of that vertex's outputs it is."""

        self._add_main_graph(model.graph, interface)
        for function in model.functions:
            if not function.is_listed_only:
                self._add_function(function)
        for vertex in self.vertices:
            self._connect_and_label(vertex)

    def function_name(self, root: Graph) -> str | None:
        """The name of a graph that is a function's body, or None for the main graph."""
        if root is self.model.graph:
            return None
        return root.name

    def unpaired_nodes(self) -> list[Node]:
        """The nodes that have no partner in the other model."""
        return [node for node, vertex in self.vertex_of.items() if not vertex.partner]

    def _add_main_graph(self, graph: Graph, interface: InterfacePairs) -> None:
        # Inputs and outputs go by the old model's names, so that a renamed one still finds its partner.
        for value in graph.inputs:
            self._add_input(f"input {interface.inputs.get(value, value).name}", graph, value)
        self._add_nodes(graph)
        for value in graph.outputs:
            self._add_output(f"output {interface.outputs.get(value, value).name}", graph, value)

    def _add_function(self, function: Graph) -> None:
        for index, value in enumerate(function.inputs):
            self._add_input(f"input {(function.name, index)}", function, value)
        self._add_nodes(function)
        for index, value in enumerate(function.outputs):
            self._add_output(f"output {(function.name, index)}", function, value)

    def _add_input(self, op: str, graph: Graph, value: Value) -> None:
        vertex = Vertex(None, op, graph, operands=())
        self.vertices.append(vertex)
        self._producer_of[value] = vertex, 0

    def _add_output(self, op: str, graph: Graph, value: Value) -> None:
        self.vertices.append(Vertex(None, op, graph, operands=[value]))

    def _add_nodes(self, root: Graph) -> None:
        """Add the nodes of a graph and of all that is nested in it, each control node after its contents."""
        label_stored_value = self.labeller.label_stored_value
        # A stack in place of recursion, since graphs may be nested deeply.
        stack: list[tuple[Iterator[Node], Node | None]] = [(self._enter_graph(root), None)]
        while stack:
            remaining, control_node = stack[-1]
            for node in remaining:
                if node.subgraphs:
                    inner_nodes = (inner for graph in node.subgraphs for inner in self._enter_graph(graph))
                    stack.append((inner_nodes, node))
                    break
                if node.category == "constant" and all(map(label_stored_value, node.writes())):
                    continue  # its content goes into the labels of its consumers
                self._add_node(node, node.inputs)
            else:
                stack.pop()
                if control_node is not None:
                    inner_values = [value for _, value in subgraph_operands(control_node)]
                    self._add_node(control_node, [*control_node.inputs, *inner_values])

    def _enter_graph(self, graph: Graph) -> Iterator[Node]:
        """Add vertices for a nested graph's inputs and for undefined values, and return the nodes."""
        if graph.owner:
            for index, value in enumerate(graph.inputs):
                self._add_input(f"subgraph input {(graph.name, index)}", graph, value)
        for value in graph.dangling:
            self._add_input("undefined value", graph, value)
        return iter(graph.nodes)

    def _add_node(self, node: Node, operands: Sequence[Value | None]) -> None:
        # An optional input at the end may be listed as omitted or not listed at all.
        while operands and operands[-1] is None:
            operands = operands[:-1]
        op = node.op
        if node.domain and node.domain != "ai.onnx":
            op = f"{node.domain}.{op}"
        vertex = Vertex(node, op, node.graph, operands)
        self.vertices.append(vertex)
        self.vertex_of[node] = vertex
        for output_index, value in enumerate(node.outputs):
            if value is not None:
                self._producer_of[value] = vertex, output_index

    def _connect_and_label(self, vertex: Vertex) -> None:
        labeller = self.labeller
        exact_attributes = structural_attributes = output_count = subgraph_name = None
        if vertex.node:
            exact_attributes, structural_attributes = labeller.label_attributes(vertex.node)
            output_count = count_outputs(vertex.node)
        if vertex.graph.owner:
            subgraph_name = vertex.graph.name

        exact_operands = vertex.operand_labels
        structural_operands: list[Hashable] = []
        for index, value in enumerate(vertex.operands):
            producer: Vertex | None = None
            output_index = 0
            exact: Hashable = None
            structural: Hashable = None
            if value is not None:
                exact = structural = _NOT_STORED
                producer, output_index = self._producer_of.get(value, _NO_PRODUCER)
                if producer is not None:
                    producer.consumers.append((vertex, index))
                elif stored_labels := labeller.label_stored_value(value):
                    exact, structural = stored_labels
            vertex.producers.append(producer)
            vertex.output_indices.append(output_index)
            exact_operands.append(exact)
            structural_operands.append(structural)

        common = (vertex.op, subgraph_name, output_count)
        vertex.labels = (
            labeller.intern((*common, exact_attributes, *exact_operands)),
            labeller.intern((*common, structural_attributes, *structural_operands)),
        )


def subgraph_operands(control_node: Node) -> list[tuple[str, Value]]:
    """The outputs and then the inputs of a node's subgraphs, each with what a report calls it."""
    graphs = sorted(control_node.subgraphs, key=lambda graph: graph.name)
    operands = []
    for graph in graphs:
        for index, value in enumerate(graph.outputs):
            operands.append((f"result {index} of {graph.name}", value))
    for graph in graphs:
        for index, value in enumerate(graph.inputs):
            operands.append((f"input {index} of {graph.name}", value))
    return operands


def count_outputs(node: Node) -> int:
    """How many outputs a node has, without the omitted ones at the end."""
    count = len(node.outputs)
    while count and node.outputs[count - 1] is None:
        count -= 1
    return count
