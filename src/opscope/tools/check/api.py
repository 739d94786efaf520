"""`opscope.check`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Literal

from opscope.analysis.shapes.input_shapes import InputShapes, apply_input_shapes
from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress, no_progress
from opscope.graph.model_like import ModelLike
from opscope.runtime.inputs.generate import ranges_by_input
from opscope.runtime.tensorrt.parsing import ParserOptions
from opscope.tools.arguments import Paths, as_names, as_paths, check_arguments
from opscope.tools.check.method import CheckOptions, check_model
from opscope.tools.check.result import Check
from opscope.tools.inputs import Ranges, Samples, input_source
from opscope.tools.loading import as_model


@check_arguments
def check(
    model: ModelLike,
    *,
    target: Literal["tensorrt"] | None = None,
    plugins: Paths = (),
    onnx_flags: str | Iterable[str] = (),
    strongly_typed: bool = False,
    build: bool = False,
    strict: bool = False,
    run: bool = True,
    inputs: Samples = (),
    load_inputs: Paths = (),
    input_shapes: InputShapes | str | None = None,
    val_range: Ranges | None = None,
    seed: int = 0,
    custom_ops: Paths = (),
    progress: Progress | None = None,
) -> Check:
    """List all that is wrong with an ONNX model.

    Args:
        model: Whatever `load` takes, or its result.
        target: `"tensorrt"` adds every node that its parser rejects, and unbounded sizes.
        plugins: TensorRT plugin libraries to load.
        onnx_flags: Flags for TensorRT's parser, by name.
        strongly_typed: Parse as for `build_engine` with this option.
        build: Also build an engine, for the range of shapes between two samples.
        strict: Let warnings make `ok` false too.
        run: Load the model in ONNX Runtime and run it, in a child process.
        inputs: With `load_inputs`, `input_shapes`, `val_range`, `seed` and `custom_ops`, as for `run`.
            The first two samples are used.
        progress: Called with what is being done, the parts finished, and the parts in all.

    Raises:
        OpscopeError: The model cannot be read at all, or TensorRT is missing.

    Example:
        >>> result = opscope.check("examples/tiny_transformer.onnx")
        >>> result.ok, result.findings
        (True, [])
    """
    if target not in (None, "tensorrt"):
        raise OpscopeError(f"unknown target '{target}'. Choose from: tensorrt")
    parser_options = None
    if target is not None:
        parser_options = ParserOptions(as_paths(plugins), as_names(onnx_flags), strongly_typed)
    elif as_paths(plugins) or as_names(onnx_flags):
        raise OpscopeError("`plugins=` and `onnx_flags=` go with `target='tensorrt'`")
    elif strongly_typed or build:
        raise OpscopeError("`strongly_typed=True` and `build=True` go with `target='tensorrt'`")
    loaded = as_model(model)
    source = input_source(loaded, inputs, load_inputs, input_shapes, val_range, seed)
    if source.samples is not None:  # both the trial and the build read them
        source = replace(source, samples=list(islice(source.samples, 2)))
    apply_input_shapes(loaded.graph.inputs, source.generation.shapes)  # for its check
    ranges_by_input(loaded, source.generation.ranges)  # likewise
    options = CheckOptions(run, source, as_paths(custom_ops), parser_options, build, strict)
    return check_model(loaded, options, progress or no_progress)
