"""The type of a model argument: all that `opscope.load` takes."""

from __future__ import annotations

import os
from typing import Any, Protocol

from opscope.graph import model as internal
from opscope.graph.public import Model


# Protocols stand for the frameworks' classes, which may not be installed and are slow to import.
class ProtobufModel(Protocol):
    """An `onnx.ModelProto`, or TensorFlow's `GraphDef`, `MetaGraphDef` or `SavedModel`."""

    def SerializeToString(self) -> bytes: ...


class TensorRTNetwork(Protocol):
    """An `INetworkDefinition`."""

    def get_layer(self, index: int, /) -> Any: ...


class TensorRTEngine(Protocol):
    """An `ICudaEngine`."""

    def create_execution_context(self) -> Any: ...


class InferenceSession(Protocol):
    """ONNX Runtime's. Only `Session` takes it."""

    def get_overridable_initializers(self) -> Any: ...


class TvmModule(Protocol):
    """An `IRModule`."""

    def get_global_vars(self) -> Any: ...


ModelLike = (
    str
    | os.PathLike[str]
    | bytes
    | bytearray
    | memoryview
    | Model
    | internal.Model
    | ProtobufModel
    | TensorRTNetwork
    | TensorRTEngine
    | TvmModule
    | tuple[Any, ...]
)
"""A tuple is a TVM module with its parameters, or a TensorRT network with its builder and parser."""
