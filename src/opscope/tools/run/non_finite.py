"""Tracing NaN and infinity back to the node that first made them.

Only the chain that leads to the tensors in question counts. An attention mask's deliberate infinities
are not blamed for a NaN that arose elsewhere.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from opscope.analysis.cuts import cut_between, enclosing, graph_location, split_by_nesting
from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.analysis.names import unique_labels
from opscope.analysis.summary.statistics import Statistics
from opscope.formats.onnx.operators.control_flow import iteration_of
from opscope.graph.model import Graph, Node, Value
from opscope.runtime.data import KnownValues
from opscope.runtime.onnx.runner import Runner
from opscope.runtime.onnx.tracing import trace_sample
from opscope.runtime.tensor_report import report_tensor, statistics_of
from opscope.tools.run.result import Origin


@dataclass(frozen=True, slots=True)
class _Found:
    node: Node | None
    source: Value | None
    known: KnownValues
    """What the node's graph was given."""
    root: tuple[Graph, KnownValues] | None = None
    """The function body that the node is in, and what that was given."""
    iteration: int | None = None


def find_origins(runner: Runner, wanted: Sequence[Value], known: KnownValues) -> list[Origin]:
    """The first NaN, after the infinity that leads to it or that arithmetic reaches on its own."""
    tracer = _Tracer(runner)
    main = runner.model.graph
    nan = tracer.locate("nan", wanted, known, main)
    inf = None
    if nan is not None and nan.node is not None and nan.source is None:
        graph, given = nan.root or (main, known)
        inf = tracer.locate("inf", nan.node.reads(), given, graph)
    is_cause = inf is not None
    if inf is None and (found := tracer.locate("inf", wanted, known, main)) and not (nan and found.source):
        inf = found
    origins = [(kind, found) for kind, found in (("inf", inf), ("nan", nan)) if found]
    if not is_cause:
        origins.sort(key=lambda origin: origin[1].node.id if origin[1].node else -1)
    return [tracer.describe(kind, found) for kind, found in origins]


class _Tracer:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._seen: dict[Value, Statistics] = {}
        self._seen_for: KnownValues | None = None

    def locate(self, kind: str, wanted: Sequence[Value], known: KnownValues, graph: Graph) -> _Found | None:
        direct, nested = split_by_nesting(wanted, graph)
        node, source, results = self._walk_back(kind, direct, known)
        if node is not None and (inside := self._inside(kind, node, _inner_results(node, results), known)):
            return inside
        if node is not None or source is not None:
            return _Found(node, source, known)
        found = (self._inside(kind, holder, values, known) for holder, values in nested.items())
        return next(filter(None, found), None)

    def describe(self, kind: str, found: _Found) -> Origin:
        node, inherited = found.node, found.source.name if found.source else None
        if node is None:
            return Origin(kind, None, None, "", None, inherited, [], [])
        operands = [value for value in node.inputs if value is not None]
        given = self.runner.evaluate(operands, found.known, keep=False)
        results = self.runner.evaluate(node.writes(), {**found.known, **given}, keep=False)
        inputs = [report_tensor(value, given[value]) for value in operands]
        outputs = [report_tensor(value, held) for value, held in results.items()]
        place = graph_location(node.graph, self.runner.model.graph)
        label = node.label if place else unique_labels(self.runner.model, [node])[0]
        return Origin(
            kind,
            label,
            node.op,
            place,
            found.iteration,
            inherited,
            inputs,
            outputs,
            _module=ModulePaths().if_recorded(node),
        )

    def _walk_back(
        self, kind: str, starts: Sequence[Value], known: KnownValues
    ) -> tuple[Node | None, Value | None, set[Value]]:
        """The first node on the chain, the input or constant that it has the value from, and the chain."""
        if self._seen_for is not known:
            self._seen, self._seen_for = {}, known
        if unseen := [value for value in starts if value not in self._seen]:
            for results in trace_sample(self.runner, unseen, known):
                self._seen |= {value: statistics_of(held) for value, held in results.items()}

        def has(value: Value) -> bool:
            if value not in self._seen:  # an input or a constant
                self._seen[value] = statistics_of(self.runner.evaluate([value], known)[value])
            return bool(getattr(self._seen[value], kind))

        def is_source(value: Value) -> bool:
            return value in known or value.producer is None or value.is_stored

        pending = list(filter(has, starts))
        unread = next(filter(is_source, pending), None)
        chain: set[Value] = set()
        candidates: dict[Node, Value | None] = {}
        while pending:
            value = pending.pop()
            if (node := value.producer) is None or is_source(value) or value in chain:
                continue
            chain.add(value)
            carriers = self._selected(kind, node, list(filter(has, node.reads())), known)
            # Which of a holder's operands matter is only known inside it.
            if node.subgraphs or node.callee:
                candidates[node] = next(filter(is_source, carriers), None)
                continue
            pending += carriers
            if all(map(is_source, carriers)):
                candidates[node] = carriers[0] if carriers else None
        if not candidates:
            return None, unread, chain
        # A constant infinity is usually meant; one that arithmetic reaches is not.
        first = min(
            candidates, key=lambda node: (kind == "inf" and candidates[node] is not None, node.position)
        )
        return first, candidates[first], chain

    def _selected(self, kind: str, node: Node, carriers: list[Value], known: KnownValues) -> list[Value]:
        """A Where is often there to discard one side's NaN."""
        if node.op != "Where" or len(carriers) != 2 or len(node.reads()) != 3:
            return carriers
        given = self.runner.evaluate(node.reads(), known, keep=False)
        condition, test = given[node.reads()[0]], np.isnan if kind == "nan" else np.isinf
        return [
            value
            for value, side in zip(carriers, (condition, ~condition))
            if (side & test(given[value])).any()
        ]

    def _inside(self, kind: str, holder: Node, targets: list[Value], known: KnownValues) -> _Found | None:
        if not targets or not self.runner.can_enter(holder):
            return None
        iteration = iteration_of(holder)
        targets = _with_carried(holder, targets)
        for step, (body, bound) in enumerate(self.runner.entries(holder, known)):
            here = [value for value in targets if body in enclosing(value.graph) or value in body.outputs]
            observed = self.runner.observe(here, bound, body)
            bad = [value for value in here if getattr(statistics_of(observed[value]), kind)]
            if not bad or (found := self.locate(kind, bad, bound, body)) is None:
                continue
            outer = _outer_value(holder, body, found.source)
            if (
                outer is not None
                and outer.producer is not None
                and not outer.is_stored
                and outer not in known
            ):
                return self.locate(kind, [outer], known, holder.graph)
            root = found.root or ((body, bound) if holder.callee else None)
            counted = step if found.iteration is None and iteration else found.iteration
            return replace(found, source=outer or found.source, root=root, iteration=counted)
        return None


def _inner_results(node: Node, chain: set[Value]) -> list[Value]:
    """The values inside a holder that become those of its results that are on the chain."""
    if (iteration := iteration_of(node)) is not None:
        carried = [item.after for item in iteration.carried if item.final in chain]
        return carried + [item.piece for item in iteration.written if item.whole in chain]
    body = node.graph.dialect.instance(node) if node.callee else None
    graphs = [body] if body else node.subgraphs
    return [
        inner for graph in graphs for result, inner in zip(node.outputs, graph.outputs) if result in chain
    ]


def _with_carried(holder: Node, targets: list[Value]) -> list[Value]:
    """In a loop, what a value has may have been made by the iteration before."""
    iteration = iteration_of(holder)
    found = dict.fromkeys(targets)
    while iteration is not None:
        reached = {value for target in found for value in cut_between((), [target]).inputs}
        more = [
            item.after for item in iteration.carried if item.before in reached and item.after not in found
        ]
        if not more:
            break
        found |= dict.fromkeys(more)
    return list(found)


def _outer_value(holder: Node, body: Graph, source: Value | None) -> Value | None:
    """What a body's input or capture is outside of it."""
    if source in holder.captures:
        return source
    return next((actual for formal, actual in zip(body.inputs, holder.inputs) if formal is source), None)
