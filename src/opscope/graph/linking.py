"""Completing a graph of which only the nodes' operands and results are set."""

from __future__ import annotations

from collections.abc import Container

from opscope.graph.model import Graph, Node, Value
from opscope.graph.order import dependency_order


def link(root: Graph, looping_back: Container[Node] = ()) -> Graph:
    """Works out consumers, captures and the order. The readers of a node that loops back come before it."""
    graphs = list(root.walk())
    captures: dict[Node, dict[Value, None]] = {}
    for graph in graphs:
        for node in graph.nodes:
            for value in filter(None, node.inputs):
                value.consumers.append(node)
        read = [value for node in graph.nodes for value in node.inputs] if graph.owner else []
        for value in filter(None, [*read, *graph.outputs]):
            inner = graph
            while value.graph is not inner and inner.owner is not None:
                captures.setdefault(inner.owner, {})[value] = None
                inner = inner.owner.graph
    for node, values in captures.items():
        node.captures = list(values)
        for value in (value for value in values if value.graph is node.graph):
            value.capturing_nodes = [*value.capturing_nodes, node]
    for graph in graphs:
        forward = {node for node in graph.nodes if node not in looping_back}
        graph.nodes = dependency_order(graph.nodes, forward)[0]
        for place, node in enumerate(graph.nodes):
            node.position = place
    return root
