"""Comparing the bodies of two branches, loops or calls as if they were models."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice

from opscope.graph.model import Graph
from opscope.runtime.data import KnownValues, type_of
from opscope.tools.blame.comparison import ComparedGraph, Comparison
from opscope.tools.blame.measures.measure import plain_l2
from opscope.tools.blame.search.faulty_segment import FaultySegment, SideCut
from opscope.tools.blame.search.segments import Segments

_MAX_ITERATIONS = 4


def compare_bodies(segment: FaultySegment, segments: Segments) -> Comparison | None:
    """Set up the comparison of a segment's two bodies, with their first runs as its samples.

    Returns None unless each side has one node with a body, and the bodies that run correspond.
    """
    reference_runs = _first_runs(segment.reference)
    if not reference_runs:
        return None
    candidate_runs = _first_runs(segment.candidate)
    if not candidate_runs:
        return None
    reference_body, reference_inputs = reference_runs[0]
    candidate_body, candidate_inputs = candidate_runs[0]
    if not _correspond(reference_body, candidate_body):
        return None

    formal_pairs = dict(zip(candidate_body.inputs, reference_body.inputs))
    input_pairs = {}
    for value in candidate_inputs:
        counterpart = formal_pairs.get(value) or segments.counterpart(value)
        if counterpart is not None and counterpart in reference_inputs:
            input_pairs[value] = counterpart

    reference = ComparedGraph(segment.reference.side, reference_body, [], list(reference_body.outputs))
    candidate = ComparedGraph(segment.candidate.side, candidate_body, [], list(candidate_body.outputs))
    for (_, reference_inputs), (_, candidate_inputs) in zip(reference_runs, candidate_runs):
        # The candidate's body gets the reference's values, so that it inherits no error from earlier runs.
        sample = dict(candidate_inputs)
        for value, counterpart in input_pairs.items():
            dtype = type_of(candidate_inputs[value]).dtype
            sample[value] = candidate.side.cast_input(value, reference_inputs[counterpart], dtype)
        reference.samples.append(dict(reference_inputs))
        candidate.samples.append(sample)
    outer = segments.comparison
    measure = plain_l2(reference.outputs, outer.measure.tolerance)
    return replace(outer, reference=reference, candidate=candidate, input_pairs=input_pairs, measure=measure)


def _first_runs(part: SideCut) -> list[tuple[Graph, KnownValues]]:
    control_nodes = list(filter(part.side.can_enter, part.cut.nodes))
    if len(control_nodes) != 1:
        return []
    return list(islice(part.side.body_runs(control_nodes[0], part.inputs), _MAX_ITERATIONS))


def _correspond(reference: Graph, candidate: Graph) -> bool:
    """Whether both are functions or the same branch, with as many inputs and outputs."""
    is_function = reference.owner is None
    if not is_function and reference.name != candidate.name:
        return False
    return len(reference.inputs) == len(candidate.inputs) and len(reference.outputs) == len(candidate.outputs)
