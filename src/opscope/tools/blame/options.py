"""What the user asks of a comparison."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress, no_progress
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.metrics import Tolerance
from opscope.tools.blame.measures.metrics import L2, Metric


@dataclass(frozen=True, slots=True)
class BlameOptions:
    """What to compare, how strictly, and what to do after the verdict."""

    inputs: InputSource = field(default_factory=InputSource)
    outputs: Sequence[str] = ()
    tolerance: Tolerance = field(default_factory=Tolerance)
    metric: Metric = L2
    mask: str | None = None
    verdict_only: bool = False
    is_brief: bool = False
    """For models that should agree exactly: smaller samples, and no runs that only serve the report."""
    max_culprits: int = 8
    memory_bytes: int = 10**9
    repro_folder: str | None = None
    progress: Progress = no_progress


def as_tolerance(metric: Metric, error: float | None, atol: float | None, rtol: float | None) -> Tolerance:
    """Check the arguments that say how large an error may be."""
    if atol is None and rtol is None:
        return Tolerance() if error is None else Tolerance(error)
    if metric is not L2:
        raise OpscopeError("`atol=` and `rtol=` compare each element, so they do not go with `metric=`")
    if error is not None:
        raise OpscopeError("give either a tolerance for the L2 error, or atol and rtol for each element")
    return Tolerance(atol=atol, rtol=rtol)
