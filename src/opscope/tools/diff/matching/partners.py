"""Small helpers for finding a vertex's neighbours and giving it a partner."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

from opscope.analysis.align.propagation import pairs_by_unique_key
from opscope.tools.diff.matching.match_graph import Vertex

KeyFunction = Callable[[Vertex], Hashable]
"""Gives a vertex's key, or None if it has none."""


def unpaired(vertices: Iterable[Vertex]) -> list[Vertex]:
    """The vertices that have no partner yet."""
    return [vertex for vertex in vertices if vertex.partner is None]


def pair_if_unpaired(old: Vertex, new: Vertex) -> None:
    """Make the two partners, unless either already has one."""
    if old.partner is None and new.partner is None:
        old.partner = new
        new.partner = old


def find_unique_pairs(
    old_vertices: list[Vertex], new_vertices: list[Vertex], key_of: KeyFunction
) -> list[tuple[Vertex, Vertex]]:
    """The pairs of an old and a new vertex with the same key, which no other vertex has."""
    keyed_old = zip(map(key_of, old_vertices), old_vertices)
    keyed_new = zip(map(key_of, new_vertices), new_vertices)
    return pairs_by_unique_key(keyed_old, keyed_new)


def pair_by_unique_key(old_vertices: list[Vertex], new_vertices: list[Vertex], key_of: KeyFunction) -> None:
    """Make partners of what `find_unique_pairs` finds."""
    for old, new in find_unique_pairs(old_vertices, new_vertices, key_of):
        pair_if_unpaired(old, new)


def producers_of(vertex: Vertex) -> list[Vertex]:
    """The vertices that this one reads, once for each operand."""
    return [producer for producer in vertex.producers if producer is not None]


def consumers_of(vertex: Vertex) -> list[Vertex]:
    """The vertices that read this one, once for each operand."""
    return [consumer for consumer, _ in vertex.consumers]
