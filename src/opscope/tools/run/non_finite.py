"""Tracing NaN and infinity back to the node that first made them.

Only the chain that leads to the tensors in question counts. An attention mask's deliberate infinities
are not blamed for a NaN that arose elsewhere.

A tensor is `affected` if it has the kind of value that is being traced. A `parent` is a node with graphs
inside it: an If, a Loop, a Scan, or a call of a function.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from opscope.analysis.cuts import cut_between, enclosing_graphs, graph_location, split_by_nesting
from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.analysis.names import unique_labels
from opscope.analysis.summary.statistics import Statistics
from opscope.formats.onnx.operators.control_flow import Iteration, iteration_of
from opscope.graph.model import Graph, Node, Value
from opscope.runtime.data import KnownValues
from opscope.runtime.failures import trace_sample
from opscope.runtime.runner import Runner
from opscope.runtime.tensor_report import report_tensor, statistics_of
from opscope.tools.run.result import NonFiniteKind, Origin


@dataclass(frozen=True, slots=True)
class _Location:
    """Where a NaN or inf first appears, with what it takes to run that node again."""

    kind: NonFiniteKind
    node: Node | None
    """None if it is observed straight from `source`."""
    source: Value | None
    """The input or constant that has it already. None if the node makes it."""
    known: KnownValues
    """What the node's graph was given."""
    function: tuple[Graph, KnownValues] | None = None
    """The function body that the node is in, and what that was given."""
    iteration: int | None = None


class _Chain(NamedTuple):
    """The way that a NaN or inf takes to some tensors, within one graph."""

    first_node: Node | None
    source: Value | None
    """The input or constant that it starts from, unless the first node makes it."""
    values: set[Value]
    """The computed values that carry it."""


def find_origins(runner: Runner, tensors: Sequence[Value], inputs: KnownValues) -> list[Origin]:
    """Where the tensors' first NaN and first infinity come from, the earlier one first.

    Beside a NaN, an infinity is reported only if it leads to that NaN, or if arithmetic makes it.
    """
    tracer = _Tracer(runner)
    main_graph = runner.model.graph
    nan = tracer.locate("nan", tensors, inputs, main_graph)
    if nan is not None and nan.node is not None and nan.source is None:
        graph, known = nan.function or (main_graph, inputs)
        cause = tracer.locate("inf", nan.node.reads(), known, graph)
        if cause is not None:
            return [_describe(runner, cause), _describe(runner, nan)]

    locations = []
    inf = tracer.locate("inf", tensors, inputs, main_graph)
    if inf is not None and (nan is None or inf.source is None):
        locations.append(inf)
    if nan is not None:
        locations.append(nan)
    locations.sort(key=lambda location: location.node.id if location.node else -1)
    return [_describe(runner, location) for location in locations]


class _Tracer:
    """Follows a NaN or inf backwards, also into nested graphs, by each tensor's statistics."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._statistics: dict[Value, Statistics] = {}
        self._statistics_inputs: KnownValues | None = None
        """The inputs for which the statistics hold. Each iteration of a loop has others."""

    def locate(
        self, kind: NonFiniteKind, tensors: Sequence[Value], known: KnownValues, graph: Graph
    ) -> _Location | None:
        """Find the origin for tensors of `graph` or of graphs nested in it. None if none is affected."""
        direct, nested = split_by_nesting(tensors, graph)
        chain = self._walk_back(kind, direct, known)
        if chain.first_node is not None:
            inner_outputs = _inner_outputs(chain.first_node, chain.values)
            if location := self._locate_inside(kind, chain.first_node, inner_outputs, known):
                return location
        if chain.first_node is not None or chain.source is not None:
            return _Location(kind, chain.first_node, chain.source, known)
        for parent, inner_tensors in nested.items():
            if location := self._locate_inside(kind, parent, inner_tensors, known):
                return location
        return None

    def _walk_back(self, kind: NonFiniteKind, tensors: Sequence[Value], known: KnownValues) -> _Chain:
        """Follow the affected values back from the tensors, without entering any node."""
        self._gather_statistics(tensors, known)
        affected = self._filter_affected(kind, tensors, known)
        chain_values: set[Value] = set()
        # The nodes at which a chain starts, each with the input or constant that it inherits from, if any.
        starts: dict[Node, Value | None] = {}
        pending = list(affected)
        while pending:
            value = pending.pop()
            node = value.producer
            if node is None or _is_source(value, known) or value in chain_values:
                continue
            chain_values.add(value)
            operands = self._filter_affected(kind, node.reads(), known)
            operands = self._drop_unselected_operand(kind, node, operands, known)
            if node.subgraphs or node.callee:  # which of its operands matter is only known inside it
                starts[node] = _first_source(operands, known)
                continue
            pending += operands
            if all(_is_source(operand, known) for operand in operands):
                starts[node] = _first_source(operands, known)
        if not starts:
            return _Chain(None, _first_source(affected, known), chain_values)

        def precedence(node: Node) -> tuple[bool, int]:
            # A constant infinity is usually meant; one that arithmetic reaches is not.
            is_inherited_inf = kind == "inf" and starts[node] is not None
            return is_inherited_inf, node.position

        first_node = min(starts, key=precedence)
        return _Chain(first_node, starts[first_node], chain_values)

    def _gather_statistics(self, tensors: Sequence[Value], known: KnownValues) -> None:
        """Compute the tensors and all that leads to them, and keep only the statistics."""
        if self._statistics_inputs is not known:
            self._statistics = {}
            self._statistics_inputs = known
        if missing := [value for value in tensors if value not in self._statistics]:
            for results in trace_sample(self._runner, missing, known):
                self._statistics |= {value: statistics_of(data) for value, data in results.items()}

    def _filter_affected(
        self, kind: NonFiniteKind, values: Iterable[Value], known: KnownValues
    ) -> list[Value]:
        """Those of the values that have a NaN, or an inf, as `kind` says."""
        affected = []
        for value in values:
            if value not in self._statistics:  # an input or a constant
                self._statistics[value] = statistics_of(self._runner.evaluate([value], known)[value])
            if _contains(self._statistics[value], kind):
                affected.append(value)
        return affected

    def _drop_unselected_operand(
        self, kind: NonFiniteKind, node: Node, affected: list[Value], known: KnownValues
    ) -> list[Value]:
        """Of a Where's two affected operands, keep those whose NaN or inf it selects.

        A Where is often there to discard one side's NaN. Any other node's operands are all kept.
        """
        operands = node.reads()
        if node.op != "Where" or len(affected) != 2 or len(operands) != 3:
            return affected
        arrays = self._runner.evaluate(operands, known, keep=False)
        condition = arrays[operands[0]]
        is_non_finite = np.isnan if kind == "nan" else np.isinf
        selected = []
        for value, is_chosen in zip(affected, (condition, ~condition)):
            if (is_chosen & is_non_finite(arrays[value])).any():
                selected.append(value)
        return selected

    def _locate_inside(
        self, kind: NonFiniteKind, parent: Node, tensors: list[Value], known: KnownValues
    ) -> _Location | None:
        """Find the origin for tensors inside a node, in the first run of its body that affects them."""
        if not tensors or not self._runner.can_enter(parent):
            return None
        loop = iteration_of(parent)
        tensors = list(dict.fromkeys(tensors))
        if loop is not None:
            tensors = _with_carried_values(loop, tensors)
        for step, (body, body_inputs) in enumerate(self._runner.body_runs(parent, known)):
            location = self._locate_in_body(kind, tensors, body, body_inputs)
            if location is None:
                continue
            outer = _outer_value(parent, body, location.source)
            if outer is not None:
                if not _is_source(outer, known):  # it was made before the parent, so the search goes on there
                    return self.locate(kind, [outer], known, parent.graph)
                location = replace(location, source=outer)
            # The innermost function and the innermost loop count.
            if parent.callee is not None and location.function is None:
                location = replace(location, function=(body, body_inputs))
            if loop is not None and location.iteration is None:
                location = replace(location, iteration=step)
            return location
        return None

    def _locate_in_body(
        self, kind: NonFiniteKind, tensors: list[Value], body: Graph, body_inputs: KnownValues
    ) -> _Location | None:
        """Run a body once, and find the origin for those of the tensors in it that are affected."""
        in_body = [
            value for value in tensors if body in enclosing_graphs(value.graph) or value in body.outputs
        ]
        observed = self._runner.observe(in_body, body_inputs, body)
        affected = [value for value in in_body if _contains(statistics_of(observed[value]), kind)]
        if not affected:
            return None
        return self.locate(kind, affected, body_inputs, body)


def _describe(runner: Runner, location: _Location) -> Origin:
    """Run the location's node once more, to report its inputs and outputs."""
    node = location.node
    inherited_from = location.source.name if location.source else None
    if node is None:
        return Origin(
            kind=location.kind,
            node=None,
            op=None,
            graph="",
            iteration=None,
            inherited_from=inherited_from,
            inputs=[],
            outputs=[],
        )
    operands = [value for value in node.inputs if value is not None]
    inputs = runner.evaluate(operands, location.known, keep=False)
    outputs = runner.evaluate(node.writes(), {**location.known, **inputs}, keep=False)
    graph = graph_location(node.graph, runner.model.graph)
    return Origin(
        kind=location.kind,
        node=node.label if graph else unique_labels(runner.model, [node])[0],
        op=node.op,
        graph=graph,
        iteration=location.iteration,
        inherited_from=inherited_from,
        inputs=[report_tensor(value, inputs[value]) for value in operands],
        outputs=[report_tensor(value, data) for value, data in outputs.items()],
        _module=ModulePaths().if_recorded(node),
    )


def _contains(statistics: Statistics, kind: NonFiniteKind) -> bool:
    return bool(statistics.nan if kind == "nan" else statistics.inf)


def _is_source(value: Value, known: KnownValues) -> bool:
    """Whether the value is given or stored, so that no node of the run makes it."""
    return value in known or value.producer is None or value.is_stored


def _first_source(values: list[Value], known: KnownValues) -> Value | None:
    return next((value for value in values if _is_source(value, known)), None)


def _inner_outputs(node: Node, chain_values: set[Value]) -> list[Value]:
    """The values inside a node that become those of its outputs that are on the chain."""
    loop = iteration_of(node)
    if loop is not None:
        carried = [item.body_output for item in loop.carried if item.final in chain_values]
        stacked = [item.inner for item in loop.scan_outputs if item.outer in chain_values]
        return carried + stacked

    graphs = node.subgraphs
    if node.callee is not None and (body := node.graph.dialect.instance(node)):
        graphs = [body]
    inner_outputs = []
    for graph in graphs:
        inner_outputs += [
            inner for output, inner in zip(node.outputs, graph.outputs) if output in chain_values
        ]
    return inner_outputs


def _with_carried_values(loop: Iteration, tensors: list[Value]) -> list[Value]:
    """Add the loop-carried values that the tensors depend on, as an earlier iteration may be the origin."""
    values = dict.fromkeys(tensors)
    while True:
        reached = {needed for value in values for needed in cut_between((), [value]).inputs}
        carried = [
            item.body_output
            for item in loop.carried
            if item.body_input in reached and item.body_output not in values
        ]
        if not carried:
            return list(values)
        values |= dict.fromkeys(carried)


def _outer_value(parent: Node, body: Graph, inner: Value | None) -> Value | None:
    """What a body's input or capture is outside of it. None for any other value."""
    if inner in parent.captures:
        return inner
    for formal, actual in zip(body.inputs, parent.inputs):
        if formal is inner:
            return actual
    return None
