"""Where onnx-shape-inference has no rule, or one that ONNX's operator tests or ONNX Runtime contradict."""

from __future__ import annotations

from collections.abc import Sequence

from opscope.formats.onnx.operators.operands import int_attribute, operand, stored_numbers
from opscope.graph.model import Node
from opscope.graph.types import Dim, Shape

STANDARD_EQUIVALENTS = {
    "DequantizeLinear": "DequantizeLinear",
    "DynamicQuantizeMatMul": "MatMul",
    "FusedConv": "Conv",
    "FusedGemm": "Gemm",
    "MatMulIntegerToFloat": "MatMul",
    "QLinearAveragePool": "AveragePool",
    "QLinearGlobalAveragePool": "GlobalAveragePool",
    "QuantizeLinear": "QuantizeLinear",
}
"""ONNX Runtime's operators whose results have the shapes of a standard operator's."""


def is_library_unreliable(node: Node, shapes: Sequence[Shape | None], second_is_constant: bool) -> bool:
    """Whether the library's rule would guess for this node, so that onnx's own inference must be asked.

    `shapes` are those of the inputs, and `second_is_constant` says whether the second one's values are known.
    """
    if node.op in ("Split", "Squeeze"):
        return operand(node, 1) is not None and not second_is_constant
    if node.op == "Gemm":  # from opset 29 it takes any rank
        return bool(shapes) and shapes[0] is not None and len(shapes[0]) != 2
    if node.op == "Concat":  # the rule takes the first operand's sizes without comparing
        return _concat_sizes_differ(node, shapes)
    if node.op in ("QLinearAveragePool", "QLinearGlobalAveragePool"):  # their equivalents have one layout
        return bool(int_attribute(node, "channels_last"))
    if node.op == "QLinearReduceMean":  # the rule keeps the input's shape
        return True
    return node.op in ("CausalConvWithState", "Unique") and node.domain != "com.microsoft"


def _concat_sizes_differ(node: Node, shapes: Sequence[Shape | None]) -> bool:
    """Whether a Concat's inputs differ in the size of an axis that they are not joined along."""
    known_shapes = [shape for shape in shapes if shape]
    if not known_shapes:
        return False
    concat_axis = int_attribute(node, "axis") % len(known_shapes[0])
    for axis, dims in enumerate(zip(*known_shapes)):
        if axis != concat_axis and len({dim for dim in dims if isinstance(dim, int)}) > 1:
            return True
    return False


def clamp_slice(node: Node, input_shape: Shape, output_shape: Shape) -> Shape:
    """Correct the library's output shape for a Slice of an axis whose size is not a number.

    `x[:4]` has four rows only if `x` has that many. An axis is taken to have at least one.
    """
    starts = stored_numbers(operand(node, 1)) or []
    steps = stored_numbers(operand(node, 4)) or [1]

    def clamp(input_size: Dim, output_size: Dim) -> Dim:
        if isinstance(input_size, int) or not isinstance(output_size, int) or output_size <= 1:
            return output_size
        is_prefix_or_suffix = bool(starts) and all(start in (0, -output_size) for start in starts)
        if input_size and is_prefix_or_suffix and set(steps) == {1}:
            return f"Min({output_size}, {input_size})"
        return None

    return tuple(map(clamp, input_shape, output_shape))
