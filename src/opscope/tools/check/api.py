"""`opscope.check`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress, no_progress
from opscope.graph.model_like import ModelLike
from opscope.runtime.tensorrt.parsing import ParserOptions
from opscope.tools.arguments import Paths, as_names, as_paths, check_arguments
from opscope.tools.check.method import check_model
from opscope.tools.check.result import Check
from opscope.tools.loading import as_model


@check_arguments
def check(
    model: ModelLike,
    *,
    target: Literal["tensorrt"] | None = None,
    plugins: Paths = (),
    onnx_flags: str | Iterable[str] = (),
    strongly_typed: bool = False,
    progress: Progress | None = None,
) -> Check:
    """List all that is wrong with an ONNX model.

    Args:
        model: Whatever `load` takes, or its result.
        target: `"tensorrt"` adds every node that its parser rejects, and unbounded sizes.
        plugins: TensorRT plugin libraries to load.
        onnx_flags: Flags for TensorRT's parser, by name.
        strongly_typed: Parse as for `build_engine` with this option.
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
    elif strongly_typed:
        raise OpscopeError("`strongly_typed=True` goes with `target='tensorrt'`")
    return check_model(as_model(model), parser_options, progress or no_progress)
