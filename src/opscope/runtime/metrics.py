"""How far one result is from another."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.runtime.data import Data

Array = NDArray[Any]

MASKED = -1e8
"""At or below this, a value stands for minus infinity in an attention mask."""
_ALSO_MASKED = -9_900
_TINY = 1e-30


@dataclass(frozen=True, slots=True)
class Tolerance:
    relative_l2: float = 0.01
    atol: float | None = None
    rtol: float | None = None

    @property
    def is_elementwise(self) -> bool:
        return self.atol is not None or self.rtol is not None

    def excess(self, expected: Data, found: Data) -> float:
        """The error as a multiple of what is allowed. Up to 1 is a match."""
        if not self.is_elementwise:
            error = relative_error(expected, found)
            return error / max(self.relative_l2, _TINY)
        pair = comparable(expected, found)
        if pair is None:
            return math.inf
        ours, theirs = pair
        with np.errstate(all="ignore"):
            ratios = np.abs(theirs - ours) / ((self.atol or 0) + (self.rtol or 0) * np.abs(ours))
        return float(np.max(ratios, initial=0, where=ours != theirs))


def relative_error(expected: Data, found: Data, spare_masks: bool = False) -> float:
    """The L2 norm of the difference over that of `expected`. Infinite if shapes, NaN or inf differ.

    With `spare_masks`, two very negative values count as equal: each precision masks with its own.
    """
    if _are_plain_floats(expected, found):
        with np.errstate(all="ignore"):
            ours = expected.ravel()
            difference = found.ravel() - ours
            off, size = float(difference @ difference), float(ours @ ours)
        if math.isfinite(off + size) and size > 1e-20 and not (spare_masks and size >= MASKED**2):
            return math.sqrt(off / size)
    pair = comparable(expected, found, spare_masks)
    if pair is None:
        return math.inf
    scale = max(float(np.max(np.abs(side), initial=_TINY)) for side in pair)  # squares must not overflow
    ours, theirs = pair[0] / scale, pair[1] / scale
    return float(np.linalg.norm(theirs - ours) / max(float(np.linalg.norm(ours)), 1e-12))


def comparable(expected: Data, found: Data, spare_masks: bool = False) -> tuple[Array, Array] | None:
    """Both flat and in float64, without the NaN and inf that they agree on. None if they disagree on any."""
    if layout(expected) != layout(found):
        return None
    ours, theirs = flat(expected), flat(found)
    if ours.dtype == object or theirs.dtype == object:  # each unequal string is wholly wrong
        return np.ones(len(ours)), (ours == theirs).astype(np.float64)
    agreed = ~np.isfinite(ours) & ((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)))
    if spare_masks:
        agreed |= (ours <= MASKED) & (theirs <= _ALSO_MASKED)
    if agreed.any():
        ours, theirs = ours[~agreed], theirs[~agreed]
    return (ours, theirs) if np.isfinite(ours).all() and np.isfinite(theirs).all() else None


def identical(expected: Data, found: Data) -> bool:
    if isinstance(expected, np.ndarray) and isinstance(found, np.ndarray) and np.array_equal(expected, found):
        return True
    if _are_plain_floats(expected, found) and not np.isnan(expected).any():
        return False
    pair = comparable(expected, found)
    return pair is not None and np.array_equal(*pair)


def layout(held: Data) -> object:
    """A tensor's shape, or a container's keys and shapes."""
    if isinstance(held, list):
        return [layout(item) for item in held]
    return sorted(held) if isinstance(held, dict) else None if held is None else np.shape(held)


def flat(held: Data) -> Array:
    """Every element, in float64, or as objects if they are strings."""
    if isinstance(held, list | dict):
        items = [held[key] for key in sorted(held)] if isinstance(held, dict) else held
        return np.concatenate([flat(item) for item in items] or [np.empty(0)])
    array = np.asarray(() if held is None else held).ravel()
    if array.dtype.kind == "c":
        return np.concatenate([array.real, array.imag]).astype(np.float64)
    return array.astype(object if array.dtype.kind in "OSU" else np.float64)


def _are_plain_floats(expected: Data, found: Data) -> bool:
    both = (expected, found)
    return all(isinstance(side, np.ndarray) and side.dtype.char in "fd" for side in both) and (
        expected.shape == found.shape
    )
