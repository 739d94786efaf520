"""ONNX's message classes, without importing the onnx package, which takes most of a second.

They live in a private pool, so they never clash with the real package's. Code that reads messages
works on either kind.
"""

from __future__ import annotations

import os
from typing import Any

from google.protobuf import descriptor_pool, message_factory

Proto = Any
"""An ONNX message, of our pool or of the onnx package."""

_pool = descriptor_pool.DescriptorPool()
with open(os.path.join(os.path.dirname(__file__), "schema.binpb"), "rb") as _file:
    _pool.AddSerializedFile(_file.read())


def message_class(name: str) -> Any:
    """The class of one of ONNX's messages, such as `ModelProto`, from the private pool."""
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"onnx.{name}"))


ModelProto = message_class("ModelProto")
TensorProto = message_class("TensorProto")


def text(field: str | bytes) -> str:
    """A string field as `str`. protobuf hands over bytes where a string is not valid UTF-8."""
    if isinstance(field, str):
        return field
    return field.decode("utf-8", "backslashreplace")


def is_function(graph: Proto) -> bool:
    """Whether a graph's message is a FunctionProto.

    Unlike a GraphProto, that has no weights, and only names for its inputs and outputs.
    """
    return bool(graph.DESCRIPTOR.name == "FunctionProto")


def plain_domain(domain: str | bytes) -> str:
    """The domain, with `ai.onnx` spelled as the empty string. Most tools know only that spelling."""
    if domain == "ai.onnx":
        return ""
    return text(domain)
