"""Running a graph a few nodes at a time: to see every value in bounded memory, and to find a failing node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opscope.analysis.cuts import cut_between, enclosing, graph_location, needed_in_graph, split_by_nesting
from opscope.analysis.shapes.input_shapes import symbol_clashes
from opscope.base.errors import OpscopeError
from opscope.graph.model import Graph, Node, Value
from opscope.runtime.data import Data, KnownValues, type_of
from opscope.runtime.errors import NodeError, RejectedError, RunError
from opscope.runtime.onnx.runner import Runner

_STAGE_NODES = 128


def trace_sample(runner: Runner, wanted: Sequence[Value], known: KnownValues) -> Iterator[dict[Value, Data]]:
    """The results of all nodes that the wanted values need, stage by stage. Raises NodeError."""
    nodes = [node for node in cut_between(known, wanted).nodes if node.category != "constant"]
    last_use = {value: place for place, node in enumerate(nodes) for value in node.reads()}
    live = dict(known)
    start, length = 0, _STAGE_NODES
    while start < len(nodes):
        stage = nodes[start : start + length]
        try:
            results = runner.evaluate([value for node in stage for value in node.writes()], live, keep=False)
        except (RejectedError, RunError) as error:
            if len(stage) > 1:
                length = len(stage) // 2
                continue
            if isinstance(error, RunError):
                raise _failure_at(runner, stage[0], live, str(error)) from None
            # The runtime has no kernel for it and optimizes it away. Its users compute it again.
            last_use |= dict.fromkeys(stage[0].reads(), len(nodes))
            results, length = {}, _STAGE_NODES
        yield results
        start += len(stage)
        live = {value: held for value, held in (live | results).items() if last_use.get(value, -1) >= start}


def explain_failure(
    runner: Runner, wanted: Sequence[Value], known: KnownValues, error: RunError
) -> NodeError:
    """The error to raise in place of the runtime's: with the node and its operands' shapes."""
    try:
        _reproduce(runner, wanted, known, runner.model.graph)
    except NodeError as found:
        found.args = (f"{found}{_unequal_symbols(known)}",)
        return found
    if runner.settings.backend == "onnxruntime":
        advice = "so an optimization may be at fault; try with a lower level"
    else:
        advice = "so the back end itself may be at fault"
    return NodeError(
        f"the run failed: {error}{_unequal_symbols(known)}. Each node runs when it is observed, {advice}"
    )


def _reproduce(runner: Runner, wanted: Sequence[Value], known: KnownValues, graph: Graph) -> None:
    for _ in trace_sample(runner, needed_in_graph(wanted, graph), known):
        pass
    for holder, inside in split_by_nesting(wanted, graph)[1].items():
        for body, bound in runner.entries(holder, known):
            here = [value for value in inside if body in enclosing(value.graph)]
            _reproduce_if_failing(runner, [*here, *body.outputs], bound, body)


def _reproduce_if_failing(runner: Runner, wanted: Sequence[Value], known: KnownValues, graph: Graph) -> None:
    try:
        runner.observe(wanted, known, graph)
    except (RejectedError, RunError):
        _reproduce(runner, wanted, known, graph)


def _failure_at(runner: Runner, node: Node, live: KnownValues, reason: str) -> NodeError:
    try:
        for body, bound in runner.entries(node, live) if runner.can_enter(node) else ():
            _reproduce_if_failing(runner, body.outputs, bound, body)
    except NodeError as deeper:
        return deeper
    except (OpscopeError, ValueError):
        pass  # the control node itself is what fails
    where = f" in '{place}'" if (place := graph_location(node.graph, runner.model.graph)) else ""
    operands = ", ".join(_describe(value, live) for value in node.inputs if value is not None)
    failure = NodeError(
        f"the run failed at {node.op} '{node.label}'{where}, "
        f"given {operands or 'nothing'}: {reason.rstrip('.')}"
    )
    failure.operands = node.reads()
    return failure


def _describe(value: Value, live: KnownValues) -> str:
    literal = None if value in live else value.graph.dialect.literal(value)
    if literal is None and value not in live:
        return f"'{value.name}'"
    held = literal.type if literal else type_of(live[value])
    # A short list of integers is usually the sizes or indices that the failure is about.
    is_short = held.dtype in ("int32", "int64") and held.shape in [(), *((length,) for length in range(9))]
    content = f" = {(literal.numpy() if literal else live[value]).tolist()}" if is_short else ""
    return f"'{value.name}' {held}{content}"


def _unequal_symbols(known: KnownValues) -> str:
    clashes = symbol_clashes({value: type_of(held).shape for value, held in known.items()})
    return f". Note that {clashes[0]}" if clashes else ""
