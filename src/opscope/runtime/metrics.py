"""How far one result is from another."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.graph.dtypes import MAX_FINITE_16_BIT, dtype_of, is_float
from opscope.runtime.data import Data

Array = NDArray[Any]

HUGE_NEGATIVE = -1e8
"""At or below this, a value stands for minus infinity, as in the scores that attention masks out."""
_CLIPPED_HUGE_NEGATIVE = -9_900
"""Converters to float16 clip such values to -10,000 or -65,504."""
_TINY = 1e-30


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
            return relative_error(expected, actual) / max(self.relative_l2, _TINY)
        pair = finite_elements(expected, actual)
        if pair is None:
            return math.inf
        expected, actual = pair
        with np.errstate(all="ignore"):
            allowed = (self.atol or 0) + (self.rtol or 0) * np.abs(expected)
            ratios = np.abs(actual - expected) / allowed
        return float(np.max(ratios, initial=0, where=expected != actual))


def relative_error(expected: Data, actual: Data, ignore_huge_negatives: bool = False) -> float:
    """The L2 norm of the difference over that of `expected`. Infinite if shapes, NaN or inf differ.

    With `ignore_huge_negatives`, any two such values count as equal, since each precision has its own.
    """
    if _are_float_arrays_of_one_shape(expected, actual):
        # The usual case, without copies in float64.
        with np.errstate(all="ignore"):
            elements = expected.ravel()
            difference = actual.ravel() - elements
            squared_error, squared_norm = float(difference @ difference), float(elements @ elements)
        may_hold_huge_negatives = ignore_huge_negatives and squared_norm >= HUGE_NEGATIVE**2
        if (
            math.isfinite(squared_error + squared_norm)
            and squared_norm > 1e-20
            and not may_hold_huge_negatives
        ):
            return math.sqrt(squared_error / squared_norm)
    pair = finite_elements(expected, actual, ignore_huge_negatives)
    if pair is None:
        return math.inf
    scale = max(float(np.max(np.abs(elements), initial=_TINY)) for elements in pair)  # lest squares overflow
    expected, actual = pair[0] / scale, pair[1] / scale
    return float(np.linalg.norm(actual - expected) / max(float(np.linalg.norm(expected)), 1e-12))


def finite_elements(
    expected: Data, actual: Data, ignore_huge_negatives: bool = False
) -> tuple[Array, Array] | None:
    """Both results flat and in float64, without the NaN and inf that they agree on.

    Returns None if their shapes differ, or they disagree on any NaN or inf.
    """
    if shapes_of(expected) != shapes_of(actual):
        return None
    expected, actual = flatten(expected), flatten(actual)
    if expected.dtype == object or actual.dtype == object:  # each unequal string is wholly wrong
        return np.ones(len(expected)), (expected == actual).astype(np.float64)
    left_out = ~np.isfinite(expected) & ((expected == actual) | (np.isnan(expected) & np.isnan(actual)))
    if ignore_huge_negatives:
        left_out |= (expected <= HUGE_NEGATIVE) & (actual <= _CLIPPED_HUGE_NEGATIVE)
    if left_out.any():
        expected, actual = expected[~left_out], actual[~left_out]
    if np.isfinite(expected).all() and np.isfinite(actual).all():
        return expected, actual
    return None


def identical(expected: Data, actual: Data) -> bool:
    """Whether all elements are equal. NaN equals NaN, and the element types may differ."""
    are_arrays = isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)
    if are_arrays and np.array_equal(expected, actual):
        return True
    if _are_float_arrays_of_one_shape(expected, actual) and not np.isnan(expected).any():
        return False
    pair = finite_elements(expected, actual)
    return pair is not None and np.array_equal(*pair)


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
    if isinstance(data, dict):
        data = [data[key] for key in sorted(data)]
    if isinstance(data, list):
        return np.concatenate([flatten(item) for item in data] or [np.empty(0)])
    array = np.asarray(() if data is None else data).ravel()
    if array.dtype.kind == "c":
        return np.concatenate([array.real, array.imag]).astype(np.float64)
    return array.astype(object if array.dtype.kind in "OSU" else np.float64)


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
