"""`opscope.summarize`: checks its arguments, and hands them to `summarize_model`."""

from __future__ import annotations

import os
from collections.abc import Iterable

from opscope.analysis.shapes.input_shapes import InputShapes
from opscope.base.gc_pause import gc_paused
from opscope.graph.model_like import ModelLike
from opscope.tools.arguments import Path, as_names, as_shapes, check_arguments
from opscope.tools.inspect.method import SummaryOptions, summarize_model
from opscope.tools.inspect.result import Summary
from opscope.tools.loading import as_model


@check_arguments
def summarize(
    model: ModelLike,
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

    Example:
        >>> summary = opscope.summarize("examples/tiny_transformer.onnx", input_shapes={"*": (1, 16)})
        >>> summary.parameters, summary.macs.value
        (44579, 589920)
    """
    loaded = as_model(model)
    saved = {}
    warnings: list[str] = []
    if combine_tensor_info is not None:
        from opscope.runtime.saved_tensors import saved_tensors

        saved = saved_tensors(loaded, os.fspath(combine_tensor_info), warnings.append)
    options = SummaryOptions(
        show=as_names(show),
        names=as_names(names),
        ops=as_names(ops),
        max_values=max_values,
        depth=depth,
        shape_inference=shape_inference,
        input_shapes=as_shapes(input_shapes, loaded),
        list_unbounded_dds=list_unbounded_dds,
        saved_tensors=saved,
    )
    with gc_paused():
        summary = summarize_model(loaded, options)
    if input_shapes and not loaded.dialect.infers_shapes:
        warnings.append(f"a {loaded.format} model's inner shapes are those that it states. None are inferred")
    summary.warnings += warnings
    return summary
