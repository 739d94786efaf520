"""Sorting a graph's nodes into dependency order."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator

from opscope.graph.model import Node


def dependencies(node: Node) -> Iterator[Node]:
    """The nodes of the same graph that must run before this one."""
    for value in node.reads():
        if value.producer is not None and value.graph is node.graph:
            yield value.producer
    yield from node.control_inputs


def dependency_order(
    roots: Iterable[Node], within: Container[Node] | None = None
) -> tuple[list[Node], Node | None]:
    """Sort the roots and all that they depend on, so that each node comes after its dependencies.

    Nodes that are already in order stay in that order. An edge that closes a cycle is ignored, and so is
    one from a node that is not `within`. Returns the sorted nodes, and a node on a cycle if there is one.
    """
    order: list[Node] = []
    is_finished: dict[Node, bool] = {}  # False while the node is on the stack
    on_cycle = None
    for root in roots:
        if root in is_finished:
            continue
        is_finished[root] = False
        stack = [(root, dependencies(root))]
        while stack:
            node, remaining = stack[-1]
            for dependency in remaining:
                if within is not None and dependency not in within:
                    continue
                if dependency not in is_finished:
                    is_finished[dependency] = False
                    stack.append((dependency, dependencies(dependency)))
                    break
                if not is_finished[dependency] and on_cycle is None:
                    on_cycle = dependency
            else:
                stack.pop()
                is_finished[node] = True
                order.append(node)
    return order, on_cycle
