"""Turning a tensor's typed fields into arrays, a piece at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.formats import wire
from opscope.formats.onnx.schema import Proto, TensorProto, text
from opscope.formats.onnx.tensors.skeleton import DOUBLE_DATA, FLOAT_DATA, Span
from opscope.formats.packing import from_raw
from opscope.graph.dtypes import BITS, numpy_dtype

_FIELD_TYPES = {
    "float_data": np.float32,
    "double_data": np.float64,
    "int32_data": np.int32,
    "int64_data": np.int64,
    "uint64_data": np.uint64,
}


def from_fields(tensors: Iterable[Proto], field: str, dtype: str) -> Iterator[NDArray[Any]]:
    """The elements in the typed field of each tensor in turn."""
    target = numpy_dtype(dtype)
    held_over: NDArray[Any] = np.empty(0, _FIELD_TYPES.get(field))
    for tensor in tensors:
        if dtype == "string":
            yield np.array([text(item) for item in tensor.string_data], object)
            continue
        stored = np.array(getattr(tensor, field), _FIELD_TYPES[field])
        bits = BITS[dtype]
        if dtype.startswith("complex"):  # a piece may end between the two halves of a number
            stored = np.concatenate([held_over, stored])
            stored, held_over = np.split(stored, [len(stored) // 2 * 2])
            yield stored.view(target)
        elif bits in (2, 4):  # one packed byte an entry
            yield from_raw(stored.astype(np.uint8).tobytes(), dtype)
        elif field == "int32_data" and "float" in dtype:  # one bit pattern an entry
            yield (stored & (1 << bits) - 1).astype(f"u{target.itemsize}").view(target)
        else:
            yield stored.astype(target, copy=False)


def parse_pieces(source: Source, spans: Iterable[Span]) -> Iterator[Proto]:
    """Tensors that each hold the next piece of a skipped typed field, parsed by protobuf."""
    try:
        for span in spans:
            if not span.packed:
                yield TensorProto.FromString(source.read(span.start, span.end - span.start))
                continue
            rest = b""
            for chunk in source.chunks(span.start, span.end - span.start):
                body = rest + chunk
                cut = len(body)
                if span.number not in (FLOAT_DATA, DOUBLE_DATA):
                    # Cut after a whole varint: its last byte has the top bit clear.
                    while cut > max(0, len(body) - 10) and body[cut - 1] > 0x7F:
                        cut -= 1
                rest = body[cut:]
                yield TensorProto.FromString(wire.delimited(span.number, body[:cut]))
            if rest:
                raise DecodeError
    except DecodeError:
        raise OpscopeError(f"{source.name} is damaged: a tensor's values cannot be decoded") from None
