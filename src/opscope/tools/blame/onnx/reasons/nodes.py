"""Reasons that lie in single nodes: another operator, attribute or operand."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from opscope.graph.dtypes import shortest_float32
from opscope.graph.model import Graph, Node, Value
from opscope.graph.weights import Weight
from opscope.tools.blame.result import Reason

_COMMUTATIVE = ("Add", "And", "Equal", "Max", "Mean", "Min", "Mul", "Or", "Sum", "Xor")
_MAX_OPS = 5
_SOFTMAX_AXIS_CHANGE = 13
"""From this opset on, Softmax and its kin work on one axis, and not on all from that axis on."""


def structure_reason(missing: Sequence[Node], extra: Sequence[Node]) -> Reason | None:
    """The reason for the nodes that only the reference has, and those that only the candidate has."""
    if missing and extra:
        return Reason("operator", f"it has {_list_ops(extra)} where the reference has {_list_ops(missing)}")
    if missing:
        return Reason("missing", f"it lacks the reference's {_list_ops(missing)} ({missing[0].label})")
    if extra:
        return Reason("extra", f"the reference has no {_list_ops(extra)} here")
    return None


def attribute_reasons(original: Node, node: Node, original_opset: int, opset: int) -> Iterator[Reason]:
    """Yield a reason for each attribute in which a node differs from the reference's of the same operator."""
    if original.op != node.op:
        return
    older, newer = sorted((original_opset, opset))
    if node.op.endswith(("Softmax", "Hardmax")) and older < _SOFTMAX_AXIS_CHANGE <= newer:
        yield Reason(
            "attribute", f"{node.op}'s axis has another meaning in opset {opset} than in {original_opset}"
        )
    expected, actual = _attributes(original), _attributes(node)
    if expected.keys() != actual.keys():
        expected = _default_attributes(original, original_opset) | expected
        actual = _default_attributes(node, opset) | actual
    for name in sorted(expected.keys() | actual.keys()):
        may_have_become_operand = original_opset != opset and (name not in expected or name not in actual)
        if expected.get(name) != actual.get(name) and not may_have_become_operand:
            yield Reason("attribute", _attribute_difference(name, expected.get(name), actual.get(name)))


def operand_reason(
    op: str,
    expected: Sequence[Value | None],
    operands: Sequence[Value | None],
    counterparts: Mapping[Value, Value],
) -> Reason | None:
    """The reason for a node that reads other tensors than the reference's node, or in another order.

    Args:
        op: The operator.
        expected: The reference's operands, with None for stored ones.
        operands: Likewise the candidate's.
        counterparts: The reference's tensor for each of the candidate's operands, as far as is known.
    """
    if len(expected) != len(operands) or any(value and value not in counterparts for value in operands):
        return None
    actual = [counterparts[value] if value else None for value in operands]
    if actual == list(expected):
        return None
    if Counter(actual) == Counter(expected):
        return None if op in _COMMUTATIVE else Reason("operands", "its operands are swapped")
    wrong = next((value for value in operands if value and counterparts[value] not in expected), None)
    right = next((value for value in expected if value and value not in actual), None)
    if wrong is None or right is None:
        return None
    if wrong.producer and right.producer and counterparts[wrong].producer is right.producer:
        producer = wrong.producer
        return Reason(
            "wiring",
            f"it reads result {producer.outputs.index(wrong)} of {producer.op} {producer.label}, "
            f"and the reference result {right.producer.outputs.index(right)}",
        )
    return Reason("wiring", f"it reads {wrong.name} where the reference reads {right.name}")


def _attribute_difference(name: str, expected: object, actual: object) -> str:
    if expected is None:
        return f"{name} is {actual}, and the reference does not set it"
    if actual is None:
        return f"{name} is not set, and the reference has {expected}"
    return f"{name} is {actual}, not {expected}"


def _list_ops(nodes: Sequence[Node]) -> str:
    ops = [node.op for node in nodes[:_MAX_OPS]]
    if len(nodes) > _MAX_OPS:
        ops.append("…")
    return ", ".join(ops)


def _attributes(node: Node) -> dict[str, object]:
    return {name: _comparable(attribute) for name, attribute in node.attributes.items()}


def _comparable(attribute: object) -> object:
    """An attribute as plain values that can be compared and printed."""
    if isinstance(attribute, Graph):
        return "a graph"
    if isinstance(attribute, Weight):
        return attribute.head(8).tolist()
    if isinstance(attribute, list | tuple):
        return [_comparable(item) for item in attribute]
    return attribute


def _default_attributes(node: Node, opset: int) -> dict[str, object]:
    """The defaults in the operator's schema, in the form in which the reader gives attributes."""
    import onnx

    try:
        schema = onnx.defs.get_schema(node.op, opset, node.domain)
    except onnx.defs.SchemaError:
        return {}
    defaults: dict[str, object] = {}
    for name, attribute in schema.attributes.items():
        if not attribute.default_value.type:
            continue
        default = onnx.helper.get_attribute_value(attribute.default_value)
        if isinstance(default, bytes):
            default = default.decode()
        elif isinstance(default, float):
            default = shortest_float32(default)
        defaults[name] = default
    return defaults
