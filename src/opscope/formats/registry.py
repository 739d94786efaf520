"""The table of formats, and finding the one that reads a given file or object."""

from __future__ import annotations

import os
import re
from importlib import import_module
from typing import Protocol, cast

from opscope.base.errors import OpscopeError, reason
from opscope.base.gc_pause import collector_paused
from opscope.base.source import Source
from opscope.formats import unsupported
from opscope.formats.options import ReadOptions
from opscope.graph.model import Model

FORMATS = {
    "onnx": "opscope.formats.onnx",
    "tensorflow": "opscope.formats.tensorflow",
    "keras": "opscope.formats.keras",
    "tensorrt": "opscope.formats.tensorrt",
    "tvm": "opscope.formats.tvm",
    "trt-network-script": "opscope.formats.tensorrt.script",
}
"""Model type to module, in the order in which they are asked."""

HEAD_BYTES = 8192
_ONLY_FOR = {
    "external_data_dir": "onnx",
    "signature": "tensorflow",
    "tags": "tensorflow",
    "params": "tvm",
    "layer_info": "tensorrt",
    "layer_times": "tensorrt",
}


class Format(Protocol):
    def sniff(self, source: Source, head: bytes) -> bool:
        """Whether the content is of this format, whole or damaged."""

    def read(self, source: Source, head: bytes, options: ReadOptions) -> Model: ...

    def adopt(self, live: object, options: ReadOptions) -> Model | None:
        """Reads a framework's object in memory; None if it is not this format's."""


def read_model(given: object, model_type: str | None, options: ReadOptions) -> Model:
    model = _read(given, model_type, options)
    model.warnings += [
        f"--{name.replace('_', '-')} is ignored, as it is only for {owner} models"
        for name, owner in _ONLY_FOR.items()
        if getattr(options, name) and not model.format.startswith(owner)
    ]
    return model


def _read(given: object, model_type: str | None, options: ReadOptions) -> Model:
    if model_type is not None and model_type not in FORMATS:
        raise OpscopeError(f"unknown model type '{model_type}'. Known types: {', '.join(FORMATS)}")
    names = [model_type] if model_type else FORMATS
    formats = (cast(Format, import_module(FORMATS[name])) for name in names)
    with collector_paused():
        source = source_of(given)
        if source is None:
            for candidate in formats:
                if (model := candidate.adopt(given, options)) is not None:
                    return model
            hint = ". Call its to_onnx() first" * hasattr(given, "to_onnx")
            raise OpscopeError(f"expected a path or a model in memory, not {type(given).__name__}{hint}")
        head = source.read(0, HEAD_BYTES)
        if (description := unsupported.identify(source, head)) is None:
            for candidate in formats:
                if model_type or candidate.sniff(source, head):
                    return candidate.read(source, head, options)
        if source.path and (owner := re.fullmatch(r"(.+\.onnx)[._]data(_\d+)?", source.name)):
            description = f"external data, which holds only weights. The model is {owner[1]}"
        raise OpscopeError(f"{source.name} is {description or unsupported.describe_unknown(head)}")


def source_of(given: object) -> Source | None:
    if isinstance(given, bytes | bytearray | memoryview):
        return Source.of_bytes(bytes(given), "the given data")
    if not isinstance(given, str | os.PathLike):
        return None
    path = os.fsdecode(given)
    if not os.path.isfile(path) or re.search(r"\.(index|data-\d+-of-\d+)$", path):
        from opscope.formats.tensorflow.locating import main_file

        path = main_file(path)
    if os.path.isdir(path):
        raise OpscopeError(f"{path} is a folder. Name a model file{_models_in(path)}")
    if os.path.islink(path) and not os.path.exists(path):
        raise OpscopeError(f"{path} is a link to {os.readlink(path)}, which does not exist")
    return Source.of_file(path)


def _models_in(folder: str) -> str:
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(".onnx"))
    except OSError as error:
        raise OpscopeError(f"cannot open {folder}: {reason(error)}") from None
    return f", such as {', '.join(os.path.join(folder, name) for name in names[:3])}" if names else ""
