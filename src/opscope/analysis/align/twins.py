"""Recognizing a graph that is another with a few nodes or weights changed in place."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import zip_longest
from typing import NamedTuple

from opscope.graph.model import Graph, Node, Value
from opscope.graph.weights import Weight

_MAX_CHANGED = 64


class Twins(NamedTuple):
    """Two graphs whose nodes correspond one by one, in their order."""

    nodes: dict[Node, Node]
    """The reference's for each of the candidate's."""
    values: dict[Value, Value]
    changed: list[Node]
    """The candidate's nodes that may compute otherwise. All others have the same operator and operands."""


def find_twins(
    reference: Graph, candidate: Graph, inputs: Mapping[Value, Value], outputs: Mapping[Value, Value]
) -> Twins | None:
    """None unless few nodes differ. `inputs` and `outputs` map the candidate's to the reference's."""
    if len(reference.nodes) != len(candidate.nodes):
        return None
    twins = Twins(dict(zip(candidate.nodes, reference.nodes)), dict(inputs), [])

    def is_same_operand(value: Value | None, original: Value | None) -> bool:
        if value is None or original is None:
            return value is original
        if value not in twins.values and value.weight and original.weight:
            if not _have_same_values(value.weight, original.weight):
                return False
            twins.values[value] = original
        return twins.values.get(value) is original

    for node, original in twins.nodes.items():
        if len(node.writes()) != len(original.writes()):
            return None
        is_same = len(node.inputs) == len(original.inputs) and _have_same_operator(node, original)
        if not (is_same and all(map(is_same_operand, node.inputs, original.inputs))):
            twins.changed.append(node)
            if len(twins.changed) > _MAX_CHANGED:
                return None
        twins.values.update(zip(node.writes(), original.writes()))
    return twins if all(twins.values.get(value) is original for value, original in outputs.items()) else None


def _have_same_operator(node: Node, original: Node) -> bool:
    if (node.op, node.domain) != (original.op, original.domain) or node.callee or node.category == "random":
        return False
    signature = node.graph.dialect.signature(node)
    if signature is not None and signature == original.graph.dialect.signature(original):
        return True
    if node.category != "constant":
        return False
    literal, other = (each.graph.dialect.literal(each.writes()[0]) for each in (node, original))
    return literal is not None and other is not None and _have_same_values(literal, other)


def _have_same_values(weight: Weight, other: Weight) -> bool:
    """Tensors that are stored in different ways may count as different."""
    if weight.type != other.type or weight.dtype == "string":
        return False
    chunks = (
        (chunk.tobytes() for part in each.parts() for chunk in part.chunks()) for each in (weight, other)
    )
    return all(ours == theirs for ours, theirs in zip_longest(*chunks))
