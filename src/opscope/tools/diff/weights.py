"""Stored tensors by their content, streamed."""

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


@dataclass(frozen=True, slots=True)
class Distance:
    differing: int
    relative: float
    """The L2 norm of the difference over that of the first tensor."""
    largest: float


def digest(weight: Weight) -> bytes:
    hashed = hashlib.sha256()
    try:
        for part in weight.parts():
            for chunk in part.chunks():
                if chunk.dtype.kind in "OSUT":
                    hashed.update("".join(map(ascii, chunk.tolist())).encode())
                else:
                    hashed.update(chunk.tobytes())
    except OpscopeError as error:
        raise OpscopeError(
            f"{str(error).rstrip('.')}. `ignore_weights=True` compares all but their values"
        ) from None
    return hashed.digest()


def distance(first: Weight, second: Weight) -> Distance | None:
    """None unless both are dense real numbers of one shape. Integer codes are not compared with floats."""
    both = (first, second)
    if first.shape != second.shape or is_float(first.dtype) != is_float(second.dtype):
        return None
    if any(w.dtype not in BITS or "complex" in w.dtype or len(w.parts()) > 1 for w in both):
        return None
    differing, error, norm, largest = 0, 0.0, 0.0, 0.0
    with np.errstate(all="ignore"):
        for ours, theirs in _in_step(first.chunks(), second.chunks()):
            a, b = ours.astype(np.float64), theirs.astype(np.float64)
            unequal = (a != b) & ~(np.isnan(a) & np.isnan(b)) if is_float(first.dtype) else ours != theirs
            gaps = np.nan_to_num(np.abs(a[unequal] - b[unequal]), nan=np.inf, posinf=np.inf)
            differing += len(gaps)
            error += float(np.square(gaps).sum())
            norm += float(np.square(a[np.isfinite(a)]).sum())
            largest = max(largest, float(gaps.max(initial=0)))
    return Distance(differing, (error / norm) ** 0.5 if norm else np.inf if error else 0.0, largest)


def _in_step(
    first: Iterator[NDArray[Any]], second: Iterator[NDArray[Any]]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Chunks of equal length from two streams that are cut at different places."""
    theirs: NDArray[Any] = np.empty(0)
    for ours in first:
        while len(ours):
            if not len(theirs):
                if (following := next(second, None)) is None:
                    return
                theirs = following
            length = min(len(ours), len(theirs))
            yield ours[:length], theirs[:length]
            ours, theirs = ours[length:], theirs[length:]
