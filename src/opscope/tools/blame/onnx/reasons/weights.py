"""How a candidate's weight differs from the reference's, once its quantization is undone."""

from __future__ import annotations

import numpy as np

from opscope.analysis.roles import weight_behind
from opscope.formats.onnx.operators.operands import int_attribute
from opscope.formats.onnx.operators.quantized import weight_scale
from opscope.graph.dtypes import BITS, dtype_of, is_float, is_integer
from opscope.graph.model import Node, Value
from opscope.runtime.metrics import Array, relative_error
from opscope.runtime.onnx.side import OnnxSide
from opscope.tools.blame.result import Reason

_MAX_ELEMENTS = 1 << 27
_LARGE = 1 << 16
"""From this many elements on, copies in float64 cost more memory than their digits are worth."""
_HUGE = 1 << 22
_MAX_SHOWN = 6
_ROUNDING_ERRORS = {4: 0.25, 8: 0.06, 16: 0.005}
"""The relative error that storing a weight in up to so many bits plausibly causes."""


def weight_as_used(side: OnnxSide, node: Node, value: Value) -> Array | None:
    """The numbers that a node computes with, for a stored operand. None if too many, or not known."""
    stored = weight_behind(value)
    if stored is not None and stored.size > _MAX_ELEMENTS:
        return None
    if node.op == "MatMulNBits" and value is node.inputs[1]:
        return _unpack_matrix(side, node)
    array = side.unfused.evaluate([value], {}, keep=False)[value]
    if not isinstance(array, np.ndarray) or dtype_of(array) not in BITS or array.dtype.kind == "c":
        return None
    if is_float(dtype_of(array)):
        return array.astype(np.float32, copy=False)
    if not is_integer(dtype_of(array)) or array.itemsize == 8:  # booleans, sizes and indices
        return array
    operands = weight_scale(node, value)
    if operands is not None:
        return _dequantize(side, node, array, *operands)
    is_quantized_operator = node.graph.dialect.float_form(node).op != node.op
    return None if is_quantized_operator else array


def stored_bits(node: Node, value: Value) -> int:
    """The bits per element in which the file holds a node's weight."""
    stored = weight_behind(value)
    return int_attribute(node, "bits") or BITS.get(stored.dtype if stored else "", 32)


def compare_weights(
    name: str, expected: Array, actual: Array, bits: int, local_error: float
) -> Reason | None:
    """Say how a weight has changed. `bits` is the candidate's precision, which explains some change."""
    if np.squeeze(expected).shape == np.squeeze(actual).shape:
        actual = actual.reshape(expected.shape)
    error = relative_error(expected, actual, ignore_huge_negatives=True)
    if error < 1e-6:
        return None
    is_more_than_rounding = error > _plausible_rounding_error(expected, bits)
    if is_more_than_rounding and max(expected.size, actual.size) <= _MAX_SHOWN:
        return Reason(
            "weight", f"the constant {name} is {_list_values(actual)}, not {_list_values(expected)}"
        )
    is_worth_copies = is_more_than_rounding or expected.size < _HUGE
    if is_worth_copies and (change := _describe_change(expected, actual, error)):
        return Reason("weight", f"the weight {name} {change}")
    if is_more_than_rounding:
        return Reason("weight", f"the weight {name} differs by {error:.2g}")
    if error > local_error / 2:
        return Reason("rounding", f"{bits} bits change the weight {name} by {error:.2g}")
    return None


def scale_factor(expected: Array, actual: Array) -> float | None:
    """The factor between two arrays, if one explains most of their difference."""
    dtype = "float64" if expected.size < _LARGE else "float32"
    expected = expected.astype(dtype, copy=False).ravel()
    actual = actual.astype(dtype, copy=False).ravel()
    with np.errstate(all="ignore"):
        factor = float(expected @ actual / (expected @ expected))
    if not np.isfinite(factor) or not factor:
        return None
    remaining_error = relative_error(expected * factor, actual)
    if remaining_error < 0.3 and 2 * remaining_error < abs(1 / factor - 1):
        return factor
    return None


def _dequantize(side: OnnxSide, node: Node, codes: Array, scale: Value, zero_point: Value | None) -> Array:
    arrays = side.unfused.evaluate([value for value in (scale, zero_point) if value], {}, keep=False)
    scales = arrays[scale].astype(np.float32)
    zero_points = arrays[zero_point].astype(np.float32) if zero_point else np.zeros((), np.float32)
    if "Conv" in node.op or int_attribute(node, "transB"):  # the channels are on the first axis
        shape = (-1,) + (1,) * (codes.ndim - 1)
        scales, zero_points = scales.reshape(shape), zero_points.reshape(shape)
    numbers = np.asarray(np.subtract(codes, zero_points, dtype=np.float32))
    numbers *= scales
    return numbers


def _unpack_matrix(side: OnnxSide, node: Node) -> Array | None:
    """The packed matrix of a MatMulNBits, found by multiplying the identity matrix with it."""
    operand, result, rows = node.inputs[0], node.writes()[0], int_attribute(node, "K")
    if operand is None or rows * max(rows, int_attribute(node, "N")) > _MAX_ELEMENTS:
        return None
    dtype = "float32" if side.is_widened else operand.type.dtype or "float32"
    identity = np.eye(rows + 1, rows, dtype=dtype)  # the last row of zeros shows a bias
    product = side.unfused.evaluate([result], {operand: identity}, keep=False)[result].astype(np.float32)
    return np.asarray(product[:-1] - product[-1])


def _plausible_rounding_error(weight: Array, bits: int) -> float:
    error = next((error for max_bits, error in _ROUNDING_ERRORS.items() if bits <= max_bits), 0)
    if bits == 8 and weight.size > _MAX_SHOWN:
        # With one scale for the whole tensor, its largest value sets the step for all.
        step, norm = max(float(weight.max()), -float(weight.min())) / 127, float(np.linalg.norm(weight))
        if 0 < norm < np.inf:
            error = max(error, 1.1 * step * float((weight.size / 12) ** 0.5) / norm)
    return error


def _describe_change(expected: Array, actual: Array, error: float) -> str | None:
    """Complete the sentence "the weight …", if the change is of a kind that can be told."""
    if expected.ndim >= 2 and 3 * relative_error(np.swapaxes(expected, -1, -2), actual) < error:
        return "is transposed"
    if expected.shape != actual.shape:
        return f"has the shape {list(actual.shape)}, not {list(expected.shape)}"
    if non_finite := int((~np.isfinite(actual) & np.isfinite(expected)).sum()):
        return f"holds {non_finite:,} NaN or inf"
    if not np.isfinite(expected).all():
        return None
    if not actual.any():
        return "is all zeros"
    expected, actual = expected.astype(np.float32, copy=False), actual.astype(np.float32, copy=False)
    difference = actual - expected
    shift = float(difference.mean())
    error_if_shifted = relative_error(expected, actual - shift)
    factor = scale_factor(expected, actual)
    if factor and relative_error(expected, actual / factor) <= error_if_shifted:
        return f"is scaled by {factor:.{3 if abs(factor - 1) > 0.01 else 6}g}"
    if 2 * error_if_shifted < error:
        return f"is shifted by {shift:.3g}"
    if (changed := int(np.count_nonzero(difference))) <= _MAX_SHOWN:
        return f"differs in {changed} of {expected.size:,} elements"
    return _describe_changed_channels(difference)


def _describe_changed_channels(difference: Array) -> str | None:
    """Name the few positions along some axis that hold most of a difference, if there are such."""
    for axis, length in enumerate(difference.shape):
        if length < 8:
            continue
        squared = np.square(np.moveaxis(difference, axis, 0)).reshape(length, -1).sum(1, np.float64)
        outliers = np.flatnonzero(squared > 30 * np.median(squared))
        if len(outliers) and squared[outliers].sum() > 0.8 * squared.sum():
            positions = ", ".join(map(str, outliers[:_MAX_SHOWN]))
            if len(outliers) > _MAX_SHOWN:
                positions += ", …"
            return f"differs at {positions} along axis {axis}"
    return None


def _list_values(array: Array) -> str:
    numbers = [f"{number:.6g}" for number in array.ravel().tolist()]
    return numbers[0] if len(numbers) == 1 else f"[{', '.join(numbers)}]"
