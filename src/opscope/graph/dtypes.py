"""Element types. They go by the names that numpy, ml_dtypes and torch share."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from opscope.base.errors import OpscopeError

if TYPE_CHECKING:
    import numpy as np

_NUMPY_BITS = {
    "bool": 8,
    **{f"{kind}{bits}": bits for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": bits for bits in (16, 32, 64)},
    "complex64": 64,
    "complex128": 128,
}
_ML_DTYPES_BITS = {
    "bfloat16": 16,
    "float8_e4m3fn": 8,
    "float8_e4m3fnuz": 8,
    "float8_e5m2": 8,
    "float8_e5m2fnuz": 8,
    "float8_e8m0fnu": 8,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
    "float4_e2m1fn": 4,
    "int4": 4,
    "uint4": 4,
    "int2": 2,
    "uint2": 2,
}
BITS = _NUMPY_BITS | _ML_DTYPES_BITS
"""Stored bits per element. Strings have no fixed size and are not listed."""

MAX_FINITE_16_BIT = {"float16": 65504.0, "bfloat16": 3.3895313892515355e38}
"""The largest finite number of each 16-bit float type."""
HUGE_NEGATIVE = -1e8
"""At or below this, a value stands for minus infinity, as in the scores that attention masks out."""


def packed_bytes(dtype: str | None, count: int) -> int | None:
    """The bytes that `count` elements take, packed, or None if the type has no fixed size."""
    bits = BITS.get(dtype or "")
    if bits is None:
        return None
    return (count * bits + 7) // 8


def is_integer(dtype: str | None) -> bool:
    """Whether it is a signed or unsigned integer type. `bool` is not."""
    return dtype is not None and dtype.startswith(("int", "uint"))


def is_float(dtype: str | None) -> bool:
    """Whether it is a real floating-point type, of any width."""
    return dtype is not None and "float" in dtype


def numpy_dtype(dtype: str) -> np.dtype[Any]:
    """The numpy type for an element type's name. Strings are objects."""
    import numpy as np

    if dtype == "string":
        return np.dtype(object)
    if dtype in _NUMPY_BITS:
        return np.dtype(dtype)
    if dtype not in _ML_DTYPES_BITS:
        raise OpscopeError(f"elements of type {dtype} cannot be decoded")
    import ml_dtypes  # slow to import, so only when such a type turns up

    scalar_type: type[np.generic] = getattr(ml_dtypes, dtype)
    return np.dtype(scalar_type)


def dtype_of(array: np.ndarray[Any, Any]) -> str:
    """The name of an array's element type."""
    if array.dtype.kind in "OSUT":  # objects, bytes, and strings of fixed or variable width
        return "string"
    return _name_of(array.dtype)


@lru_cache(maxsize=128)
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name  # numpy works it out anew each time


def is_native(dtype: str) -> bool:
    """Whether numpy has the type without ml_dtypes."""
    return dtype not in _ML_DTYPES_BITS


def shortest_float32(number: float) -> float:
    """A short decimal that rounds to the same float32: 1e-05 for 9.999999747378752e-06."""
    if not abs(number) < 3.4e38:  # rounding up would overflow
        return number
    float32_bytes = struct.pack("f", number)
    for digits in (6, 7, 8):
        rounded = float(f"{number:.{digits}g}")
        if struct.pack("f", rounded) == float32_bytes:
            return rounded
    return number
