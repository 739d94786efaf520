"""`opscope.diff`."""

from __future__ import annotations

from opscope.analysis.diffing.compare import compare_models
from opscope.analysis.diffing.findings import Diff
from opscope.api.arguments import checked
from opscope.api.inspection import load
from opscope.graph.bulk import collector_paused
from opscope.graph.progress import Progress, silently


@checked
def diff(a: object, b: object, *, ignore_weights: bool = False, progress: Progress | None = None) -> Diff:
    """Tell what differs between two models of one format. Names and order of nodes do not count.

    Args:
        a: The old model: whatever `load` takes, or its result.
        b: The new one.
        ignore_weights: Compare the weights' types and shapes, and not their values.
        progress: Called with what is being done, the parts finished, and the parts in all.

    Raises:
        OpscopeError: A model or its weights cannot be read, or the formats differ.
    """
    with collector_paused():
        return compare_models(load(a), load(b), not ignore_weights, progress or silently)
