"""How the values of Loop and Scan nodes pair up with those of their bodies."""

from __future__ import annotations

from dataclasses import dataclass

from opscope.formats.onnx.operators.operands import (
    int_attribute,
    ints_attribute,
    operand,
    skip_copies,
    stored_numbers,
)
from opscope.graph.model import Graph, Node, Value

NO_LIMIT = 2**31 - 1
"""A number from here up means "no limit": exporters write the largest integer for that."""


@dataclass(frozen=True, slots=True)
class CarriedValue:
    """A loop-carried dependency: a value that each iteration hands to the next."""

    initial: Value | None
    """The node's input."""
    body_input: Value
    """The body's input."""
    body_output: Value
    """The body's output."""
    final: Value | None
    """The node's output."""


@dataclass(frozen=True, slots=True)
class ScannedValue:
    """A scan input or output: a tensor outside the body, of which each iteration reads or writes a slice."""

    outer: Value | None
    """The node's input or output."""
    inner: Value
    """The slice: the body's input or output."""
    axis: int


@dataclass(frozen=True, slots=True)
class Iteration:
    """The body of a Loop or Scan, and how its inputs and outputs connect to the node's."""

    body: Graph
    carried: list[CarriedValue]
    scan_inputs: list[ScannedValue]
    """The scan inputs."""
    scan_outputs: list[ScannedValue]
    """The scan outputs."""


def iteration_of(node: Node) -> Iteration | None:
    """Pair a Loop's or Scan's values with those of its body.

    None for any other node, and for the Scan of opset 8, which has an extra input and a batch axis.
    """
    if node.category != "control" or len(node.subgraphs) != 1:
        return None
    body = node.subgraphs[0]
    if node.op == "Loop":
        # Leave out the trip count, the iteration number and the conditions.
        inputs = node.inputs[2:]
        body_inputs = body.inputs[2:]
        body_outputs = body.outputs[1:]
        carried_count = len(inputs)
    elif node.op == "Scan" and len(node.inputs) == len(body.inputs):
        inputs = node.inputs
        body_inputs = body.inputs
        body_outputs = body.outputs
        carried_count = max(0, len(inputs) - int_attribute(node, "num_scan_inputs"))
    else:
        return None

    # Pad what may be omitted, so that `zip` drops none of the body's values.
    outputs = [*node.outputs, *[None] * len(body_outputs)]
    input_axes = ints_attribute(node, "scan_input_axes") + [0] * len(body_inputs)
    output_axes = ints_attribute(node, "scan_output_axes") + [0] * len(body_outputs)
    carried = zip(inputs[:carried_count], body_inputs, body_outputs, outputs)
    scan_inputs = zip(inputs[carried_count:], body_inputs[carried_count:], input_axes)
    scan_outputs = zip(outputs[carried_count:], body_outputs[carried_count:], output_axes)
    return Iteration(
        body,
        carried=[CarriedValue(*fields) for fields in carried],
        scan_inputs=[ScannedValue(*fields) for fields in scan_inputs],
        scan_outputs=[ScannedValue(*fields) for fields in scan_outputs],
    )


def may_stop_early(loop: Node) -> bool:
    """Whether a Loop's condition can end it before its trip count does."""
    body = loop.subgraphs[0]
    initial_condition = operand(loop, 1)
    if initial_condition is not None and stored_numbers(initial_condition) != [True]:
        return True
    if not body.outputs or len(body.inputs) < 2:
        return True
    next_condition = body.outputs[0]
    if skip_copies(next_condition) is body.inputs[1]:  # the body passes the condition on unchanged
        return False
    return stored_numbers(next_condition) != [True]
