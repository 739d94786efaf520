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
