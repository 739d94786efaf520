"""Grouping nodes into modules by their structure alone."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from opscope.analysis.modules.repeats import Repeat, Wiring, find_repeats
from opscope.graph.model import Node
from opscope.graph.order import dependency_order

READABLE_NODES = 48
"""How many computing nodes a module may hold directly before it is divided."""

_SMALLEST_PART = 3
_MOST_PARTS = 6

Group = tuple[str, list[Node]]


def divide(nodes: list[Node], even_if_small: bool) -> list[Group]:
    """Named groups of computing nodes: repeated blocks, and parts for what lies between them.

    Nodes that are in no group stay with the module that is being divided.
    """
    if len(nodes) <= READABLE_NODES and not even_if_small:
        return []
    wiring = Wiring(nodes)
    repeats = find_repeats(wiring)
    if _covered(repeats) < 0.9 * len(nodes):
        # The file's order may interleave the blocks. One that follows the edges does not.
        reordered = _order_by_edges(nodes)
        if reordered != nodes and _covered(found := find_repeats(Wiring(reordered))) > _covered(repeats):
            nodes, repeats = reordered, found
    if not repeats:
        cuts = _narrow_places(wiring) if len(nodes) > READABLE_NODES else []
        return [(f"part_{_letters(at)}", nodes[start:end]) for at, (start, end) in enumerate(pairwise(cuts))]
    groups: list[Group] = []
    parts = done = 0
    for family, repeat in enumerate([*repeats, Repeat(len(nodes), 1, 0)]):
        if repeat.start - done >= _SMALLEST_PART:
            groups.append((f"part_{_letters(parts)}", nodes[done : repeat.start]))
            parts += 1
        stem = "block" if len(repeats) == 1 else f"block_{_letters(family)}"
        starts = range(repeat.start, repeat.end, repeat.period)
        groups += [(f"{stem}.{index}", nodes[at : at + repeat.period]) for index, at in enumerate(starts)]
        done = repeat.end
    return groups


def _covered(repeats: Sequence[Repeat]) -> int:
    return sum(repeat.covered for repeat in repeats)


def _order_by_edges(nodes: list[Node]) -> list[Node]:
    members = set(nodes)
    last = [node for node in nodes if not any(user in members for v in node.writes() for user in v.consumers)]
    return dependency_order([*last, *nodes], within=members)[0]


def _narrow_places(wiring: Wiring) -> list[int]:
    """Cuts into parts of about equal size, each where the fewest values cross."""
    widths = wiring.widths()
    length = len(wiring.ops)
    count = min(_MOST_PARTS, length // READABLE_NODES + 1)
    reach = length // count // 3
    middles = (length * part // count for part in range(1, count))
    cuts = [min(range(at - reach, at + reach + 1), key=lambda p: (widths[p], abs(p - at))) for at in middles]
    return [0, *cuts, length]


def _letters(number: int) -> str:
    """a to z, then aa. Digits are kept for the members of a repeat."""
    return (_letters(number // 26 - 1) if number >= 26 else "") + chr(ord("a") + number % 26)
