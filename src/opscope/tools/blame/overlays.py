"""Blame's figures for each node, for the viewer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

from opscope.analysis.align.alignment import Alignment
from opscope.base.progress import no_progress
from opscope.graph.model import Node, Overlay, Value
from opscope.runtime.activations import MemoryBudget
from opscope.tools.blame.comparison import Comparison
from opscope.tools.blame.search.candidate_run import CandidateRun, best_counterpart
from opscope.tools.blame.search.culprits import CulpritSearch
from opscope.tools.blame.search.faulty_segment import FaultySegment


def blame_overlays(search: CulpritSearch, faulty: Sequence[FaultySegment]) -> list[Overlay]:
    """Each segment's effect and local error at its main node, and each tensor's error at its producer."""
    segments, measure = search.segments, search.comparison.measure
    effects: dict[Node, float | None] = {}
    local_errors: dict[Node, float | None] = {}
    for suspect in search.suspects:
        node = segments.main_nodes(segments.cut(suspect.results))[0]
        local_errors[node] = suspect.local_error
        if suspect.effect is not None:
            effects[node] = measure.as_error(suspect.effect)
    remarks = {}
    for segment in faulty:
        node = segment.nodes[0]
        effects[node] = measure.as_error(segment.effect)
        local_errors[node] = segment.local_error
        remarks[node] = "; ".join(reason.message for reason in segment.reasons)

    overlays = [
        Overlay(
            "Effect",
            effects,
            "max",
            "error",
            note="The error at the outputs that a segment causes alone, for those tested alone.",
            remarks=remarks,
        ),
        Overlay(
            "Local error",
            local_errors,
            "max",
            "error",
            note="Of each segment's result, given the reference's values.",
        ),
    ]
    if not search.twins:
        overlays.append(_error_so_far(segments.alignment, segments.candidate_run, segments.pairs))
    return overlays


def inherited_errors(comparison: Comparison, alignment: Alignment, memory_bytes: int) -> Overlay:
    """The last of those overlays, for a search that has not run the candidate's tensors."""
    with closing(MemoryBudget(memory_bytes)) as budget:
        comparison = replace(comparison, budget=budget, progress=no_progress)
        run = CandidateRun(comparison, alignment, comparison.trace(comparison.reference, ""), False)
    return _error_so_far(
        alignment, run, {value: best_counterpart(errors) for value, errors in run.errors.items()}
    )


def _error_so_far(alignment: Alignment, run: CandidateRun, pairs: Mapping[Value, Value]) -> Overlay:
    errors: dict[Node, float | None] = {}
    for value, counterpart in pairs.items():
        # A tensor that was aligned by its values was not compared while the candidate ran by itself.
        if value.producer and alignment.tensors[value].evidence != "values":
            errors[value.producer] = run.errors[value][counterpart]
    return Overlay(
        "Error so far", errors, "max", "error", note="Of each tensor when the candidate runs by itself."
    )
