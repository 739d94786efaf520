"""`blame --fix`: a repair for just the given samples, with a limit on the number of changes."""

from __future__ import annotations

from collections.abc import Sequence

from opscope.runtime.onnx.side import as_onnx
from opscope.runtime.side import Side
from opscope.tools.blame.options import BlameOptions
from opscope.tools.blame.result import Blame, Fix
from opscope.tools.repair.changes import describe_changes
from opscope.tools.repair.job import Request
from opscope.tools.repair.method import repaired
from opscope.tools.repair.reporting import size_on_disk


def add_fix(
    result: Blame,
    sides: Sequence[Side],
    options: BlameOptions,
    path: str,
    max_changes: int,
    input_files: Sequence[str],
) -> None:
    """Save the repaired candidate of a mismatch, and describe it in the result."""
    if result.match or not (result.alignment and result.culprits):
        result.warnings.append(f"{path} was not written, as there is no segment to restore")
        return
    reference, candidate = map(as_onnx, sides)
    request = Request(
        reference,
        candidate,
        candidate.optimized.options,
        options,
        path,
        input_files,
        max_changes=max_changes,
        is_for_other_samples=False,
    )
    with repaired(request, lambda _: None) as outcome:
        changes, tally = describe_changes(outcome), outcome.verdict.tally
        result.fix = Fix(
            path=path,
            restored=[change.nodes for change in changes],
            match=tally.match,
            budget_spent=not tally.match and outcome.limited_by == "max_changes",
            error=tally.error,
            file_size=outcome.file_size,
            error_before=result.error,
            file_size_before=size_on_disk(candidate.model),
            _descriptions=[(change._place, change.description) for change in changes],
        )
