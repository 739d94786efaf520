"""Completing a graph of which only the nodes' inputs and outputs are set."""

from __future__ import annotations

from collections.abc import Container

from opscope.graph.model import Graph, Node, Value
from opscope.graph.order import dependency_order


def link(root: Graph, looping_back: Container[Node] = ()) -> Graph:
    """Fill in the consumers, the captures and the node order of a graph and all that is nested in it.

    The nodes in `looping_back` close a loop, so their consumers may come before them. Returns `root`.
    """
    graphs = list(root.walk())
    for graph in graphs:
        for node in graph.nodes:
            for value in filter(None, node.inputs):
                value.consumers.append(node)
    _link_captures(graphs)
    for graph in graphs:
        forward_nodes = {node for node in graph.nodes if node not in looping_back}
        graph.nodes, _ = dependency_order(graph.nodes, within=forward_nodes)
        for position, node in enumerate(graph.nodes):
            node.position = position
    return root


def _link_captures(graphs: list[Graph]) -> None:
    """Set `Node.captures` and `Value.capturing_nodes` for each value that a graph reads from outside."""
    captures: dict[Node, dict[Value, None]] = {}
    for graph in graphs:
        if graph.owner is None:
            continue
        node_inputs = [value for node in graph.nodes for value in node.inputs]
        for value in filter(None, [*node_inputs, *graph.outputs]):
            inner = graph
            while value.graph is not inner and inner.owner is not None:
                captures.setdefault(inner.owner, {})[value] = None
                inner = inner.owner.graph
    for node, values in captures.items():
        node.captures = list(values)
        for value in values:
            if value.graph is node.graph:
                value.capturing_nodes = [*value.capturing_nodes, node]
