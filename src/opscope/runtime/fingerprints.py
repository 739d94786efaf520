"""A few elements of a tensor, by which to look for one that is like it."""

from __future__ import annotations

import numpy as np

from opscope.graph.dtypes import HUGE_NEGATIVE
from opscope.runtime.metrics import Array

_SIZE = 256
_STRIDE = 1_000_003
"""A prime, so that the elements are spread over all axes."""


def fingerprint(data: Array) -> Array:
    """The elements at positions that depend only on the size, with 0 for NaN, inf and masked scores."""
    positions = np.arange(min(data.size, _SIZE))
    if data.size > _SIZE:
        positions = positions * _STRIDE % data.size
    with np.errstate(invalid="ignore"):
        elements: Array = data.flat[positions].astype(np.float64)
    elements[~np.isfinite(elements) | (elements <= HUGE_NEGATIVE)] = 0
    return elements
