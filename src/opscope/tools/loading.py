"""`opscope.load`, and its counterpart for the other functions."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from opscope.base.errors import OpscopeError
from opscope.base.scripts import split_script
from opscope.formats import trt_script
from opscope.formats.format import ReadOptions
from opscope.formats.registry import read_model, read_options
from opscope.formats.tensorrt import NETWORK_EDITS, PARSER_OPTIONS
from opscope.graph import model as internal
from opscope.graph.model_like import ModelLike
from opscope.graph.public import Model
from opscope.tools.arguments import Path, Paths, as_names, as_paths, check_arguments


@check_arguments
def load(
    model: ModelLike,
    *,
    model_type: str | None = None,
    external_data_dir: Path | None = None,
    ignore_external_data: bool = False,
    display_as: Literal["tensorrt", "trt"] | None = None,
    plugins: Paths = (),
    onnx_flags: str | Iterable[str] = (),
    layer_info: Path | None = None,
    layer_times: Path | None = None,
    signature: str | None = None,
    tags: str | Iterable[str] = (),
    params: Path | Mapping[str, object] | None = None,
    **other_options: object,
) -> Model:
    """Read a model's structure, and leave its weights where they are.

    Args:
        model: A path, a file's bytes, an `onnx.ModelProto`, a `GraphDef`, a TensorRT network or engine,
            or a TVM `IRModule`, alone or in a pair with its parameters. Objects are
            not copied, so do not change them while the result is in use. A `Model` is returned as it is.
        model_type: The format, such as `"onnx"`. By default it is told from the content.
        external_data_dir: The folder of the external data files, if not the model's own.
        ignore_external_data: Do not look for external data at all.
        display_as: `"tensorrt"` or `"trt"` gives the network that TensorRT parses an ONNX model into.
        plugins: TensorRT plugin libraries to load.
        onnx_flags: Flags for TensorRT's parser, by name.
        layer_info: For an engine, the file of trtexec's `--exportLayerInfo`, if it is not found beside it.
        layer_times: Likewise the file of `--exportProfile`.
        signature: The signature of a SavedModel to show, if not `serving_default`.
        tags: The tags of its graph, if not `serve`.
        params: A TVM module's parameters by name, or its `.params` file if that is not found beside it.
        other_options: Any other option that `opscope inspect` has for a format.

    Raises:
        OpscopeError: The model cannot be read. The message says why.

    Example:
        >>> model = opscope.load("examples/tiny_transformer.onnx")
        >>> model.format, len(model.graph.nodes)
        ('onnx', 161)
    """
    if display_as not in (None, "tensorrt", "trt"):
        raise OpscopeError(f"cannot display a model as '{display_as}'. Choose from: tensorrt")
    libraries, parser_flags = as_paths(plugins), as_names(onnx_flags)
    options = _given_options(
        external_data_dir=external_data_dir,
        ignore_external_data=ignore_external_data,
        plugins=libraries,
        layer_info=layer_info,
        layer_times=layer_times,
        signature=signature,
        tags=tags,
        params=params,
        **other_options,
    )
    if isinstance(model, Model) and display_as is None:
        return model
    if model_type == trt_script.MODEL_TYPE and isinstance(model, str | os.PathLike):
        model, function = split_script(os.fspath(model))
        if function is not None:
            options = {**options, "function": function}
    loaded = read_model(model, model_type, options)
    if display_as is not None:
        from opscope.runtime.tensorrt.parsing import ParserOptions, to_network_model

        parsing = ParserOptions(
            libraries, parser_flags, "strongly_typed" in options, "plugin_instancenorm" in options
        )
        return Model(to_network_model(loaded, parsing, options))
    if (libraries or parser_flags) and not loaded.format.startswith("tensorrt"):
        loaded.warnings.append("`plugins=` and `onnx_flags=` are ignored without `display_as='tensorrt'`")
    unused = [] if loaded.format == "tensorrt-network" else NETWORK_EDITS
    for option in (*PARSER_OPTIONS, *unused):
        if option.name in options:
            loaded.warnings.append(
                f"`{option.name}=` is ignored, as it is for ONNX with `display_as='tensorrt'`"
            )
    return Model(loaded)


def as_model(model: ModelLike) -> internal.Model:
    """The internal model for a public function's argument. It is read only if it has not been yet."""
    return read_model(model)


def _given_options(**arguments: Any) -> ReadOptions:
    """Keep the formats' options that were given, with paths as strings and lists as lists."""
    declared = read_options()
    options = {}
    for name, value in arguments.items():
        if name not in declared:
            raise TypeError(f"load() got an unexpected keyword argument '{name}'")
        if declared[name].many:
            value = as_names(value) or None
        elif isinstance(value, os.PathLike):
            value = os.fspath(value)
        if value is not None and value is not False:
            options[name] = value
    return options
