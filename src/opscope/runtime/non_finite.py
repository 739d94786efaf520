"""Tracing NaN and infinity back to the node that first made them.

Only the chain that leads to the tensors in question counts. An attention mask's deliberate infinities
are not blamed for a NaN that arose elsewhere.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opscope.analysis.cuts import enclosing
from opscope.analysis.statistics import Statistics
from opscope.graph.model import Graph, Node, Value
from opscope.runtime.runner import Known, Runner, split_by_holder
from opscope.runtime.stages import in_stages
from opscope.runtime.tensor_report import TensorReport, report_tensor, statistics_of


@dataclass(frozen=True, slots=True)
class Origin:
    kind: str
    """`nan` or `inf`."""
    node: str | None
    """None if no node reads it before it is observed."""
    op: str | None
    graph: str
    inherited_from: str | None
    """The input or constant that holds it already; None if the node makes it."""
    inputs: list[TensorReport]
    outputs: list[TensorReport]


def find_origins(runner: Runner, wanted: Sequence[Value], known: Known, graph: Graph) -> list[Origin]:
    """Where the trouble starts: one origin, or an overflow and then the NaN that it leads to."""
    direct, nested = split_by_holder(wanted, graph)
    if origins := _Search(runner, direct, known).origins():
        return origins
    for holder, inside in nested.items():
        for body, bound in runner.entries(holder, known):
            if origins := find_origins(
                runner, [v for v in inside if body in enclosing(v.graph)], bound, body
            ):
                return origins
    return []


class _Search:
    def __init__(self, runner: Runner, wanted: Sequence[Value], known: Known) -> None:
        self.runner = runner
        self.wanted = wanted
        self.known = known
        self.found: dict[Value, Statistics] = {}
        for results in in_stages(runner, wanted, known):
            self.found |= {value: statistics_of(held) for value, held in results.items()}

    def origins(self) -> list[Origin]:
        nan = self._first("nan", self.wanted)
        fed_by = (
            self.wanted if nan is None else [] if nan[1] is not None or nan[0] is None else nan[0].reads()
        )
        inf = self._first("inf", fed_by)
        origins = []
        for kind, (node, source) in ((kind, found) for kind, found in (("inf", inf), ("nan", nan)) if found):
            inside = self._inside(node) if node is not None and source is None else []
            origins += inside or [self._describe(kind, node, source)]
        return origins

    def _has(self, kind: str, value: Value) -> bool:
        if value not in self.found:  # an input or a constant
            self.found[value] = statistics_of(self.runner.evaluate([value], self.known)[value])
        return bool(getattr(self.found[value], kind))

    def _is_source(self, value: Value) -> bool:
        return value in self.known or value.producer is None or value.is_stored

    def _first(self, kind: str, starts: Sequence[Value]) -> tuple[Node | None, Value | None] | None:
        """The node, and the input or constant that it has the value from, if any."""
        pending = [value for value in starts if self._has(kind, value)]
        unread = next((value for value in pending if self._is_source(value)), None)
        candidates: dict[Node, Value | None] = {}
        seen = set()
        while pending:
            value = pending.pop()
            if (node := value.producer) is None or self._is_source(value) or node in seen:
                continue
            seen.add(node)
            carriers = [operand for operand in node.reads() if self._has(kind, operand)]
            pending += carriers
            if all(map(self._is_source, carriers)):
                candidates[node] = carriers[0] if carriers else None
        if not candidates:
            return None if unread is None else (None, unread)
        # A constant infinity is usually meant; one that arithmetic reaches is not.
        node = min(candidates, key=lambda n: (kind == "inf" and candidates[n] is not None, n.place))
        return node, candidates[node]

    def _inside(self, node: Node) -> list[Origin]:
        if node.category != "control" or node.op not in ("If", "Loop", "Scan"):
            return []
        for body, bound in self.runner.entries(node, self.known):
            results = self.runner.evaluate(body.outputs, bound)
            if bad := [v for v, held in results.items() if (found := statistics_of(held)).nan or found.inf]:
                return find_origins(self.runner, bad, bound, body)
        return []

    def _describe(self, kind: str, node: Node | None, source: Value | None) -> Origin:
        inherited = source.name if source else None
        if node is None:
            return Origin(kind, None, None, "", inherited, [], [])
        operands = [value for value in node.inputs if value is not None]
        given = self.runner.evaluate(operands, self.known, keep=False)
        results = self.runner.evaluate(node.writes(), {**self.known, **given}, keep=False)
        inputs = [report_tensor(value, given[value]) for value in operands]
        outputs = [report_tensor(value, held) for value, held in results.items()]
        return Origin(kind, node.label, node.op, node.graph.path, inherited, inputs, outputs)
