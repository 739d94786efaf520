"""Taking the same edit in many places together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Literal

from opscope.graph.model import Node
from opscope.tools.diff.matching.match_graph import Vertex, Web
from opscope.tools.diff.result import Change, EditGroup, NodeName

Region = list[Vertex]


def group_edits(
    first: Web, second: Web, changed: Mapping[Vertex, list[Change]], name_of: Callable[[Node], NodeName]
) -> list[tuple[EditGroup, Node]]:
    """Each with the node of its first place. Those that touch the most nodes come first."""
    groups: dict[Hashable, tuple[EditGroup, Node]] = {}

    def add(key: Hashable, edit: EditGroup, node: Node) -> None:
        groups.setdefault(key, (edit, node))[0].places.append(name_of(node))

    for old, new in _replacements(first, second):
        ops = [[vertex.node.op for vertex in region if vertex.node] for region in (old, new)]
        nodes = [vertex.node for vertex in (old if ops[0] else new) if vertex.node]
        kind: Literal["replaced", "removed", "added"] = (
            "replaced" if all(ops) else "removed" if ops[0] else "added"
        )
        if nodes:
            main = next((node for node in nodes if node.category == "layer"), nodes[-1])
            add(
                tuple(frozenset(Counter(side).items()) for side in ops),
                EditGroup(kind, ops[0], ops[1], [], []),
                main,
            )
    for b, changes in sorted(changed.items(), key=lambda item: -max(c.relative_error or 0 for c in item[1])):
        if b.node and b.partner and b.partner.node:
            edit = EditGroup("changed", [b.partner.node.op], [b.node.op], changes, [])
            add((b.op, *map(_essence, changes)), edit, b.node)
    return sorted(groups.values(), key=lambda g: -len(g[0].places) * max(len(g[0].before), len(g[0].after)))


def _essence(change: Change) -> Hashable:
    """What is the same in every layer: not a tensor's name, nor a weight's size and values."""
    if change.kind not in ("weight", "wiring"):
        return change.name, change.before, change.after
    dtypes = (
        text and text[0].isalpha() and text.partition("[")[0].partition(" ")[0]
        for text in (change.before, change.after)
    )
    return change.kind, change.name, change.before == change.after, *dtypes


def _replacements(first: Web, second: Web) -> Iterator[tuple[Region, Region]]:
    """The unpaired vertices behind each operand of a pair, on both sides. Then those behind nothing."""
    taken: set[Vertex] = set()
    places = {
        vertex: at for web in (first, second) for at, vertex in enumerate(web.vertices) if not vertex.partner
    }
    for b in second.vertices if places else ():
        if (a := b.partner) is not None:
            for at in range(max(len(a.sources), len(b.sources))):
                lasts = [side.sources[at] if at < len(side.sources) else None for side in (a, b)]
                if any(last in places and last not in taken for last in lasts):
                    yield _behind(lasts[0], taken, places), _behind(lasts[1], taken, places)
    for web in (first, second):
        for vertex in reversed(web.vertices):
            if vertex in places and vertex not in taken:
                region = _behind(vertex, taken, places)
                yield (region, []) if web is first else ([], region)


def _behind(last: Vertex | None, taken: set[Vertex], places: Mapping[Vertex, int]) -> Region:
    """A vertex that serves several places counts at each, but what is behind it only at the first."""
    region = [last] if last in places and last is not None else []
    seen = set(region)
    for vertex in region:
        if vertex not in taken:
            taken.add(vertex)
            fresh = [
                source
                for source in dict.fromkeys(vertex.sources)
                if source and source in places and source not in seen
            ]
            seen.update(fresh)
            region += fresh
    return sorted(region, key=places.__getitem__)
