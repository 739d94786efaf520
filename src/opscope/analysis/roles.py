"""Telling the nodes that compute from those that only prepare constants or shapes."""

from __future__ import annotations

from enum import IntEnum

from opscope.graph.model import Graph, Node, Value
from opscope.graph.weights import Weight


class Role(IntEnum):
    CONSTANT = 0
    """Its result is the same in every run."""
    SHAPE = 1
    """Its result depends on the inputs' shapes and not on their values."""
    COMPUTE = 2


def find_roles(root: Graph) -> dict[Node, Role]:
    """For the graph and all that is nested in it."""
    constant, shape, compute = Role
    roles: dict[Node, Role] = {}
    for graph in root.walk():
        for node in graph.nodes:
            category = node.category
            if category == "constant":
                role = constant
            elif category == "shape":
                role = shape
            elif node.subgraphs or category in ("random", "control") or not node.inputs:
                role = compute
            else:
                role = constant
                for value in node.inputs:
                    if value is not None and value.weight is None:
                        producer = value.producer
                        inherited = compute if producer is None else roles.get(producer, compute)
                        if inherited > role:
                            role = inherited
            roles[node] = role
    return roles


def weight_behind(value: Value) -> Weight | None:
    """The stored tensor that the value is, or is a dequantized, cast or rearranged form of."""
    for _ in range(6):
        node = value.producer
        if node is None or node.category not in ("quantization", "conversion", "layout"):
            break
        if not node.inputs or node.inputs[0] is None:
            break
        value = node.inputs[0]
    return value.graph.dialect.literal(value)
