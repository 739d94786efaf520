"""Where onnx-shape-inference has no rule, or one that ONNX's operator tests or ONNX Runtime contradict."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from opscope.formats.onnx.operators.operands import int_attribute, ints_attribute, operand, stored_numbers
from opscope.graph.model import Node
from opscope.graph.types import Dim, Shape, format_shape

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
_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_LONG_VECTOR = 1 << 14


def is_library_unreliable(node: Node, shapes: Sequence[Shape | None], second_is_constant: bool) -> bool:
    """Whether the library's rule would guess for this node, so that onnx's own inference must be asked.

    `shapes` are those of the inputs, and `second_is_constant` says whether the second one's values are known.
    """
    if node.op in ("Split", "Squeeze"):
        return operand(node, 1) is not None and not second_is_constant
    if node.op == "Gemm":  # from opset 29 it takes any rank
        return bool(shapes) and shapes[0] is not None and len(shapes[0]) != 2
    if node.op == "Concat":  # the rule takes the first operand's sizes without comparing
        return _concat_sizes_differ(node, shapes) or any(map(is_long_vector, shapes))
    if node.op in ("QLinearAveragePool", "QLinearGlobalAveragePool"):  # their equivalents have one layout
        return bool(int_attribute(node, "channels_last"))
    if node.op == "QLinearReduceMean":  # the rule keeps the input's shape
        return True
    return node.op in ("CausalConvWithState", "Unique") and node.domain != "com.microsoft"


def is_long_vector(shape: Shape | None) -> bool:
    """Whether it is too long for the rules of Concat and Reshape, which make a symbol for each element."""
    return shape is not None and len(shape) == 1 and isinstance(shape[0], int) and shape[0] > _LONG_VECTOR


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


def unfit_recurrent_weight(node: Node, shapes: Sequence[Shape | None]) -> str | None:
    """What is wrong with the shape of an LSTM's, GRU's or RNN's weight, if anything.

    Neither onnx nor the library compares them, and ONNX Runtime 1.24 runs such an LSTM without a word.
    """
    if node.op not in _GATES or not shapes or not (hidden := int_attribute(node, "hidden_size")):
        return None
    directions = 2 if node.attributes.get("direction") == "bidirectional" else 1
    rows = _GATES[node.op] * hidden
    width = shapes[0][-1] if shapes[0] else None
    needed = {"W": (directions, rows, width), "R": (directions, rows, hidden), "B": (directions, 2 * rows)}
    for (name, wanted), shape in zip(needed.items(), shapes[1:]):
        if shape is not None and sizes_contradict(shape, wanted):
            return f"its {name} is {format_shape(shape)} and must be {format_shape(wanted)}"
    return None


def sizes_contradict(first: Shape, second: Shape) -> bool:
    """Whether two shapes differ in rank or a numeric size. Symbols contradict nothing."""
    if len(first) != len(second):
        return True
    return any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(first, second))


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


def _scaled_sizes(node: Node, input_shape: Shape, output_shape: Shape) -> Shape:
    """Runtimes multiply sizes with a Resize's scales in float32, where 10 × 0.7 is 7, and not 6.9999."""
    scales = stored_numbers(operand(node, 2 if len(node.inputs) > 2 else 1))
    axes = ints_attribute(node, "axes") or list(range(len(input_shape)))
    if not scales or len(scales) != len(axes) or operand(node, 3) is not None:
        return output_shape
    shape = list(output_shape)
    for axis, scale in zip(axes, scales):
        if not -len(shape) <= axis < len(shape) or not 0 <= scale < 2**24:
            return output_shape
        size = input_shape[axis]
        if isinstance(size, int):
            shape[axis] = int(np.float32(size) * np.float32(scale))
        elif not float(scale * 1024).is_integer():  # no formula rounds as float32 does
            shape[axis] = None
    return tuple(shape)


def _pooled_sizes(node: Node, input_shape: Shape, output_shape: Shape) -> Shape:
    """With `ceil_mode`, a last window that would start in the padding is dropped."""
    kernel = ints_attribute(node, "kernel_shape")
    rank = len(kernel)
    is_padded_as_given = node.attributes.get("auto_pad", "NOTSET") in ("NOTSET", "VALID")
    if not int_attribute(node, "ceil_mode") or not is_padded_as_given or rank != len(input_shape) - 2:
        return output_shape
    strides = ints_attribute(node, "strides") or [1] * rank
    dilations = ints_attribute(node, "dilations") or [1] * rank
    pads = ints_attribute(node, "pads") or [0] * 2 * rank
    shape = list(output_shape)
    windows = zip(kernel, strides, dilations, pads, pads[rank:])
    for axis, (length, stride, dilation, before, after) in enumerate(windows, 2):
        size = input_shape[axis]
        if stride > 0 and after + stride > dilation * (length - 1) + 1:  # then the starts alone decide
            if isinstance(size, int):
                shape[axis] = (size + before + stride - 1) // stride
            elif size is not None:
                shape[axis] = ((ir.SymbolicDim(size) + before + stride - 1) // stride).value
    return tuple(shape)


SIZE_CORRECTIONS = {
    **dict.fromkeys(("Resize", "Upsample"), _scaled_sizes),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pooled_sizes),
}
"""By operator: given the node, its input's shape and the library's result, the right result."""
