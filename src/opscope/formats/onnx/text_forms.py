"""ONNX's text forms: protobuf text, protobuf JSON and ONNX's own syntax."""

from __future__ import annotations

import re
from typing import Literal

from opscope.base.errors import OpscopeError
from opscope.base.source import Source, decode_text
from opscope.formats.onnx.schema import ModelProto, Proto, text

TextForm = Literal["protobuf text", "JSON", "text syntax"]

_MODEL_FIELDS = "ir_?version|producer_?name|producer_?version|opset_?import|model_?version"


def text_form(head: bytes) -> TextForm | None:
    if head[:1] == b"\x08":  # a binary model's first field
        return None
    start = re.sub(r"^\s*#.*$", "", decode_text(head), flags=re.MULTILINE).lstrip()
    if start.startswith("{"):
        # With sorted keys the graph comes first, and may fill all that we see.
        marks = rf'"({_MODEL_FIELDS})"\s*:|"graph"\s*:\s*\{{.*"(op_?type|data_?type|tensor_?type)"'
        return "JSON" if re.search(marks, start, re.IGNORECASE | re.DOTALL) else None
    if re.match(rf"<\s*({_MODEL_FIELDS}|domain|doc_string|metadata_props)\s*:", start):
        return "text syntax"
    if re.match(r'[\w"./:-]+\s*\([^()]*\)\s*=>\s*\(', start):
        return "text syntax"
    if re.match(rf"({_MODEL_FIELDS}|graph|doc_string|domain|metadata_props)\s*[:{{]", start):
        return "protobuf text"
    return None


def parse_text(source: Source, form: TextForm) -> Proto:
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
        raw = error.args[0] if error.args and isinstance(error.args[0], bytes) else str(error)
        detail = " ".join(text(raw).split())
        raise OpscopeError(f"{source.name} is not valid ONNX {form}: {detail[:300]}") from None


def _parse_onnx_syntax(content: str) -> Proto:
    import onnx.parser

    # That parser recurses in C++, where running out of stack ends the process.
    depth = 0
    for token in re.findall(r'"(?:[^"\\]|\\.)*"|#.*|[(){}]', content):
        depth += (token in "({") - (token in ")}")
        if depth > 100:
            raise ValueError("it is nested too deeply")
    return onnx.parser.parse_model(content)
