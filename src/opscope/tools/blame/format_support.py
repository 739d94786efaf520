"""The parts of blame that need to know the models' format. `onnx/support.py` has them for ONNX."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from opscope.tools.blame.comparison import ComparedGraph, Comparison, Trace
from opscope.tools.blame.result import Fix
from opscope.tools.blame.search.culprits import CulpritSearch
from opscope.tools.blame.search.faulty_segment import FaultySegment, NodeReason, SegmentRun
from opscope.tools.blame.search.ranking import RankLimits, Suspect
from opscope.tools.blame.verdict import Verdict


class FixOptions(NamedTuple):
    """Where a repaired candidate is written, and how much of it may come from the reference."""

    path: str
    max_restored: int
    input_files: Sequence[str]
    """The files that must not be overwritten."""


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
        self, search: CulpritSearch, verdict: Verdict, ranked: Sequence[Suspect], options: FixOptions
    ) -> Fix | None:
        """Save the candidate with the fewest of the ranked segments taken from the reference."""
        return None

    def save_repro(self, segment: FaultySegment, folder: str) -> str | None:
        """Save a segment as two small models with their inputs. Returns the command that compares them."""
        return None
