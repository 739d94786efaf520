"""Arrays from little-endian bytes and back, with elements of under 8 bits packed."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.graph.dtypes import BITS, numpy_dtype


def from_raw(raw: bytes, dtype: str) -> NDArray[Any]:
    """Decode bytes as a flat array. Packed types may end in padding, which the caller cuts off."""
    array_dtype = numpy_dtype(dtype)
    bits = BITS[dtype]
    if bits >= 8:
        return np.frombuffer(raw, array_dtype, len(raw) // array_dtype.itemsize)

    # A word is the fewest bytes that hold a whole number of elements. Its lowest bits come first.
    words: NDArray[Any] = np.frombuffer(raw, np.uint8)
    word_bits = 8
    if bits == 6:  # four elements to three bytes
        triples = np.pad(words, (0, -len(words) % 3)).reshape(-1, 3).astype(np.uint32)
        words = triples[:, 0] | (triples[:, 1] << 8) | (triples[:, 2] << 16)
        word_bits = 24
    shifts = np.arange(0, word_bits, bits, dtype=np.uint8)
    mask = (1 << bits) - 1
    codes: NDArray[np.uint8] = ((words[:, None] >> shifts) & mask).astype(np.uint8)
    return codes.ravel()[: len(raw) * 8 // bits].view(array_dtype)


def to_raw(array: NDArray[Any], dtype: str) -> bytes:
    """Encode an array as bytes. The reverse of `from_raw`."""
    bits = BITS[dtype]
    if bits >= 8:
        return array.tobytes()
    bit_rows = np.unpackbits(array.reshape(-1, 1).view(np.uint8), axis=1, count=bits, bitorder="little")
    return np.packbits(bit_rows, bitorder="little").tobytes()
