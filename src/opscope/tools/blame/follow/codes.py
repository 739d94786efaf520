"""Between the integer codes of a quantized model and the real numbers that the other side has."""

from __future__ import annotations

import numpy as np

from opscope.graph.dtypes import dtype_of
from opscope.graph.model import Value
from opscope.runtime.data import Data
from opscope.runtime.side import Quantization, Side


def as_real(side: Side, value: Value, data: Data) -> Data:
    """A tensor as real numbers, if it holds codes."""
    if (quantization := _quantization(side, value, data)) is None:
        return data
    return quantization.decode(data)


def as_held(side: Side, value: Value, recorded: Data, like: Data) -> Data:
    """A recorded tensor as the side would hold it in place of `like`."""
    if (quantization := _quantization(side, value, like)) is not None:
        recorded = quantization.encode(recorded, dtype_of(like))
    return side.cast_input(value, recorded, dtype_of(like))


def _quantization(side: Side, value: Value, data: Data) -> Quantization | None:
    if not isinstance(data, np.ndarray) or data.dtype.kind not in "iu" or data.itemsize > 2:
        return None
    quantization = side.quantization(value)
    return quantization if quantization and quantization.scale else None
