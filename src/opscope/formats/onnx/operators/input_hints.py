"""What a model's own nodes tell about the inputs that it accepts."""

from __future__ import annotations

from collections.abc import Iterator

from opscope.formats.onnx.operators.operands import int_attribute, operand
from opscope.graph.model import Node, Value

_VALUE_PRESERVING_OPS = frozenset(
    """Cast Concat Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile Transpose Unsqueeze
    Where""".split()  # noqa: SIM905
)
_SHAPE_PRESERVING_OPS = frozenset(("Cast", "DequantizeLinear", "Identity", "QuantizeLinear"))
_GATHER_AXIS_ATTRIBUTES = {"Gather": "axis", "GatherElements": "axis", "GatherBlockQuantized": "gather_axis"}
_EMBEDDING_TABLES = {0: 2, 1: 4, 8: 3}
"""In EmbedLayerNormalization: the position of the table, by the position of the ids that index it."""
_MAX_CONVERSIONS = 8
"""How many values `_axis_size` looks at. It needs a bound, as the graph may have a cycle."""


def table_size(value: Value) -> int | None:
    """The rows of the smallest table that the value indexes, if it indexes any."""
    sizes = []
    for node, position in _find_uses(value, through=_VALUE_PRESERVING_OPS):
        if node.op in _GATHER_AXIS_ATTRIBUTES and position == 1:
            axis = int_attribute(node, _GATHER_AXIS_ATTRIBUTES[node.op])
            sizes.append(_axis_size(operand(node, 0), axis))
        elif node.op.endswith("EmbedLayerNormalization") and position in _EMBEDDING_TABLES:
            sizes.append(_axis_size(operand(node, _EMBEDDING_TABLES[position]), 0))
    return min((size for size in sizes if size), default=None)


def required_size(value: Value, axis: int) -> int | None:
    """The size that a convolution's or a matrix product's weight demands of an open axis."""
    last_axis = len(value.type.shape or ()) - 1
    for node, position in _find_uses(value, through=_SHAPE_PRESERVING_OPS):
        if position != 0:
            continue
        weight = operand(node, 1)
        if node.op in ("Conv", "ConvInteger") and axis == 1:
            channels_per_group = _axis_size(weight, 1)
            if channels_per_group:
                return channels_per_group * int_attribute(node, "group", 1)
        elif node.op in ("Gemm", "MatMul") and axis == last_axis and not int_attribute(node, "transA"):
            if int_attribute(node, "transB"):
                return _axis_size(weight, -1)
            return _axis_size(weight, -2)
    return None


def _find_uses(start: Value, through: frozenset[str]) -> Iterator[tuple[Node, int]]:
    """Each node that reads the value, with the input's position, in nested graphs and functions too.

    The results of the operators in `through` count as the value itself.
    """
    pending = [start]
    seen = {start}
    while pending:
        value = pending.pop()
        for node in dict.fromkeys(value.consumers):
            for position, node_input in enumerate(node.inputs):
                if node_input is not value:
                    continue
                yield node, position
                forwarded = _forwarded_values(node, position, through)
                pending += [successor for successor in forwarded if successor not in seen]
                seen.update(forwarded)


def _forwarded_values(node: Node, position: int, through: frozenset[str]) -> list[Value]:
    """The values that a node passes one of its inputs on to: a function's parameter, or its own outputs."""
    if node.callee is not None:
        body = node.graph.dialect.instance(node)
        if body is not None:
            return body.inputs[position : position + 1]
    if node.op in through and _is_data_input(node, position):
        return node.writes()
    return []


def _is_data_input(node: Node, position: int) -> bool:
    """Whether an input's elements end up in the result, unlike a shape, indices or a condition."""
    if node.op == "Where":
        return position > 0
    return position == 0 or node.op == "Concat"


def _axis_size(weight: Value | None, axis: int) -> int | None:
    """The declared size of an axis of a weight, which may be behind casts or quantization."""
    for _ in range(_MAX_CONVERSIONS):
        if weight is None:
            break
        shape = weight.type.shape or ()
        if -len(shape) <= axis < len(shape):
            size = shape[axis]
            if isinstance(size, int):
                return size
        if weight.producer is None or weight.producer.op not in _SHAPE_PRESERVING_OPS:
            break
        weight = operand(weight.producer, 0)
    return None
