"""The contents of small integer tensors, through the few operators where the library loses them.

torch exports every `expand` as `Where(Equal(sizes, -1), 1, sizes)`. Without these rules, all shapes
after a transformer's first attention mask are unknown.
"""

from __future__ import annotations

from collections.abc import Sequence

from opscope.graph.model import Node
from opscope.graph.types import Dim
from opscope.graph.weights import Weight

OPERATORS = frozenset(
    ("Cast", "ConstantOfShape", "Equal", "Expand", "Identity", "Mod", "Mul", "Not", "Reshape", "Where")
)
MAX_LENGTH = 64

Contents = list[Dim]
"""The elements of a tensor of rank 0 or 1, as numbers or symbols. Booleans are 0 and 1."""


def evaluate(node: Node, operands: Sequence[Contents | None], length: int) -> Contents | None:
    """The `length` elements of the output of one of `OPERATORS`, if all of them are known."""
    if node.op == "ConstantOfShape":
        fill = node.attributes.get("value")
        if not isinstance(fill, Weight):
            return None
        return [int(fill.head(1)[0])] * length
    if node.op in ("Expand", "Reshape"):
        operands = operands[:1]  # the other is only a shape
    broadcast = []
    for contents in operands:
        if contents is None:
            return None
        if len(contents) == 1:
            contents = contents * length
        if len(contents) != length:
            return None
        broadcast.append(contents)
    output = [_evaluate_element(node.op, *elements) for elements in zip(*broadcast)]
    if None in output:
        return None
    return output


def _evaluate_element(op: str, first: Dim, second: Dim = None, third: Dim = None) -> Dim:
    """One element of the output, from that element of each input. None if it is unknown."""
    match op, first, second:
        case "Equal", int(), int():
            return int(first == second)
        case ("Equal", str() as symbol, int() as number) | ("Equal", int() as number, str() as symbol):
            if number < 0 and "-" not in symbol:  # sizes are not negative
                return 0
        case "Equal", _, _ if first == second:
            return 1
        case "Where", int(), _:
            return second if first else third
        case "Mul", int(), int():
            return first * second
        case "Mod", int(), int() if first >= 0 and second > 0:  # as in torch's `unflatten`
            return first % second
        case "Not", int(), _:
            return int(not first)
        case "Cast" | "Expand" | "Identity" | "Reshape", _, _:
            return first
    return None
