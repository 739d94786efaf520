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

_FIELD_DTYPES = {
    "float_data": np.float32,
    "double_data": np.float64,
    "int32_data": np.int32,
    "int64_data": np.int64,
    "uint64_data": np.uint64,
}
_MAX_VARINT_BYTES = 10


def decode_typed_field(tensors: Iterable[Proto], field: str, dtype: str) -> Iterator[NDArray[Any]]:
    """The elements in a typed field, such as `float_data`, as one flat array for each TensorProto."""
    array_dtype = numpy_dtype(dtype)
    leftover: NDArray[Any] = np.empty(0, _FIELD_DTYPES.get(field))
    for tensor in tensors:
        if dtype == "string":
            yield np.array([text(item) for item in tensor.string_data], object)
            continue
        entries = np.array(getattr(tensor, field), _FIELD_DTYPES[field])
        bits = BITS[dtype]
        if dtype.startswith("complex"):  # a piece may end between the two halves of a number
            entries = np.concatenate([leftover, entries])
            entries, leftover = np.split(entries, [len(entries) // 2 * 2])
            yield entries.view(array_dtype)
        elif bits in (2, 4):  # each entry is one packed byte
            yield from_raw(entries.astype(np.uint8).tobytes(), dtype)
        elif field == "int32_data" and "float" in dtype:  # each entry is one bit pattern
            mask = (1 << bits) - 1
            yield (entries & mask).astype(f"u{array_dtype.itemsize}").view(array_dtype)
        else:
            yield entries.astype(array_dtype, copy=False)


def parse_spans(source: Source, spans: Iterable[Span]) -> Iterator[Proto]:
    """Parse a typed field that was left in the file, as TensorProtos that each hold the next piece of it."""
    try:
        for span in spans:
            if span.packed:
                yield from _parse_packed_span(source, span)
            else:
                yield TensorProto.FromString(source.read(span.start, span.end - span.start))
    except DecodeError:
        raise OpscopeError(f"{source.name} is damaged: a tensor's values cannot be decoded") from None


def _parse_packed_span(source: Source, span: Span) -> Iterator[Proto]:
    leftover = b""
    for chunk in source.chunks(span.start, span.end - span.start):
        body = leftover + chunk
        end = len(body)
        if span.number not in (FLOAT_DATA, DOUBLE_DATA):
            # Cut after a whole varint: its last byte has the top bit clear.
            while end > max(0, len(body) - _MAX_VARINT_BYTES) and body[end - 1] > 0x7F:
                end -= 1
        leftover = body[end:]
        yield TensorProto.FromString(wire.delimited(span.number, body[:end]))
    if leftover:
        raise DecodeError
