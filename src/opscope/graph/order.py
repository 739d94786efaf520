"""Putting a graph's nodes in dependency order."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator

from opscope.graph.model import Node


def dependencies(node: Node) -> Iterator[Node]:
    """The nodes of the same graph that must run before this one."""
    for value in node.reads():
        if value.producer is not None and value.graph is node.graph:
            yield value.producer
    yield from node.after


def dependency_order(
    roots: Iterable[Node], within: Container[Node] | None = None
) -> tuple[list[Node], Node | None]:
    """The roots and all they depend on, each after its dependencies, and a node on a cycle if any.

    Nodes that are already in order stay in that order. An edge that closes a cycle is passed over.
    """
    order: list[Node] = []
    finished: dict[Node, bool] = {}
    on_cycle = None
    for root in roots:
        if root in finished:
            continue
        finished[root] = False
        stack = [(root, dependencies(root))]
        while stack:
            node, remaining = stack[-1]
            for needed in remaining:
                if within is not None and needed not in within:
                    continue
                if needed not in finished:
                    finished[needed] = False
                    stack.append((needed, dependencies(needed)))
                    break
                if not finished[needed]:
                    on_cycle = on_cycle or needed
            else:
                stack.pop()
                finished[node] = True
                order.append(node)
    return order, on_cycle
