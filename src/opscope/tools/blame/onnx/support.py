"""All that blame can do only for ONNX models, behind the interface that its method calls."""

from __future__ import annotations

from collections.abc import Sequence

from opscope.tools.blame.comparison import ComparedGraph, Comparison, Trace
from opscope.tools.blame.format_support import FixOptions, FormatSupport
from opscope.tools.blame.onnx import fusions, repair, repro
from opscope.tools.blame.onnx.reasons.explain import explain
from opscope.tools.blame.onnx.sides import RunChoices
from opscope.tools.blame.result import Fix
from opscope.tools.blame.search.culprits import CulpritSearch
from opscope.tools.blame.search.faulty_segment import FaultySegment, NodeReason, SegmentRun
from opscope.tools.blame.search.ranking import RankLimits, Suspect
from opscope.tools.blame.verdict import Verdict


class OnnxSupport(FormatSupport):
    """Reasons, fusions, repair and repro for a comparison of two `OnnxSide`s."""

    def __init__(self, choices: RunChoices) -> None:
        self._choices = choices

    def explain(self, run: SegmentRun) -> list[NodeReason]:
        return explain(run)

    def find_bad_fusions(
        self, comparison: Comparison, compared: ComparedGraph, trace: Trace, sample: int, limits: RankLimits
    ) -> list[FaultySegment]:
        return fusions.FusionSearch(comparison, compared, trace, sample).faulty_segments(limits)

    def fix(
        self, search: CulpritSearch, verdict: Verdict, ranked: Sequence[Suspect], options: FixOptions
    ) -> Fix:
        return repair.restore_segments(search, verdict, ranked, options)

    def save_repro(self, segment: FaultySegment, folder: str) -> str:
        repro.save_repro(segment, folder)
        return repro.repro_command(folder, self._choices)
