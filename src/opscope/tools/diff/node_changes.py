"""How two paired nodes differ: in operator, attributes, weights or wiring."""

from __future__ import annotations

from itertools import zip_longest

from opscope.graph.model import Node, Value
from opscope.tools.diff.matching.labels import Labeller
from opscope.tools.diff.matching.match_graph import MatchGraph, Vertex, count_outputs, subgraph_operands
from opscope.tools.diff.matching.wiring import is_rewired, is_wired_alike
from opscope.tools.diff.result import Change
from opscope.tools.diff.value_changes import attribute_changes, value_text, weight_change


def find_changed_vertices(old_graph: MatchGraph, new_graph: MatchGraph) -> dict[Vertex, list[Change]]:
    """Each new vertex that differs from its partner, with how. Graph outputs may be among them."""
    changes_by_vertex = {}
    for new in new_graph.vertices:
        old = new.partner
        if old is None:
            continue
        changes = []
        if old.labels != new.labels:
            changes += _operation_changes(old, new, old_graph.labeller)
        if old.labels != new.labels or not is_wired_alike(old, new):
            changes += _operand_changes(old, new, old_graph.labeller)
        if old.node and new.node and (old.node.control_inputs or new.node.control_inputs):
            changes += _control_edge_changes(old.node, new.node, old_graph, new_graph)
        if changes:
            changes_by_vertex[new] = changes
    return changes_by_vertex


def _operation_changes(old: Vertex, new: Vertex, labeller: Labeller) -> list[Change]:
    """The changes of the operator, the attributes and the number of outputs."""
    if old.node is None or new.node is None:
        return []
    changes = []
    if old.op != new.op:
        changes.append(Change("operator", "operator", old.op, new.op))
    changes += attribute_changes(old.node.attributes, new.node.attributes, labeller)
    old_count = count_outputs(old.node)
    new_count = count_outputs(new.node)
    if old_count != new_count:
        changes.append(Change("wiring", "results", str(old_count), str(new_count)))
    return changes


def _operand_changes(old: Vertex, new: Vertex, labeller: Labeller) -> list[Change]:
    """The operands that are added, removed, rewired or another weight."""
    changes = []
    for index, (old_value, new_value) in enumerate(zip_longest(old.operands, new.operands)):
        if old_value is None and new_value is None:
            continue
        name = _operand_name(old if new_value is None else new, index)
        if old_value is None or new_value is None:
            changes.append(_wiring_change(name, old_value, new_value, labeller.compare_weights))
        elif old.producers[index] is None and new.producers[index] is None:
            change = _stored_operand_change(name, old_value, new_value, labeller)
            if change is not None:
                changes.append(change)
        elif is_rewired(old, new, index):
            changes.append(_wiring_change(name, old_value, new_value, labeller.compare_weights))
    return changes


def _wiring_change(name: str, old: Value | None, new: Value | None, compare_weights: bool) -> Change:
    return Change("wiring", name, _operand_text(old, compare_weights), _operand_text(new, compare_weights))


def _stored_operand_change(name: str, old: Value, new: Value, labeller: Labeller) -> Change | None:
    """None if the two are the same, or the content of either is not in its file."""
    if labeller.label_stored_value(old) == labeller.label_stored_value(new):
        return None
    old_literal = old.graph.dialect.literal(old)
    new_literal = new.graph.dialect.literal(new)
    if old_literal is None or new_literal is None:
        return None
    return weight_change("weight", name, old_literal, new_literal, labeller.compare_weights)


def _operand_name(vertex: Vertex, index: int) -> str:
    """What a report calls an operand: `input 1`, or `result 0 of then_branch`."""
    node = vertex.node
    if node and node.subgraphs and index >= len(node.inputs):
        name, _ = subgraph_operands(node)[index - len(node.inputs)]
        return name
    return f"input {index}"


def _operand_text(value: Value | None, compare_weights: bool) -> str | None:
    """A stored operand's content, or another operand's name. None for an omitted one."""
    if value is None:
        return None
    if value.is_stored:
        literal = value.graph.dialect.literal(value)
        if literal is not None:
            return value_text(literal, compare_weights)
    return f"'{value.name}'"


def _control_edge_changes(old: Node, new: Node, old_graph: MatchGraph, new_graph: MatchGraph) -> list[Change]:
    """One change if the two must run after different nodes, and else none."""
    old_predecessors = {
        old_graph.vertex_of[node] for node in old.control_inputs if node in old_graph.vertex_of
    }
    new_predecessors = {
        new_graph.vertex_of[node] for node in new.control_inputs if node in new_graph.vertex_of
    }
    if old_predecessors == {vertex.partner for vertex in new_predecessors}:
        return []
    before = ", ".join(node.label for node in old.control_inputs)
    after = ", ".join(node.label for node in new.control_inputs)
    return [Change("wiring", "runs after", before or None, after or None)]
