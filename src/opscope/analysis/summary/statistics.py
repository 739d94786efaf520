"""Statistics of a tensor, gathered from a stream so that it never has to fit in memory."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from opscope.graph.dtypes import is_float

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BINS = 48


@dataclass(frozen=True, slots=True)
class Statistics:
    """`min`, `max` and `mean` are of the finite elements, and None if there are none.

    Complex numbers count by their magnitude and strings by their length.
    """

    min: float | None
    max: float | None
    mean: float | None
    zeros: int
    nan: int
    inf: int


def gather_statistics(chunks: Iterable[NDArray[Any]], dtype: str, implicit_zeros: int = 0) -> Statistics:
    import numpy as np

    extremes: list[Any] = [0] if implicit_zeros else []
    finite_count = zeros = implicit_zeros
    nan = inf = 0
    mean = 0.0
    with np.errstate(all="ignore"):
        for chunk in chunks:
            numbers = _measurable(chunk, dtype)
            if numbers.dtype.kind == "f" and not (finite := np.isfinite(numbers)).all():
                nan_here = int(np.count_nonzero(np.isnan(numbers)))
                nan += nan_here
                inf += len(numbers) - int(np.count_nonzero(finite)) - nan_here
                numbers = numbers[finite]
            if not len(numbers):
                continue
            extremes += (numbers.min().item(), numbers.max().item())
            zeros += int(np.count_nonzero(numbers == 0))
            finite_count += len(numbers)
            mean = mean * (1 - len(numbers) / finite_count) + _share_of_mean(numbers, finite_count)
    if not extremes:
        return Statistics(None, None, None, zeros, nan, inf)
    return Statistics(min(extremes), max(extremes), mean, zeros, nan, inf)


def gather_histogram(
    chunks: Iterable[NDArray[Any]], dtype: str, found: Statistics, implicit_zeros: int
) -> list[int]:
    """Counts in equal bins from the minimum to the maximum. Empty if those are the same."""
    import numpy as np

    if found.min is None or found.max is None or not 0 < found.max - found.min < float("inf"):
        return []
    low, span = found.min, found.max - found.min
    bins = _BINS if is_float(dtype) or span >= 256 else int(span) + 1

    def count(numbers: NDArray[Any]) -> NDArray[Any]:
        places = (numbers[np.isfinite(numbers)].astype(np.float64) - low) / span * bins
        return np.bincount(places.astype(np.intp).clip(0, bins - 1), minlength=bins)

    counts = sum((count(_measurable(chunk, dtype)) for chunk in chunks), count(np.zeros(1)) * implicit_zeros)
    return list(counts.tolist())


def _measurable(chunk: NDArray[Any], dtype: str) -> NDArray[Any]:
    import numpy as np

    numbers = plain_numbers(chunk.ravel(), dtype)
    if dtype == "string":
        return np.fromiter(map(len, numbers), np.int64)
    return np.abs(numbers.astype(np.complex128)) if numbers.dtype.kind == "c" else numbers


def plain_numbers(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """The same values in a type that numpy computes with natively and quickly."""
    if dtype in ("float32", "float64"):
        return array
    if is_float(dtype):
        return array.astype("float32")
    return array.astype("int8") if dtype in ("bool", "int4", "uint4", "int2", "uint2") else array


def _share_of_mean(numbers: NDArray[Any], count: int) -> float:
    if numbers.dtype == "float64":  # the sum itself might overflow
        return float((numbers / count).sum())
    return float(numbers.sum(dtype="float64")) / count


def plain_values(array: NDArray[Any], dtype: str) -> list[Any]:
    """The elements as Python values. A float32 keeps only the digits that tell it from its neighbours."""
    flat = array.ravel()
    if dtype == "bool":
        return list(flat.tolist())
    numbers = plain_numbers(flat, dtype)
    return [float(str(number)) for number in numbers] if dtype == "float32" else list(numbers.tolist())
