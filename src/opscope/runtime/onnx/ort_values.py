"""Arrays in and out of ONNX Runtime, also of the types that numpy itself lacks."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from opscope.formats.onnx.types import CODES, DTYPES
from opscope.formats.packing import from_raw, to_raw
from opscope.graph.dtypes import BITS, dtype_of, is_native, numpy_dtype
from opscope.runtime.data import Data

_NOT_NATIVE = re.compile(r"tensor\((bfloat16|float[468]\w+|u?int[24])\)")


def run(session: onnxruntime.InferenceSession, feeds: Mapping[str, Data]) -> list[Data]:
    """Run a session, and return all its outputs in order."""
    outputs = session.get_outputs()
    usual_feeds = {
        name: _to_ort_value(data) if _is_not_native(data) else data for name, data in feeds.items()
    }
    if not any(_NOT_NATIVE.fullmatch(output.type) for output in outputs):
        return list(session.run(None, usual_feeds))
    # Only `run_with_ort_values` can return those types, and it handles neither strings nor containers.
    numeric = [output.name for output in outputs if _is_numeric_tensor(output.type)]
    others = [output.name for output in outputs if output.name not in numeric]
    ort_feeds = {name: _to_ort_value(data) for name, data in feeds.items()}
    results = dict(zip(numeric, map(_to_array, session.run_with_ort_values(numeric, ort_feeds))))
    if others:
        results |= dict(zip(others, session.run(others, usual_feeds)))
    return [results[output.name] for output in outputs]


def _is_numeric_tensor(ort_type: str) -> bool:
    return ort_type.startswith("tensor(") and ort_type != "tensor(string)"


def _is_not_native(data: Data) -> bool:
    """Whether it is an array of one of ml_dtypes' types."""
    return isinstance(data, np.ndarray) and not is_native(dtype_of(data))


def _to_ort_value(array: Data) -> onnxruntime.OrtValue:
    if not isinstance(array, np.ndarray) or (dtype := dtype_of(array)) == "string":
        raise TypeError("ONNX Runtime cannot return bfloat16 or smaller types when fed strings or containers")
    array = np.asarray(array, order="C")
    if is_native(dtype):
        return onnxruntime.OrtValue.ortvalue_from_numpy(array)
    if BITS[dtype] >= 8:
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
            array.view(f"u{array.itemsize}"), CODES[dtype]
        )
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, CODES[dtype])
    packed = to_raw(array, dtype)
    ctypes.memmove(value.data_ptr(), packed, min(len(packed), value.tensor_size_in_bytes()))
    return value


def _to_array(value: onnxruntime.OrtValue) -> NDArray[Any]:
    """A tensor as an array, with no copy unless its elements are packed."""
    dtype = DTYPES[value.element_type()]
    shape, length = value.shape(), value.tensor_size_in_bytes()
    if not length:
        return np.empty(shape, numpy_dtype(dtype))
    memory: Any = (ctypes.c_char * length).from_address(value.data_ptr())
    memory.owner = value  # the array keeps `memory` alive, and that keeps the tensor
    return from_raw(memory, dtype)[: int(np.prod(shape))].reshape(shape)
