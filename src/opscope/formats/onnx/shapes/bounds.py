"""Whether a node's result depends on runtime data, and whether anything bounds it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from opscope.formats.onnx.operators.control_flow import NO_LIMIT
from opscope.formats.onnx.operators.operands import int_attribute, operand, stored_numbers
from opscope.formats.onnx.types import CODES
from opscope.graph.model import Node


@dataclass(frozen=True, slots=True)
class Bounds:
    """For given input shapes. What does not depend on data is fixed, and so bounded on both sides."""

    data: bool
    below: bool
    above: bool

    @property
    def both(self) -> bool:
        return self.below and self.above

    def negated(self) -> Bounds:
        return Bounds(self.data, self.above, self.below)


FIXED = Bounds(False, True, True)
BOUNDED = Bounds(True, True, True)
FREE = Bounds(True, False, False)

_BOUNDED_RESULTS = frozenset(
    """And ArgMax ArgMin Atan Bernoulli Cos Equal Erf Greater GreaterOrEqual HardSigmoid Hardmax IsInf IsNaN
    Less LessOrEqual Multinomial NonMaxSuppression NonZero Not Or RandomUniform RandomUniformLike Sigmoid
    Sign Sin Softmax Softsign Tanh Xor""".split()  # noqa: SIM905
)
_LIKE_FIRST_OPERAND = frozenset(
    """Cast CastLike Ceil Compress ConcatFromSequence CumSum Exp Expand Flatten Floor Gather GatherElements
    GatherND Identity ReduceMax ReduceMean ReduceMin ReduceSum Reshape Round SequenceAt Slice Split
    SplitToSequence Sqrt Squeeze Tile TopK Transpose Unique Unsqueeze""".split()  # noqa: SIM905
)
_LIKE_ALL_OPERANDS = frozenset(
    ("Add", "Concat", "Mean", "Range", "ScatterElements", "ScatterND", "SequenceConstruct", "Sum", "Where")
)


def widest(operands: Iterable[Bounds]) -> Bounds:
    listed = list(operands)
    return Bounds(any(b.data for b in listed), all(b.below for b in listed), all(b.above for b in listed))


def result_bounds(node: Node, operands: Sequence[Bounds], position: int) -> Bounds:
    """`operands` has FIXED for an omitted input; `position` is the result's place among the outputs."""
    op = node.op
    if node.category == "shape" or op in ("ConstantOfShape", "SequenceLength"):
        return FIXED
    if node.category != "random" and not any(bounds.data for bounds in operands):
        return FIXED
    if node.category == "other":
        return FREE
    is_index = position > 0 and op in ("MaxPool", "TopK", "Unique")
    if op in _BOUNDED_RESULTS or is_index or (op == "Cast" and int_attribute(node, "to") == CODES["bool"]):
        return BOUNDED
    first, second, third = (*operands, FIXED, FIXED, FIXED)[:3]
    if op == "CastLike":
        return first
    if op in _LIKE_FIRST_OPERAND:
        return widest([first, BOUNDED])
    if op in _LIKE_ALL_OPERANDS:
        return widest(operands)
    match op:
        case "Min":
            limited = any(limits(node, at, bounds) for at, bounds in enumerate(operands))
            return Bounds(True, widest(operands).below, limited)
        case "Max":
            limited = any(limits(node, at, bounds.negated()) for at, bounds in enumerate(operands))
            return Bounds(True, limited, widest(operands).above)
        case "Clip":
            stated = {item.name for item in node.origin.attribute if abs(item.f) < NO_LIMIT}
            below = first.below or "min" in stated or limits(node, 1, second.negated())
            above = (first.above and second.above) or "max" in stated or limits(node, 2, third)
            return Bounds(True, below and third.below, above)
        case "Relu":
            return Bounds(True, True, first.above)
        case "Abs":
            return Bounds(True, True, first.both)
        case "Neg":
            return first.negated()
        case "Sub":
            return widest([first, second.negated()])
        case "Mul" | "Div" if not second.data:
            return _scaled(node, 1, first)
        case "Mul" if not first.data:
            return _scaled(node, 0, second)
        case "Mul" | "ReduceProd" if first.both and second.both:
            return BOUNDED
        case "Mod" if second.both:
            return BOUNDED
    return FREE


def limits(node: Node, position: int, bounds: Bounds) -> bool:
    """Whether an operand is there and is a real upper limit, not a stand-in for infinity."""
    value = operand(node, position)
    if value is None or not bounds.above:
        return False
    return any(abs(number) < NO_LIMIT for number in stored_numbers(value) or [0])


def _scaled(node: Node, factor: int, bounds: Bounds) -> Bounds:
    # A fixed factor that is not stored is computed from sizes, which are not negative.
    numbers = stored_numbers(operand(node, factor)) or [1]
    if min(numbers) >= 0:
        return bounds
    return bounds.negated() if max(numbers) <= 0 else widest([bounds, bounds.negated()])
