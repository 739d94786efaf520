"""Which nodes and tensors of a converted graph stand for which of the original's. No value is computed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from opscope.analysis.align.compute_graph import ComputeGraph, Step
from opscope.analysis.align.matching import ConversionMatcher
from opscope.graph.model import Graph, Node, Value

Evidence = Literal["name", "structure", "values"]


@dataclass(slots=True)
class Match:
    options: list[Value]
    """The likeliest first. There are several where one graph has nodes that the other lacks."""
    by: Evidence
    sure: bool


@dataclass(slots=True)
class Alignment:
    """From the second graph to the first. Several tensors may stand for one, as before and after a Cast."""

    first: ComputeGraph
    second: ComputeGraph
    nodes: dict[Node, Node] = field(default_factory=dict)
    tensors: dict[Value, Match] = field(default_factory=dict)

    def add(self, value: Value, partner: Value, by: Evidence, sure: bool) -> None:
        """The earliest evidence for a tensor stays the likeliest."""
        if value.producer is not None:
            match = self.tensors.setdefault(value, Match([], by, sure))
            match.options += [partner] * (partner not in match.options)


def align(
    first: Graph, second: Graph, inputs: Mapping[Value, Value], outputs: Mapping[Value, Value]
) -> Alignment:
    """`inputs` and `outputs` map the second graph's to the first's."""
    if first is second:
        return _with_itself(first)
    found = Alignment(ComputeGraph(first), ComputeGraph(second))
    matcher = ConversionMatcher(found.first, found.second, inputs, outputs)
    pairs = [(matcher.partners[b], b) for b in found.second.steps.values() if b in matcher.partners]
    found.nodes = {b.node: a.node for a, b in pairs}
    evidence: dict[Step, Evidence] = {b: "name" if b in matcher.by_name else "structure" for _, b in pairs}
    # What a node reads says more than what one writes: a fused Conv gives the result of the original's Relu.
    operands = [(*link, evidence[b]) for a, b in pairs for link in _operands(a, b, matcher.twins)]
    for theirs, ours, agrees, by in sorted(operands, key=lambda link: not link[2]):
        found.add(theirs, ours, by, agrees)
    read = {match.options[0] for value, match in found.tensors.items() if not match.sure}
    for a, b in pairs:
        results = list(zip(a.node.outputs, b.node.outputs))
        for original, converted in results if a.node.op == b.node.op else results[:1]:
            if original and converted:
                ours = found.first.result(original)
                found.add(found.second.result(converted), ours, evidence[b], ours not in read)
    _add_fused(found, matcher)
    for theirs, ours in outputs.items():
        if theirs.producer is not None:
            found.tensors[theirs] = Match([ours], "name" if theirs.name == ours.name else "structure", True)
    return found


def _with_itself(graph: Graph) -> Alignment:
    outline = ComputeGraph(graph)
    found = Alignment(outline, outline, {node: node for node in graph.nodes})
    for step in outline.steps.values():
        for value in (*step.operands, *map(outline.result, step.node.writes())):
            found.add(value, value, "name", True)
    for value in graph.outputs:
        found.add(value, value, "name", True)
    return found


def _operands(a: Step, b: Step, twins: Mapping[Value, Value]) -> list[tuple[Value, Value, bool]]:
    """What two paired steps read, and whether that also comes from paired steps."""
    ours = list(zip(a.sources, a.operands))
    links, others = [], []
    for source, operand in zip(b.sources, b.operands):
        if same := next((entry for entry in ours if entry[0] is twins.get(source)), None):
            ours.remove(same)
            links.append((operand, same[1], True))
        else:
            others.append((source, operand))
    for (source, operand), (rival, original) in zip(others, ours) if len(others) == len(ours) else ():
        if source not in twins or rival not in twins:  # else the node is wired differently
            links.append((operand, original, False))
    return links


def _add_fused(found: Alignment, matcher: ConversionMatcher) -> None:
    """A fused node keeps the name of the last result that it replaces, and the weights of its parts."""
    originals = {value.name: value for node in found.first.steps for value in node.writes()}
    telling = [v.name in (o.name for o in m.options) for v, m in found.tensors.items() if v.name in originals]
    if sum(telling) >= 0.7 * len(telling):
        for step in found.second.steps.values():
            for value in map(found.second.result, step.node.writes()):
                if value.name in originals and value not in found.tensors:
                    found.add(value, found.first.result(originals[value.name]), "name", False)
    last: dict[Step, Step] = {}
    for a, b in sorted(matcher.sharing_weights(), key=lambda pair: pair[0].node.position):
        last[b] = a
    for a, b in {a: b for b, a in sorted(last.items(), key=lambda pair: pair[0].node.position)}.items():
        results = found.second.result(b.node.writes()[0]), found.first.result(a.node.writes()[0])
        found.add(*results, "structure", False)
