"""Reasons that lie in the values: too large for a 16-bit float, or ill suited to an integer range."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from opscope.formats.onnx.operators.operands import stored_numbers
from opscope.graph.dtypes import BITS
from opscope.graph.model import Value
from opscope.onnx_edit.precision import LARGEST
from opscope.runtime.data import Data
from opscope.runtime.metrics import MASKED, Array, relative_error
from opscope.tools.blame.result import Reason
from opscope.tools.blame.search.segments import overflow

_SMALLEST_NORMAL_FLOAT16 = 2.0**-14
_WASTE = 4
"""Outliers are named if the range is this many times what nearly all values need."""


def narrow_float_reason(dtype: str, seen: Iterable[Data], expected: Array, found: Array) -> Reason | None:
    """`seen` are the reference's values in and around the segment."""
    if largest := max((overflow(held, dtype) for held in seen), default=0):
        return Reason("overflow", f"values reach {largest:.3g}, but {dtype} ends at {LARGEST[dtype]:.6g}")
    if dtype != "float16" or expected.shape != found.shape:
        return None
    flushed = (found == 0) & (expected != 0) & (np.abs(expected) < _SMALLEST_NORMAL_FLOAT16)
    zeros = int(flushed.sum())
    if 2 * relative_error(expected, np.where(flushed, 0, expected)) <= relative_error(expected, found):
        return None
    return Reason(
        "underflow", f"{zeros:,} of {expected.size:,} values are too small for float16 and become 0"
    )


def fixed_range_reason(
    what: str, held: Array, coding: tuple[Value, Value | None], dtype: str
) -> Reason | None:
    """For values that are quantized with a stored scale and zero point."""
    scale, zero = ((stored_numbers(given) or [0])[0] for given in coding)
    bits = BITS[dtype]
    first = 0 if dtype.startswith("u") else -(2 ** (bits - 1))
    low, high = (first - zero) * scale, (first + 2**bits - 1 - zero) * scale
    numbers = _usable(held)
    if not numbers.size or scale <= 0:
        return None
    beyond = numbers - numbers.clip(low, high)
    if float(beyond @ beyond) > numbers.size * scale**2 / 12:  # more than rounding does
        share = 100 * np.count_nonzero(np.abs(beyond) > scale / 2) / numbers.size
        return Reason(
            "clipping",
            f"{share:.2g}% of {what} is clipped: it spans {numbers.min():.3g} to {numbers.max():.3g}, "
            f"the {dtype} range only {low:.3g} to {high:.3g}",
        )
    if _WASTE * np.ptp(np.append(numbers, 0)) < high - low:
        return Reason(
            "coarse",
            f"the {dtype} range, {low:.3g} to {high:.3g}, is far wider than {what}, "
            f"{numbers.min():.3g} to {numbers.max():.3g}",
        )
    return _outliers(numbers, high - low, bits)


def dynamic_range_reason(held: Array) -> Reason | None:
    numbers = _usable(held)
    return _outliers(numbers, float(np.ptp(np.append(numbers, 0))), 8) if numbers.size else None


def _outliers(numbers: Array, width: float, bits: int) -> Reason | None:
    low, high = np.quantile(numbers, (0.005, 0.995))
    if not width or _WASTE * (high - low) > width:
        return None
    levels = int((high - low) / width * 2**bits) + 1
    return Reason(
        "outliers",
        f"outliers up to {float(f'{np.abs(numbers).max():.3g}'):,g} waste the {bits}-bit range: "
        f"99% of the values share {levels} of {2**bits} levels",
    )


def _usable(held: Array) -> Array:
    numbers = held.astype(np.float64).ravel()
    return np.asarray(numbers[np.isfinite(numbers) & (numbers > MASKED)])
