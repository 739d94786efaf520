"""Reasons that lie in the values: too large for a 16-bit float, or ill suited to an integer range."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from opscope.analysis.roles import Role
from opscope.graph.dtypes import BITS, HUGE_NEGATIVE, MAX_FINITE_16_BIT, is_integer
from opscope.graph.model import Node, Value
from opscope.runtime.data import Data
from opscope.runtime.metrics import Array, is_float_array, overflowing_magnitude, relative_error
from opscope.runtime.side import Quantization
from opscope.tools.blame.result import Reason
from opscope.tools.blame.search.faulty_segment import NodeReason, SegmentRun

_DYNAMIC_QUANTIZERS = ("DynamicQuantizeLinear", "DynamicQuantizeMatMul")
_SMALLEST_NORMAL_FLOAT16 = 2.0**-14
_MAX_WEIGHT_ELEMENTS = 1 << 24
_WASTE_FACTOR = 4
"""A range is called wasted if it is this many times what the values need."""


def range_reasons(run: SegmentRun) -> Iterator[NodeReason]:
    """Yield the reasons that the ranges of a segment's tensors give."""
    if not is_float_array(run.expected) or not isinstance(run.actual, np.ndarray):
        return
    if narrow := narrow_type_in(run):
        expected = run.expected.astype(np.float32)
        if reason := _narrow_float_reason(narrow, _reference_values(run), expected, run.actual):
            yield NodeReason(None, reason)
    for node in filter(run.candidate.side.varies, run.candidate.cut.nodes):
        operand = node.inputs[0] if node.inputs else None
        if node.op == "Cast":
            if operand and _drops_fractions(run, node, operand):
                dtype = run.segments.candidate_run.dtypes.get(node.writes()[0], "")
                yield NodeReason(node, Reason("cast", f"{operand.name} is cast to {dtype}"))
        elif reason := _quantization_reason(run, node, operand):
            yield NodeReason(None, reason)


def narrow_type_in(run: SegmentRun) -> str | None:
    """The 16-bit float type that the segment's result, or else any of its tensors, is rounded to."""
    nodes = filter(run.candidate.side.varies, run.candidate.cut.nodes)
    tensors = (run.result, *(value for node in nodes for value in node.writes()))
    return next(filter(None, map(run.segments.candidate_run.narrow_type, tensors)), None)


def _reference_values(run: SegmentRun) -> list[Data]:
    """The reference's activations and weights in and around the segment."""
    cut, traced = run.reference.cut, run.segments.reference_trace[run.sample]
    tensors = [*cut.inputs, *(value for node in cut.nodes for value in node.writes())]
    arrays = [traced[value] for value in tensors if value in traced]
    for value in (*tensors, *cut.weights):
        literal = value.graph.dialect.literal(value)
        if literal and literal.size < _MAX_WEIGHT_ELEMENTS:
            arrays.append(literal.numpy())
    return arrays


def _narrow_float_reason(dtype: str, nearby: Iterable[Data], expected: Array, actual: Array) -> Reason | None:
    if largest := max((overflowing_magnitude(data, dtype) for data in nearby), default=0):
        return Reason(
            "overflow", f"values reach {largest:.3g}, but {dtype} ends at {MAX_FINITE_16_BIT[dtype]:.6g}"
        )
    if dtype != "float16" or expected.shape != actual.shape:
        return None
    flushed = (actual == 0) & (expected != 0) & (np.abs(expected) < _SMALLEST_NORMAL_FLOAT16)
    error_of_flushing = relative_error(expected, np.where(flushed, 0, expected))
    if 2 * error_of_flushing <= relative_error(expected, actual):
        return None
    message = f"{int(flushed.sum()):,} of {expected.size:,} values are too small for float16 and become 0"
    return Reason("underflow", message)


def _drops_fractions(run: SegmentRun, cast: Node, operand: Value) -> bool:
    """Whether a Cast turns an activation of floats into integers."""
    is_float = run.segments.candidate_run.is_float
    is_shape_arithmetic = run.candidate.side.roles.get(cast) is Role.SHAPE
    return is_float(operand) and not is_float(cast.writes()[0]) and not is_shape_arithmetic


def _quantization_reason(run: SegmentRun, node: Node, operand: Value | None) -> Reason | None:
    """If the node quantizes an activation, what is wrong with its range."""
    side, codes = run.candidate.side, node.writes()[0]
    if node.op in _DYNAMIC_QUANTIZERS and operand:
        return _dynamic_range_reason(side.evaluate([operand], run.candidate.inputs)[operand])
    dtype = run.segments.candidate_run.dtypes.get(codes, "")
    if not (node.op.startswith("Q") and is_integer(dtype) and BITS[dtype] <= 16):
        return None
    quantization = side.quantization(codes)
    if quantization is None:
        return None
    if _encodes_result(run, codes):
        # The expected result is used, because there the range may also stand for the reference's Relu.
        return _fixed_range_reason("its result", run.expected, quantization, dtype)
    if operand and node.op == "QuantizeLinear":
        array = side.evaluate([operand], run.candidate.inputs)[operand]
        return _fixed_range_reason(operand.name, array, quantization, dtype)
    return None


def _encodes_result(run: SegmentRun, codes: Value) -> bool:
    """Whether the integer codes are the segment's result, or are dequantized to it."""
    last = run.result.producer
    return codes is run.result or (
        last is not None and last.op == "DequantizeLinear" and codes is last.inputs[0]
    )


def _fixed_range_reason(what: str, array: Array, quantization: Quantization, dtype: str) -> Reason | None:
    """For values that are quantized with a stored scale and zero point. `what` names them."""
    scale, zero_point = quantization
    bits = BITS[dtype]
    lowest_code = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
    low = (lowest_code - zero_point) * scale
    high = (lowest_code + 2**bits - 1 - zero_point) * scale
    values = _ordinary_values(array)
    if not values.size or scale <= 0:
        return None
    beyond = values - values.clip(low, high)
    rounding_error = values.size * scale**2 / 12  # the sum of squares that uniform rounding causes
    if float(beyond @ beyond) > rounding_error:
        percent = 100 * np.count_nonzero(np.abs(beyond) > scale / 2) / values.size
        return Reason(
            "clipping",
            f"{percent:.2g}% of {what} is clipped: it spans {values.min():.3g} to {values.max():.3g}, "
            f"the {dtype} range only {low:.3g} to {high:.3g}",
        )
    if _WASTE_FACTOR * _span_with_zero(values) < high - low:
        return Reason(
            "coarse",
            f"the {dtype} range, {low:.3g} to {high:.3g}, is far wider than {what}, "
            f"{values.min():.3g} to {values.max():.3g}",
        )
    return _outlier_reason(values, high - low, bits)


def _dynamic_range_reason(array: Array) -> Reason | None:
    """For values that are quantized to 8 bits over their own range."""
    values = _ordinary_values(array)
    if not values.size:
        return None
    return _outlier_reason(values, _span_with_zero(values), 8)


def _outlier_reason(values: Array, range_width: float, bits: int) -> Reason | None:
    low, high = np.quantile(values, (0.005, 0.995))
    if not range_width or _WASTE_FACTOR * (high - low) > range_width:
        return None
    levels = int((high - low) / range_width * 2**bits) + 1
    largest = float(f"{np.abs(values).max():.3g}")
    return Reason(
        "outliers",
        f"outliers up to {largest:,g} waste the {bits}-bit range: "
        f"99% of the values share {levels} of {2**bits} levels",
    )


def _span_with_zero(values: Array) -> float:
    """The width of the smallest quantization range for the values. Such a range always includes 0."""
    return float(np.ptp(np.append(values, 0)))


def _ordinary_values(array: Array) -> Array:
    """The elements that are finite and not hugely negative, flat and in float64."""
    values = array.astype(np.float64).ravel()
    return np.asarray(values[np.isfinite(values) & (values > HUGE_NEGATIVE)])
