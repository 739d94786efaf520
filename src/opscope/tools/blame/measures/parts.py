"""Finding the channels, columns or rows of an output that are ruined, where larger ones hide it from L2.

A *slice* is one index along one axis. Many small slices of a healthy model are far off too: those that are
nearly zero, and the small end of a spread of sizes that all have the same rounding noise. So a slice counts
as ruined only if that noise does not explain it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opscope.graph.dtypes import HUGE_NEGATIVE
from opscope.runtime.metrics import Array, relative_error
from opscope.tools.blame.measures.metrics import NEARLY_ZERO, OutputPair

_NEARLY_ZERO_PROBABILITY = 1e-4
"""On generated inputs a detector's scores are all small, and yet they are what it is for."""
_RUINED = 0.5
_STANDS_OUT = 10
"""A slice stands out if its error is this many times the tolerance, and the noise of slices of its size."""
_NEIGHBOURS = 8
_GAP, _WIDE_GAP = 8, 100
"""A gap in size sets small slices apart. Few values need the wide one, as they may be small by chance."""
_APART_FACTOR = 25
"""Slices that are set apart may have this many times the tolerance."""
_MANY_ELEMENTS = 16
_MANY_SLICES = 64


class Part(NamedTuple):
    """The ruined slices of an output."""

    axis: int
    indices: Array
    error: float
    """Their relative L2 error, over all samples."""
    limit: float
    """The error up to which they would not count as ruined."""
    share: float
    """Their share of the whole output's squared error."""

    def error_in(self, pair: OutputPair) -> float:
        """Their error in one sample. 0 if it does not have them."""
        arrays = _comparable(pair)
        if arrays is None or self.axis >= arrays[0].ndim or self.indices[-1] >= arrays[0].shape[self.axis]:
            return 0
        expected, actual = (array.take(self.indices, self.axis) for array in arrays)
        return relative_error(expected, actual)

    def __str__(self) -> str:
        runs = np.split(self.indices, np.flatnonzero(np.diff(self.indices) > 1) + 1)
        words = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:4]]
        if len(runs) > 4:
            words.append(f"and {sum(map(len, runs[4:])):,} more")
        noun = "index" if len(self.indices) == 1 else "indices"
        return f"{noun} {', '.join(words)} of axis {self.axis}"


@dataclass(slots=True)
class _AxisSums:
    """For each slice along one axis, over all samples so far."""

    squares: Array
    squared_errors: Array
    peaks: Array
    positives: Array
    """How many elements are above 0. Only counted after a Relu."""
    elements: int = 0
    """In each slice."""


class SliceErrors:
    """One output's errors by slice, along every axis that has the same size in all samples."""

    def __init__(self) -> None:
        self._axes: dict[int, _AxisSums] | None = None
        self._has_probabilities = False

    def add(self, pair: OutputPair) -> None:
        """Add a sample."""
        arrays = _comparable(pair)
        if arrays is None:
            return
        expected, actual = arrays
        self._has_probabilities = pair.kind.has_probabilities
        if self._axes is None:
            sizes = {axis: size for axis, size in enumerate(expected.shape) if size > 1}
            self._axes = {axis: _AxisSums(*np.zeros((4, size))) for axis, size in sizes.items()}
        with np.errstate(all="ignore"):
            magnitudes = np.abs(expected)
            squares, squared_errors = np.square(expected), np.square(actual - expected)
            for axis, sums in list(self._axes.items()):
                if expected.shape[axis : axis + 1] != sums.peaks.shape:
                    del self._axes[axis]
                    continue
                others = tuple(other for other in range(expected.ndim) if other != axis)
                sums.squares += squares.sum(others)
                sums.squared_errors += squared_errors.sum(others)
                sums.peaks = np.maximum(sums.peaks, magnitudes.max(others))
                if pair.kind.is_rectified:
                    sums.positives += (expected > 0).sum(others)
                sums.elements += expected.size // expected.shape[axis]

    def ruined_part(self, tolerance: float) -> Part | None:
        """The ruined slices along the axis where they are worst, if there are any."""
        parts = []
        for axis, sums in (self._axes or {}).items():
            floor = NEARLY_ZERO * min(1, float(sums.peaks.max()))
            if self._has_probabilities:
                floor = min(floor, _NEARLY_ZERO_PROBABILITY)
            with np.errstate(all="ignore"):
                if sums.squared_errors.any() and (part := _Slices(sums, tolerance, floor).ruined(axis)):
                    parts.append(part)
        return max(parts, key=lambda part: part.error, default=None)


class _Slices:
    """The slices along one axis, and the three signs that some are ruined."""

    def __init__(self, sums: _AxisSums, tolerance: float, floor: float) -> None:
        self._sums = sums
        self._tolerance = tolerance
        self._floor = floor
        self._sizes = np.sqrt(sums.squares / sums.elements)
        self._noise = np.sqrt(sums.squared_errors / sums.elements)
        self._errors = np.nan_to_num(self._noise / self._sizes)
        self._order = np.argsort(self._sizes)

    def ruined(self, axis: int) -> Part | None:
        for find in (self._set_apart, self._standing_out, self._large_share):
            is_ruined, limit = find()
            if is_ruined.any():
                share = float(self._sums.squared_errors[is_ruined].sum() / self._sums.squared_errors.sum())
                return Part(axis, np.flatnonzero(is_ruined), self._error_of(is_ruined), limit, share)
        return None

    def _set_apart(self) -> tuple[Array, float]:
        """Slices of another order of size than the rest, such as scores beside coordinates."""
        sizes = self._sizes[self._order]
        gaps = sizes[1:] / sizes[:-1]
        for count in np.flatnonzero((gaps >= _GAP) & (sizes[:-1] > 0))[::-1] + 1:
            is_small = self._sizes <= sizes[count - 1]
            are_few = count * self._sums.elements < _MANY_ELEMENTS or 10 * count < len(sizes)
            if (are_few and gaps[count - 1] < _WIDE_GAP) or self._sums.peaks[is_small].max() < self._floor:
                continue
            # A channel that a Relu nearly always cuts off shows only the few values that just reach past 0.
            positives = self._sums.positives[is_small].sum()
            if 0 < positives < min(_MANY_ELEMENTS, self._sums.elements / 4):
                continue
            limit = self._limit(_APART_FACTOR)
            if gaps[count - 1] >= _WIDE_GAP:  # they are another output in all but name
                limit = min(limit, max(self._tolerance, _RUINED / 2))
            is_off = is_small & (self._errors > limit) & (self._sizes > 0)
            if self._error_of(is_small & (self._sizes > 0)) > limit:
                return is_off, limit
        return np.array(False), 0

    def _standing_out(self) -> tuple[Array, float]:
        """Slices that differ by far more than the healthy ones of their size."""
        has_few_elements = self._sums.elements < _MANY_ELEMENTS
        limit = self._limit(_STANDS_OUT)
        healthy = self._order[self._errors[self._order] <= limit]
        healthy = healthy[self._sizes[healthy] > 0]
        # Among many single values, as in a waveform, there is always one that is near 0 and rounds otherwise.
        if not len(healthy) or (has_few_elements and len(self._sizes) > _MANY_SLICES):
            return np.array(False), limit
        noise_up_to = np.maximum.accumulate(self._noise[healthy])
        neighbours = np.searchsorted(self._sizes[healthy], self._sizes) + _NEIGHBOURS - 1
        usual_noise = noise_up_to[neighbours.clip(max=len(healthy) - 1)]
        counts = np.maximum(self._sums.peaks, self._noise) >= self._floor
        return counts & (self._errors > limit) & (self._noise > _STANDS_OUT * usual_noise), limit

    def _large_share(self) -> tuple[Array, float]:
        """A quarter of all slices, which is more than the small end of a healthy spread."""
        limit = max(_RUINED, self._tolerance)
        is_off = (self._errors > limit) & (self._sums.peaks >= self._floor)
        count = int(is_off.sum())
        return is_off & (count > 1 and 4 * count >= len(is_off)), limit

    def _limit(self, factor: float) -> float:
        return max(self._tolerance, min(factor * self._tolerance, _RUINED))

    def _error_of(self, chosen: Array) -> float:
        sums = self._sums
        return float(np.sqrt(sums.squared_errors[chosen].sum() / max(sums.squares[chosen].sum(), 1e-24)))


def _comparable(pair: OutputPair) -> tuple[Array, Array] | None:
    """Both outputs, with 0 where they are masked or no numbers. None unless they have one shape."""
    expected, actual = pair.expected, pair.actual
    is_tensor = isinstance(expected, np.ndarray) and isinstance(actual, np.ndarray)
    if not is_tensor or expected.shape != actual.shape or not expected.size:
        return None
    # Narrower integers are codes or pixels, in which a difference of 1 is rounding.
    if not pair.kind.is_float and (expected.dtype.kind not in "iu" or expected.itemsize < 4):
        return None
    expected, actual = (
        side if side.dtype.char in "fd" else side.astype(np.float32) for side in (expected, actual)
    )
    counts = (expected > HUGE_NEGATIVE) & np.isfinite(expected) & np.isfinite(actual)
    if pair.kept is not None:
        counts &= pair.kept.reshape(pair.kept.shape + (1,) * (expected.ndim - pair.kept.ndim))
    if counts.all():
        return expected, actual
    return np.where(counts, expected, 0), np.where(counts, actual, 0)
