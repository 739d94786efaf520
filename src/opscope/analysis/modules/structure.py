"""Grouping nodes into modules by their structure alone."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count, pairwise

from opscope.analysis.modules.repeats import IndexedNodes, Repeat, find_repeats
from opscope.graph.model import Node
from opscope.graph.order import dependency_order

MAX_UNDIVIDED_NODES = 48
"""How many computing nodes a module may hold directly before it is divided."""

_MIN_PART_NODES = 3
_MAX_PARTS = 6
_GOOD_COVERAGE = 0.9
"""If the repeats cover a smaller share of the nodes than this, another order of the nodes is tried."""

Group = tuple[str, list[Node]]
"""A module's name and its nodes."""


def divide(nodes: list[Node], even_if_small: bool) -> list[Group]:
    """Divide computing nodes into named groups: repeated blocks, and parts for what lies between them.

    Nodes that are in no group stay with the module that is being divided.
    """
    is_small = len(nodes) <= MAX_UNDIVIDED_NODES
    if is_small and not even_if_small:
        return []
    indexed = IndexedNodes(nodes)
    repeats = find_repeats(indexed)
    if _covered_nodes(repeats) < _GOOD_COVERAGE * len(nodes):
        # The file's order may interleave the blocks. One that follows the edges does not.
        reordered = _order_by_edges(nodes)
        if reordered != nodes:
            reordered_repeats = find_repeats(IndexedNodes(reordered))
            if _covered_nodes(reordered_repeats) > _covered_nodes(repeats):
                return _group_by_repeats(reordered, reordered_repeats)
    if repeats:
        return _group_by_repeats(nodes, repeats)
    if is_small:
        return []
    ranges = pairwise(_part_boundaries(indexed))
    return [(f"part_{_letters(number)}", nodes[start:end]) for number, (start, end) in enumerate(ranges)]


def _covered_nodes(repeats: Sequence[Repeat]) -> int:
    return sum(repeat.node_count for repeat in repeats)


def _order_by_edges(nodes: list[Node]) -> list[Node]:
    """The nodes in depth-first order, from those whose results none of the others reads."""
    members = set(nodes)
    sinks = [
        node
        for node in nodes
        if not any(consumer in members for value in node.writes() for consumer in value.consumers)
    ]
    order, _ = dependency_order([*sinks, *nodes], within=members)
    return order


def _group_by_repeats(nodes: list[Node], repeats: list[Repeat]) -> list[Group]:
    """A group for each block, and a part for each stretch around the repeats that is long enough."""
    groups: list[Group] = []
    part_numbers = count()

    def add_part(members: list[Node]) -> None:
        if len(members) >= _MIN_PART_NODES:
            groups.append((f"part_{_letters(next(part_numbers))}", members))

    previous_end = 0
    for number, repeat in enumerate(repeats):
        add_part(nodes[previous_end : repeat.start])
        stem = "block"
        if len(repeats) > 1:
            stem += f"_{_letters(number)}"
        for index, start in enumerate(repeat.block_starts):
            groups.append((f"{stem}.{index}", nodes[start : start + repeat.period]))
        previous_end = repeat.end
    add_part(nodes[previous_end:])
    return groups


def _part_boundaries(nodes: IndexedNodes) -> list[int]:
    """The indices that cut the nodes into parts of about equal size, each where the fewest values cross."""
    live_counts = nodes.live_counts()
    length = len(nodes.ops)
    part_count = min(_MAX_PARTS, length // MAX_UNDIVIDED_NODES + 1)
    max_shift = length // part_count // 3  # a boundary may move by a third of a part

    def best_boundary_near(target: int) -> int:
        choices = range(target - max_shift, target + max_shift + 1)
        return min(choices, key=lambda index: (live_counts[index], abs(index - target)))

    inner = [best_boundary_near(length * part // part_count) for part in range(1, part_count)]
    return [0, *inner, length]


def _letters(number: int) -> str:
    """Write a number from 0 as `a` to `z`, then `aa`. Digits are kept for the blocks of a repeat."""
    letter = chr(ord("a") + number % 26)
    if number < 26:
        return letter
    return _letters(number // 26 - 1) + letter
