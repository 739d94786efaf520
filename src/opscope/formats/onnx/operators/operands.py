"""Small questions about a node's operands, safe on malformed nodes."""

from __future__ import annotations

from typing import Any

from opscope.base.errors import OpscopeError
from opscope.graph.model import Node, Value

_MAX_CONSTANT_SIZE = 4096
_COPYING_OPS = ("Identity", "Cast")
_MAX_COPIES = 16
"""How far `skip_copies` goes. It needs a bound, as the graph may have a cycle."""


def operand(node: Node, position: int) -> Value | None:
    """The node's input at a position, or None if it is omitted."""
    if position < len(node.inputs):
        return node.inputs[position]
    return None


def int_attribute(node: Node, name: str, default: int = 0) -> int:
    """The value of an integer attribute, read without converting the node's others."""
    for attribute in node.origin.attribute:
        if attribute.name == name:
            return int(attribute.i)
    return default


def ints_attribute(node: Node, name: str) -> list[int]:
    """The value of an attribute that is a list of integers. Empty if the node lacks it."""
    for attribute in node.origin.attribute:
        if attribute.name == name:
            return list(attribute.ints)
    return []


def skip_copies(value: Value | None) -> Value | None:
    """Follow a value back through Identity and Cast nodes, to the value of which it is a copy."""
    for _ in range(_MAX_COPIES):
        if value is None or value.producer is None or value.producer.op not in _COPYING_OPS:
            break
        value = operand(value.producer, 0)
    return value


def stored_numbers(value: Value | None) -> list[Any] | None:
    """The elements of a small constant, or None if it is not one or cannot be read."""
    value = skip_copies(value)
    if value is None:
        return None
    literal = value.graph.dialect.literal(value)
    if literal is None or literal.size > _MAX_CONSTANT_SIZE:
        return None
    if literal.dtype.startswith(("string", "complex")):
        return None
    try:
        return list(literal.numpy().ravel().tolist())
    except OpscopeError:
        return None
