"""Multiply-accumulates and activation bytes of each node."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from opscope.analysis.roles import Role, find_roles
from opscope.graph.dtypes import BITS
from opscope.graph.model import Graph, Node, Types
from opscope.graph.quantity import NOT_KNOWN, ZERO, Quantity, product, total
from opscope.graph.types import ValueType


@dataclass(frozen=True, slots=True)
class Cost:
    macs: Quantity = ZERO
    activation_bytes: Quantity = ZERO
    """The size of the results, added up. Runtimes reuse memory, so this is not a peak."""


def total_cost(costs: Iterable[Cost]) -> Cost:
    listed = list(costs)
    return Cost(total(cost.macs for cost in listed), total(cost.activation_bytes for cost in listed))


def node_costs(root: Graph, types: Types) -> dict[Node, Cost]:
    """For one run of the graph that each node is in. A node's cost includes its subgraphs' or callee's."""
    costs: dict[Node, Cost] = {}
    roles = find_roles(root)
    for graph in reversed(list(root.walk())):
        for node in graph.nodes:
            results = [] if roles[node] is Role.CONSTANT else node.writes()
            own = Cost(graph.dialect.macs(node, types), _result_bytes([types.of(value) for value in results]))
            if node.callee is not None or node.subgraphs:
                own = _with_bodies(node, own, costs, types)
            costs[node] = own
    return costs


def _result_bytes(results: list[ValueType]) -> Quantity:
    size = total(product(held.shape).scaled(BITS.get(held.dtype or "", 8), 8) for held in results)
    sized = all(held.kind == "tensor" and held.dtype in BITS for held in results)
    return size if sized and not size.unknown else NOT_KNOWN


def _with_bodies(node: Node, own: Cost, costs: dict[Node, Cost], types: Types) -> Cost:
    dialect = node.graph.dialect
    if node.callee is not None:
        body = dialect.instance(node)
        if body is None:
            return Cost(NOT_KNOWN, NOT_KNOWN)
        inner = node_costs(body, types)
        return total_cost(inner[member] for member in body.nodes)
    running = [types.taken[node]] if node in types.taken else node.subgraphs
    bodies = [total_cost(costs[member] for member in graph.nodes) for graph in running]
    if dialect.is_branch(node):  # the branch's results are the node's
        return Cost(
            _larger([body.macs for body in bodies]), _larger([body.activation_bytes for body in bodies])
        )
    once = total_cost(bodies)
    if node.category == "call":
        return once
    # Each iteration does its own work, but reuses the memory of the one before.
    macs = once.macs * product([types.trips.get(node)])
    return total_cost([own, Cost(macs, once.activation_bytes)])


def _larger(branches: list[Quantity]) -> Quantity:
    return Quantity(max(branches, key=Quantity.typical).terms, max(branch.unknown for branch in branches))
