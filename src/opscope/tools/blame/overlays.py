"""Blame's figures for each node, for the viewer."""

from __future__ import annotations

from collections.abc import Sequence

from opscope.graph.model import Node, Overlay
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

    accumulated: dict[Node, float | None] = {}
    for value, counterpart in segments.pairs.items():
        # A tensor that was aligned by its values was not compared while the candidate ran by itself.
        if value.producer and segments.alignment.tensors[value].evidence != "values":
            accumulated[value.producer] = segments.candidate_run.errors[value][counterpart]
    return [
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
        Overlay(
            "Error so far",
            accumulated,
            "max",
            "error",
            note="Of each tensor when the candidate runs by itself.",
        ),
    ]
