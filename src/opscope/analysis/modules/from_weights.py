"""A stand-in graph for a file of weights alone, so that it has a module tree and a picture."""

from __future__ import annotations

import re
from dataclasses import replace

from opscope.graph.linking import link
from opscope.graph.model import Dialect, Graph, Model, Node, Value

_PART = re.compile(r"[^./]+(?:\.\d+\b)*")
"""One part of a weight's name, with the numbers that follow it: `layers.0`."""


class _NamesDialect(Dialect):
    """A node's `origin` is its path of modules."""

    def __init__(self, files: list[str]) -> None:
        self._files = files

    def files(self) -> list[str]:
        return self._files

    def scope(self, node: Node) -> tuple[str, ...] | None:
        path: tuple[str, ...] = node.origin
        return path


def with_a_node_per_weight(model: Model) -> Model:
    """The model with a chain of nodes, each of which holds one weight and lies in the module of its name."""
    graph = Graph(model.graph.name, _NamesDialect(model.dialect.files()), origin=None)
    last: list[Value] = []
    for number, original in enumerate(model.graph.weights):
        *path, op = _PART.findall(original.name) or [original.name]
        weight = Value(original.name, graph, type=original.type, weight=original.weight)
        node = Node(number, original.name, op, "", "control", graph, tuple(path), inputs=[*last, weight])
        last = node.outputs = [Value("(next in the file)", graph, node)]
        graph.weights.append(weight)
        graph.nodes.append(node)
    return replace(model, graph=link(graph))
