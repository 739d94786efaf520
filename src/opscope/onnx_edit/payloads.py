"""Putting a draft's large tensors back: inline, or as references to external data."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from opscope.formats import wire
from opscope.formats.onnx.schema import TensorProto
from opscope.formats.onnx.tensors import skeleton
from opscope.formats.onnx.tensors.weights import EXTERNAL, ByteRange, DenseWeight
from opscope.graph.dtypes import BITS
from opscope.onnx_edit.draft import DATA_FIELDS, SMALLEST_EXTERNAL, Draft

_MARK = skeleton.MARK.encode()


@dataclass(frozen=True, slots=True)
class Deferred:
    """Bytes of a known length that are read only as they are written."""

    length: int
    chunks: Callable[[], Iterator[bytes]]

    def __len__(self) -> int:
        return self.length


Piece = bytes | Deferred
Placer = Callable[[int, DenseWeight], list[Piece]]
"""Gives the fields that take the place of a weight's mark."""


def stream(pieces: list[Piece]) -> Iterator[bytes]:
    for piece in pieces:
        yield from [piece] if isinstance(piece, bytes) else piece.chunks()


def expand(draft: Draft, place: Placer) -> list[Piece]:
    """The serialized model, in pieces. The reverse of reading a skeleton."""
    content = draft.proto.SerializeToString()
    reader = wire.Reader(io.BytesIO(content))

    def message(kind: str, start: int, end: int) -> list[Piece]:
        pieces: list[Piece] = []
        copied = start
        inner = {skeleton.EXTERNAL_DATA: ""} if kind == "tensor" else skeleton.HOLDERS[kind]
        for number, wire_type, field_start, body, field_end in reader.fields(start, end, len(_MARK)):
            if wire_type != wire.LENGTH or number not in inner or content.find(_MARK, body, field_end) < 0:
                continue
            pieces.append(content[copied:field_start])
            copied = field_end
            if kind == "tensor":
                index = int(TensorProto.FromString(content[field_start:field_end]).external_data[0].value)
                pieces += place(index, draft.weights[index])
            else:
                expanded = message(inner[number], body, field_end)
                pieces += [wire.header(number, sum(map(len, expanded))), *expanded]
        return [*pieces, content[copied:end]]

    return message("model", 0, len(content))


def inline_fields(weight: DenseWeight) -> list[Piece]:
    """The tensor's data in the very fields and bytes that it came in; external data as `raw_data`."""
    if weight.location is not None or (not weight.payload and weight.proto.HasField("raw_data")):
        raw = raw_bytes(weight)
        if raw is not None:
            return [wire.header(skeleton.RAW_DATA, len(raw)), raw]
    source = weight.storage.source
    if weight.payload and source is not None:
        pieces: list[Piece] = []
        for span in weight.payload:
            pieces += [wire.header(span.number, span.end - span.start)] * span.packed
            pieces.append(_deferred(ByteRange(source, span.start, span.end - span.start)))
        return pieces
    typed = {name: getattr(weight.proto, name) for name in DATA_FIELDS}
    return [TensorProto(**{name: held for name, held in typed.items() if len(held)}).SerializeToString()]


def raw_bytes(weight: DenseWeight) -> Deferred | None:
    """The values as external data holds them. None for strings and for packed types in typed fields."""
    if (place := weight.byte_range()) is not None:
        return _deferred(place)
    if not weight.payload and weight.proto.HasField("raw_data"):
        return Deferred(len(weight.proto.raw_data), lambda: iter([weight.proto.raw_data]))
    if BITS.get(weight.dtype, 0) < 8:
        return None
    return Deferred(weight.nbytes, lambda: (chunk.tobytes() for chunk in weight.chunks()))


def external_fields(location: str, offset: int, length: int) -> list[Piece]:
    entries = {"location": location, "offset": str(offset), "length": str(length)}
    listed = [{"key": key, "value": value} for key, value in entries.items()]
    return [TensorProto(external_data=listed, data_location=EXTERNAL).SerializeToString()]


def may_be_external(draft: Draft, index: int) -> bool:
    return index not in draft.pinned and draft.weights[index].nbytes >= SMALLEST_EXTERNAL


def _deferred(place: ByteRange) -> Deferred:
    return Deferred(place.length, lambda: place.source.chunks(place.start, place.length))
