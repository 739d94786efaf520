"""Whether a node's result depends on runtime data, and whether anything bounds it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opscope.formats.onnx.operators.control_flow import NO_LIMIT
from opscope.formats.onnx.operators.operands import int_attribute, operand, stored_numbers
from opscope.formats.onnx.types import CODES
from opscope.graph.model import Node, Value


@dataclass(frozen=True, slots=True)
class Bounds:
    """Whether a tensor's values depend on runtime data, and on which sides they are bounded.

    The model's input shapes count as given. What does not depend on data is bounded on both sides.
    """

    depends_on_data: bool
    has_lower: bool
    has_upper: bool

    @property
    def has_both(self) -> bool:
        """Whether the values are bounded on both sides."""
        return self.has_lower and self.has_upper

    def negated(self) -> Bounds:
        """The bounds of the values times -1."""
        return Bounds(self.depends_on_data, has_lower=self.has_upper, has_upper=self.has_lower)


FIXED = Bounds(depends_on_data=False, has_lower=True, has_upper=True)
BOUNDED = Bounds(depends_on_data=True, has_lower=True, has_upper=True)
UNBOUNDED = Bounds(depends_on_data=True, has_lower=False, has_upper=False)

_ALWAYS_BOUNDED = frozenset(
    """And ArgMax ArgMin Atan Bernoulli Cos Equal Erf Greater GreaterOrEqual HardSigmoid Hardmax IsInf IsNaN
    Less LessOrEqual Multinomial NonMaxSuppression NonZero Not Or RandomUniform RandomUniformLike Sigmoid
    Sign Sin Softmax Softsign Tanh Xor""".split()  # noqa: SIM905
)
_BOUNDED_LIKE_FIRST_OPERAND = frozenset(
    """Cast CastLike Ceil Compress ConcatFromSequence CumSum Exp Expand Flatten Floor Gather GatherElements
    GatherND Identity ReduceMax ReduceMean ReduceMin ReduceSum Reshape Round SequenceAt Slice Split
    SplitToSequence Sqrt Squeeze Tile TopK Transpose Unique Unsqueeze""".split()  # noqa: SIM905
)
_BOUNDED_LIKE_ALL_OPERANDS = frozenset(
    ("Add", "Concat", "Mean", "Range", "ScatterElements", "ScatterND", "SequenceConstruct", "Sum", "Where")
)


def union(alternatives: Sequence[Bounds]) -> Bounds:
    """The bounds that hold for all of these."""
    return Bounds(
        depends_on_data=any(bounds.depends_on_data for bounds in alternatives),
        has_lower=all(bounds.has_lower for bounds in alternatives),
        has_upper=all(bounds.has_upper for bounds in alternatives),
    )


def output_bounds(node: Node, operands: Sequence[Bounds], output_index: int) -> Bounds:
    """The bounds of one of a node's outputs, from those of its inputs. An omitted input is `FIXED`."""
    op = node.op
    if node.category == "shape" or op in ("ConstantOfShape", "SequenceLength"):
        return FIXED
    if node.category != "random" and not any(bounds.depends_on_data for bounds in operands):
        return FIXED
    if node.category == "other":
        return UNBOUNDED
    is_index = output_index > 0 and op in ("MaxPool", "TopK", "Unique")
    if op in _ALWAYS_BOUNDED or is_index:
        return BOUNDED
    if op == "Cast" and int_attribute(node, "to") == CODES["bool"]:
        return BOUNDED
    first = operands[0] if operands else FIXED
    if op == "CastLike":
        return first
    if op in _BOUNDED_LIKE_FIRST_OPERAND:
        return union([first, BOUNDED])  # it depends on data even if only another input does
    if op in _BOUNDED_LIKE_ALL_OPERANDS:
        return union(operands)
    return _arithmetic_bounds(node, operands)


def is_upper_limit(node: Node, position: int, bounds: Bounds) -> bool:
    """Whether an input is present, is bounded above, and is not a constant that stands for infinity.

    To ask the same about a lower limit, pass the input's bounds negated.
    """
    value = operand(node, position)
    if value is None or not bounds.has_upper:
        return False
    numbers = stored_numbers(value)
    return not numbers or any(abs(number) < NO_LIMIT for number in numbers)


def _arithmetic_bounds(node: Node, operands: Sequence[Bounds]) -> Bounds:
    """The output's bounds for the operators that each need a rule of their own."""
    first, second, third = (*operands, FIXED, FIXED, FIXED)[:3]
    match node.op:
        case "Min":
            has_upper = any(is_upper_limit(node, index, bounds) for index, bounds in enumerate(operands))
            return Bounds(True, has_lower=union(operands).has_lower, has_upper=has_upper)
        case "Max":
            negated = [bounds.negated() for bounds in operands]
            has_lower = any(is_upper_limit(node, index, bounds) for index, bounds in enumerate(negated))
            return Bounds(True, has_lower=has_lower, has_upper=union(operands).has_upper)
        case "Clip":
            return _clip_bounds(node, data=first, minimum=second, maximum=third)
        case "Relu":
            return Bounds(True, has_lower=True, has_upper=first.has_upper)
        case "Abs":
            return Bounds(True, has_lower=True, has_upper=first.has_both)
        case "Neg":
            return first.negated()
        case "Sub":
            return union([first, second.negated()])
        case "Mul" | "Div" if not second.depends_on_data:
            return _scaled_bounds(first, factor=operand(node, 1))
        case "Mul" if not first.depends_on_data:
            return _scaled_bounds(second, factor=operand(node, 0))
        case "Mul" | "ReduceProd" if first.has_both and second.has_both:
            return BOUNDED
        case "Mod" if second.has_both:
            return BOUNDED
    return UNBOUNDED


def _clip_bounds(node: Node, data: Bounds, minimum: Bounds, maximum: Bounds) -> Bounds:
    # Before opset 11, the limits are attributes.
    limit_attributes = {attribute.name for attribute in node.origin.attribute if abs(attribute.f) < NO_LIMIT}
    has_lower = data.has_lower or "min" in limit_attributes or is_upper_limit(node, 1, minimum.negated())
    has_upper = (
        (data.has_upper and minimum.has_upper)
        or "max" in limit_attributes
        or is_upper_limit(node, 2, maximum)
    )
    # The maximum is applied last, so it can pull the output down without limit.
    return Bounds(True, has_lower=has_lower and maximum.has_lower, has_upper=has_upper)


def _scaled_bounds(bounds: Bounds, factor: Value | None) -> Bounds:
    """The bounds after multiplying or dividing by a factor that does not depend on data."""
    numbers = stored_numbers(factor)
    # A fixed factor that is not stored is computed from sizes, which are not negative.
    if not numbers or min(numbers) >= 0:
        return bounds
    if max(numbers) <= 0:
        return bounds.negated()
    return union([bounds, bounds.negated()])
