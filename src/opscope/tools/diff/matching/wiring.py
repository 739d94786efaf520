"""Whether paired vertices read the same things."""

from __future__ import annotations

from collections.abc import Hashable

from opscope.tools.diff.matching.match_graph import Vertex

_FARTHEST = 64


def is_wired_alike(a: Vertex, b: Vertex) -> bool:
    return a.slots == b.slots and a.sources == [source and (source.partner or b) for source in b.sources]


def is_rewired(a: Vertex, b: Vertex, at: int) -> bool:
    """Not if nodes are only put in or taken out on the operand's way, for those are then the edit."""
    ours, theirs = a.sources[at], b.sources[at]
    if ours and theirs and not ours.partner and not theirs.partner:
        return False  # one part is replaced by another
    old, new = _origins(a, at, is_second=False), _origins(b, at, is_second=True)
    return old is not None and new is not None and not old & new


def differs(a: Vertex, b: Vertex) -> bool:
    if a.labels != b.labels:
        return True
    places = () if is_wired_alike(a, b) else range(len(b.sources))
    return any(b.sources[at] and is_rewired(a, b, at) for at in places)


def _origins(vertex: Vertex, at: int, is_second: bool) -> set[Hashable] | None:
    """What both models have that the operand comes from. None if that is far away."""
    origins: set[Hashable] = set()
    reads, seen = [(vertex, at)], set()
    for reader, place in reads:
        source = reader.sources[place]
        if source is None:
            origins |= {reader.stored[place]} - {None}
        elif source.partner is not None:
            origins.add((source.partner if is_second else source, reader.slots[place]))
        elif source not in seen:
            seen.add(source)
            reads += [(source, other) for other in range(len(source.sources))]
            if len(seen) > _FARTHEST:
                return None
    return origins
