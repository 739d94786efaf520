"""The parts of blame that need to know the models' format. `onnx/support.py` has them for ONNX."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from opscope.runtime.side import Side
from opscope.tools.blame.comparison import ComparedGraph, Comparison, Trace
from opscope.tools.blame.options import BlameOptions, FixOptions
from opscope.tools.blame.result import Fix
from opscope.tools.blame.search.culprits import CulpritSearch
from opscope.tools.blame.search.faulty_segment import FaultySegment, NodeReason, SegmentRun
from opscope.tools.blame.search.ranking import RankLimits, Suspect
from opscope.tools.blame.verdict.judging import Verdict

Judge = Callable[[Side], Verdict]
"""Gives the verdict on another candidate, with the same reference, samples and options."""


class FormatSupport:
    """What blame asks of the models' format. With these defaults it gives only the verdict and culprits."""

    def explain(self, run: SegmentRun) -> list[NodeReason]:
        """Say why a segment differs, the most telling reason first."""
        return []

    def find_bad_fusions(
        self, comparison: Comparison, compared: ComparedGraph, trace: Trace, sample: int, limits: RankLimits
    ) -> list[FaultySegment]:
        """Find the nodes of one graph that deviate from their own `trace` when the runtime optimizes them."""
        return []

    def fix(
        self,
        search: CulpritSearch,
        verdict: Verdict,
        ranked: Sequence[Suspect],
        options: FixOptions,
        judge: Judge,
    ) -> Fix | None:
        """Save the candidate with the fewest of the ranked segments taken from the reference."""
        return None

    def save_repro(self, segment: FaultySegment, options: BlameOptions) -> str | None:
        """Save a segment as two small models with their inputs. Returns the command that compares them."""
        return None

    def save_failure(self, comparison: Comparison, options: BlameOptions) -> str | None:
        """Like `save_repro`, for a candidate that fails on the comparison's one sample."""
        return None
