"""Running a model node by node: to see every value, and to find the node at which a run fails."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from opscope.analysis.cuts import (
    cut_between,
    enclosing_graphs,
    graph_location,
    needed_in_graph,
    split_by_nesting,
)
from opscope.analysis.shapes.input_shapes import symbol_clashes
from opscope.base.errors import OpscopeError
from opscope.graph.model import Graph, Node, Value
from opscope.runtime.data import Data, KnownValues, type_of
from opscope.runtime.errors import NodeError, RejectedError, RunError
from opscope.runtime.runner import Runner
from opscope.runtime.tracing import StageLimits, Tracer

_STAGE_LIMITS = StageLimits(first_nodes=128, max_nodes=128)
_MAX_SHOWN_INTEGERS = 8


def trace_sample(runner: Runner, wanted: Sequence[Value], known: KnownValues) -> Iterator[dict[Value, Data]]:
    """Yield the results of all nodes that the wanted values need, a stage at a time.

    Raises:
        NodeError: A node fails.
    """
    nodes = [node for node in cut_between(known, wanted).nodes if node.category != "constant"]
    tracer = Tracer(nodes, wanted, runner.compile_cut, partial(explain_node_failure, runner))
    for stage in tracer.run([dict(known)], _STAGE_LIMITS):
        yield stage.values


def explain_failure(
    runner: Runner, wanted: Sequence[Value], known: KnownValues, error: RunError
) -> NodeError:
    """Find the node at which a run has failed, and make the error to raise in place of the runtime's."""
    try:
        _raise_at_failing_node(runner, wanted, known, runner.model.graph)
    except NodeError as node_error:
        node_error.args = (f"{node_error}{_symbol_clash_note(known)}",)
        return node_error
    advice = runner.failure_advice
    return NodeError(
        f"the run failed: {error}{_symbol_clash_note(known)}. Each node runs when it is observed, {advice}"
    )


def explain_node_failure(runner: Runner, node: Node, known: KnownValues, error: RunError) -> NodeError:
    """Make the error for a node that fails by itself. For a control node, it is about the node inside."""
    try:
        if runner.can_enter(node):
            for body, body_inputs in runner.body_runs(node, known):
                _raise_if_body_fails(runner, body.outputs, body_inputs, body)
    except NodeError as inner_error:
        return inner_error
    except (OpscopeError, ValueError):
        pass  # the control node itself is what fails
    location = graph_location(node.graph, runner.model.graph)
    where = f" in '{location}'" if location else ""
    operands = ", ".join(_describe_operand(value, known) for value in dict.fromkeys(node.inputs) if value)
    return NodeError(
        f"the run failed at {node.op} '{node.label}'{where}, "
        f"given {operands or 'nothing'}: {str(error).rstrip('.')}",
        node,
        {value: known[value] for value in node.reads() if value in known},
    )


def _raise_at_failing_node(runner: Runner, wanted: Sequence[Value], known: KnownValues, graph: Graph) -> None:
    """Run all that the wanted values need in stages. Returns only if no node fails."""
    for _ in trace_sample(runner, needed_in_graph(wanted, graph), known):
        pass
    _, nested = split_by_nesting(wanted, graph)
    for control_node, inner_values in nested.items():
        for body, body_inputs in runner.body_runs(control_node, known):
            in_body = [value for value in inner_values if body in enclosing_graphs(value.graph)]
            _raise_if_body_fails(runner, [*in_body, *body.outputs], body_inputs, body)


def _raise_if_body_fails(runner: Runner, wanted: Sequence[Value], known: KnownValues, body: Graph) -> None:
    """The same for one run of a body, which is first tried whole, as that is quicker."""
    try:
        runner.observe(wanted, known, body)
    except (RejectedError, RunError):
        _raise_at_failing_node(runner, wanted, known, body)


def _describe_operand(value: Value, known: KnownValues) -> str:
    """The operand's name and type. A few integers are shown too: they are usually the sizes at fault."""
    literal = None if value in known else value.graph.dialect.literal(value)
    if literal is None and value not in known:
        return f"'{value.name}'"
    value_type = literal.type if literal else type_of(known[value])
    description = f"'{value.name}' {value_type}"
    short_shapes = [(), *((length,) for length in range(_MAX_SHOWN_INTEGERS + 1))]
    if value_type.dtype in ("int32", "int64") and value_type.shape in short_shapes:
        array = literal.numpy() if literal else known[value]
        description += f" = {array.tolist()}"
    return description


def _symbol_clash_note(known: KnownValues) -> str:
    """A sentence about inputs that give one dimension name two sizes, or nothing."""
    clashes = symbol_clashes({value: type_of(data).shape for value, data in known.items()})
    return f". Note that {clashes[0]}" if clashes else ""
