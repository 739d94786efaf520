"""Multiply-accumulates and activation bytes of each node."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from opscope.analysis.roles import Role, find_roles
from opscope.graph.dtypes import BITS
from opscope.graph.model import Graph, Node, Types
from opscope.graph.quantity import NOT_KNOWN, ZERO, Quantity, product, total
from opscope.graph.types import ValueType


@dataclass(frozen=True, slots=True)
class Cost:
    """The work and the memory that one run of a node or of a group of nodes takes."""

    macs: Quantity = ZERO
    activation_bytes: Quantity = ZERO
    """The size of the results, added up. Runtimes reuse memory, so this is not a peak."""


def total_cost(costs: Iterable[Cost]) -> Cost:
    """The sum of the costs."""
    costs = list(costs)
    return Cost(total(cost.macs for cost in costs), total(cost.activation_bytes for cost in costs))


def node_costs(root: Graph, types: Types) -> dict[Node, Cost]:
    """The cost of each node, for one run of the graph that it is in.

    A node's cost includes that of its subgraphs, or of the function that it calls.
    """
    costs: dict[Node, Cost] = {}
    roles = find_roles(root)
    for graph in reversed(list(root.walk())):  # inner graphs first
        for node in graph.nodes:
            output_types = []
            if roles[node] is not Role.CONSTANT:
                output_types = [types.of(value) for value in node.writes()]
            cost = Cost(graph.dialect.macs(node, types), _total_bytes(output_types))
            if node.callee is not None:
                cost = _cost_of_call(node, types)
            elif node.subgraphs:
                cost = _cost_with_subgraphs(node, cost, costs, types)
            costs[node] = cost
    return costs


def _total_bytes(value_types: list[ValueType]) -> Quantity:
    """The size of these values together. It is wholly unknown if that of any one is."""
    sizes = []
    for value_type in value_types:
        if value_type.kind != "tensor" or value_type.dtype not in BITS:
            return NOT_KNOWN
        sizes.append(product(value_type.shape).scaled(BITS[value_type.dtype], 8))
    size = total(sizes)
    if size.unknown:
        return NOT_KNOWN
    return size


def _cost_of_call(call: Node, types: Types) -> Cost:
    body = call.graph.dialect.instance(call)
    if body is None:
        return Cost(NOT_KNOWN, NOT_KNOWN)
    costs = node_costs(body, types)
    return total_cost(costs[node] for node in body.nodes)


def _cost_with_subgraphs(node: Node, own_cost: Cost, costs: dict[Node, Cost], types: Types) -> Cost:
    """The cost of a branch, a loop or an inline call. `costs` already has the nodes inside it."""
    subgraphs: Sequence[Graph] = node.subgraphs
    if node in types.taken_branches:
        subgraphs = [types.taken_branches[node]]
    graph_costs = [total_cost(costs[inner] for inner in graph.nodes) for graph in subgraphs]
    if node.graph.dialect.is_branch(node):  # the branch's results are the node's
        return Cost(
            macs=_largest([cost.macs for cost in graph_costs]),
            activation_bytes=_largest([cost.activation_bytes for cost in graph_costs]),
        )
    one_run = total_cost(graph_costs)
    if node.category == "call":
        return one_run
    # Each iteration does its own work, but reuses the memory of the one before.
    macs = one_run.macs * product([types.trip_counts.get(node)])
    return total_cost([own_cost, Cost(macs, one_run.activation_bytes)])


def _largest(quantities: list[Quantity]) -> Quantity:
    """The largest known part, with the highest count of unknown nodes."""
    terms = max(quantities, key=Quantity.typical).terms
    return Quantity(terms, max(quantity.unknown for quantity in quantities))
