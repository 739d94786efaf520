"""Cuts: the smallest part of a model that computes some values from others."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass

from opscope.base.errors import OpscopeError
from opscope.graph.model import Graph, Node, Value


@dataclass(frozen=True, slots=True)
class Cut:
    """A part of a model: the nodes that compute `outputs` from `inputs` and `weights`."""

    nodes: list[Node]
    """In dependency order. A cut inside a nested graph may also hold nodes of the graphs around it."""
    inputs: list[Value]
    outputs: list[Value]
    weights: list[Value]
    """The weights that it reads and that no node of its own holds."""


@dataclass(frozen=True, slots=True)
class ValuesWhere:
    """A container of the values for which a predicate is true. It is for stops that are too many to list."""

    predicate: Callable[[Value], bool]

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and self.predicate(value)


def enclosing_graphs(graph: Graph) -> list[Graph]:
    """The graph and those around it, innermost first."""
    graphs = [graph]
    while graph.owner is not None:
        graph = graph.owner.graph
        graphs.append(graph)
    return graphs


def graph_location(graph: Graph, main: Graph) -> str:
    """The graph's path, after the name of the function that it is in, if any."""
    root = enclosing_graphs(graph)[-1]
    if root is main:
        return graph.path
    return f"function {root.name}/{graph.path}".rstrip("/")


def enclosing_nodes(graph: Graph) -> list[Node]:
    """The nodes that the graph is nested in, innermost first."""
    return [outer.owner for outer in enclosing_graphs(graph) if outer.owner is not None]


def cut_between(
    stops: Container[Value], outputs: Sequence[Value], within: Container[Node] | None = None
) -> Cut:
    """Find the cut that computes the outputs, by walking back from them.

    What the walk cannot pass becomes an input: a stop, a graph's input, or the result of a node that is
    not `within`.
    """
    nodes: set[Node] = set()
    inputs: list[Value] = []
    weights: list[Value] = []
    seen: set[Value] = set()
    pending = list(reversed(outputs))
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        producer = value.producer
        if value in stops or (producer is None and value.weight is None):
            inputs.append(value)
        elif producer is None:
            weights.append(value)
        elif within is not None and producer not in within:
            inputs.append(value)
        elif producer not in nodes:
            nodes.add(producer)
            pending += reversed(producer.reads())
    _check_nesting(nodes, outputs)
    return Cut(nodes=sort_nodes(nodes), inputs=inputs, outputs=list(dict.fromkeys(outputs)), weights=weights)


def sort_nodes(nodes: Collection[Node]) -> list[Node]:
    """Sort nodes so that outer graphs come first, and each graph's nodes are in its own order."""
    graph_keys = {}
    for graph in {node.graph for node in nodes}:
        owner_positions = [owner.position for owner in enclosing_nodes(graph)]
        graph_keys[graph] = (len(owner_positions), owner_positions)
    return sorted(nodes, key=lambda node: (graph_keys[node.graph], node.position, node.id))


def _check_nesting(nodes: set[Node], outputs: Iterable[Value]) -> None:
    """Raise an error unless the cut can be one flat graph.

    Each output must be in the innermost output's graph or around it, and the cut must not hold a node
    that this graph is nested in.
    """
    graphs = {value.graph for value in outputs}
    if not graphs:
        return
    innermost, *others = sorted(graphs, key=lambda graph: (-len(enclosing_graphs(graph)), graph.path))
    for graph in others:
        if graph not in enclosing_graphs(innermost):
            raise OpscopeError(f"one model cannot be cut from both '{innermost.path}' and '{graph.path}'")
    for owner in enclosing_nodes(innermost):
        if owner in nodes:
            raise OpscopeError(
                f"the cut needs both a tensor inside '{innermost.path}' and the result of "
                f"{owner.op} '{owner.label}' around it. Cut either inside or outside"
            )


def split_by_nesting(wanted: Sequence[Value], graph: Graph) -> tuple[list[Value], dict[Node, list[Value]]]:
    """Split values into those that `graph` can read, and the others by the node that they are nested in."""
    direct: list[Value] = []
    nested: dict[Node, list[Value]] = {}
    for value in wanted:
        owner = next((node for node in enclosing_nodes(value.graph) if node.graph is graph), None)
        if owner is None:
            direct.append(value)
        else:
            nested.setdefault(owner, []).append(value)
    return direct, nested


def needed_in_graph(wanted: Sequence[Value], graph: Graph) -> list[Value]:
    """The values that `graph` itself has to compute, so that the wanted ones can be observed."""
    direct, nested = split_by_nesting(wanted, graph)
    owner_inputs = [value for owner in nested for value in owner.reads() if not value.is_stored]
    return direct + owner_inputs
