"""Where onnx-shape-inference has no rule, or one that ONNX's operator tests or ONNX Runtime contradict."""

from __future__ import annotations

from collections.abc import Sequence

from opscope.formats.onnx.operators.operands import int_attribute, operand, stored_numbers
from opscope.graph.model import Node
from opscope.graph.types import Dim, Shape

STAND_INS = {
    "DequantizeLinear": "DequantizeLinear",
    "DynamicQuantizeMatMul": "MatMul",
    "FusedConv": "Conv",
    "FusedGemm": "Gemm",
    "MatMulIntegerToFloat": "MatMul",
    "QuantizeLinear": "QuantizeLinear",
}
"""ONNX Runtime's operators whose results have the shapes of a standard operator's."""


def library_guesses(node: Node, shapes: Sequence[Shape | None], second_is_constant: bool) -> bool:
    """Whether onnx's own inference has to be asked instead."""
    if node.op in ("Split", "Squeeze"):
        return operand(node, 1) is not None and not second_is_constant
    if node.op == "Gemm":  # from opset 29 it takes any rank
        return bool(shapes) and shapes[0] is not None and len(shapes[0]) != 2
    if node.op == "Concat":  # it takes the first operand's sizes without comparing
        known = [shape for shape in shapes if shape]
        axis = int_attribute(node, "axis") % len(known[0]) if known else 0
        columns = enumerate(zip(*known))
        return any(
            at != axis and len({dim for dim in dims if isinstance(dim, int)}) > 1 for at, dims in columns
        )
    return node.op in ("CausalConvWithState", "Unique") and node.domain != "com.microsoft"


def clamp_slice(node: Node, whole: Shape, part: Shape) -> Shape:
    """`x[:4]` has four rows only if `x` has that many. An axis is taken to have at least one."""
    starts = stored_numbers(operand(node, 1)) or []
    steps = stored_numbers(operand(node, 4)) or [1]

    def clamped(before: Dim, after: Dim) -> Dim:
        if isinstance(before, int) or not isinstance(after, int) or after <= 1:
            return after
        from_an_end = bool(starts) and all(start in (0, -after) for start in starts) and set(steps) == {1}
        return f"Min({after}, {before})" if from_an_end and before else None

    return tuple(map(clamped, whole, part))
