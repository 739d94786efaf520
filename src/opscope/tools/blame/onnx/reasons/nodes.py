"""Reasons that lie in the graph: another operator, attribute or operand."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from opscope.graph.dtypes import shortest_float32
from opscope.graph.model import Graph, Node, Value
from opscope.graph.weights import Weight
from opscope.tools.blame.result import Reason

_COMMUTATIVE = ("Add", "And", "Equal", "Max", "Mean", "Min", "Mul", "Or", "Sum", "Xor")
_MOST_OPS = 5


def structure_reason(ours: Sequence[Node], theirs: Sequence[Node]) -> Reason | None:
    """For the nodes of each side of a segment that the other lacks."""
    if ours and theirs:
        return Reason("operator", f"it has {_ops(theirs)} where the reference has {_ops(ours)}")
    if ours:
        return Reason("missing", f"it lacks the reference's {_ops(ours)} ({ours[0].label})")
    return Reason("extra", f"the reference has no {_ops(theirs)} here") if theirs else None


def attribute_reasons(ours: Node, theirs: Node, opsets: tuple[int, int]) -> Iterator[Reason]:
    if ours.op != theirs.op:
        return
    first, second = ({k: _plain(v) for k, v in node.attributes.items()} for node in (ours, theirs))
    if ours.op.endswith(("Softmax", "Hardmax")) and min(opsets) < 13 <= max(opsets):
        yield Reason(
            "attribute", f"{ours.op}'s axis has another meaning in opset {opsets[1]} than in {opsets[0]}"
        )
    if first.keys() != second.keys():
        first, second = _defaults(ours, opsets[0]) | first, _defaults(theirs, opsets[1]) | second
    for name in sorted(first.keys() | second.keys()):
        # Between opsets, attributes become operands.
        if first.get(name) != second.get(name) and (
            opsets[0] == opsets[1] or name in first.keys() & second.keys()
        ):
            before, after = (str(side.get(name, "not set")) for side in (first, second))
            yield Reason("attribute", f"{name} is {after}, not {before}")


def operand_reason(
    op: str,
    ours: Sequence[Value | None],
    theirs: Sequence[Value | None],
    partner: Callable[[Value], Value | None],
) -> Reason | None:
    """Operands are None where they are stored. `partner` gives the reference's tensor for the candidate's."""
    meant = [value and partner(value) for value in theirs]
    if len(ours) != len(theirs) or any(value and not known for value, known in zip(theirs, meant)):
        return None
    if meant == list(ours):
        return None
    if sorted(map(id, meant)) == sorted(map(id, ours)):
        return None if op in _COMMUTATIVE else Reason("operands", "its operands are swapped")
    wrong = next((value for value, known in zip(theirs, meant) if value and known not in ours), None)
    right = next((value for value in ours if value and value not in meant), None)
    if wrong is None or right is None:
        return None
    if (
        wrong.producer
        and right.producer
        and (instead := partner(wrong))
        and instead.producer is right.producer
    ):
        places = wrong.producer.outputs.index(wrong), right.producer.outputs.index(right)
        maker = f"{wrong.producer.op} {wrong.producer.label}"
        return Reason(
            "wiring", f"it reads result {places[0]} of {maker}, and the reference result {places[1]}"
        )
    return Reason("wiring", f"it reads {wrong.name} where the reference reads {right.name}")


def _ops(nodes: Sequence[Node]) -> str:
    return ", ".join(node.op for node in nodes[:_MOST_OPS]) + ", …" * (len(nodes) > _MOST_OPS)


def _plain(held: object) -> object:
    if isinstance(held, Graph):
        return "a graph"
    if isinstance(held, Weight):
        return held.head(8).tolist()
    return [_plain(item) for item in held] if isinstance(held, list | tuple) else held


def _defaults(node: Node, opset: int) -> dict[str, object]:
    import onnx

    try:
        declared = onnx.defs.get_schema(node.op, opset, node.domain).attributes
    except onnx.defs.SchemaError:
        return {}
    defaults = {
        name: onnx.helper.get_attribute_value(a.default_value)
        for name, a in declared.items()
        if a.default_value.type
    }
    return {name: _as_read(held) for name, held in defaults.items()}


def _as_read(default: object) -> object:
    if isinstance(default, bytes):
        return default.decode()
    return shortest_float32(default) if isinstance(default, float) else default
