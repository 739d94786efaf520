"""The parts of blame that need to know the models' format. `onnx/support.py` has them for ONNX."""

from __future__ import annotations

from opscope.tools.blame.comparison import ComparedGraph, Comparison, Trace
from opscope.tools.blame.options import BlameOptions
from opscope.tools.blame.search.faulty_segment import FaultySegment, NodeReason, SegmentRun
from opscope.tools.blame.search.ranking import RankLimits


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

    def save_repro(self, segment: FaultySegment, options: BlameOptions) -> str | None:
        """Save a segment as two small models with their inputs. Returns the command that compares them."""
        return None

    def save_failure(self, comparison: Comparison, options: BlameOptions) -> str | None:
        """Like `save_repro`, for a candidate that fails on the comparison's one sample."""
        return None
