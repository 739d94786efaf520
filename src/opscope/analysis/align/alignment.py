"""Which nodes and tensors of a candidate graph stand for which of the reference's. No model is run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from opscope.analysis.align.compute_graph import ComputeGraph, Step
from opscope.analysis.align.matching import ConversionMatcher
from opscope.analysis.align.twins import Twins
from opscope.graph.model import Graph, Node, Value

Evidence = Literal["name", "structure", "values"]
"""What a match rests on."""

_MIN_TENSOR_NAME_AGREEMENT = 0.7
"""Tensor names are trusted if this share of those in both graphs agree with the matches found so far."""


@dataclass(slots=True)
class Match:
    """The reference's tensors that one of the candidate's may stand for."""

    options: list[Value]
    """The likeliest first. There are several where one graph has nodes that the other lacks."""
    evidence: Evidence
    is_sure: bool
    """Whether the graphs agree around the likeliest option. If not, values should confirm it."""


@dataclass(slots=True)
class Alignment:
    """A mapping from the candidate's nodes and tensors to the reference's.

    Several tensors may stand for one, as before and after a Cast.
    """

    reference: ComputeGraph
    candidate: ComputeGraph
    nodes: dict[Node, Node] = field(default_factory=dict)
    tensors: dict[Value, Match] = field(default_factory=dict)

    def add(self, candidate: Value, reference: Value, by: Evidence, sure: bool) -> None:
        """Add an option for a computed tensor of the candidate. The earliest stays the likeliest."""
        if candidate.producer is None:
            return
        match = self.tensors.setdefault(candidate, Match([], by, sure))
        if reference not in match.options:
            match.options.append(reference)


class _StepPair(NamedTuple):
    """Two steps that the matcher paired."""

    reference: Step
    candidate: Step
    evidence: Evidence


class _OperandPair(NamedTuple):
    """Corresponding operands of two paired steps."""

    reference: Value
    candidate: Value
    evidence: Evidence
    has_paired_sources: bool


def align(
    reference: Graph, candidate: Graph, inputs: Mapping[Value, Value], outputs: Mapping[Value, Value]
) -> Alignment:
    """Align a graph with its conversion. `inputs` and `outputs` map the candidate's to the reference's."""
    if reference is candidate:
        values = {value: value for value in reference.values()}
        return align_twins(reference, candidate, Twins({node: node for node in reference.nodes}, values, []))
    alignment = Alignment(ComputeGraph(reference), ComputeGraph(candidate))
    matcher = ConversionMatcher(alignment.reference, alignment.candidate)
    matcher.match(inputs, outputs)
    pairs = _step_pairs(alignment.candidate, matcher)
    alignment.nodes = {pair.candidate.node: pair.reference.node for pair in pairs}
    # What a node reads says more than what one writes: a fused Conv gives the result of the reference's Relu.
    _match_operands(alignment, pairs, matcher.value_partners)
    _match_results(alignment, pairs)
    _match_fused_by_name(alignment)
    _match_fused_by_weights(alignment, matcher.unpaired_sharing_weights())
    _match_outputs(alignment, outputs)
    return alignment


def align_twins(reference: Graph, candidate: Graph, twins: Twins) -> Alignment:
    """The alignment of two graphs whose nodes are known to correspond."""
    compute_graph = ComputeGraph(candidate)
    nodes = {node: original for node, original in twins.nodes.items() if node.op == original.op}
    alignment = Alignment(
        compute_graph if reference is candidate else ComputeGraph(reference), compute_graph, nodes
    )
    tensors: list[Value] = []
    for step in compute_graph.steps.values():
        tensors += (*step.operands, *map(compute_graph.result, step.node.writes()))
    for value in dict.fromkeys((*tensors, *candidate.outputs)):
        if original := twins.values.get(value):
            alignment.add(value, original, "name" if value.name == original.name else "structure", sure=True)
    return alignment


def _step_pairs(candidate_graph: ComputeGraph, matcher: ConversionMatcher) -> list[_StepPair]:
    """The matcher's pairs, in the candidate's order."""
    pairs = []
    for step in candidate_graph.steps.values():
        if step in matcher.paired_by_name:
            pairs.append(_StepPair(matcher.partners[step], step, "name"))
        elif step in matcher.partners:
            pairs.append(_StepPair(matcher.partners[step], step, "structure"))
    return pairs


def _match_operands(
    alignment: Alignment, pairs: list[_StepPair], value_partners: Mapping[Value, Value]
) -> None:
    """Match the operands of paired steps, starting with those whose sources are paired too."""
    operand_pairs = [operands for pair in pairs for operands in _pair_operands(pair, value_partners)]
    operand_pairs.sort(key=lambda operands: not operands.has_paired_sources)
    for reference, candidate, evidence, has_paired_sources in operand_pairs:
        alignment.add(candidate, reference, by=evidence, sure=has_paired_sources)


def _pair_operands(pair: _StepPair, value_partners: Mapping[Value, Value]) -> list[_OperandPair]:
    """Pair two steps' operands by their sources, and the rest by position if each has as many left."""
    operand_pairs = []
    references_left = list(zip(pair.reference.sources, pair.reference.operands))
    candidates_left = []
    for candidate_source, candidate in zip(pair.candidate.sources, pair.candidate.operands):
        for index, (reference_source, reference) in enumerate(references_left):
            if reference_source is value_partners.get(candidate_source):
                operand_pairs.append(
                    _OperandPair(reference, candidate, pair.evidence, has_paired_sources=True)
                )
                del references_left[index]
                break
        else:
            candidates_left.append((candidate_source, candidate))
    if len(candidates_left) != len(references_left):
        return operand_pairs
    for (reference_source, reference), (candidate_source, candidate) in zip(references_left, candidates_left):
        if candidate_source in value_partners and reference_source in value_partners:
            continue  # each has another partner, so the node is wired differently
        operand_pairs.append(_OperandPair(reference, candidate, pair.evidence, has_paired_sources=False))
    return operand_pairs


def _match_results(alignment: Alignment, pairs: list[_StepPair]) -> None:
    """Match the results of paired steps.

    Such a match is not sure if the reference's result is already the unsure match of some operand.
    """
    doubtful = {match.options[0] for match in alignment.tensors.values() if not match.is_sure}
    for reference, candidate, evidence in pairs:
        outputs = list(zip(reference.node.outputs, candidate.node.outputs))
        if reference.node.op != candidate.node.op:  # then only their first outputs mean the same
            outputs = outputs[:1]
        for reference_output, candidate_output in outputs:
            if reference_output and candidate_output:
                reference_result = alignment.reference.result(reference_output)
                candidate_result = alignment.candidate.result(candidate_output)
                alignment.add(
                    candidate_result, reference_result, by=evidence, sure=reference_result not in doubtful
                )


def _match_fused_by_name(alignment: Alignment) -> None:
    """Match the other results by name. A fused node keeps the name of the last result that it replaces."""
    reference_by_name = {value.name: value for node in alignment.reference.steps for value in node.writes()}
    agreements = [
        any(option.name == value.name for option in match.options)
        for value, match in alignment.tensors.items()
        if value.name in reference_by_name
    ]
    if agreements.count(True) < _MIN_TENSOR_NAME_AGREEMENT * len(agreements):
        return
    for node in alignment.candidate.steps:
        for value in map(alignment.candidate.result, node.writes()):
            if value.name in reference_by_name and value not in alignment.tensors:
                reference_result = alignment.reference.result(reference_by_name[value.name])
                alignment.add(value, reference_result, by="name", sure=False)


def _match_fused_by_weights(alignment: Alignment, sharing_weights: list[tuple[Step, Step]]) -> None:
    """Match the results of unpaired steps that share a weight. A fused node keeps the weights of its parts.

    Where a step shares weights with several in the other graph, the last of those gives the result.
    """
    last_reference: dict[Step, Step] = {}
    for reference, candidate in sorted(sharing_weights, key=lambda pair: pair[0].node.position):
        last_reference[candidate] = reference
    last_candidate: dict[Step, Step] = {}
    for candidate in sorted(last_reference, key=lambda step: step.node.position):
        last_candidate[last_reference[candidate]] = candidate
    for reference, candidate in last_candidate.items():
        reference_result = alignment.reference.result(reference.node.writes()[0])
        candidate_result = alignment.candidate.result(candidate.node.writes()[0])
        alignment.add(candidate_result, reference_result, by="structure", sure=False)


def _match_outputs(alignment: Alignment, outputs: Mapping[Value, Value]) -> None:
    """Match the graphs' outputs as the caller paired them, in place of any other option."""
    for candidate, reference in outputs.items():
        if candidate.producer is None:
            continue
        evidence: Evidence = "structure"
        if candidate.name == reference.name:
            evidence = "name"
        alignment.tensors[candidate] = Match([reference], evidence=evidence, is_sure=True)
