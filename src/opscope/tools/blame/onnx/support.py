"""All that blame can do only for ONNX models, behind the interface that its method calls."""

from __future__ import annotations

from opscope.tools.blame.comparison import ComparedGraph, Comparison, Trace
from opscope.tools.blame.format_support import FormatSupport
from opscope.tools.blame.onnx import fusions, repro
from opscope.tools.blame.onnx.reasons.explain import explain
from opscope.tools.blame.onnx.sides import RunChoices
from opscope.tools.blame.options import BlameOptions
from opscope.tools.blame.search.faulty_segment import FaultySegment, NodeReason, SegmentRun
from opscope.tools.blame.search.ranking import RankLimits


class OnnxSupport(FormatSupport):
    """Reasons, fusions and repro for a comparison of two `OnnxSide`s."""

    def __init__(self, choices: RunChoices) -> None:
        self._choices = choices

    def explain(self, run: SegmentRun) -> list[NodeReason]:
        return explain(run)

    def find_bad_fusions(
        self, comparison: Comparison, compared: ComparedGraph, trace: Trace, sample: int, limits: RankLimits
    ) -> list[FaultySegment]:
        return fusions.FusionSearch(comparison, compared, trace, sample).faulty_segments(limits)

    def save_repro(self, segment: FaultySegment, options: BlameOptions) -> str:
        return repro.save_segment(segment, self._choices, options)

    def save_failure(self, comparison: Comparison, options: BlameOptions) -> str:
        return repro.save_failure(comparison, self._choices, options)
