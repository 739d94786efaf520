"""`opscope.load` and `opscope.summarize`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Literal

from opscope.analysis.shapes.input_shapes import InputShapes
from opscope.base.errors import OpscopeError
from opscope.base.gc_pause import collector_paused
from opscope.formats.options import ReadOptions
from opscope.formats.registry import read_model
from opscope.graph.model import Model
from opscope.tools.arguments import Path, Paths, as_list, as_paths, as_shapes, checked
from opscope.tools.inspect.summary import Request, Summary, summarize_model


@checked
def load(
    model: object,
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

    Raises:
        OpscopeError: The model cannot be read. The message says why.
    """
    if display_as not in (None, "tensorrt", "trt"):
        raise OpscopeError(f"cannot display a model as '{display_as}'. Choose from: tensorrt")
    if not isinstance(model, Model):
        folder, info, times = (
            None if path is None else os.fspath(path) for path in (external_data_dir, layer_info, layer_times)
        )
        options = ReadOptions(
            folder, ignore_external_data, as_paths(plugins), info, times, signature, as_list(tags), params
        )
        model = read_model(model, model_type, options)
        if (options.plugins or as_list(onnx_flags)) and not (
            display_as or model.format.startswith("tensorrt")
        ):
            model.warnings.append("--plugins and --onnx-flags are ignored without --display-as tensorrt")
    if display_as is None:
        return model
    from opscope.runtime.tensorrt.parsing import ParserOptions, as_network

    return as_network(model, ParserOptions(as_paths(plugins), as_list(onnx_flags)))


@checked
def summarize(
    model: object,
    *,
    show: str | Iterable[str] = (),
    names: str | Iterable[str] = (),
    ops: str | Iterable[str] = (),
    max_values: int = 8,
    depth: int | None = None,
    shape_inference: bool = False,
    input_shapes: InputShapes | str | None = None,
    list_unbounded_dds: bool = False,
    combine_tensor_info: Path | None = None,
) -> Summary:
    """Tell what is in a model, as `opscope inspect` does.

    Args:
        model: Whatever `load` takes, or its result.
        show: Any of `"layers"`, `"attrs"` and `"weights"`, to list those one by one.
        names: List only the nodes and weights with these names or globs.
        ops: List only the nodes, and their weights, with these operators or globs.
        max_values: How many of each weight's first values to give.
        depth: How many levels of modules to give. By default all.
        shape_inference: Infer every tensor's shape, and count MACs and activation bytes.
        input_shapes: Shapes by input name or glob, or as on the command line. Implies `shape_inference`.
        list_unbounded_dds: Find the sizes that depend on runtime data.
        combine_tensor_info: A file of saved tensors, whose statistics are listed with the layers.

    Raises:
        OpscopeError: The model cannot be read, or an argument does not fit it.
    """
    loaded = load(model)
    saved = {}
    warnings: list[str] = []
    if combine_tensor_info is not None:
        from opscope.runtime.saved_tensors import saved_tensors

        saved = saved_tensors(loaded, os.fspath(combine_tensor_info), warnings.append)
    request = Request(
        show=as_list(show),
        names=as_list(names),
        ops=as_list(ops),
        max_values=max_values,
        depth=depth,
        shape_inference=shape_inference,
        input_shapes=as_shapes(input_shapes, loaded),
        list_unbounded_dds=list_unbounded_dds,
        saved=saved,
    )
    with collector_paused():
        summary = summarize_model(loaded, request)
    if input_shapes and not loaded.dialect.infers_shapes:
        warnings.append(f"a {loaded.format} model's inner shapes are those that it states. None are inferred")
    summary.warnings += warnings
    return summary
