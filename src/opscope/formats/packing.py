"""Arrays from little-endian bytes and back, with elements of under 8 bits packed."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.graph.dtypes import BITS, numpy_dtype


def from_raw(raw: bytes, dtype: str) -> NDArray[Any]:
    """Packed types may end in padding, which the caller cuts off."""
    target = numpy_dtype(dtype)
    bits = BITS[dtype]
    if bits >= 8:
        return np.frombuffer(raw, target, len(raw) // target.itemsize)
    packed = np.frombuffer(raw, np.uint8)
    if bits == 6:  # four elements to three bytes
        triples = np.pad(packed, (0, -len(packed) % 3)).reshape(-1, 3).astype(np.uint32)
        words: NDArray[Any] = triples[:, 0] | triples[:, 1] << 8 | triples[:, 2] << 16
    else:
        words = packed
    shifts = np.arange(0, 24 if bits == 6 else 8, bits, dtype=np.uint8)
    codes: NDArray[np.uint8] = (words[:, None] >> shifts & (1 << bits) - 1).astype(np.uint8)
    return codes.ravel()[: len(raw) * 8 // bits].view(target)


def to_raw(array: NDArray[Any], dtype: str) -> bytes:
    """The reverse of `from_raw`."""
    bits = BITS[dtype]
    if bits >= 8:
        return array.tobytes()
    codes = np.unpackbits(array.reshape(-1, 1).view(np.uint8), axis=1, count=bits, bitorder="little")
    return np.packbits(codes, bitorder="little").tobytes()
