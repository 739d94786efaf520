"""Restoring the fewest segments from the reference. Every figure is measured on a saved file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.analysis.names import unique_labels
from opscope.formats.registry import read_model
from opscope.graph.model import Model, Value
from opscope.onnx_edit.editing import restate_shapes
from opscope.onnx_edit.saving import save_draft
from opscope.onnx_edit.splice import Seam, splice
from opscope.runtime.data import type_of
from opscope.runtime.inputs.conform import feedable
from opscope.runtime.onnx.side import Side
from opscope.tools.blame.comparison import Party
from opscope.tools.blame.result import Fix
from opscope.tools.blame.search.culprits import Inquiry
from opscope.tools.blame.search.ranking import Suspect
from opscope.tools.blame.search.segments import Segments
from opscope.tools.blame.verdict import Verdict, run_whole


@dataclass(frozen=True, slots=True)
class _Outcome:
    excess: float
    error: float
    size: int


def repair(
    inquiry: Inquiry,
    verdict: Verdict,
    ranked: Sequence[Suspect],
    has_more: bool,
    path: str,
    sources: Sequence[str],
) -> Fix:
    """`ranked` are the segments that may be restored, worst first. `has_more` if others are left."""
    case = inquiry.case
    with tempfile.TemporaryDirectory(prefix="opscope-", ignore_cleanup_errors=True) as folder:
        tried: list[tuple[Suspect, ...]] = []

        @cache
        def outcome(chosen: tuple[Suspect, ...]) -> _Outcome:
            case.progress("Trying repairs", len(tried), 2 * len(ranked))
            tried.append(chosen)
            return _try(inquiry, verdict, chosen, os.path.join(folder, "trial.onnx"), ())

        counts = range(1, len(ranked) + 1)
        count = next((count for count in counts if outcome(tuple(ranked[:count])).excess <= 1), None)
        if count is None:  # the budget is spent, so take the fewest that do about as well as any
            best = min(outcome(chosen).excess for chosen in tried)
            count = next(len(chosen) for chosen in tried if outcome(chosen).excess <= 1.01 * best)
        chosen = tuple(ranked[:count])
        goal = max(1, outcome(chosen).excess)
        for suspect in reversed(chosen[:-1]):
            fewer = tuple(other for other in chosen if other is not suspect)
            chosen = fewer if outcome(fewer).excess <= goal else chosen
    final = _try(inquiry, verdict, chosen, path, sources)
    model, partners = case.candidate.side.model, inquiry.segments.partners()
    leads = [inquiry.lead(suspect, partners) for suspect in chosen]
    return Fix(
        path,
        [unique_labels(model, lead.nodes) for lead in leads],
        final.excess <= 1,
        final.excess > 1 and has_more,
        final.error,
        final.size,
        verdict.error,
        _size(model),
        [ModulePaths().if_recorded(lead.scoped) for lead in leads],
    )


def _try(
    inquiry: Inquiry, verdict: Verdict, chosen: Sequence[Suspect], path: str, sources: Sequence[str]
) -> _Outcome:
    case, segments = inquiry.case, inquiry.segments
    candidate = case.candidate
    results = _with_overflow_handled(segments, [value for suspect in chosen for value in suspect.results])
    available: dict[Value, Seam] = {}
    known = case.inputs | segments.pairs
    for value in sorted(known, key=lambda value: value.position):
        available.setdefault(known[value], _seam(segments, value, known[value]))
    given = {partner: seam for partner, seam in available.items() if seam.host not in results}
    seams = [_seam(segments, value, segments.pairs[value]) for value in results]
    draft = splice(candidate.side.model, case.reference.side.model, seams, given)
    if segments.reshaped:  # what the candidate declares may no longer hold
        shapes = {
            theirs.name: ours.type.shape for theirs, ours in case.outputs.items() if ours.type.is_tensor
        }
        restate_shapes(draft.proto.graph, shapes)
    is_split = len(candidate.side.model.dialect.files()) > 1
    saved = save_draft(draft, path, is_split, True, sources)

    model = read_model(path)
    named = {value.name: value for value in model.graph.values()} | feedable(model)
    samples = [
        {named[v.name]: held for v, held in known.items() if v.name in named} for known in candidate.samples
    ]
    side = Side(model, candidate.side.as_run.settings, candidate.side.precision)
    found = run_whole(
        Party(side, model.graph, samples, [named[value.name] for value in candidate.outputs]),
        "repaired model",
    )
    return _Outcome(
        case.excess(verdict.expected, found),
        case.error(verdict.expected, found),
        saved.size + saved.data_size,
    )


def _with_overflow_handled(segments: Segments, values: list[Value]) -> list[Value]:
    """A result that the candidate's type cannot hold needs its readers restored too."""
    results = list(values)
    pending = [value for value in values if value in segments.overflowing]
    seen = set(results)
    while pending:
        value = pending.pop()
        for result in (
            result for node in (*value.consumers, *value.capturing_nodes) for result in node.writes()
        ):
            if result not in seen:
                seen.add(result)
                results += [result] * (result in segments.pairs)
                pending += [result] * (result not in segments.pairs or result in segments.overflowing)
    return results


def _seam(segments: Segments, value: Value, partner: Value) -> Seam:
    ours = segments.case.reference.side.stated.get(partner) or type_of(segments.truth[0].get(partner)).dtype
    theirs = segments.side.stated.get(value) or segments.dtypes.get(value) or value.type.dtype
    return Seam(value, partner, theirs, ours, segments.codes.get(value))


def _size(model: Model) -> int | None:
    return sum(map(os.path.getsize, model.dialect.files())) or model.file_size
