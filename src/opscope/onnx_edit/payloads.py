"""Serializing a draft with its large tensors filled in, either inline or as references to external data."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from opscope.formats import wire
from opscope.formats.onnx.schema import TensorProto
from opscope.formats.onnx.tensors import skeleton
from opscope.formats.onnx.tensors.weights import EXTERNAL, ByteRange, DenseWeight
from opscope.graph.dtypes import BITS
from opscope.onnx_edit.draft import DATA_FIELDS, MIN_EXTERNAL_BYTES, Draft

_MARK = skeleton.MARK.encode()
_CHILD_KINDS = {**skeleton.CHILD_KINDS, "tensor": {skeleton.EXTERNAL_DATA: "mark"}}
"""For each kind of message, the numbers of the fields that can lead to a mark, and what those hold."""


@dataclass(frozen=True, slots=True)
class LazyBytes:
    """Bytes of a known length that are read only as they are written."""

    length: int
    chunks: Callable[[], Iterator[bytes]]

    def __len__(self) -> int:
        return self.length


Piece = bytes | LazyBytes
"""A part of a file that is to be written."""

WeightEncoder = Callable[[int, DenseWeight], list[Piece]]
"""Takes a weight and its index in the draft, and returns the serialized fields that replace its mark."""


def total_size(pieces: list[Piece]) -> int:
    """The number of bytes in the pieces. Nothing is read."""
    return sum(map(len, pieces))


def stream(pieces: list[Piece]) -> Iterator[bytes]:
    """Read the pieces, chunk by chunk."""
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
        else:
            yield from piece.chunks()


def serialize(draft: Draft, encode_weight: WeightEncoder) -> list[Piece]:
    """Serialize the model, with `encode_weight`'s fields for each mark. The reverse of reading a skeleton."""
    content = draft.proto.SerializeToString()
    reader = wire.Reader(io.BytesIO(content))

    def expand_message(kind: str, start: int, end: int) -> list[Piece]:
        """The message in this range of `content`. Only the fields that contain a mark are rewritten."""
        child_kinds = _CHILD_KINDS[kind]
        pieces: list[Piece] = []
        copied_until = start
        for number, wire_type, field_start, body_start, field_end in reader.fields(start, end, len(_MARK)):
            if wire_type != wire.LENGTH or number not in child_kinds:
                continue
            if content.find(_MARK, body_start, field_end) < 0:
                continue
            pieces.append(content[copied_until:field_start])
            copied_until = field_end
            if child_kinds[number] == "mark":
                mark = TensorProto.FromString(content[field_start:field_end]).external_data[0]
                index = int(mark.value)
                pieces += encode_weight(index, draft.weights[index])
            else:
                child = expand_message(child_kinds[number], body_start, field_end)
                pieces += [wire.header(number, total_size(child)), *child]
        return [*pieces, content[copied_until:end]]

    return expand_message("model", 0, len(content))


def inline_fields(weight: DenseWeight) -> list[Piece]:
    """The serialized fields that hold a weight's data, byte for byte as in its file.

    External data becomes `raw_data`.
    """
    if weight.location is not None or _has_parsed_raw_data(weight):
        raw = raw_bytes(weight)
        if raw is not None:
            return [wire.header(skeleton.RAW_DATA, len(raw)), raw]
    source = weight.storage.source
    if weight.payload and source is not None:
        pieces: list[Piece] = []
        for span in weight.payload:
            length = span.end - span.start
            if span.packed:  # otherwise the span is a run of whole fields, with their headers
                pieces.append(wire.header(span.number, length))
            pieces.append(_read_lazily(ByteRange(source, span.start, length)))
        return pieces
    fields = {name: getattr(weight.proto, name) for name in DATA_FIELDS}
    non_empty = {name: data for name, data in fields.items() if len(data)}
    return [TensorProto(**non_empty).SerializeToString()]


def external_fields(location: str, offset: int, length: int) -> list[Piece]:
    """The serialized fields that point a tensor at a range of another file."""
    tensor = TensorProto(data_location=EXTERNAL)
    tensor.external_data.add(key="location", value=location)
    tensor.external_data.add(key="offset", value=str(offset))
    tensor.external_data.add(key="length", value=str(length))
    return [tensor.SerializeToString()]


def raw_bytes(weight: DenseWeight) -> LazyBytes | None:
    """A weight's data as an external file holds it.

    None for strings, and for types below 8 bits that are stored in a typed field such as `int32_data`.
    """
    byte_range = weight.byte_range()
    if byte_range is not None:
        return _read_lazily(byte_range)
    if _has_parsed_raw_data(weight):
        return LazyBytes(len(weight.proto.raw_data), lambda: iter([weight.proto.raw_data]))
    if BITS.get(weight.dtype, 0) < 8:
        return None
    return LazyBytes(weight.nbytes, lambda: (chunk.tobytes() for chunk in weight.chunks()))


def may_be_external(draft: Draft, index: int) -> bool:
    """Whether tools will find this one of the draft's weights if it is saved as external data."""
    return index not in draft.inline_only and draft.weights[index].nbytes >= MIN_EXTERNAL_BYTES


def _has_parsed_raw_data(weight: DenseWeight) -> bool:
    """Whether the data is in the message's `raw_data`, and was not left in the file."""
    return not weight.payload and weight.proto.HasField("raw_data")


def _read_lazily(byte_range: ByteRange) -> LazyBytes:
    return LazyBytes(byte_range.length, lambda: byte_range.source.chunks(byte_range.start, byte_range.length))
