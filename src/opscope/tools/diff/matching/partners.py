"""Small steps in giving vertices their partners."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

from opscope.analysis.align.propagation import pairs_by_unique_key
from opscope.tools.diff.matching.match_graph import Vertex

Side = list[Vertex]


def free(vertices: Iterable[Vertex | None]) -> list[Vertex]:
    return [vertex for vertex in vertices if vertex is not None and vertex.partner is None]


def join(a: Vertex, b: Vertex) -> None:
    if a.partner is None and b.partner is None:
        a.partner, b.partner = b, a


def unique_pairs(first: Side, second: Side, key_of: Callable[[Vertex], Hashable]) -> dict[Vertex, Vertex]:
    """From the second to the first, where each is alone with its key. None is no key."""
    pairs = pairs_by_unique_key(zip(map(key_of, first), first), zip(map(key_of, second), second))
    return {b: a for a, b in pairs}


def pair_unique(first: Side, second: Side, key_of: Callable[[Vertex], Hashable]) -> None:
    for b, a in unique_pairs(first, second, key_of).items():
        join(a, b)


def sources_of(vertex: Vertex) -> Sequence[Vertex]:
    return [source for source in vertex.sources if source is not None]


def users_of(vertex: Vertex) -> Sequence[Vertex]:
    return [user for user, _ in vertex.users]
