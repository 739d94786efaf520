"""From a mismatch to ranked leads: align, measure each segment, search by effect."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from opscope.analysis.align.alignment import align
from opscope.analysis.cuts import Cut
from opscope.analysis.roles import Role
from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import is_float
from opscope.graph.model import Node, Value
from opscope.runtime.data import type_of
from opscope.tools.blame.comparison import Case, Party
from opscope.tools.blame.onnx.reasons.explain import Explainer
from opscope.tools.blame.search.effects import Injector
from opscope.tools.blame.search.faulty_segment import Excerpt, Lead
from opscope.tools.blame.search.ranking import Suspect, rank
from opscope.tools.blame.search.realigning import settle
from opscope.tools.blame.search.segments import Segments, trace

_ITERATIONS = 4
_DEEPEST = 8


class Inquiry:
    def __init__(self, case: Case, reshaped: bool = False, depth: int = 0) -> None:
        """`reshaped` says that an output has the wrong shape."""
        self.case, self._depth = case, depth
        self.truth, self.expected = trace(case, case.reference, "Observing the reference")
        case.progress("Aligning", 0, 1)
        alignment = align(case.reference.graph, case.candidate.graph, case.inputs, case.outputs)
        self.segments = Segments(case, alignment, self.truth, reshaped)
        self.suspects: list[Suspect] = []
        self._injector: Injector | None = None

    def measure(self) -> None:
        segments = self.segments
        settle(segments)
        by_node: dict[Node, list[Value]] = {}
        for value in segments.pairs:
            if value.producer and value in segments.locals and segments.locals[value].differs:
                by_node.setdefault(value.producer, []).append(value)
        for node, results in by_node.items():
            results.sort(key=lambda value: -segments.error(value))
            self.suspects.append(Suspect(results, segments.error(results[0]), node.position))
        targets = {value: segments.pairs[value] for results in by_node.values() for value in results}
        self._injector = Injector(self.case, self.case.reference, self.truth, segments.deviations, targets)

    def effect(self, group: Sequence[Suspect]) -> float:
        assert self._injector is not None
        return self._injector.effect([value for suspect in group for value in suspect.results])

    def ranked(self, most: int, least_effect: float) -> list[Suspect]:
        def tested(done: int, total: int) -> None:
            self.case.progress("Measuring effects", done, total)

        found = rank(self.suspects, self.effect, most, least_effect, tested)
        # A segment that is handed values beyond its type's range only shows its predecessor's fault again.
        segments = self.segments
        overflowing = segments.overflowing.intersection(
            value for suspect in found for value in suspect.results
        )
        echoes = set()
        for suspect in sorted(self.suspects, key=lambda suspect: suspect.position) if overflowing else ():
            if not overflowing.isdisjoint(segments.cut(suspect.results).inputs):
                echoes.add(suspect)
                overflowing |= segments.overflowing.intersection(suspect.results)
        self.suspects = [suspect for suspect in self.suspects if suspect not in echoes]
        return [suspect for suspect in found if suspect not in echoes]

    def leads(self, suspects: Sequence[Suspect], most: int, least_effect: float) -> list[Lead]:
        partners = self.segments.partners()
        leads = []
        for done, suspect in enumerate(suspects):
            self.case.progress("Looking for reasons", done, len(suspects))
            lead = self.lead(suspect, partners)
            leads += self._inside(lead, most, least_effect) or [lead]
        return sorted(leads, key=lambda lead: -lead.effect)[:most]

    def shown(self, cut: Cut) -> list[Node]:
        """A segment's nodes without constants and shape arithmetic, the heaviest first."""
        segments = self.segments
        roles, steps = segments.side.roles, segments.alignment.second.steps
        ends = {value.producer for value in cut.outputs}
        nodes = [
            node
            for node in cut.nodes
            if node in ends
            or (node.category != "constant" and roles.get(node) is not Role.SHAPE)
            or (node in steps and is_float(segments.dtypes.get(node.writes()[0])))
        ]
        heaviest = max(
            reversed(nodes),
            key=lambda n: (
                n in steps and n.category == "layer",
                n in steps,
                n.op == "QuantizeLinear" and segments.side.varies(n),
            ),
        )
        return [heaviest, *(node for node in nodes if node is not heaviest)]

    def lead(self, suspect: Suspect, partners: set[Value]) -> Lead:
        segments, case = self.segments, self.case
        theirs, ours = segments.cut(suspect.results), segments.reference_cut(suspect.results, partners)
        explainer = Explainer(segments, suspect.results[0], theirs, ours)
        reasons = explainer.reasons()
        nodes = list(dict.fromkeys([*(node for node, _ in reasons[:1] if node), *self.shown(theirs)]))
        truth = self.truth[explainer.sample]
        known = segments.pairs | case.inputs
        return Lead(
            nodes,
            [node for node in ours.nodes if case.reference.side.varies(node)],
            suspect.local_error,
            suspect.effect or 0,
            [reason for _, reason in reasons],
            Excerpt(case.reference, ours, {value: truth[value] for value in ours.inputs}),
            Excerpt(case.candidate, theirs, explainer.given),
            {
                v: known[v]
                for v in (*theirs.inputs, *theirs.outputs)
                if v in known and v not in segments.codes
            },
        )

    def _inside(self, lead: Lead, most: int, least_effect: float) -> list[Lead]:
        """If the lead is a branch, a loop or a call on both sides: the leads in its body."""
        try:
            case = _body_case(self.case, lead, self.segments.pairs) if self._depth < _DEEPEST else None
            if case is None:
                return []
            inner = Inquiry(case, depth=self._depth + 1)
            inner.measure()
            total = inner.effect(inner.suspects)
            # Effects are measured at the body's outputs, and share out the effect of the whole.
            factor = lead.effect / total if 0 < total < float("inf") else 1
            found = inner.leads(inner.ranked(most, least_effect / (factor or 1)), most, least_effect)
        except OpscopeError:
            return []
        return [replace(one, nodes=[*one.nodes, lead.nodes[0]], effect=one.effect * factor) for one in found]


def _body_case(case: Case, lead: Lead, pairs: dict[Value, Value]) -> Case | None:
    """The first runs of the two bodies, as samples."""
    runs = []
    for excerpt in (lead.reference, lead.candidate):
        runner = excerpt.party.side.observed
        enclosing_nodes = [node for node in excerpt.cut.nodes if runner.can_enter(node)]
        if len(enclosing_nodes) != 1:
            return None
        runs.append(list(islice(runner.entries(enclosing_nodes[0], excerpt.given), _ITERATIONS)))
    if not runs[0] or not runs[1]:
        return None
    first, second = runs[0][0][0], runs[1][0][0]
    same_role = first.owner is None or first.name == second.name
    if not same_role or (len(first.inputs), len(first.outputs)) != (len(second.inputs), len(second.outputs)):
        return None
    known = pairs | case.inputs | dict(zip(second.inputs, first.inputs))
    inputs = {value: known[value] for value in runs[1][0][1] if known.get(value) in runs[0][0][1]}
    side = case.candidate.side
    ours = Party(
        case.reference.side, first, [dict(bound) for (_, bound), _ in zip(*runs)], list(first.outputs)
    )
    theirs = Party(side, second, [], list(second.outputs))
    for (_, original), (_, bound) in zip(*runs):
        adopted = {v: side.adopt(v, original[o], type_of(bound[v]).dtype) for v, o in inputs.items()}
        theirs.samples.append(dict(bound) | adopted)
    return replace(case, reference=ours, candidate=theirs, inputs=inputs, mask=None)
