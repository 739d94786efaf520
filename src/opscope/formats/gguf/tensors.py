"""GGUF's tensors. Most types store blocks of elements, each with its own scale."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from opscope.base.errors import OpscopeError
from opscope.base.limits import checked_shape
from opscope.base.source import Source
from opscope.formats.damage import require_range
from opscope.formats.lazy_weights import checked_raw_weight, missing_weight
from opscope.graph.dtypes import packed_bytes
from opscope.graph.weights import Weight

if TYPE_CHECKING:
    from numpy.typing import NDArray

PLAIN_TYPES = {
    0: "float32",
    1: "float16",
    24: "int8",
    25: "int16",
    26: "int32",
    27: "int64",
    28: "float64",
    30: "bfloat16",
}
BLOCK_TYPES = {
    2: ("Q4_0", 32, 18),
    3: ("Q4_1", 32, 20),
    6: ("Q5_0", 32, 22),
    7: ("Q5_1", 32, 24),
    8: ("Q8_0", 32, 34),
    9: ("Q8_1", 32, 40),
    10: ("Q2_K", 256, 84),
    11: ("Q3_K", 256, 110),
    12: ("Q4_K", 256, 144),
    13: ("Q5_K", 256, 176),
    14: ("Q6_K", 256, 210),
    15: ("Q8_K", 256, 292),
    16: ("IQ2_XXS", 256, 66),
    17: ("IQ2_XS", 256, 74),
    18: ("IQ3_XXS", 256, 98),
    19: ("IQ1_S", 256, 50),
    20: ("IQ4_NL", 32, 18),
    21: ("IQ3_S", 256, 110),
    22: ("IQ2_S", 256, 82),
    23: ("IQ4_XS", 256, 136),
    29: ("IQ1_M", 256, 56),
    34: ("TQ1_0", 256, 54),
    35: ("TQ2_0", 256, 66),
    39: ("MXFP4", 32, 17),
    40: ("NVFP4", 64, 36),
    41: ("Q1_0", 128, 18),
}
"""By its code, a type's name, and the elements and the bytes of one block."""
_ELEMENTS_AT_A_TIME = 1 << 19


def make_weight(name: str, code: int, shape: list[int], source: Source, start: int) -> Weight:
    """The tensor whose bytes begin at `start`."""
    if code in PLAIN_TYPES:
        length = packed_bytes(PLAIN_TYPES[code], math.prod(shape)) or 0
        return checked_raw_weight(name, PLAIN_TYPES[code], shape, source, start, length)
    if code in BLOCK_TYPES:
        return _BlockWeight(name, code, checked_shape(shape, name), source, start)
    return missing_weight(name, f"type {code}", shape, f"'{name}' has the type {code}, which is unknown")


class _BlockWeight(Weight):
    __slots__ = ("_code", "_source", "_start")

    def __init__(self, name: str, code: int, shape: tuple[int, ...], source: Source, start: int) -> None:
        dtype, block_size, block_bytes = BLOCK_TYPES[code]
        if not shape or shape[-1] % block_size:
            raise ValueError(f"the rows of '{name}' are no whole blocks of {dtype}")
        super().__init__(name, dtype, shape, math.prod(shape) // block_size * block_bytes)
        require_range(source, start, self.nbytes, f"'{name}'")
        self._code, self._source, self._start = code, source, start

    @property
    def decoded_dtype(self) -> str:
        return "float32"

    def parts(self) -> tuple[Weight, ...]:
        return (
            checked_raw_weight(self.name, "uint8", [self.nbytes], self._source, self._start, self.nbytes),
        )

    def chunks(self) -> Iterator[NDArray[Any]]:
        import numpy as np

        try:
            import gguf
        except ImportError:
            raise OpscopeError(
                f"the values of {self.dtype} need the `gguf` extra: pip install gguf"
            ) from None

        _, block_size, block_bytes = BLOCK_TYPES[self._code]
        step = _ELEMENTS_AT_A_TIME // block_size * block_bytes
        for offset in range(0, self.nbytes, step):
            raw = self._source.read(self._start + offset, min(step, self.nbytes - offset))
            try:
                with np.errstate(all="ignore"):
                    values = gguf.dequantize(
                        np.frombuffer(raw, np.uint8), gguf.GGMLQuantizationType(self._code)
                    )
            except (NotImplementedError, ValueError):
                raise OpscopeError(f"this version of the gguf package cannot decode {self.dtype}") from None
            yield values
