"""`opscope.diff`."""

from __future__ import annotations

from opscope.base.gc_pause import gc_paused
from opscope.base.progress import Progress, no_progress
from opscope.graph.model_like import ModelLike
from opscope.tools.arguments import check_arguments
from opscope.tools.diff.method import compare_models
from opscope.tools.diff.result import Diff
from opscope.tools.loading import as_model


@check_arguments
def diff(
    a: ModelLike, b: ModelLike, *, ignore_weights: bool = False, progress: Progress | None = None
) -> Diff:
    """Tell what differs between two models of one format. Names and order of nodes do not count.

    Args:
        a: The old model: whatever `load` takes, or its result.
        b: The new one.
        ignore_weights: Compare the weights' types and shapes, and not their values.
        progress: Called with what is being done, the parts finished, and the parts in all.

    Raises:
        OpscopeError: A model or its weights cannot be read, or the formats differ.

    Example:
        >>> result = opscope.diff("examples/tiny_transformer.onnx", "examples/tiny_transformer_faulty.onnx")
        >>> result.equivalent, sorted(node.op for node in result.changed)
        (False, ['MatMul', 'Softmax'])
    """
    with gc_paused():
        old = as_model(a)
        new = as_model(b)
        return compare_models(old, new, compare_weights=not ignore_weights, progress=progress or no_progress)
