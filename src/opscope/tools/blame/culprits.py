"""From a mismatch to the culprits in the result.

`search/culprits` finds the segments of the candidate that differ, ranked by their effect. If the mismatch
shrinks once every tensor is observed, the runtime's fusions are searched too. If the candidate fails,
`search/failure` names the node.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from opscope.analysis.align.twins import find_twins
from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.analysis.names import unique_labels
from opscope.graph.model import Node, Overlay
from opscope.render.result import Picture, PictureMaker
from opscope.runtime.activations import MemoryBudget
from opscope.runtime.metrics import relative_error, shapes_of
from opscope.tools.blame.comparison import ComparedGraph, Comparison
from opscope.tools.blame.format_support import FormatSupport
from opscope.tools.blame.measures.measure import Measure
from opscope.tools.blame.options import BlameOptions
from opscope.tools.blame.overlays import blame_overlays, inherited_errors
from opscope.tools.blame.result import AlignmentCounts, Blame, Culprit
from opscope.tools.blame.samples.pairing import Pairing, Sample
from opscope.tools.blame.search.culprits import CulpritSearch
from opscope.tools.blame.search.failure import find_failure_culprit
from opscope.tools.blame.search.faulty_segment import FaultySegment, NodeCulprit
from opscope.tools.blame.search.ranking import SHARE_DIVISOR, RankLimits, min_effect, worth_listing
from opscope.tools.blame.verdict import running
from opscope.tools.blame.verdict.judging import Verdict

_TWINS_AGREEMENT = 0.1
_FUSION_FACTOR = 2
"""Fusions are searched if the error is this many times smaller without them."""


def add_culprits(
    result: Blame,
    pairing: Pairing,
    verdict: Verdict,
    options: BlameOptions,
    support: FormatSupport,
) -> None:
    """Search for what causes the mismatch, and add all that is found to the result."""
    # A larger data set has more samples with a changed label, and is still to need no more memory.
    samples_in_memory = 1 if verdict.measure.metric.is_pooled else None
    with closing(MemoryBudget(options.memory_bytes, samples_in_memory)) as budget:

        def comparison_on(samples: Sequence[Sample]) -> Comparison:
            reference, candidate = pairing.reference, pairing.candidate
            return Comparison(
                ComparedGraph(
                    reference.side,
                    reference.graph,
                    [sample.reference for sample in samples],
                    reference.outputs,
                ),
                ComparedGraph(
                    candidate.side,
                    candidate.graph,
                    [sample.candidate for sample in samples],
                    candidate.outputs,
                ),
                verdict.input_pairs,
                verdict.measure.with_centred_logits(verdict.expected, verdict.actual),
                budget,
                options.progress,
            )

        if verdict.shown:
            comparison = comparison_on([run.sample for run in verdict.shown])
            _Search(result, comparison, verdict, options, support).run()
        failure = verdict.tally.failure
        if failure and failure.error.node:
            comparison = comparison_on([failure.sample])
            culprit = find_failure_culprit(comparison, failure.error.node)
            _add_failure(result, culprit, comparison, options.max_culprits)
            result.searched_samples.insert(0, failure.sample.number)
            if options.repro_folder:
                result.repro_command = support.save_failure(comparison, options)


def _search_as_twins(
    comparison: Comparison, verdict: Verdict, support: FormatSupport
) -> CulpritSearch | None:
    """The quick search, with its segments measured. None unless it accounts for the whole error."""
    reference, candidate = comparison.reference, comparison.candidate
    is_run_alike = reference.side.description == candidate.side.description
    if not is_run_alike or len(candidate.graph.nodes) < running.LARGE_GRAPH_NODES:
        return None
    twins = find_twins(reference.graph, candidate.graph, comparison.input_pairs, comparison.output_pairs)
    if twins is None or not twins.changed:
        return None
    search = CulpritSearch(comparison, support.explain, twins=twins)
    search.measure_segments()
    error = comparison.measure.effect(verdict.expected, verdict.actual)
    if math.isfinite(error) and math.isclose(
        search.effect_of(search.suspects), error, rel_tol=_TWINS_AGREEMENT
    ):
        return search
    for trace in search.reference_trace:
        trace.clear()
    return None


class _Search:
    """The search on the samples that show the error best, with the notes that it leads to."""

    def __init__(
        self,
        result: Blame,
        comparison: Comparison,
        verdict: Verdict,
        options: BlameOptions,
        support: FormatSupport,
    ) -> None:
        self._result = result
        self._comparison = comparison
        self._verdict = verdict
        self._options = options
        self._support = support
        self._measure = comparison.measure
        has_wrong_shape = shapes_of(verdict.expected) != shapes_of(verdict.actual)
        shortcut = None if has_wrong_shape else _search_as_twins(comparison, verdict, support)
        self._search = shortcut or CulpritSearch(comparison, support.explain, has_wrong_shape)
        self._error = self._measure.error(verdict.expected, verdict.actual)
        self._ratio = self._measure.tolerance_ratio(verdict.expected, verdict.actual)
        self._limits = RankLimits(
            options.max_culprits,
            min_effect(self._measure, verdict.expected, verdict.actual, verdict.tally.error),
        )

    def run(self) -> None:
        result, search, measure = self._result, self._search, self._measure
        unfused_ratio = self._ratio
        if not search.twins:
            unfused_ratio = measure.tolerance_ratio(search.reference_outputs, search.candidate_outputs)
        is_due_to_fusion = not search.twins and self._is_due_to_fusion(unfused_ratio)
        faulty: list[FaultySegment] = []
        if is_due_to_fusion:
            faulty += self._search_fusions(
                matches_unfused=unfused_ratio <= 1 and not self._verdict.fails_as_written
            )
        if unfused_ratio > 1 or not faulty:
            faulty += self._search_segments()
        faulty = sorted(faulty, key=lambda segment: -segment.effect)[: self._limits.top]

        modules = ModulePaths()
        result.culprits = [_to_culprit(segment, measure, modules) for segment in faulty]
        result.searched_samples = [run.sample.number for run in self._verdict.shown]
        if len(measure.counted) < len(measure.values):
            result.searched_outputs = [
                self._comparison.candidate.outputs[index].name for index in measure.counted
            ]
        if measure.centred:
            name = self._comparison.candidate.outputs[min(measure.centred)].name
            result.notes.append(
                f"Effects leave out the mean of each row of {name}, which a softmax ignores. "
                f"Without it the error is {self._error:.2g}."
            )
        if not faulty:
            result.notes.append("No segment has an effect by itself.")
        elif faulty[0].effect < self._error / SHARE_DIVISOR and not is_due_to_fusion:
            result.notes.append("No segment accounts for much of the error: it builds up over many.")
        if self._options.repro_folder and faulty and not self._verdict.tally.failure:
            result.repro_command = self._support.save_repro(faulty[0], self._options)
        focus = [segment.nodes[0] for segment in faulty[:1]]
        overlays = blame_overlays(search, faulty)
        model = self._comparison.candidate.side.model
        result._picture = PictureMaker(partial(Picture, model, overlays, focus))
        if search.twins:  # the candidate's own tensors are only computed if they are to be drawn
            make = partial(
                inherited_errors, self._comparison, search.segments.alignment, self._options.memory_bytes
            )
            result._picture = PictureMaker(lambda: Picture(model, [*overlays, make()], focus))

    def _is_due_to_fusion(self, unfused_ratio: float) -> bool:
        if _FUSION_FACTOR * unfused_ratio >= self._ratio:
            return False
        if not self._measure.metric.is_pooled:
            return True
        # The samples were chosen for their changed labels, and any other rounding changes fewer of those.
        search, verdict = self._search, self._verdict
        unfused = self._measure.smooth_error(search.reference_outputs, search.candidate_outputs)
        return _FUSION_FACTOR * unfused < self._measure.smooth_error(verdict.expected, verdict.actual)

    def _search_segments(self) -> list[FaultySegment]:
        """Return the segments with the largest effect. Notes the others in the result."""
        result, search, limits = self._result, self._search, self._limits
        if not search.twins:
            search.measure_segments()
        listed = worth_listing(search.rank(limits), limits)
        others = [suspect for suspect in search.suspects if suspect not in listed]
        result.other_segments = len(others)
        if others:
            result.other_effect = self._measure.as_error(search.effect_of(others))
        faulty = search.examine_all(listed, limits)
        result.alignment = _count_alignment(search)
        return faulty

    def _search_fusions(self, matches_unfused: bool) -> list[FaultySegment]:
        """Return the nodes that go wrong when fused, in the model that fusion changes more. Adds a note."""
        search, verdict, comparison = self._search, self._verdict, self._comparison
        candidate_change = self._measure.effect(search.candidate_outputs, verdict.actual)
        reference_change = self._measure.effect(search.reference_outputs, verdict.expected)
        if reference_change > candidate_change:
            role, compared, trace = "reference", comparison.reference, search.reference_trace
            unfused, fused = search.reference_outputs, verdict.expected
        else:
            role, compared = "candidate", comparison.candidate
            trace = comparison.trace(compared, "Observing the candidate")
            unfused, fused = search.candidate_outputs, verdict.actual
        changes = [max(map(relative_error, *pair)) for pair in zip(unfused, fused)]
        faulty = self._support.find_bad_fusions(
            comparison, compared, trace, changes.index(max(changes)), self._limits
        )

        unfused_error = self._measure.error(search.reference_outputs, search.candidate_outputs)
        note = f"With every tensor observed the error is {unfused_error:.2g} in place of {self._error:.2g}"
        if matches_unfused:
            note += f", so the runtime's optimizations of the {role} cause the mismatch."
        else:
            note += f". The runtime's optimizations of the {role} add to it, "
            note += "but it is a mismatch without them too."
        if faulty and role == "reference":
            note += " The nodes named for them are the reference's."
        self._result.notes.append(note)
        return faulty


def _add_failure(result: Blame, culprit: NodeCulprit, comparison: Comparison, top: int) -> None:
    """Put the failing node before any other culprits."""
    candidate, reference = comparison.candidate.side.model, comparison.reference.side.model
    main = culprit.nodes[0]
    described = Culprit(
        nodes=unique_labels(candidate, culprit.nodes),
        ops=[node.op for node in culprit.nodes],
        local_error=math.inf,
        effect=math.inf,
        reference_nodes=unique_labels(reference, culprit.reference_nodes),
        reasons=culprit.reasons,
        module=ModulePaths().of(main),
        source=_source_lines(main, culprit.reference_nodes),
    )
    result.culprits = [described, *result.culprits][:top]
    remarks = {main: "; ".join(reason.message for reason in culprit.reasons)}
    overlays = [_failure_overlay(main, remarks)]
    if result._picture and result._picture.make:
        overlays += result._picture.make().overlays
    result._picture = PictureMaker(partial(Picture, candidate, overlays, [main]))


def _failure_overlay(node: Node, remarks: dict[Node, str]) -> Overlay:
    mark, note = "✕ failure", "Where the run goes wrong."
    return Overlay(
        "Failure", {node: 1}, "max", note=note, remarks=remarks, marks={node: mark}, hues={mark: 0}
    )


def _to_culprit(segment: FaultySegment, measure: Measure, modules: ModulePaths) -> Culprit:
    """Describe a segment by names, for the result."""
    return Culprit(
        nodes=unique_labels(segment.candidate.side.model, segment.nodes),
        ops=[node.op for node in segment.nodes],
        local_error=segment.local_error,
        effect=measure.as_error(segment.effect),
        reference_nodes=unique_labels(segment.reference.side.model, segment.reference_nodes),
        reasons=segment.reasons,
        module=modules.of(segment.node_with_module),
        source=_source_lines(segment.nodes[0], segment.reference_nodes),
    )


def _source_lines(node: Node, reference_nodes: Sequence[Node]) -> list[str]:
    # Converters drop the source lines, so the reference may be the only one that has them.
    sources = (other.graph.dialect.source(other) for other in (node, *reversed(reference_nodes)))
    return list(next(filter(None, sources), ()))


def _count_alignment(search: CulpritSearch) -> AlignmentCounts:
    """How many of the candidate's tensors have a counterpart, and how it was found."""
    segments = search.segments
    graph = segments.alignment.candidate
    computed = {
        value for node in graph.steps for value in node.writes() if value in segments.candidate_run.dtypes
    }
    evidence = {graph.source(value): segments.alignment.tensors[value].evidence for value in segments.pairs}
    counts = Counter(evidence[value] for value in computed if value in evidence)
    sizes = [len(segments.main_nodes(segments.cut(suspect.results))) for suspect in search.suspects]
    return AlignmentCounts(
        tensors=len(computed),
        aligned=counts.total(),
        by_name=counts["name"],
        by_structure=counts["structure"],
        by_values=counts["values"],
        largest_segment=max(sizes, default=0),
    )
