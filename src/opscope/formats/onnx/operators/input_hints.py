"""What a model's own nodes tell about the inputs that it accepts."""

from __future__ import annotations

from collections.abc import Iterator

from opscope.formats.onnx.operators.operands import int_attribute, operand
from opscope.graph.model import Node, Value

_KEEPS_VALUES = frozenset(
    """Cast Concat Expand Flatten Gather Identity Reshape Slice Split Squeeze Tile Transpose Unsqueeze
    Where""".split()  # noqa: SIM905
)
_KEEPS_SHAPE = frozenset(("Cast", "DequantizeLinear", "Identity", "QuantizeLinear"))
_GATHERS = {"Gather": "axis", "GatherElements": "axis", "GatherBlockQuantized": "gather_axis"}
_EMBEDDING_TABLES = {0: 2, 1: 4, 8: 3}
"""In EmbedLayerNormalization: the table for each operand of ids."""


def table_size(value: Value) -> int | None:
    """The rows of the smallest table that the value indexes, if it indexes any."""
    sizes = []
    for node, position in _uses(value, _KEEPS_VALUES):
        if node.op in _GATHERS and position == 1:
            sizes.append(_size(operand(node, 0), int_attribute(node, _GATHERS[node.op])))
        elif node.op.endswith("EmbedLayerNormalization") and position in _EMBEDDING_TABLES:
            sizes.append(_size(operand(node, _EMBEDDING_TABLES[position]), 0))
    return min(filter(None, sizes), default=None)


def required_size(value: Value, axis: int) -> int | None:
    """The size that a convolution's or a matrix product's weight demands of an open axis."""
    rank = len(value.type.shape or ())
    for node, position in _uses(value, _KEEPS_SHAPE):
        weight = operand(node, 1)
        if position == 0 and node.op in ("Conv", "ConvInteger") and axis == 1 and (size := _size(weight, 1)):
            return size * int_attribute(node, "group", 1)
        if (
            position == 0
            and node.op in ("Gemm", "MatMul")
            and axis == rank - 1
            and not int_attribute(node, "transA")
        ):
            return _size(weight, -1 if int_attribute(node, "transB") else -2)
    return None


def _uses(start: Value, passing: frozenset[str]) -> Iterator[tuple[Node, int]]:
    """Each node that reads the value or a rearrangement of it, in nested graphs and functions too."""
    pending, seen = [start], {start}
    while pending:
        value = pending.pop()
        for node in dict.fromkeys(value.consumers):
            for position in (at for at, given in enumerate(node.inputs) if given is value):
                yield node, position
                further: list[Value] = []
                if node.callee is not None and (body := node.graph.dialect.instance(node)) is not None:
                    further = body.inputs[position : position + 1]
                elif node.op in passing and (
                    position > 0 if node.op == "Where" else position == 0 or node.op == "Concat"
                ):
                    further = node.writes()
                pending += [found for found in further if found not in seen]
                seen.update(further)


def _size(table: Value | None, axis: int) -> int | None:
    for _ in range(8):
        if table is None:
            break
        shape = table.type.shape or ()
        if -len(shape) <= axis < len(shape) and isinstance(size := shape[axis], int):
            return size
        table = operand(table.producer, 0) if table.producer and table.producer.op in _KEEPS_SHAPE else None
    return None
