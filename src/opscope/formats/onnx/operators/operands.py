"""Small questions about a node's operands, safe on malformed nodes."""

from __future__ import annotations

from typing import Any

from opscope.base.errors import OpscopeError
from opscope.graph.model import Node, Value

_LONGEST_READ = 4096
_PASS_THROUGH = ("Identity", "Cast")


def operand(node: Node, position: int) -> Value | None:
    return node.inputs[position] if position < len(node.inputs) else None


def int_attribute(node: Node, name: str, default: int = 0) -> int:
    return next((int(item.i) for item in node.origin.attribute if item.name == name), default)


def ints_attribute(node: Node, name: str) -> list[int]:
    return next((list(item.ints) for item in node.origin.attribute if item.name == name), [])


def original(value: Value | None) -> Value | None:
    """The value of which this one is a copy or a cast."""
    for _ in range(16):  # a bound, as the graph may have a cycle
        if value is None or value.producer is None or value.producer.op not in _PASS_THROUGH:
            break
        value = operand(value.producer, 0)
    return value


def stored_numbers(value: Value | None) -> list[Any] | None:
    """The elements of a small constant, or None if it is not one or cannot be read."""
    value = original(value)
    literal = value.graph.dialect.literal(value) if value else None
    if literal is None or literal.size > _LONGEST_READ or literal.dtype.startswith(("string", "complex")):
        return None
    try:
        return list(literal.numpy().ravel().tolist())
    except OpscopeError:
        return None
