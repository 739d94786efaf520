"""The least part of a model that computes some values from others."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import dataclass

from opscope.base.errors import OpscopeError
from opscope.graph.model import Graph, Node, Value


@dataclass(frozen=True, slots=True)
class Cut:
    nodes: list[Node]
    """In dependency order. A cut inside a nested graph may also hold nodes of the graphs around it."""
    inputs: list[Value]
    outputs: list[Value]
    weights: list[Value]
    """Those that it reads and that no node of its own holds."""


@dataclass(frozen=True, slots=True)
class ValuesWhere:
    """The values for which a test holds, as stops that are too many to list."""

    holds: Callable[[Value], bool]

    def __contains__(self, value: object) -> bool:
        return isinstance(value, Value) and self.holds(value)


def enclosing(graph: Graph) -> list[Graph]:
    """The graph and those around it, innermost first."""
    graphs = [graph]
    while (owner := graphs[-1].owner) is not None:
        graphs.append(owner.graph)
    return graphs


def graph_location(graph: Graph, main: Graph) -> str:
    """The graph's path, and the function that it is in, if any."""
    root = enclosing(graph)[-1]
    return graph.path if root is main else f"function {root.name}/{graph.path}".rstrip("/")


def enclosing_nodes(graph: Graph) -> list[Node]:
    """The nodes that the graph is inside of, innermost first."""
    return [around.owner for around in enclosing(graph) if around.owner is not None]


def cut_between(
    stops: Container[Value], outputs: Sequence[Value], within: Container[Node] | None = None
) -> Cut:
    """Walks back from the outputs. What it cannot pass becomes an input: a stop, a graph's input, or
    the result of a node that is not `within`."""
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
    _check_one_place(nodes, outputs)
    return Cut(in_order(nodes), inputs, list(dict.fromkeys(outputs)), weights)


def in_order(nodes: Collection[Node]) -> list[Node]:
    """Outer graphs first, and each graph's nodes in its own order."""
    ranks = {
        graph: [holder.position for holder in enclosing_nodes(graph)]
        for graph in {node.graph for node in nodes}
    }
    return sorted(nodes, key=lambda node: (len(ranks[node.graph]), ranks[node.graph], node.position, node.id))


def _check_one_place(nodes: set[Node], outputs: Iterable[Value]) -> None:
    graphs = sorted(
        {value.graph for value in outputs}, key=lambda graph: (-len(enclosing(graph)), graph.path)
    )
    for graph in graphs[1:]:
        if graph not in enclosing(graphs[0]):
            raise OpscopeError(f"one model cannot be cut from both '{graphs[0].path}' and '{graph.path}'")
    for holder in enclosing_nodes(graphs[0]) if graphs else ():
        if holder in nodes:
            raise OpscopeError(
                f"the cut needs both a tensor inside '{graphs[0].path}' and the result of "
                f"{holder.op} '{holder.label}' around it. Cut either inside or outside"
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
    return [*direct, *(value for owner in nested for value in owner.reads() if not value.is_stored)]
