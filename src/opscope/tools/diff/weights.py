"""Hashing and comparing the values of weights, a chunk at a time so that none has to fit in memory."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import BITS, is_float
from opscope.graph.weights import Weight

_STRING_KINDS = "OSUT"
"""numpy's kinds of array that hold strings. Their bytes are pointers or padding, and not just the text."""


@dataclass(frozen=True, slots=True)
class Distance:
    """How far apart the values of two tensors are."""

    differing: int
    """How many elements differ. NaN counts as equal to NaN."""
    relative_error: float
    """The L2 norm of the difference, over that of the old tensor's finite elements."""
    largest_error: float


def digest(weight: Weight) -> bytes:
    """A hash of the weight's values, which for a sparse tensor takes in their indices."""
    hasher = hashlib.sha256()
    try:
        for part in weight.parts():
            for chunk in part.chunks():
                if chunk.dtype.kind in _STRING_KINDS:
                    hasher.update("".join(map(ascii, chunk.tolist())).encode())
                else:
                    hasher.update(chunk.tobytes())
    except OpscopeError as error:
        problem = str(error).rstrip(".")
        raise OpscopeError(f"{problem}. `ignore_weights=True` compares all but their values") from None
    return hasher.digest()


def measure_distance(old: Weight, new: Weight) -> Distance | None:
    """Compare two weights element by element.

    Returns None unless both are dense real numbers of one shape. Integer codes are not compared with floats.
    """
    are_floats = is_float(old.decoded_dtype)
    if old.shape != new.shape or are_floats != is_float(new.decoded_dtype):
        return None
    if not _is_dense_and_real(old) or not _is_dense_and_real(new):
        return None

    differing = 0
    squared_error = squared_norm = largest_error = 0.0
    with np.errstate(all="ignore"):
        for old_chunk, new_chunk in _aligned_chunks(old.chunks(), new.chunks()):
            old_floats = old_chunk.astype(np.float64)
            new_floats = new_chunk.astype(np.float64)
            if are_floats:
                unequal = (old_floats != new_floats) & ~(np.isnan(old_floats) & np.isnan(new_floats))
            else:
                unequal = old_chunk != new_chunk  # float64 would round large integers together
            errors = np.abs(old_floats[unequal] - new_floats[unequal])
            errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
            differing += len(errors)
            squared_error += float(np.square(errors).sum())
            squared_norm += float(np.square(old_floats[np.isfinite(old_floats)]).sum())
            largest_error = max(largest_error, float(errors.max(initial=0)))
    return Distance(differing, _relative_error(squared_error, squared_norm), largest_error)


def differing_elements(old: Weight, new: Weight) -> Iterator[tuple[list[int], float, float]]:
    """The index and both values of each element that differs, in weights that `measure_distance` compares."""
    start = 0
    for old_chunk, new_chunk in _aligned_chunks(old.chunks(), new.chunks()):
        before, after = old_chunk.astype(np.float64), new_chunk.astype(np.float64)
        for at in np.flatnonzero((before != after) & ~(np.isnan(before) & np.isnan(after))):
            yield list(map(int, np.unravel_index(start + at, old.shape))), float(before[at]), float(after[at])
        start += len(before)


def _is_dense_and_real(weight: Weight) -> bool:
    return weight.decoded_dtype in BITS and "complex" not in weight.dtype and len(weight.parts()) <= 1


def _relative_error(squared_error: float, squared_norm: float) -> float:
    if squared_norm:
        return float((squared_error / squared_norm) ** 0.5)
    if squared_error:
        return np.inf  # any change to a tensor of zeros
    return 0.0


def _aligned_chunks(
    old_chunks: Iterator[NDArray[Any]], new_chunks: Iterator[NDArray[Any]]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Pairs of chunks of equal length, from two streams that are cut at different places."""
    new: NDArray[Any] = np.empty(0)
    for old in old_chunks:
        while len(old):
            if not len(new):
                following = next(new_chunks, None)
                if following is None:
                    return
                new = following
            length = min(len(old), len(new))
            yield old[:length], new[:length]
            old, new = old[length:], new[length:]
