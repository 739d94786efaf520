"""How the values of Loop and Scan nodes pair up with those of their bodies."""

from __future__ import annotations

from dataclasses import dataclass

from opscope.formats.onnx.operators.operands import (
    int_attribute,
    ints_attribute,
    operand,
    original,
    stored_numbers,
)
from opscope.graph.model import Graph, Node, Value

NO_LIMIT = 2**31 - 1
"""Exporters write the largest integer where they mean "no limit"."""


@dataclass(frozen=True, slots=True)
class Carried:
    """A value that each iteration hands to the next."""

    initial: Value | None
    before: Value
    after: Value
    final: Value | None


@dataclass(frozen=True, slots=True)
class Stacked:
    """A tensor outside the body, of which each iteration reads or writes one slice."""

    whole: Value | None
    piece: Value
    axis: int


@dataclass(frozen=True, slots=True)
class Iteration:
    body: Graph
    carried: list[Carried]
    read: list[Stacked]
    written: list[Stacked]


def iteration_of(node: Node) -> Iteration | None:
    """None for any other node, and for the Scan of opset 8, which has an extra input and a batch axis."""
    if node.category != "control" or len(node.subgraphs) != 1:
        return None
    body = node.subgraphs[0]
    if node.op == "Loop":
        initial, before, after = node.inputs[2:], body.inputs[2:], body.outputs[1:]
        count = len(initial)
    elif node.op == "Scan" and len(node.inputs) == len(body.inputs):
        initial, before, after = node.inputs, body.inputs, body.outputs
        count = max(0, len(initial) - int_attribute(node, "num_scan_inputs"))
    else:
        return None
    finals = [*node.outputs, *[None] * len(after)]
    padding = [0] * (len(before) + len(after))
    read_axes = ints_attribute(node, "scan_input_axes") + padding
    written_axes = ints_attribute(node, "scan_output_axes") + padding
    return Iteration(
        body,
        [Carried(*values) for values in zip(initial[:count], before, after, finals)],
        [Stacked(*values) for values in zip(initial[count:], before[count:], read_axes)],
        [Stacked(*values) for values in zip(finals[count:], after[count:], written_axes)],
    )


def may_stop_early(loop: Node) -> bool:
    """Whether a Loop's condition can end it before its trip count does."""
    body = loop.subgraphs[0]
    start = operand(loop, 1)
    if start is not None and stored_numbers(start) not in ([True], [1]):
        return True
    if not body.outputs or len(body.inputs) < 2:
        return True
    return original(body.outputs[0]) is not body.inputs[1] and stored_numbers(body.outputs[0]) != [True]
