"""Parsing a model file without its large tensor payloads.

The walk goes down the wire format only into large messages that can hold a tensor. It drops each
large payload, notes where it was, and leaves a mark in the tensor. protobuf's own parser reads the rest,
which is the model's skeleton.
"""

from __future__ import annotations

import os
from dataclasses import dataclass

from opscope.base.source import CHUNK_BYTES, Source
from opscope.formats import wire
from opscope.formats.onnx.schema import ModelProto, Proto
from opscope.formats.stripping import Stripper

LARGE_BYTES = 4096
"""Smaller messages are left to protobuf whole. Nearly all nodes are, even with stack traces."""

MARK = f"opscope-{os.urandom(8).hex()}"
"""The key of an `external_data` entry whose value numbers a payload. Random, so no file can forge it."""

CHILD_KINDS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
"""For each kind of message, the fields that lead to a tensor: their numbers and their own kinds."""

# The numbers of TensorProto's fields.
FLOAT_DATA = 4
INT32_DATA = 5
STRING_DATA = 6
INT64_DATA = 7
RAW_DATA = 9
DOUBLE_DATA = 10
UINT64_DATA = 11
EXTERNAL_DATA = 13

_ELEMENT_WIRE_TYPES = {
    FLOAT_DATA: wire.FIXED32,
    DOUBLE_DATA: wire.FIXED64,
    INT32_DATA: wire.VARINT,
    INT64_DATA: wire.VARINT,
    UINT64_DATA: wire.VARINT,
    STRING_DATA: wire.LENGTH,
    RAW_DATA: wire.LENGTH,
}
"""For each data field, the wire type of an element that is not packed."""
_LIST_FIELDS = {"attribute": (7, 8, 9)}
"""AttributeProto's `floats`, `ints` and `strings`."""


@dataclass(slots=True)
class Span:
    """A byte range of the model file that holds one of a tensor's data fields, or a part of one."""

    number: int
    """The field's number in TensorProto."""
    start: int
    end: int
    packed: bool
    """True for the body of one field; False for a run of whole fields, one element each."""
    content_bytes: int
    """Its size without tags and lengths."""


Payload = list[Span]
"""Where all the data fields of one tensor are."""


def read_skeleton(source: Source, large_bytes: int = LARGE_BYTES) -> tuple[Proto, list[Payload]]:
    """Parse a model without its large payloads. Returns the ModelProto, and the payloads that marks index."""
    with source.open() as file:
        reader = wire.Reader(file)
        collector = _PayloadCollector(reader)
        stripper = Stripper(reader, CHILD_KINDS, collector.strip_tensor, large_bytes, _LIST_FIELDS)
        content = stripper.strip("model", 0, source.size)
    return ModelProto.FromString(content), collector.payloads


class _PayloadCollector:
    """Takes the data fields out of tensors, and records where they are in the file."""

    def __init__(self, reader: wire.Reader) -> None:
        self._reader = reader
        self.payloads: list[Payload] = []

    def strip_tensor(self, start: int, end: int) -> bytes:
        """The TensorProto in a byte range, with a mark in place of its data fields."""
        pieces = []
        spans: Payload = []
        copied_to = start
        for number, wire_type, field_start, body_start, field_end in self._reader.fields(start, end):
            if number not in _ELEMENT_WIRE_TYPES:
                continue
            if wire_type not in (wire.LENGTH, _ELEMENT_WIRE_TYPES[number]):
                continue  # protobuf keeps this as an unknown field
            if copied_to < field_start:
                pieces.append(self._reader.read(copied_to, field_start))
            copied_to = field_end
            length = field_end - body_start
            if wire_type == wire.LENGTH and number != STRING_DATA:
                spans.append(Span(number, body_start, field_end, packed=True, content_bytes=length))
            elif spans and _can_extend(spans[-1], number, field_start):
                spans[-1].end = field_end
                spans[-1].content_bytes += length
            else:
                spans.append(Span(number, field_start, field_end, packed=False, content_bytes=length))
        pieces.append(self._reader.read(copied_to, end))
        if spans:
            pieces.append(_encode_mark(len(self.payloads)))
            self.payloads.append(spans)
        return b"".join(pieces)


def _encode_mark(payload_index: int) -> bytes:
    """An `external_data` field whose key is `MARK` and whose value is the index."""
    key = wire.delimited(1, MARK.encode())
    value = wire.delimited(2, b"%d" % payload_index)
    return wire.delimited(EXTERNAL_DATA, key + value)


def _can_extend(span: Span, number: int, field_start: int) -> bool:
    """Whether a one-element field continues a run of them that is still small enough to parse at once."""
    is_adjacent = span.number == number and span.end == field_start and not span.packed
    return is_adjacent and field_start - span.start < CHUNK_BYTES
