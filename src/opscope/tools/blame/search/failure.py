"""The culprit of a candidate that fails where the reference runs."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from opscope.analysis.align.alignment import Alignment, align
from opscope.analysis.cuts import enclosing_nodes
from opscope.graph.model import Node, Value
from opscope.runtime.data import Data
from opscope.runtime.errors import FAILURES
from opscope.tools.blame.comparison import ComparedGraph, Comparison
from opscope.tools.blame.result import Reason
from opscope.tools.blame.search.culprits import nodes_next_to
from opscope.tools.blame.search.faulty_segment import NodeCulprit


def find_failure_culprit(comparison: Comparison, failing: Node) -> NodeCulprit:
    """The failing node. If that only meets a wrong shape, the node that made the shape comes before it.

    `comparison` has the one sample on which the candidate fails.
    """
    reference, candidate = comparison.reference, comparison.candidate
    alignment = align(reference.graph, candidate.graph, comparison.input_pairs, comparison.output_pairs)
    nodes = [failing, *enclosing_nodes(failing.graph)]
    outermost = nodes[-1]
    counterparts = _counterparts(outermost, comparison, alignment)
    wrong = None
    if outermost.graph is candidate.graph:
        wrong = _first_wrong_shape(outermost, comparison, alignment)
    if wrong is None:
        return NodeCulprit(nodes, counterparts, [Reason("failure", "it fails where the reference runs")])
    node, message = wrong
    reasons = [Reason("shape", message), Reason("failure", f"so {failing.label} fails")]
    counterparts = list(dict.fromkeys([*_counterparts(node, comparison, alignment), *counterparts]))
    return NodeCulprit([node, *nodes], counterparts, reasons)


def _first_wrong_shape(
    failing: Node, comparison: Comparison, alignment: Alignment
) -> tuple[Node, str] | None:
    """The first node before the failing one whose result has another shape than its counterpart."""
    operands = [value for value in failing.reads() if value.producer and not value.is_stored]
    shapes = _shapes_up_to(comparison.candidate, operands, comparison)
    matches = {value: alignment.tensors[value] for value in shapes if value in alignment.tensors}
    options = [option for match in matches.values() for option in match.options if option.producer]
    expected_shapes = _shapes_up_to(comparison.reference, options, comparison)
    for value, match in matches.items():
        expected = [expected_shapes[option] for option in match.options if option in expected_shapes]
        if value.producer and expected and shapes[value] not in expected:
            message = f"its result has the shape {list(shapes[value])}, not {list(expected[0])}"
            return value.producer, message
    return None


def _shapes_up_to(
    compared: ComparedGraph, values: list[Value], comparison: Comparison
) -> dict[Value, tuple[int, ...]]:
    """The shape of each tensor that these values are computed from, in the order of the graph."""
    shapes: dict[Value, tuple[int, ...]] = {}
    known: dict[Value, Data] = dict(compared.samples[0])
    with suppress(*FAILURES):
        for stage in compared.side.trace(values, [known], comparison.budget.stage_bytes):
            shapes |= {
                value: data.shape for value, data in stage.values.items() if isinstance(data, np.ndarray)
            }
    return shapes


def _counterparts(node: Node, comparison: Comparison, alignment: Alignment) -> list[Node]:
    """The reference's node for one of the candidate's, or else one next to that place."""
    if node in alignment.nodes:
        return [alignment.nodes[node]]
    values = [
        alignment.tensors[value].options[0]
        for value in (*node.writes(), *node.reads())
        if value in alignment.tensors
    ]
    values += [comparison.input_pairs[value] for value in node.reads() if value in comparison.input_pairs]
    return nodes_next_to(values, comparison.reference.graph)
