"""Parsing a model file without its large tensor payloads.

The walk goes down the wire format only into large messages that can hold a tensor. It drops each
large payload, notes where it was, and leaves a mark in the tensor. protobuf's own parser reads the rest.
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

HOLDERS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
"""For each message, the fields through which a tensor can be reached."""

FLOAT_DATA, INT32_DATA, STRING_DATA, INT64_DATA, RAW_DATA, DOUBLE_DATA, UINT64_DATA = 4, 5, 6, 7, 9, 10, 11
EXTERNAL_DATA = 13
_ELEMENT_TYPES = {
    FLOAT_DATA: wire.FIXED32,
    DOUBLE_DATA: wire.FIXED64,
    **dict.fromkeys((INT32_DATA, INT64_DATA, UINT64_DATA), wire.VARINT),
    **dict.fromkeys((STRING_DATA, RAW_DATA), wire.LENGTH),
}
_ATTRIBUTE_LISTS = (7, 8, 9)


@dataclass(slots=True)
class Span:
    """A stretch of the file that held one of a tensor's data fields."""

    number: int
    start: int
    end: int
    packed: bool
    """True for the body of one field; False for a run of whole fields, one element each."""
    content_bytes: int


Payload = list[Span]


def read_skeleton(source: Source, large_bytes: int = LARGE_BYTES) -> tuple[Proto, list[Payload]]:
    """The model without its large payloads, and those payloads' places, by the numbers in the marks."""
    with source.open() as file:
        reader = wire.Reader(file)
        payloads = _Payloads(reader)
        stripper = Stripper(reader, HOLDERS, payloads.note, large_bytes, {"attribute": _ATTRIBUTE_LISTS})
        content = stripper.message("model", 0, source.size)
    return ModelProto.FromString(content), payloads.payloads


class _Payloads:
    def __init__(self, reader: wire.Reader) -> None:
        self.reader = reader
        self.payloads: list[Payload] = []

    def note(self, start: int, end: int) -> bytes:
        pieces = []
        spans: Payload = []
        copied = start
        for number, wire_type, field_start, body, field_end in self.reader.fields(start, end):
            if number not in _ELEMENT_TYPES or wire_type not in (wire.LENGTH, _ELEMENT_TYPES[number]):
                continue
            if copied < field_start:
                pieces.append(self.reader.read(copied, field_start))
            copied = field_end
            length = field_end - body
            if wire_type == wire.LENGTH and number != STRING_DATA:
                spans.append(Span(number, body, field_end, True, length))
            elif spans and _continues(spans[-1], number, field_start):
                spans[-1].end = field_end
                spans[-1].content_bytes += length
            else:
                spans.append(Span(number, field_start, field_end, False, length))
        pieces.append(self.reader.read(copied, end))
        if spans:
            pieces.append(mark_field(len(self.payloads)))
            self.payloads.append(spans)
        return b"".join(pieces)


def mark_field(index: int) -> bytes:
    entry = wire.delimited(1, MARK.encode()) + wire.delimited(2, b"%d" % index)
    return wire.delimited(EXTERNAL_DATA, entry)


def _continues(span: Span, number: int, start: int) -> bool:
    return (
        span.number == number and span.end == start and not span.packed and start - span.start < CHUNK_BYTES
    )
