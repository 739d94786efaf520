"""Repairing the candidate by restoring the fewest segments from the reference.

Every figure is measured on a saved file.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple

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
from opscope.tools.blame.comparison import ComparedGraph, Outputs
from opscope.tools.blame.format_support import FixOptions
from opscope.tools.blame.result import Fix
from opscope.tools.blame.search.culprits import CulpritSearch
from opscope.tools.blame.search.ranking import Suspect
from opscope.tools.blame.search.segments import Segments
from opscope.tools.blame.verdict import Verdict, run_samples

_Choice = tuple[Suspect, ...]


class _Trial(NamedTuple):
    """How a saved, repaired model does."""

    tolerance_ratio: float
    error: float
    file_size: int


def restore_segments(
    search: CulpritSearch, verdict: Verdict, ranked: Sequence[Suspect], options: FixOptions
) -> Fix:
    """Save the best repair. `ranked` are the segments that may be restored, worst first."""
    segments = search.segments
    ratios: dict[_Choice, float] = {}
    with tempfile.TemporaryDirectory(prefix="opscope-", ignore_cleanup_errors=True) as folder:

        def ratio_with(chosen: _Choice) -> float:
            if chosen not in ratios:
                search.comparison.progress("Trying repairs", len(ratios), 2 * len(ranked))
                path = os.path.join(folder, "trial.onnx")
                ratios[chosen] = _save_and_run(segments, verdict, chosen, path, ()).tolerance_ratio
            return ratios[chosen]

        chosen = _choose(ranked, ratio_with)
    final = _save_and_run(segments, verdict, chosen, options.path, options.input_files)

    model = search.comparison.candidate.side.model
    boundaries, modules = segments.reference_boundaries(), ModulePaths()
    restored = [search.examine(suspect, boundaries) for suspect in chosen]
    return Fix(
        path=options.path,
        restored=[unique_labels(model, segment.nodes) for segment in restored],
        match=final.tolerance_ratio <= 1,
        budget_spent=final.tolerance_ratio > 1 and len(search.suspects) > options.max_restored,
        error=final.error,
        file_size=final.file_size,
        error_before=verdict.error,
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


def _save_and_run(
    segments: Segments, verdict: Verdict, chosen: _Choice, path: str, input_files: Sequence[str]
) -> _Trial:
    comparison = segments.comparison
    has_external_data = len(comparison.candidate.side.model.dialect.files()) > 1
    saved = save_draft(_repaired_draft(segments, chosen), path, has_external_data, True, input_files)
    actual = _run_like_candidate(read_model(path), comparison.candidate)
    return _Trial(
        comparison.tolerance_ratio(verdict.expected, actual),
        comparison.error(verdict.expected, actual),
        saved.size + saved.data_size,
    )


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


def _run_like_candidate(model: Model, candidate: ComparedGraph) -> Outputs:
    """Run a repaired model with the candidate's back end and samples."""
    by_name = {value.name: value for value in model.graph.values()} | feedable_inputs(model)
    samples = [
        {by_name[value.name]: data for value, data in inputs.items() if value.name in by_name}
        for inputs in candidate.samples
    ]
    original_side = as_onnx(candidate.side)
    side = OnnxSide(model, original_side.optimized.options, original_side.precision)
    outputs = [by_name[value.name] for value in candidate.outputs]
    return run_samples(ComparedGraph(side, model.graph, samples, outputs), "repaired model")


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
