"""Recognising and parsing TensorFlow's protobuf files, binary or text.

A file's `kind` is the name of its outermost message: GraphDef, MetaGraphDef or SavedModel.
"""

from __future__ import annotations

import re
from functools import partial
from itertools import islice

from google.protobuf.message import DecodeError

from opscope.base.errors import OpscopeError, describe_malformed
from opscope.base.source import Source, decode_text
from opscope.formats import wire
from opscope.formats.stripping import Stripper
from opscope.formats.tensorflow.schema import Proto, message_class
from opscope.formats.tensorflow.tensors import strip_payload

KINDS = ("GraphDef", "MetaGraphDef", "SavedModel")

_FIRST_TEXT_FIELDS = {
    "GraphDef": "node|library|versions",
    "MetaGraphDef": "meta_info_def|graph_def",
    "SavedModel": "saved_model_schema_version|meta_graphs",
}
"""The fields that a text file of each kind may start with."""
_PATHS_TO_NODE = {"GraphDef": (1,), "MetaGraphDef": (2, 1), "SavedModel": (2, 2, 1)}
"""The field numbers that lead from each kind to a NodeDef."""
_FIELDS_TOWARDS_TENSOR = {
    "SavedModel": {2: "MetaGraphDef"},
    "MetaGraphDef": {2: "GraphDef"},
    "GraphDef": {1: "node", 2: "library"},
    "library": {1: "function"},
    "function": {3: "node"},
    "node": {5: "entry"},
    "entry": {2: "attribute"},
    "attribute": {8: "tensor"},
}
"""For each message, the fields through which a tensor can be reached, with the message in each."""

# Field numbers in a NodeDef.
_NODE_NAME = 1
_NODE_OP = 2

_MAX_SNIFFED_FIELDS = 1000
_MAX_SNIFFED_BYTES = 200
_LARGE_BYTES = 4096
"""A message is searched for tensors to strip only if it is larger than this."""
_MAX_ERROR_LENGTH = 300

_Span = tuple[int, int]
"""A start and an end in the file."""


def text_kind(head: bytes) -> str | None:
    """The kind of a file in protobuf's text format, from its first field. None for any other file."""
    without_comments = re.sub(r"^\s*#.*$", "", decode_text(head), flags=re.MULTILINE).lstrip()
    for kind, field_names in _FIRST_TEXT_FIELDS.items():
        if re.match(rf"({field_names})\s*[:{{]", without_comments):
            return kind
    return None


def binary_kind(source: Source) -> str | None:
    """The kind of a binary file. None for any other file.

    Nearly any message parses as an empty GraphDef, so this looks for a node with a name and an operator.
    """
    with source.open() as file:
        reader = wire.Reader(file)
        for kind, path in _PATHS_TO_NODE.items():
            if _leads_to_node(reader, path):
                return kind
    return None


def _leads_to_node(reader: wire.Reader, path: tuple[int, ...]) -> bool:
    """Whether these field numbers lead to a message with a valid node name and operator name."""
    span = (0, 1 << 62)  # far beyond the end, so that a truncated file is still recognised
    try:
        for number in path:
            span = _find_field(reader, number, span)
        name = _read_field_head(reader, _NODE_NAME, span)
        op = _read_field_head(reader, _NODE_OP, span)
    except (wire.WireError, OSError, ValueError):
        return False
    return bool(re.fullmatch(rb"[\w.][\w./>-]*", name) and re.fullmatch(rb"[A-Za-z_][\w>]*", op))


def _find_field(reader: wire.Reader, number: int, message: _Span) -> _Span:
    """The body of a message's first length-delimited field of this number. Empty if there is none."""
    for field_number, wire_type, _, body_start, end in islice(reader.fields(*message), _MAX_SNIFFED_FIELDS):
        if field_number == number and wire_type == wire.LENGTH:
            return body_start, end
    return 0, 0


def _read_field_head(reader: wire.Reader, number: int, message: _Span) -> bytes:
    start, end = _find_field(reader, number, message)
    return reader.read(start, min(end, start + _MAX_SNIFFED_BYTES))


def parse_binary(source: Source, kind: str) -> Proto:
    """Parse a binary file, and leave the content of its large tensors on disk."""
    try:
        with source.open() as file:
            reader = wire.Reader(file)
            stripper = Stripper(reader, _FIELDS_TOWARDS_TENSOR, partial(strip_payload, reader), _LARGE_BYTES)
            return message_class(kind).FromString(stripper.strip(kind, 0, source.size))
    except (wire.WireError, DecodeError) as error:
        problem = "damaged"
        if isinstance(error, wire.OverrunError) and error.end > source.size:
            problem = "truncated"
        raise OpscopeError(f"{source.name} is a {problem} TensorFlow {kind}: {error}") from None


def parse_text(source: Source, kind: str) -> Proto:
    """Parse a file in protobuf's text format."""
    from google.protobuf import text_format

    try:
        text = decode_text(source.read(0, source.size))
        return text_format.Parse(text, message_class(kind)(), allow_unknown_field=True)
    except (text_format.ParseError, RecursionError, ValueError) as error:
        reason = re.sub(r"^(\d+):(\d+) : ", r"line \1, column \2: ", describe_malformed(error))
        raise OpscopeError(
            f"{source.name} is not a valid TensorFlow {kind} in text: {reason[:_MAX_ERROR_LENGTH]}"
        ) from None
