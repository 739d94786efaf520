"""The table of formats, and finding the one that reads a given file or object."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from importlib import import_module
from typing import cast

from opscope.base.errors import OpscopeError, reason
from opscope.base.gc_pause import gc_paused
from opscope.base.source import Source
from opscope.formats import unsupported
from opscope.formats.format import Format, Reader, ReadOption, ReadOptions
from opscope.graph import public
from opscope.graph.model import Model

FORMATS = {
    "onnx": "opscope.formats.onnx",
    "tensorflow": "opscope.formats.tensorflow",
    "keras": "opscope.formats.keras",
    "tensorrt": "opscope.formats.tensorrt",
    "tvm": "opscope.formats.tvm",
    "tflite": "opscope.formats.tflite",
    "openvino": "opscope.formats.openvino",
    "pt2": "opscope.formats.pt2",
    "safetensors": "opscope.formats.safetensors",
    "gguf": "opscope.formats.gguf",
    "trt-network-script": "opscope.formats.trt_script",
}
"""Each model type's folder, in the order in which the readers are asked."""

HEAD_BYTES = 8192


def format_named(model_type: str) -> Format:
    """The description of one of `FORMATS`."""
    return cast(Format, import_module(FORMATS[model_type]).FORMAT)


def format_of(model_format: str) -> Format:
    """The description of the format whose reader sets this `Model.format`."""
    return next(found for found in map(format_named, FORMATS) if model_format in found.titles)


def read_options(model_types: Iterable[str] = FORMATS) -> dict[str, ReadOption]:
    """The options of these formats, by name."""
    return {option.name: option for name in model_types for option in format_named(name).options}


def own_model_type(name: str) -> str:
    """The key in `FORMATS` for a model type, as we or other tools call it."""
    for model_type in FORMATS:
        if name == model_type or name in format_named(model_type).aliases:
            return model_type
    if name in ("caffe", "uff"):
        raise OpscopeError(
            f"{name} models cannot be read. Convert it to ONNX, or use the model that it was made from"
        )
    raise OpscopeError(f"unknown model type '{name}'. Known types: {', '.join(FORMATS)}")


def read_model(given: object, model_type: str | None = None, options: ReadOptions | None = None) -> Model:
    """Read a path, bytes or a framework's object. A model that is already read is returned as it is."""
    if isinstance(given, public.Model):
        return public.unwrap(given)
    if isinstance(given, Model):
        return given
    if model_type is not None:
        model_type = own_model_type(model_type)
    options = options or {}
    with gc_paused():
        source = source_of(given)
        if source is None:
            model = _read_object(given, model_type, options)
        else:
            model = _read_source(source, model_type, options)
    if options:
        model.warnings += _unused_option_warnings(model, options)
    return model


def source_of(given: object) -> Source | None:
    """The bytes behind a path or a bytes object. None for any other object."""
    if isinstance(given, bytes | bytearray | memoryview):
        return Source.of_bytes(bytes(given), "the given data")
    if not isinstance(given, str | os.PathLike):
        return None
    path = _main_file(os.fsdecode(given))
    if os.path.isdir(path):
        raise OpscopeError(f"{path} is a folder. Name a model file{_suggest_models_in(path)}")
    if os.path.islink(path) and not os.path.exists(path):
        raise OpscopeError(f"{path} is a link to {os.readlink(path)}, which does not exist")
    return Source.of_file(path)


def _reader(model_type: str) -> Reader:
    return cast(Reader, import_module(f"{FORMATS[model_type]}.reader"))


def _main_file(path: str) -> str:
    """The file that a folder or prefix stands for in some format, or else the path itself."""
    for model_type in FORMATS:
        locate = format_named(model_type).locate
        if locate is not None and (found := locate(path)) is not None:
            return found
    return path


def _read_object(given: object, model_type: str | None, options: ReadOptions) -> Model:
    for name in [model_type] if model_type else FORMATS:
        model = _reader(name).read_object(given, options)
        if model is not None:
            return model
    message = f"expected a path or a model in memory, not {type(given).__name__}"
    if hasattr(given, "to_onnx"):
        message += ". Call its to_onnx() first"
    raise OpscopeError(message)


def _read_source(source: Source, model_type: str | None, options: ReadOptions) -> Model:
    head = source.read(0, HEAD_BYTES)
    description = unsupported.identify(source, head)
    for name in [model_type] if model_type else FORMATS:
        if description is None:
            is_match = model_type is not None or _reader(name).sniff(source, head)
        else:
            # Protobuf and text have no magic bytes, so their readers might claim a pickle or a web page.
            is_match = format_named(name).has_magic_bytes and _reader(name).sniff(source, head)
        if is_match:
            return _reader(name).read(source, head, options)
    if source.path and (owner := re.fullmatch(r"(.+\.onnx)[._]data(_\d+)?", source.name)):
        description = f"external data, which holds only weights. The model is {owner[1]}"
    raise OpscopeError(f"{source.name} is {description or unsupported.describe_unknown(head)}")


def _unused_option_warnings(model: Model, options: ReadOptions) -> list[str]:
    """A warning for each given option that only another format takes."""
    used = format_of(model.format).options
    warnings = []
    for name, option in read_options().items():
        if name in options and option not in used and option.warn_if_unused:
            owners = [model_type for model_type in FORMATS if option in format_named(model_type).options]
            warnings.append(f"`{name}=` is ignored, as it is only for {' and '.join(owners)} models")
    return warnings


def _suggest_models_in(folder: str) -> str:
    try:
        names = sorted(name for name in os.listdir(folder) if name.endswith(".onnx"))
    except OSError as error:
        raise OpscopeError(f"cannot open {folder}: {reason(error)}") from None
    if not names:
        return ""
    return f", such as {', '.join(os.path.join(folder, name) for name in names[:3])}"
