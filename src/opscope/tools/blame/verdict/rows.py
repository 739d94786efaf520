"""The figures of one output in one sample."""

from __future__ import annotations

import math

import numpy as np

from opscope.runtime.data import Data
from opscope.runtime.metrics import finite_elements, flatten
from opscope.tools.blame.measures.metrics import OutputPair
from opscope.tools.blame.result import OutputError


def output_row(name: str, sample: int, pair: OutputPair, error: float, match: bool) -> OutputError:
    """The row for an output whose error is already measured."""
    expected, actual = pair.counted()
    cosine: float | None
    largest_error: float | None
    if figures := _figures_of_finite_floats(expected, actual):
        cosine, largest_error = figures
        nan = inf = reference_nan = reference_inf = 0
    else:
        cosine, largest_error = _cosine_and_largest_error(expected, actual)
        nan, inf = _count_non_finite(actual)
        reference_nan, reference_inf = _count_non_finite(expected)
    return OutputError(
        name=name,
        sample=sample,
        match=match,
        error=error,
        cosine=cosine,
        largest_error=largest_error,
        nan=nan,
        inf=inf,
        reference_nan=reference_nan,
        reference_inf=reference_inf,
        shape=_tensor_shape(pair.actual),
        reference_shape=_tensor_shape(pair.expected),
    )


def _figures_of_finite_floats(expected: Data, actual: Data) -> tuple[float, float] | None:
    """The cosine and the largest error in the usual case, without copies in float64."""
    if not all(isinstance(data, np.ndarray) and data.dtype == np.float32 for data in (expected, actual)):
        return None
    if expected.shape != actual.shape:
        return None
    expected, actual = expected.ravel(), actual.ravel()
    with np.errstate(all="ignore"):
        difference = actual - expected
        norm, actual_norm, distance = (
            math.sqrt(vector @ vector) for vector in (expected, actual, difference)
        )
    if not (math.isfinite(norm + actual_norm + distance) and min(norm, actual_norm) > 1e-10):
        return None
    # By the law of cosines, which keeps more digits near 1 than a dot product in float32.
    cosine = 1 - (distance**2 - (norm - actual_norm) ** 2) / (2 * norm * actual_norm)
    return max(-1.0, min(1.0, cosine)), float(max(difference.max(), -difference.min()))


def _cosine_and_largest_error(expected: Data, actual: Data) -> tuple[float | None, float | None]:
    elements = finite_elements(expected, actual)
    if elements is None or not len(elements.expected):
        return None, None
    largest_error = float(np.max(np.abs(elements.difference)))
    # Scaled to at most 1, lest the squares overflow.
    expected, actual = (side / max(float(np.max(np.abs(side))), 1e-300) for side in elements[:2])
    norms = math.sqrt(float(expected @ expected) * float(actual @ actual))
    if not norms:
        return None, largest_error
    return min(1.0, float(expected @ actual) / norms), largest_error


def _count_non_finite(data: Data) -> tuple[int, int]:
    """The numbers of NaN and of infinite elements."""
    elements = flatten(data)
    if elements.dtype == object:
        return 0, 0
    return int(np.isnan(elements).sum()), int(np.isinf(elements).sum())


def _tensor_shape(data: Data) -> tuple[int, ...] | None:
    return data.shape if isinstance(data, np.ndarray) else None
