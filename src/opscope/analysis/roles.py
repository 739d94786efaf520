"""Telling the nodes that compute from those that only prepare constants or shapes."""

from __future__ import annotations

from enum import IntEnum

from opscope.graph.model import Graph, Node, Value
from opscope.graph.weights import Weight

_MAX_WEIGHT_CONVERSIONS = 6
"""How many nodes `before_conversions` looks through."""


class Role(IntEnum):
    """What a node's result depends on. Most nodes take the highest role among their producers."""

    CONSTANT = 0
    """Its result is the same in every run."""
    SHAPE = 1
    """Its result depends on the inputs' shapes and not on their values."""
    COMPUTE = 2
    """Its result depends on the inputs' values, or may change from run to run."""


def find_roles(root: Graph) -> dict[Node, Role]:
    """Find the role of each node of the graph, and of all that is nested in it."""
    constant, shape, compute = Role  # looking up an enum member is slow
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
                    if value is None or value.weight is not None:
                        continue
                    input_role = compute
                    if value.producer is not None:
                        input_role = roles.get(value.producer, compute)
                    if input_role > role:
                        role = input_role
            roles[node] = role
    return roles


def weight_behind(value: Value) -> Weight | None:
    """The stored tensor that the value is, or is a dequantized, cast or rearranged form of."""
    value = before_conversions(value)
    return value.graph.dialect.literal(value)


def before_conversions(value: Value) -> Value:
    """The value that this one is a dequantized, cast or rearranged form of, or else itself."""
    for _ in range(_MAX_WEIGHT_CONVERSIONS):
        node = value.producer
        if node is None or node.category not in ("quantization", "conversion", "layout"):
            break
        if not node.inputs or node.inputs[0] is None:
            break
        value = node.inputs[0]
    return value
