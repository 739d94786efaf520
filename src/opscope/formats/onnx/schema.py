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
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"onnx.{name}"))


ModelProto = message_class("ModelProto")
TensorProto = message_class("TensorProto")


def text(field: str | bytes) -> str:
    """protobuf hands over bytes where a string is not valid UTF-8."""
    return field if isinstance(field, str) else field.decode("utf-8", "backslashreplace")


def is_function(graph: Proto) -> bool:
    """A FunctionProto stands in for a GraphProto, but has no weights, and only names for its ends."""
    return bool(graph.DESCRIPTOR.name == "FunctionProto")


def plain_domain(domain: str | bytes) -> str:
    """The standard operators' domain has two spellings, and most tools know only the empty one."""
    return "" if domain == "ai.onnx" else text(domain)
