"""ONNX's text forms: protobuf text, protobuf JSON and ONNX's own syntax."""

from __future__ import annotations

import re
from typing import Literal

from opscope.base.errors import OpscopeError
from opscope.base.source import Source, decode_text
from opscope.formats.onnx.schema import ModelProto, Proto, text

TextForm = Literal["protobuf text", "JSON", "text syntax"]

_MODEL_FIELDS = "ir_?version|producer_?name|producer_?version|opset_?import|model_?version"
"""A pattern for the fields that mark a ModelProto. Ignoring case, it fits JSON's `irVersion` too."""
_MAX_BRACKET_DEPTH = 100


def detect_text_form(head: bytes) -> TextForm | None:
    """The text form that a file's first bytes are in. None if they are binary or not ONNX."""
    if head[:1] == b"\x08":  # a binary model's first field
        return None
    start = re.sub(r"^\s*#.*$", "", decode_text(head), flags=re.MULTILINE).lstrip()  # without comments
    if start.startswith("{"):
        # With sorted keys the graph comes first, and may fill all that we see.
        onnx_keys = rf'"({_MODEL_FIELDS})"\s*:|"graph"\s*:\s*\{{.*"(op_?type|data_?type|tensor_?type)"'
        if re.search(onnx_keys, start, re.IGNORECASE | re.DOTALL):
            return "JSON"
        return None
    if re.match(rf"<\s*({_MODEL_FIELDS}|domain|doc_string|metadata_props)\s*:", start):  # <ir_version: 8
        return "text syntax"
    if re.match(r'[\w"./:-]+\s*\([^()]*\)\s*=>\s*\(', start):  # name (float[N] x) => (
        return "text syntax"
    if re.match(rf"({_MODEL_FIELDS}|graph|doc_string|domain|metadata_props)\s*[:{{]", start):
        return "protobuf text"
    return None


def parse_text(source: Source, form: TextForm) -> Proto:
    """Parse a whole file in one of the text forms into a ModelProto."""
    from google.protobuf import json_format, text_format

    content = decode_text(source.read(0, source.size))
    try:
        if form == "JSON":
            return json_format.Parse(content, ModelProto())
        if form == "protobuf text":
            # Through the binary parser, for its limit on nesting.
            return ModelProto.FromString(text_format.Parse(content, ModelProto()).SerializeToString())
        return _parse_onnx_syntax(content)
    except Exception as error:  # three parsers, each with several kinds of error
        raise OpscopeError(f"{source.name} is not valid ONNX {form}: {_error_line(error)[:300]}") from None


def _error_line(error: Exception) -> str:
    """A parser's message, on one line. onnx's parser gives it as bytes."""
    message = str(error)
    if error.args and isinstance(error.args[0], bytes):
        message = text(error.args[0])
    return " ".join(message.split())


def _parse_onnx_syntax(content: str) -> Proto:
    import onnx.parser

    # That parser recurses in C++, where running out of stack ends the process.
    depth = 0
    # Strings and comments are matched whole, so that the brackets in them do not count.
    for token in re.findall(r'"(?:[^"\\]|\\.)*"|#.*|[(){}]', content):
        if token in ("(", "{"):
            depth += 1
        elif token in (")", "}"):
            depth -= 1
        if depth > _MAX_BRACKET_DEPTH:
            raise ValueError("it is nested too deeply")
    return onnx.parser.parse_model(content)
