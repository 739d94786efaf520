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
    ("Cast", "ConstantOfShape", "Equal", "Expand", "Identity", "Mul", "Not", "Reshape", "Where")
)
LONGEST = 64

Contents = list[Dim]


def result_contents(node: Node, operands: Sequence[Contents | None], length: int) -> Contents | None:
    """The `length` elements of a result of rank 0 or 1, with booleans as 0 and 1, if all are known."""
    if node.op == "ConstantOfShape":
        fill = node.attributes.get("value")
        return [int(fill.head(1)[0])] * length if isinstance(fill, Weight) else None
    needed = operands[:1] if node.op in ("Expand", "Reshape") else operands
    spread = [held * length if len(held) == 1 else held for held in needed if held is not None]
    if len(spread) < len(needed) or any(len(held) != length for held in spread):
        return None
    contents = [_element(node.op, *elements) for elements in zip(*spread)]
    return None if None in contents else contents


def _element(op: str, first: Dim, second: Dim = None, third: Dim = None) -> Dim:
    match op, first, second:
        case "Equal", int(), int():
            return int(first == second)
        case ("Equal", str() as symbol, int() as number) | ("Equal", int() as number, str() as symbol):
            return 0 if number < 0 and "-" not in symbol else None  # sizes are not negative
        case "Equal", _, _:
            return 1 if first == second else None
        case "Where", int(), _:
            return second if first else third
        case "Mul", int(), int():
            return first * second
        case "Not", int(), _:
            return int(not first)
        case "Cast" | "Expand" | "Identity" | "Reshape", _, _:
            return first
    return None
