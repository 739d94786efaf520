"""The method of blame, from two sides to the result.

1. `pairing` gives both models the same inputs, and `verdict` compares their outputs.
2. On a mismatch, `search/culprits` finds the segments of the candidate that differ, ranked by their effect.
3. If the mismatch goes away once every tensor is observed, the runtime's fusions are searched instead.
4. On request the candidate is repaired, and the first culprit saved.

Only `FormatSupport` knows the models' format, and only a `Side` how they are run.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.analysis.names import unique_labels
from opscope.base.progress import Progress, no_progress
from opscope.graph.model import Model
from opscope.render.result import Picture, PictureMaker
from opscope.runtime.activations import MemoryBudget
from opscope.runtime.errors import FAILURES
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.metrics import Tolerance, shapes_of
from opscope.runtime.side import Side
from opscope.tools.blame.comparison import Comparison
from opscope.tools.blame.format_support import FixOptions, FormatSupport
from opscope.tools.blame.masks import find_mask
from opscope.tools.blame.overlays import blame_overlays
from opscope.tools.blame.pairing import pair_models
from opscope.tools.blame.result import AlignmentCounts, Blame, Culprit
from opscope.tools.blame.search.culprits import CulpritSearch
from opscope.tools.blame.search.faulty_segment import FaultySegment
from opscope.tools.blame.search.ranking import RankLimits, worth_listing
from opscope.tools.blame.verdict import Verdict, find_verdict, output_errors

_FUSION_FACTOR = 2
"""Fusions are searched if the error is this many times smaller without them."""
_SHARE_DIVISOR = 3
"""A segment counts as a real cause of an error if its effect is at least that error divided by this."""


@dataclass(frozen=True, slots=True)
class BlameOptions:
    """What to compare, how strictly, and what to do after the verdict."""

    inputs: InputSource = field(default_factory=InputSource)
    outputs: Sequence[str] = ()
    tolerance: Tolerance = field(default_factory=Tolerance)
    mask: str | None = None
    max_culprits: int = 8
    memory_bytes: int = 10**9
    fix: FixOptions | None = None
    repro_folder: str | None = None
    progress: Progress = no_progress


def find_blame(reference: Side, candidate: Side, options: BlameOptions, support: FormatSupport) -> Blame:
    """Compare two sides. If a runtime fails, both get one more try with more lenient settings."""
    try:
        return _compare(reference, candidate, options, support)
    except FAILURES:
        reference.prepare_retry()
        candidate.prepare_retry()
    return _compare(reference, candidate, options, support)


def _compare(reference: Side, candidate: Side, options: BlameOptions, support: FormatSupport) -> Blame:
    warnings = [*reference.model.warnings, *candidate.model.warnings]
    paired = pair_models(reference, candidate, options.inputs, options.outputs, warnings.append)
    with closing(MemoryBudget(options.memory_bytes)) as budget:
        comparison = Comparison(*paired, options.tolerance, budget, options.progress)
        if options.mask:
            comparison.mask = find_mask(reference.model.graph, comparison.reference.samples, options.mask)
        verdict = find_verdict(comparison)
        warnings += _coverage_warnings(comparison, verdict, options.mask)
        result = _verdict_result(comparison, verdict, options.inputs)
        if not result.match and not verdict.is_noise:
            _add_culprits(result, comparison, verdict, options, support)
    if options.fix and result.fix is None:
        warnings.append(f"{options.fix.path} was not written, as there is no segment to restore")
    if options.repro_folder and result.repro_command is None:
        warnings.append(f"{options.repro_folder} was not written, as there is no culprit")
    result.warnings = list(dict.fromkeys(warnings))
    return result


def _coverage_warnings(comparison: Comparison, verdict: Verdict, mask_name: str | None) -> list[str]:
    """Warnings for a mask that applies to no output, and for outputs with no elements."""
    warnings = []
    if mask_name:
        outputs = verdict.expected[0]
        if all(comparison.positions_in(0, index, data) is None for index, data in enumerate(outputs)):
            warnings.append(f"no output has the positions of '{mask_name}', so the mask leaves nothing out")
    if all(getattr(data, "size", 1) == 0 for sample in verdict.expected for data in sample):
        warnings.append("the reference's outputs are empty for these inputs, so no values are compared")
    return warnings


def _verdict_result(comparison: Comparison, verdict: Verdict, inputs: InputSource) -> Blame:
    """The result as far as the verdict tells it."""
    reference, candidate = comparison.reference.side, comparison.candidate.side
    tolerance = comparison.tolerance
    reference_name, candidate_name = _model_names(reference.model, candidate.model)
    result = Blame(
        match=verdict.tolerance_ratio <= 1,
        error=verdict.error,
        tolerance=None if tolerance.is_elementwise else tolerance.relative_l2,
        atol=tolerance.atol,
        rtol=tolerance.rtol,
        reference=reference_name,
        candidate=candidate_name,
        reference_backend=reference.description,
        candidate_backend=candidate.description,
        samples=len(comparison.reference.samples),
        seed=inputs.generation.seed if inputs.is_generated else None,
        outputs=output_errors(comparison, verdict),
        self_error=verdict.self_error,
        notes=list(verdict.notes),
    )
    result._picture = PictureMaker(partial(Picture, candidate.model, [], []))
    return result


def _add_culprits(
    result: Blame, comparison: Comparison, verdict: Verdict, options: BlameOptions, support: FormatSupport
) -> None:
    """Search for what causes the mismatch, and add all that is found to the result."""
    search = CulpritSearch(comparison, support.explain, wrong_output_shape=_has_wrong_shape(verdict))
    limits = RankLimits(options.max_culprits, _min_effect(comparison.tolerance, verdict))
    unfused_ratio = comparison.tolerance_ratio(search.reference_outputs, search.candidate_outputs)
    is_due_to_fusion = _FUSION_FACTOR * unfused_ratio < verdict.tolerance_ratio

    faulty: list[FaultySegment] = []
    if is_due_to_fusion:
        faulty += _search_fusions(result, search, verdict, limits, support)
    if unfused_ratio > 1 or not faulty:
        faulty += _search_segments(result, search, verdict, limits, options.fix, support)
    faulty = sorted(faulty, key=lambda segment: -segment.effect)[: limits.top]

    modules = ModulePaths()
    result.culprits = [_to_culprit(segment, modules) for segment in faulty]
    if not faulty:
        result.notes.append("No segment has an effect by itself.")
    elif faulty[0].effect < verdict.error / _SHARE_DIVISOR and not is_due_to_fusion:
        result.notes.append("No segment accounts for much of the error: it builds up over many.")
    if options.repro_folder and faulty:
        result.repro_command = support.save_repro(faulty[0], options.repro_folder)
    focus = [segment.nodes[0] for segment in faulty[:1]]
    overlays = blame_overlays(search, faulty)
    result._picture = PictureMaker(partial(Picture, comparison.candidate.side.model, overlays, focus))


def _search_segments(
    result: Blame,
    search: CulpritSearch,
    verdict: Verdict,
    limits: RankLimits,
    fix: FixOptions | None,
    support: FormatSupport,
) -> list[FaultySegment]:
    """Return the segments with the largest effect. Notes the others in the result, and makes the fix."""
    search.measure_segments()
    # A repair may need more segments than are listed, and ones with less effect.
    ranked = search.rank(RankLimits(max(limits.top, fix.max_restored), 0) if fix else limits)
    listed = worth_listing(ranked, limits)
    faulty = search.examine_all(listed, limits)

    others = [suspect for suspect in search.suspects if suspect not in listed]
    result.other_segments = len(others)
    if others:
        result.other_effect = search.effect_of(others)
    result.alignment = _count_alignment(search)
    if fix and ranked:
        result.fix = support.fix(search, verdict, ranked[: fix.max_restored], fix)
    return faulty


def _search_fusions(
    result: Blame, search: CulpritSearch, verdict: Verdict, limits: RankLimits, support: FormatSupport
) -> list[FaultySegment]:
    """Return the nodes that go wrong when fused, in the model that fusion changes more. Adds a note."""
    comparison = search.comparison
    candidate_change = comparison.error(search.candidate_outputs, verdict.actual)
    reference_change = comparison.error(search.reference_outputs, verdict.expected)
    unfused_error = comparison.error(search.reference_outputs, search.candidate_outputs)
    note = f"With every tensor observed the error is only {unfused_error:.2g}, so the runtime's optimizations"
    if reference_change > candidate_change:
        result.notes.append(f"{note} of the reference cause it. The nodes named are the reference's.")
        compared, unfused, fused = comparison.reference, search.reference_outputs, verdict.expected
        trace = search.reference_trace
    else:
        result.notes.append(f"{note} of the candidate cause it.")
        compared, unfused, fused = comparison.candidate, search.candidate_outputs, verdict.actual
        trace = comparison.trace(compared, "Observing the candidate")
    without_mask = replace(comparison, mask=None)
    worst_sample = max(
        range(len(trace)), key=lambda sample: without_mask.error([unfused[sample]], [fused[sample]])
    )
    return support.find_bad_fusions(comparison, compared, trace, worst_sample, limits)


def _has_wrong_shape(verdict: Verdict) -> bool:
    """Whether any output of the candidate has another shape than the reference's."""
    return shapes_of(verdict.expected) != shapes_of(verdict.actual)


def _min_effect(tolerance: Tolerance, verdict: Verdict) -> float:
    """The effect that makes a segment worth listing: a third of the L2 error that is allowed."""
    allowed = tolerance.relative_l2
    if tolerance.is_elementwise:
        allowed = verdict.error / verdict.tolerance_ratio
    return allowed / _SHARE_DIVISOR if math.isfinite(allowed) else 0


def _to_culprit(segment: FaultySegment, modules: ModulePaths) -> Culprit:
    """Describe a segment by names, for the result."""
    # Converters drop the source lines, so the reference may be the only one that has them.
    sources = (
        node.graph.dialect.source(node) for node in (segment.nodes[0], *reversed(segment.reference_nodes))
    )
    return Culprit(
        nodes=unique_labels(segment.candidate.side.model, segment.nodes),
        ops=[node.op for node in segment.nodes],
        local_error=segment.local_error,
        effect=segment.effect,
        reference_nodes=unique_labels(segment.reference.side.model, segment.reference_nodes),
        reasons=segment.reasons,
        module=modules.of(segment.node_with_module),
        source=list(next(filter(None, sources), ())),
    )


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


def _model_names(reference: Model, candidate: Model) -> tuple[str, str]:
    """What to call the two. Equal names mean one model, so namesakes in memory are told apart."""
    reference_name = reference.path or reference.graph.name or "model"
    candidate_name = candidate.path or candidate.graph.name or "model"
    if reference_name == candidate_name and reference is not candidate and candidate.path is None:
        return f"{reference_name} (reference)", f"{candidate_name} (candidate)"
    return reference_name, candidate_name
