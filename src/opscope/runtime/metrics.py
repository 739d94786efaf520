"""How far one result is from another."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opscope.graph.dtypes import HUGE_NEGATIVE, MAX_FINITE_16_BIT, dtype_of, is_float
from opscope.runtime.data import Data

Array = NDArray[Any]

CLIPPED_HUGE_NEGATIVE = -9_900
"""Converters to float16 clip huge negatives to -10,000 or -65,504."""
_BLOCK = 1 << 20
_TINY = 1e-30
_MAX_EXACT_INTEGER = 2.0**53
"""From here on, float64 drops an integer's last digits."""
_LOW_BITS = 0x7FF
"""Without these, float64 holds any 64-bit integer."""


class Elements(NamedTuple):
    """Two results, flat and in float64."""

    expected: Array
    actual: Array
    difference: Array
    """Exact even where the other two have lost the last digits of large integers."""


@dataclass(frozen=True, slots=True)
class Tolerance:
    """What counts as equal: a relative L2 error or, if either is set, `atol` and `rtol` for each element."""

    relative_l2: float = 0.01
    atol: float | None = None
    rtol: float | None = None

    @property
    def is_elementwise(self) -> bool:
        """Whether `atol` and `rtol` decide."""
        return self.atol is not None or self.rtol is not None

    def ratio(self, expected: Data, actual: Data) -> float:
        """The error as a multiple of what is allowed. Up to 1 is a match."""
        if not self.is_elementwise:
            ratio = self.ratio_of(relative_error(expected, actual))
            if ratio <= 1 and not self.relative_l2 and not identical(expected, actual):
                return 2  # the squares of the differences have underflowed
            return ratio
        elements = finite_elements(expected, actual)
        if elements is None:
            return math.inf
        with np.errstate(all="ignore"):
            allowed = (self.atol or 0) + (self.rtol or 0) * np.abs(elements.expected)
            ratios = np.abs(elements.difference) / allowed
        return float(np.max(ratios, initial=0, where=elements.difference != 0))

    def ratio_of(self, error: float) -> float:
        """An error that is already measured, as a multiple of `relative_l2`."""
        return error / max(self.relative_l2, _TINY)


def relative_error(expected: Data, actual: Data, ignore_huge_negatives: bool = False) -> float:
    """The L2 norm of the difference over that of `expected`. Infinite if shapes, NaN or inf differ.

    With `ignore_huge_negatives`, any two such values count as equal, since each precision has its own.
    """
    if _are_float_arrays_of_one_shape(expected, actual):
        # The usual case, without copies in float64.
        with np.errstate(all="ignore"):
            elements, others = expected.ravel(), actual.ravel()
            squared_error, squared_norm = 0.0, float(elements @ elements)
            for start in range(0, len(elements), _BLOCK):
                difference = others[start : start + _BLOCK] - elements[start : start + _BLOCK]
                squared_error += float(difference @ difference)
        may_hold_huge_negatives = ignore_huge_negatives and squared_norm >= HUGE_NEGATIVE**2
        if (
            math.isfinite(squared_error + squared_norm)
            and squared_norm > 1e-20
            and not may_hold_huge_negatives
        ):
            return math.sqrt(squared_error / squared_norm)
    finite = finite_elements(expected, actual, ignore_huge_negatives)
    if finite is None:
        return math.inf
    scale = max(float(np.max(np.abs(part), initial=_TINY)) for part in finite[:2])  # lest squares overflow
    norm = float(np.linalg.norm(finite.expected / scale))
    return float(np.linalg.norm(finite.difference / scale)) / max(norm, 1e-12)


def finite_elements(expected: Data, actual: Data, ignore_huge_negatives: bool = False) -> Elements | None:
    """Both results flat and in float64, without the NaN and inf that they agree on.

    Returns None if their shapes differ, or they disagree on any NaN or inf.
    """
    if shapes_of(expected) != shapes_of(actual):
        return None
    tensors = list(zip(_tensors_in(expected), _tensors_in(actual)))
    expected, actual = flatten(expected), flatten(actual)
    if expected.dtype == object or actual.dtype == object:  # each unequal string is wholly wrong
        is_equal = (expected == actual).astype(np.float64)
        return Elements(np.ones(len(expected)), is_equal, is_equal - 1)
    left_out = ~np.isfinite(expected) & ((expected == actual) | (np.isnan(expected) & np.isnan(actual)))
    if ignore_huge_negatives:
        left_out |= (expected <= HUGE_NEGATIVE) & (actual <= CLIPPED_HUGE_NEGATIVE)
    if left_out.any():
        expected, actual = expected[~left_out], actual[~left_out]
    if not np.isfinite(expected).all() or not np.isfinite(actual).all():
        return None
    are_integers = all(tensor.dtype.kind in "iu" for pair in tensors for tensor in pair)
    if are_integers and np.max(np.abs(expected), initial=0) >= _MAX_EXACT_INTEGER:
        difference = np.concatenate([_integer_difference(*pair) for pair in tensors])
        return Elements(expected, actual, difference[~left_out])
    with np.errstate(over="ignore"):
        return Elements(expected, actual, actual - expected)


def identical(expected: Data, actual: Data) -> bool:
    """Whether all elements are equal. NaN equals NaN, and the element types may differ."""
    are_arrays = isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)
    if are_arrays and expected.dtype == actual.dtype and np.array_equal(expected, actual):
        return True
    if _are_float_arrays_of_one_shape(expected, actual) and not np.isnan(expected).any():
        return expected.dtype != actual.dtype and np.array_equal(expected, actual)
    elements = finite_elements(expected, actual)
    return elements is not None and not elements.difference.any()


def shapes_of(data: Data) -> object:
    """A tensor's shape, a sequence's shapes or a map's keys: what must be equal to compare elements."""
    if data is None:
        return None
    if isinstance(data, list):
        return [shapes_of(item) for item in data]
    if isinstance(data, dict):
        return sorted(data)
    return np.shape(data)


def flatten(data: Data) -> Array:
    """Every element, in float64, or as objects if they are strings."""
    if isinstance(data, list | dict):
        return np.concatenate([flatten(tensor) for tensor in _tensors_in(data)] or [np.empty(0)])
    array = np.asarray(() if data is None else data).ravel()
    if array.dtype.kind == "c":
        return np.concatenate([array.real, array.imag]).astype(np.float64)
    return array.astype(object if array.dtype.kind in "OSU" else np.float64)


def has_no_numbers(data: Data) -> bool:
    """Whether it has elements, and all are NaN or infinite. A mask that is all minus infinity is fine."""
    elements = data if is_float_array(data) and data.dtype.kind == "f" else flatten(data)
    if elements.dtype == object:
        return False
    return not np.isfinite(elements).any() and not np.isneginf(elements).all()


def is_float_array(data: Data) -> bool:
    """Whether the data is a tensor of any float type."""
    return isinstance(data, np.ndarray) and is_float(dtype_of(data))


def overflowing_magnitude(data: Data, dtype: str) -> float:
    """The largest magnitude if a 16-bit float type cannot hold it, else 0. Huge negatives do not count."""
    if not is_float_array(data):
        return 0
    wide = data.astype(np.float32, copy=False)
    largest = float(np.max(np.abs(wide), initial=0, where=(wide > HUGE_NEGATIVE) & (wide < math.inf)))
    return largest if largest > MAX_FINITE_16_BIT[dtype] else 0


def _are_float_arrays_of_one_shape(expected: Data, actual: Data) -> bool:
    """Whether both are float32 or float64 arrays, of the same shape."""
    are_floats = all(isinstance(data, np.ndarray) and data.dtype.char in "fd" for data in (expected, actual))
    return are_floats and expected.shape == actual.shape


def _tensors_in(data: Data) -> list[Array]:
    """A tensor by itself, or those of a sequence or map in the order of `flatten`."""
    if isinstance(data, dict):
        data = [data[key] for key in sorted(data)]
    if isinstance(data, list):
        return [tensor for item in data for tensor in _tensors_in(item)]
    return [np.asarray(() if data is None else data)]


def _integer_difference(expected: Array, actual: Array) -> Array:
    """The difference of two integer tensors, flat. High and low bits are subtracted apart, to lose none."""

    def split(tensor: Array) -> tuple[Array, Array]:
        wide = tensor.ravel().astype(f"{tensor.dtype.kind}8")
        low = wide & wide.dtype.type(_LOW_BITS)
        return (wide - low).astype(np.float64), low.astype(np.float64)

    (expected_high, expected_low), (actual_high, actual_low) = split(expected), split(actual)
    difference: Array = (actual_high - expected_high) + (actual_low - expected_low)
    return difference
