"""Grouping the same edit in many places, such as each MatMul of a model that was quantized."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import chain, zip_longest
from typing import NamedTuple

from opscope.graph.model import Node
from opscope.tools.diff.matching.match_graph import MatchGraph, Vertex
from opscope.tools.diff.result import Change, EditGroup, NodeName


class LocatedEdit(NamedTuple):
    """A group of edits, with the node at its first place."""

    group: EditGroup
    first_node: Node


_Occurrence = tuple[Hashable, EditGroup, Node]
"""An edit at one place: a key that like edits share, the group to start if it is the first, and its node."""


def group_edits(
    old: MatchGraph,
    new: MatchGraph,
    changes_by_vertex: Mapping[Vertex, list[Change]],
    name_of: Callable[[Node], NodeName],
) -> list[LocatedEdit]:
    """Group all added, removed and changed nodes. The groups that touch the most nodes come first."""
    edits: dict[Hashable, LocatedEdit] = {}
    for key, group, node in chain(_structural_edits(old, new), _in_place_edits(changes_by_vertex)):
        if key not in edits:
            edits[key] = LocatedEdit(group, node)
        edits[key].group.places.append(name_of(node))
    return sorted(edits.values(), key=_count_touched_nodes, reverse=True)


def _count_touched_nodes(edit: LocatedEdit) -> int:
    group = edit.group
    return len(group.places) * max(len(group.before), len(group.after))


def _structural_edits(old: MatchGraph, new: MatchGraph) -> Iterator[_Occurrence]:
    """Each place where nodes are added, removed or replaced. Those with the same operators are alike."""
    for old_nodes, new_nodes in _UnpairedRegions(old, new).find():
        old_ops = [node.op for node in old_nodes]
        new_ops = [node.op for node in new_nodes]
        if old_nodes and new_nodes:
            group = EditGroup("replaced", old_ops, new_ops, changes=[], places=[])
        elif old_nodes:
            group = EditGroup("removed", old_ops, new_ops, changes=[], places=[])
        elif new_nodes:
            group = EditGroup("added", old_ops, new_ops, changes=[], places=[])
        else:
            continue  # only inputs or outputs, which are changes of the model
        key = (frozenset(Counter(old_ops).items()), frozenset(Counter(new_ops).items()))
        yield key, group, _main_node(old_nodes or new_nodes)


def _main_node(nodes: list[Node]) -> Node:
    """The node that a place is named after: the first layer, such as a MatMul, or else the last node."""
    for node in nodes:
        if node.category == "layer":
            return node
    return nodes[-1]


def _in_place_edits(changes_by_vertex: Mapping[Vertex, list[Change]]) -> Iterator[_Occurrence]:
    """Each changed node, starting with those whose weights differ most."""

    def largest_error_first(vertex: Vertex) -> float:
        return -max(change.relative_error or 0 for change in changes_by_vertex[vertex])

    for new in sorted(changes_by_vertex, key=largest_error_first):
        old = new.partner
        if new.node and old and old.node:
            changes = changes_by_vertex[new]
            group = EditGroup("changed", [old.node.op], [new.node.op], changes, places=[])
            yield (new.op, *map(_change_key, changes)), group, new.node


def _change_key(change: Change) -> Hashable:
    """What of a change is the same in every layer: not a tensor's name, nor a weight's size and values."""
    if change.kind not in ("weight", "wiring"):
        return change.name, change.before, change.after
    has_same_text = change.before == change.after
    return change.kind, change.name, has_same_text, _dtype_in(change.before), _dtype_in(change.after)


def _dtype_in(text: str | None) -> str | None:
    """The type that starts a text such as `float32[8,8]` or `int64 [1, 2]`. `?` for a name or bare values."""
    if not text:
        return text
    if not text[0].isalpha():
        return "?"
    return text.partition("[")[0].partition(" ")[0]


class _UnpairedRegions:
    """Divides the unpaired vertices into connected regions, and sets each beside the one that it replaces."""

    def __init__(self, old: MatchGraph, new: MatchGraph) -> None:
        self._old = old
        self._new = new
        self._positions: dict[Vertex, int] = {}
        """Each unpaired vertex's index in its graph."""
        for graph in (old, new):
            for position, vertex in enumerate(graph.vertices):
                if not vertex.partner:
                    self._positions[vertex] = position
        self._remaining = set(self._positions)
        """The unpaired vertices that are in no region yet."""

    def find(self) -> Iterator[tuple[list[Node], list[Node]]]:
        """The old and the new nodes of each region. Either list may be empty."""
        remaining = self._remaining
        if not remaining:
            return
        # Regions that feed the same operand of two partners replace each other.
        for consumer in self._new.vertices:
            if consumer.partner is None:
                continue
            for old_producer, new_producer in zip_longest(consumer.partner.producers, consumer.producers):
                if old_producer in remaining or new_producer in remaining:
                    yield self._take_region(old_producer), self._take_region(new_producer)
        # The others feed nothing that both models have.
        for vertex in reversed(self._old.vertices):
            if vertex in remaining:
                yield self._take_region(vertex), []
        for vertex in reversed(self._new.vertices):
            if vertex in remaining:
                yield [], self._take_region(vertex)

    def _take_region(self, last: Vertex | None) -> list[Node]:
        """The nodes of an unpaired vertex and of the unpaired ones upstream of it, in their graph's order.

        A vertex that serves several regions is in each, but what is upstream of it is only in the first.
        """
        if last is None or last not in self._positions:
            return []
        region = [last]
        seen = {last}
        for vertex in region:
            if vertex not in self._remaining:
                continue
            self._remaining.remove(vertex)
            for producer in vertex.producers:
                if producer is not None and producer in self._positions and producer not in seen:
                    seen.add(producer)
                    region.append(producer)
        region.sort(key=self._positions.__getitem__)
        return [vertex.node for vertex in region if vertex.node]
