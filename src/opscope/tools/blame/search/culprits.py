"""The search for culprits.

1. Trace the reference, and align the candidate's tensors with its own, from the graphs alone.
2. Divide the candidate into `segments` between aligned tensors. Feed each the reference's values, so that
   it inherits no error (`local_errors`), and correct the alignment by the outcome (`realigning`).
3. Rank the segments that differ by their effect on the reference's outputs (`effects`, `ranking`).
4. Examine the worst. Where one is a branch, a loop or a call, search its body in the same way.

If the candidate is the reference with a few nodes changed in place, only those nodes' segments need to run.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from opscope.analysis.align.alignment import align, align_twins
from opscope.analysis.align.twins import Twins
from opscope.analysis.cuts import Cut
from opscope.base.errors import OpscopeError
from opscope.graph.model import Graph, Node, Value
from opscope.runtime.data import Data
from opscope.runtime.metrics import relative_error
from opscope.tools.blame.comparison import Comparison
from opscope.tools.blame.search.bodies import compare_bodies
from opscope.tools.blame.search.candidate_run import CandidateRun
from opscope.tools.blame.search.effects import EffectMeter
from opscope.tools.blame.search.faulty_segment import FaultySegment, NodeReason, SegmentRun, SideCut
from opscope.tools.blame.search.local_errors import LocalErrors
from opscope.tools.blame.search.ranking import RankLimits, Suspect, rank_by_effect
from opscope.tools.blame.search.realigning import realign
from opscope.tools.blame.search.segments import Segments

_MAX_NESTING = 8


class CulpritSearch:
    """The search in one pair of graphs.

    Making it does step 1, which runs both models. Then call `measure_segments`, `rank` and `examine_all`.
    """

    def __init__(
        self,
        comparison: Comparison,
        explain: Callable[[SegmentRun], list[NodeReason]],
        wrong_output_shape: bool = False,
        nesting: int = 0,
        twins: Twins | None = None,
    ) -> None:
        self.twins = twins
        self.comparison = comparison
        self._explain = explain
        self._nesting = nesting
        reference, candidate = comparison.reference, comparison.candidate

        self.reference_trace = comparison.trace(reference, "Observing the reference")
        self.reference_outputs = reference.outputs_in(self.reference_trace)
        """With `candidate_outputs`, the outputs when every tensor is observed, and so nothing is fused."""
        comparison.progress("Aligning", 0, 1)
        if twins:
            alignment = align_twins(reference.graph, candidate.graph, twins)
        else:
            alignment = align(
                reference.graph, candidate.graph, comparison.input_pairs, comparison.output_pairs
            )
        run = CandidateRun(comparison, alignment, self.reference_trace, wrong_output_shape, twins is not None)
        self.candidate_outputs = run.outputs

        self.segments = Segments(comparison, alignment, self.reference_trace, run)
        self._local_errors = LocalErrors(self.segments)
        self.suspects: list[Suspect] = []
        self._effects: EffectMeter | None = None

    def measure_segments(self) -> None:
        """Run every segment, and make a suspect of each that differs."""
        local_errors, pairs = self._local_errors, self.segments.pairs
        if self.twins:
            changed = (value for node in self.twins.changed for value in node.writes())
            local_errors.measure(self.segments.results_reached(changed))
        else:
            local_errors.measure(pairs)
            realign(local_errors)
        results_by_node: dict[Node, list[Value]] = {}
        for value in pairs:
            measurement = local_errors.measurements.get(value)
            if value.producer and measurement and measurement.differs:
                results_by_node.setdefault(value.producer, []).append(value)
        for node, results in results_by_node.items():
            results.sort(key=lambda value: -local_errors.of(value))
            self.suspects.append(Suspect(results, local_errors.of(results[0]), node.position))
        targets = {value: pairs[value] for suspect in self.suspects for value in suspect.results}
        self._effects = EffectMeter(
            self.comparison, self.comparison.reference, self.reference_trace, local_errors.deviations, targets
        )

    def effect_of(self, suspects: Sequence[Suspect]) -> float:
        """The error at the outputs that these suspects cause together."""
        assert self._effects is not None, "call measure_segments first"
        return self._effects.effect_of([value for suspect in suspects for value in suspect.results])

    def rank(self, limits: RankLimits) -> list[Suspect]:
        """Return the suspects with the largest effect, worst first."""
        ranked = rank_by_effect(self.suspects, self.effect_of, limits, self.comparison.progress)
        excused = self._fed_by_overflow(ranked)
        self.suspects = [suspect for suspect in self.suspects if suspect not in excused]
        return [suspect for suspect in ranked if suspect not in excused]

    def release_memory(self) -> None:
        """Free what has been compiled to test effects."""
        if self._effects is not None:
            self._effects.release_memory()

    def examine_all(self, suspects: Sequence[Suspect], limits: RankLimits) -> list[FaultySegment]:
        """Examine ranked suspects. One that is a branch, loop or call gives way to the faults inside it."""
        self.release_memory()
        boundaries = self.segments.reference_boundaries()
        faulty = []
        for done, suspect in enumerate(suspects):
            self.comparison.progress("Looking for reasons", done, len(suspects))
            segment = self.examine(suspect, boundaries)
            faulty += self._search_body(segment, limits) or [segment]
        return sorted(faulty, key=lambda segment: -segment.effect)[: limits.top]

    def examine(self, suspect: Suspect, boundaries: set[Value]) -> FaultySegment:
        """Find a suspect's nodes in both graphs, and its reasons. See `Segments.reference_boundaries`."""
        segments = self.segments
        cut = segments.cut(suspect.results)
        run = self._run_on_worst_sample(suspect, cut, segments.reference_cut(suspect.results, boundaries))
        reasons = self._explain(run)
        nodes = segments.main_nodes(cut)
        if reasons and (explained := reasons[0].node):
            nodes = [explained, *(node for node in nodes if node is not explained)]
        boundary_pairs = {}
        for value in (*cut.inputs, *cut.outputs):
            counterpart = segments.counterpart(value)
            if counterpart is not None and value not in segments.candidate_run.quantization:
                boundary_pairs[value] = counterpart
        return FaultySegment(
            nodes=nodes,
            reference_nodes=_reference_nodes(run),
            local_error=suspect.local_error,
            effect=suspect.effect or 0,
            reasons=[reason for _, reason in reasons],
            reference=run.reference,
            candidate=run.candidate,
            boundary_pairs=boundary_pairs,
        )

    def _run_on_worst_sample(self, suspect: Suspect, cut: Cut, reference_cut: Cut) -> SegmentRun:
        segments, result = self.segments, suspect.results[0]
        reference, candidate = self.comparison.reference.side, self.comparison.candidate.side

        def run_on(sample: int) -> SegmentRun:
            available, traced = segments.inputs(sample), self.reference_trace[sample]
            inputs: dict[Value, Data] = {value: available[value] for value in cut.inputs}
            return SegmentRun(
                segments,
                result,
                suspect.local_error,
                sample,
                reference=SideCut(
                    reference, reference_cut, {value: traced[value] for value in reference_cut.inputs}
                ),
                candidate=SideCut(candidate, cut, inputs),
                expected=traced[segments.pairs[result]],
                actual=segments.candidate_run.dequantize(
                    result, candidate.evaluate([result], inputs)[result]
                ),
            )

        runs = map(run_on, range(len(self.reference_trace)))
        return max(runs, key=lambda run: relative_error(run.expected, run.actual, ignore_huge_negatives=True))

    def _fed_by_overflow(self, ranked: Sequence[Suspect]) -> set[Suspect]:
        """The suspects that are fed a ranked one's overflowing result, and so only show its fault again."""
        all_overflowing = self.segments.candidate_run.overflowing
        overflowing = all_overflowing.intersection(value for suspect in ranked for value in suspect.results)
        excused: set[Suspect] = set()
        if not overflowing:
            return excused
        for suspect in sorted(self.suspects, key=lambda suspect: suspect.position):
            if not overflowing.isdisjoint(self.segments.cut(suspect.results).inputs):
                excused.add(suspect)
                overflowing |= all_overflowing.intersection(suspect.results)
        return excused

    def _search_body(self, outer: FaultySegment, limits: RankLimits) -> list[FaultySegment]:
        """The faulty segments inside a segment that is a branch, a loop or a call on both sides."""
        if self._nesting >= _MAX_NESTING:
            return []
        try:
            comparison = compare_bodies(outer, self.segments)
            if comparison is None:
                return []
            search = CulpritSearch(comparison, self._explain, nesting=self._nesting + 1)
            search.measure_segments()
            # Effects are measured at the body's outputs, and scaled to share out that of the whole node.
            total = search.effect_of(search.suspects)
            scale = outer.effect / total if 0 < total < math.inf else 1
            ranked = search.rank(RankLimits(limits.top, limits.min_effect / (scale or 1)))
            faulty = search.examine_all(ranked, limits)
        except OpscopeError:
            return []
        return [
            replace(inner, nodes=[*inner.nodes, outer.nodes[0]], effect=inner.effect * scale)
            for inner in faulty
        ]


def _reference_nodes(run: SegmentRun) -> list[Node]:
    """The reference's nodes for a segment. If it only has extra nodes, the reference's next to that place."""
    side, cut = run.reference.side, run.reference.cut
    return list(filter(side.varies, cut.nodes)) or cut.nodes or nodes_next_to(cut.outputs, side.model.graph)


def nodes_next_to(values: Sequence[Value], graph: Graph) -> list[Node]:
    """The node that makes the first of these values, or else one that reads it, or else the graph's last."""
    for value in values:
        if value.producer or value.consumers:
            return [value.producer or value.consumers[0]]
    return graph.nodes[-1:]
