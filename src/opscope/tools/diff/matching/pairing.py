"""Pairing the vertices of two webs, so that as little as possible is left to report.

A vertex with the same whole past or future in both models is paired outright. That settles all but what
lies between two edits, which is left to `spreading`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from opscope.tools.diff.matching.edit_matcher import Spreader
from opscope.tools.diff.matching.match_graph import EXACT, FORM, Vertex, Web
from opscope.tools.diff.matching.partners import (
    Side,
    free,
    join,
    pair_unique,
    unique_pairs,
)


def pair_webs(first: Web, second: Web) -> None:
    """Sets `partner` both ways round."""
    sides = first.vertices, second.vertices
    pair_unique(*sides, lambda vertex: None if vertex.node or vertex.graph.owner else vertex.op)
    for kind in (EXACT, FORM):
        if free(sides[0]) and free(sides[1]):
            _pair_by_history(*sides, kind, first.labels.number)
    if free(sides[0]) and free(sides[1]):
        spreader = Spreader(*sides)
        spreader.spread()
        spreader.reconsider()
    _part_strangers(first, second)


def _pair_by_history(first: Side, second: Side, kind: int, number: Callable[[Hashable], int]) -> None:
    past: dict[Vertex | None, int] = {}
    future: dict[Vertex, int] = {}
    for side in (first, second):
        for vertex in side:
            past[vertex] = number((vertex.labels[kind], *map(past.get, vertex.sources), *vertex.slots))
        for vertex in reversed(side):
            uses = sorted([(future.get(user, -1), at, user.slots[at]) for user, at in vertex.users])
            future[vertex] = number((vertex.labels[kind], *uses))
    pair_unique(first, second, lambda vertex: (past[vertex], future[vertex]))
    readers, first, second = reversed(second), free(first), free(second)

    def keys(vertex: Vertex) -> tuple[Hashable, ...]:
        return past[vertex], ~future[vertex], (vertex.labels[EXACT],)

    in_first, in_second = ({key for vertex in side for key in keys(vertex)} for side in (first, second))

    def is_undisputed(a: Vertex, b: Vertex) -> bool:
        """Neither has a rival with the past, the future or the weights that these two do not share."""
        return all(
            ours == theirs or (ours not in in_second and theirs not in in_first)
            for ours, theirs in zip(keys(a), keys(b))
        )

    for history in (future, past):
        for b, a in unique_pairs(first, second, history.__getitem__).items():
            if is_undisputed(a, b):
                join(a, b)
    # Exporters repeat shape arithmetic, so many vertices share a past. Their readers tell them apart.
    for reader in readers:
        for ours, theirs in zip(reader.partner.sources if reader.partner else (), reader.sources):
            if ours and theirs and past[ours] == past[theirs] and ours.labels == theirs.labels:
                join(ours, theirs)


def _part_strangers(first: Web, second: Web) -> None:
    """Partners must be in corresponding graphs. Holders come after their graphs' nodes, hence backwards."""
    for b in reversed(second.vertices):
        if (a := b.partner) is not None:
            ours, theirs = a.graph.owner, b.graph.owner
            if ours and theirs:
                fits = second.of[theirs].partner is first.of[ours] and a.graph.name == b.graph.name
            else:
                fits = ours is theirs and first.home(a.graph) == second.home(b.graph)
            if not fits:
                a.partner = b.partner = None
