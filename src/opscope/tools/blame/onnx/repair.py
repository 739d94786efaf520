"""Repairing the candidate by restoring the fewest segments from the reference.

Each repair is tried on the samples that the search used, and one that passes there gets the whole verdict.
Every figure is measured on a saved file.
"""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Callable, Sequence

from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.analysis.names import unique_labels
from opscope.formats.registry import read_model
from opscope.graph.model import Model, Value
from opscope.onnx_edit.draft import Draft
from opscope.onnx_edit.editing import set_output_shapes
from opscope.onnx_edit.saving import save_draft
from opscope.onnx_edit.splice import TensorPair, splice
from opscope.runtime.data import type_of
from opscope.runtime.inputs.conform import feedable_inputs
from opscope.runtime.onnx.side import OnnxSide, as_onnx
from opscope.runtime.side import Side
from opscope.tools.blame.comparison import ComparedGraph
from opscope.tools.blame.format_support import Judge
from opscope.tools.blame.measures.measure import Outputs
from opscope.tools.blame.options import FixOptions
from opscope.tools.blame.result import Fix
from opscope.tools.blame.search.culprits import CulpritSearch
from opscope.tools.blame.search.ranking import Suspect
from opscope.tools.blame.search.segments import Segments
from opscope.tools.blame.verdict.judging import Verdict

_Choice = tuple[Suspect, ...]


def restore_segments(
    search: CulpritSearch, verdict: Verdict, ranked: Sequence[Suspect], options: FixOptions, judge: Judge
) -> Fix:
    """Save the best repair. `ranked` are the segments that may be restored, worst first."""
    segments = search.segments
    ratios: dict[_Choice, float] = {}
    with tempfile.TemporaryDirectory(prefix="opscope-", ignore_cleanup_errors=True) as folder:

        def ratio_with(chosen: _Choice) -> float:
            if chosen not in ratios:
                search.comparison.progress("Trying repairs", len(ratios), 2 * len(ranked))
                repaired, _ = _save(segments, chosen, os.path.join(folder, "trial.onnx"), ())
                ratios[chosen] = _estimate_ratio(repaired, search.comparison.candidate, verdict)
                if ratios[chosen] <= 1:
                    ratios[chosen] = judge(repaired).tally.tolerance_ratio
            return ratios[chosen]

        chosen = _choose(ranked, ratio_with)
    repaired, file_size = _save(segments, chosen, options.path, options.input_files)
    final = judge(repaired).tally

    model = search.comparison.candidate.side.model
    boundaries, modules = segments.reference_boundaries(), ModulePaths()
    restored = [search.examine(suspect, boundaries) for suspect in chosen]
    return Fix(
        path=options.path,
        restored=[unique_labels(model, segment.nodes) for segment in restored],
        match=final.match,
        budget_spent=not final.match and len(search.suspects) > options.max_restored,
        error=final.error,
        file_size=file_size,
        error_before=verdict.tally.error,
        file_size_before=_size_with_external_data(model),
        _modules=[modules.if_recorded(segment.node_with_module) for segment in restored],
    )


def _choose(ranked: Sequence[Suspect], ratio_with: Callable[[_Choice], float]) -> _Choice:
    """Take the worst segments until the outputs match, and then drop again those that were not needed."""
    prefixes = [tuple(ranked[:count]) for count in range(1, len(ranked) + 1)]
    chosen = next((prefix for prefix in prefixes if ratio_with(prefix) <= 1), None)
    if chosen is None:  # none matches, so take the fewest that do about as well as any
        best = min(map(ratio_with, prefixes))
        chosen = next(prefix for prefix in prefixes if ratio_with(prefix) <= 1.01 * best)
    goal = max(1, ratio_with(chosen))
    for suspect in reversed(chosen[:-1]):
        fewer = tuple(other for other in chosen if other is not suspect)
        if ratio_with(fewer) <= goal:
            chosen = fewer
    return chosen


def _save(segments: Segments, chosen: _Choice, path: str, input_files: Sequence[str]) -> tuple[Side, int]:
    """Write a repaired model. Returns it as a side that is run like the candidate, and its size."""
    candidate = as_onnx(segments.comparison.candidate.side)
    has_external_data = len(candidate.model.dialect.files()) > 1
    saved = save_draft(_repaired_draft(segments, chosen), path, has_external_data, True, input_files)
    side = OnnxSide(read_model(path), candidate.optimized.options, candidate.precision)
    return side, saved.size + saved.data_size


def _estimate_ratio(repaired: Side, candidate: ComparedGraph, verdict: Verdict) -> float:
    """A repaired model's error as a multiple of what is allowed, to judge by the search's samples."""
    if verdict.is_as_written:
        repaired = repaired.as_written() or repaired
    actual = _run_like_candidate(repaired, candidate)
    if actual is None:
        return math.inf
    measure = verdict.measure
    ratio = measure.tolerance_ratio(verdict.expected, actual)
    before = measure.tolerance_ratio(verdict.expected, verdict.actual)
    if measure.metric.is_pooled and 0 < before < math.inf:  # these samples are worse than the mean
        ratio *= min(1, verdict.tally.tolerance_ratio / before)
    return ratio


def _repaired_draft(segments: Segments, chosen: _Choice) -> Draft:
    """The candidate, with the chosen segments computed by the reference's nodes."""
    comparison = segments.comparison
    results = _with_readers_of_overflow(segments, [value for suspect in chosen for value in suspect.results])
    # Several tensors of the candidate may stand for one of the reference. The earliest is the most exact.
    pairs = comparison.input_pairs | segments.pairs
    earliest: dict[Value, Value] = {}
    for value in sorted(pairs, key=lambda value: value.position):
        earliest.setdefault(pairs[value], value)
    sources = {
        counterpart: _tensor_pair(segments, value, counterpart)
        for counterpart, value in earliest.items()
        if value not in results
    }
    result_pairs = [_tensor_pair(segments, value, segments.pairs[value]) for value in results]
    draft = splice(comparison.candidate.side.model, comparison.reference.side.model, result_pairs, sources)
    if segments.candidate_run.wrong_output_shape:  # what the candidate declares may no longer hold
        outputs = comparison.output_pairs.items()
        shapes = {value.name: original.type.shape for value, original in outputs if original.type.is_tensor}
        set_output_shapes(draft.proto.graph, shapes)
    return draft


def _run_like_candidate(side: Side, candidate: ComparedGraph) -> Outputs | None:
    """Run a repaired model on the candidate's samples. None if it fails."""
    by_name = {value.name: value for value in side.model.graph.values()} | feedable_inputs(side.model)
    outputs = [by_name[value.name] for value in candidate.outputs]
    results = []
    for inputs in candidate.samples:
        known = {by_name[value.name]: data for value, data in inputs.items() if value.name in by_name}
        if (result := side.try_run(outputs, known)) is None:
            return None
        results.append(result)
    return results


def _with_readers_of_overflow(segments: Segments, results: list[Value]) -> list[Value]:
    """Add the segments that read a result which the candidate's type cannot hold."""
    overflowing = segments.candidate_run.overflowing
    extended = list(results)
    pending = [value for value in results if value in overflowing]
    seen = set(results)
    while pending:
        value = pending.pop()
        for node in (*value.consumers, *value.capturing_nodes):
            for output in node.writes():
                if output in seen:
                    continue
                seen.add(output)
                if output in segments.pairs:
                    extended.append(output)
                if output not in segments.pairs or output in overflowing:
                    pending.append(output)
    return extended


def _tensor_pair(segments: Segments, value: Value, counterpart: Value) -> TensorPair:
    """A tensor of the candidate and the reference's, with the types that they have in the files."""
    reference = as_onnx(segments.comparison.reference.side)
    candidate = as_onnx(segments.comparison.candidate.side)
    traced_type = type_of(segments.reference_trace[0].get(counterpart))
    reference_dtype = reference.widened_from.get(counterpart) or traced_type.dtype
    candidate_dtype = (
        candidate.widened_from.get(value) or segments.candidate_run.dtypes.get(value) or value.type.dtype
    )
    return TensorPair(
        value, counterpart, candidate_dtype, reference_dtype, segments.candidate_run.quantization.get(value)
    )


def _size_with_external_data(model: Model) -> int | None:
    return sum(map(os.path.getsize, model.dialect.files())) or model.file_size
