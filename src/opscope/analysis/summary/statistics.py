"""Statistics of a tensor, gathered from a stream so that it never has to fit in memory."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from opscope.graph.dtypes import is_float

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BIN_COUNT = 48
_MAX_INTEGER_BINS = 256
"""Integers get a bin each if that takes no more bins than this."""


@dataclass(frozen=True, slots=True)
class Statistics:
    """A summary of a tensor's elements.

    Complex numbers count by their magnitude, and strings by their length.

    Attributes:
        min: The smallest finite element. Like `max` and `mean`, it is None if no element is finite.
        max: The largest finite element.
        mean: The mean of the finite elements.
        zeros: How many elements are zero.
        nan: How many are NaN.
        inf: How many are infinite, of either sign.
    """

    min: float | None
    max: float | None
    mean: float | None
    zeros: int
    nan: int
    inf: int


def gather_statistics(chunks: Iterable[NDArray[Any]], dtype: str, implicit_zeros: int = 0) -> Statistics:
    """Compute a tensor's statistics in one pass. `implicit_zeros` are those that a sparse tensor omits."""
    import numpy as np

    extremes: list[Any] = []
    if implicit_zeros:
        extremes.append(0)
    finite_count = zeros = implicit_zeros
    nan = inf = 0
    mean = 0.0
    with np.errstate(all="ignore"):
        for chunk in chunks:
            numbers = _to_real_numbers(chunk, dtype)
            if numbers.dtype.kind == "f":
                is_finite = np.isfinite(numbers)
                if not is_finite.all():
                    nan += int(np.count_nonzero(np.isnan(numbers)))
                    inf += int(np.count_nonzero(np.isinf(numbers)))
                    numbers = numbers[is_finite]
            if not len(numbers):
                continue
            extremes += (numbers.min().item(), numbers.max().item())
            zeros += int(np.count_nonzero(numbers == 0))
            finite_count += len(numbers)
            mean = mean * (1 - len(numbers) / finite_count) + _sum_divided_by(numbers, finite_count)
    if not extremes:
        return Statistics(min=None, max=None, mean=None, zeros=zeros, nan=nan, inf=inf)
    return Statistics(min=min(extremes), max=max(extremes), mean=mean, zeros=zeros, nan=nan, inf=inf)


def gather_histogram(
    chunks: Iterable[NDArray[Any]], dtype: str, statistics: Statistics, implicit_zeros: int
) -> list[int]:
    """Count the finite elements in equal bins from the minimum to the maximum. Empty if those are equal."""
    import numpy as np

    if statistics.min is None or statistics.max is None:
        return []
    minimum = statistics.min
    span = statistics.max - minimum
    if not 0 < span < math.inf:
        return []
    bin_count = _BIN_COUNT
    if not is_float(dtype) and span < _MAX_INTEGER_BINS:
        bin_count = int(span) + 1

    def count_by_bin(numbers: NDArray[Any]) -> NDArray[Any]:
        finite = numbers[np.isfinite(numbers)].astype(np.float64)
        bins = ((finite - minimum) / span * bin_count).astype(np.intp)
        return np.bincount(bins.clip(0, bin_count - 1), minlength=bin_count)

    counts = count_by_bin(np.zeros(1)) * implicit_zeros
    for chunk in chunks:
        counts = counts + count_by_bin(_to_real_numbers(chunk, dtype))
    return list(counts.tolist())


def plain_numbers(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """The same values in a type that numpy computes with natively and quickly."""
    if dtype in ("float32", "float64"):
        return array
    if is_float(dtype):
        return array.astype("float32")
    if dtype in ("bool", "int4", "uint4", "int2", "uint2"):
        return array.astype("int8")
    return array


def plain_values(array: NDArray[Any], dtype: str) -> list[Any]:
    """The elements as Python values. A float32 keeps only the digits that tell it from its neighbours."""
    flat = array.ravel()
    if dtype == "bool":
        return list(flat.tolist())
    if dtype == "float32":
        return [float(str(number)) for number in flat]
    return list(plain_numbers(flat, dtype).tolist())


def _to_real_numbers(chunk: NDArray[Any], dtype: str) -> NDArray[Any]:
    """The elements as a flat array, with lengths for strings and magnitudes for complex numbers."""
    import numpy as np

    numbers = plain_numbers(chunk.ravel(), dtype)
    if dtype == "string":
        return np.fromiter(map(len, numbers), np.int64)
    if numbers.dtype.kind == "c":
        numbers = np.abs(numbers.astype(np.complex128))
    return numbers


def _sum_divided_by(numbers: NDArray[Any], count: int) -> float:
    if numbers.dtype == "float64":  # divide first, as the sum itself might overflow
        return float((numbers / count).sum())
    return float(numbers.sum(dtype="float64")) / count
