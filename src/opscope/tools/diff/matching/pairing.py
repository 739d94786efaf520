"""Pairing the vertices of two match graphs, so that as little as possible is left to report.

A vertex that has all the same upstream of it in both models, or all the same downstream, is paired outright.
That settles everything but what lies between two edits, which is left to `EditMatcher`.
"""

from __future__ import annotations

from collections.abc import Hashable

from opscope.tools.diff.matching.edit_matcher import EditMatcher
from opscope.tools.diff.matching.labels import EXACT, STRUCTURAL
from opscope.tools.diff.matching.match_graph import MatchGraph, Vertex
from opscope.tools.diff.matching.partners import (
    find_unique_pairs,
    pair_by_unique_key,
    pair_if_unpaired,
    unpaired,
)


def pair_vertices(old: MatchGraph, new: MatchGraph) -> None:
    """Set `partner` on each vertex that has a counterpart in the other model."""
    pair_by_unique_key(old.vertices, new.vertices, _interface_key)
    for label_kind in (EXACT, STRUCTURAL):
        if unpaired(old.vertices) and unpaired(new.vertices):
            _pair_by_fingerprints(old, new, label_kind)
    if unpaired(old.vertices) and unpaired(new.vertices):
        matcher = EditMatcher(old.vertices, new.vertices)
        matcher.match()
        matcher.rematch_crowded_regions()
    _unpair_across_graphs(old, new)


def _interface_key(vertex: Vertex) -> Hashable:
    """What identifies an input or output of the main graph or a function. None for a node."""
    if vertex.node or vertex.graph.owner:
        return None
    return vertex.op


class _Fingerprints:
    """For each vertex of both models, a number for it with all upstream, and one with all downstream."""

    def __init__(self, old: MatchGraph, new: MatchGraph, label_kind: int) -> None:
        intern = old.labeller.intern
        upstream: dict[Vertex | None, int] = {}
        downstream: dict[Vertex, int] = {}
        for vertices in (old.vertices, new.vertices):
            for vertex in vertices:
                producers = map(upstream.get, vertex.producers)
                upstream[vertex] = intern((vertex.labels[label_kind], *producers, *vertex.output_indices))
            for vertex in reversed(vertices):
                # Only on a cycle does a consumer have no number yet.
                uses = [
                    (downstream.get(consumer, -1), index, consumer.output_indices[index])
                    for consumer, index in vertex.consumers
                ]
                uses.sort()
                downstream[vertex] = intern((vertex.labels[label_kind], *uses))
        self.upstream = upstream
        self.downstream = downstream

    def both_directions(self, vertex: Vertex) -> tuple[int, int]:
        """The vertex's upstream and downstream numbers."""
        return self.upstream[vertex], self.downstream[vertex]

    def traits(self, vertex: Vertex) -> tuple[Hashable, Hashable, Hashable]:
        """Its two numbers and its exact label, each with its kind, so that one set can hold all three."""
        return (
            ("up", self.upstream[vertex]),
            ("down", self.downstream[vertex]),
            ("label", vertex.labels[EXACT]),
        )


def _pair_by_fingerprints(old: MatchGraph, new: MatchGraph, label_kind: int) -> None:
    fingerprints = _Fingerprints(old, new, label_kind)
    pair_by_unique_key(old.vertices, new.vertices, fingerprints.both_directions)
    _pair_by_one_direction(unpaired(old.vertices), unpaired(new.vertices), fingerprints)
    _pair_producers_of_partners(new.vertices, fingerprints)


def _pair_by_one_direction(
    old_vertices: list[Vertex], new_vertices: list[Vertex], fingerprints: _Fingerprints
) -> None:
    """Pair the vertices that are alike only downstream or only upstream, unless either has a rival."""
    old_traits = {trait for vertex in old_vertices for trait in fingerprints.traits(vertex)}
    new_traits = {trait for vertex in new_vertices for trait in fingerprints.traits(vertex)}

    def has_rival(old: Vertex, new: Vertex) -> bool:
        """Whether a trait that the two do not share points to some other vertex."""
        for old_trait, new_trait in zip(fingerprints.traits(old), fingerprints.traits(new)):
            if old_trait != new_trait and (old_trait in new_traits or new_trait in old_traits):
                return True
        return False

    for numbers in (fingerprints.downstream, fingerprints.upstream):
        for old, new in find_unique_pairs(old_vertices, new_vertices, numbers.__getitem__):
            if not has_rival(old, new):
                pair_if_unpaired(old, new)


def _pair_producers_of_partners(new_vertices: list[Vertex], fingerprints: _Fingerprints) -> None:
    """Pair the producers of two partners' operands, where they are alike upstream.

    Exporters repeat shape arithmetic, so many vertices are alike upstream. Their consumers tell them apart.
    """
    upstream = fingerprints.upstream
    for consumer in reversed(new_vertices):
        if consumer.partner is None:
            continue
        for old, new in zip(consumer.partner.producers, consumer.producers):
            if old and new and upstream[old] == upstream[new] and old.labels == new.labels:
                pair_if_unpaired(old, new)


def _unpair_across_graphs(old: MatchGraph, new: MatchGraph) -> None:
    """Undo the pairs whose vertices are not in corresponding graphs."""
    # Backwards, so that a control node is settled before the nodes inside it.
    for new_vertex in reversed(new.vertices):
        old_vertex = new_vertex.partner
        if old_vertex is None:
            continue
        old_graph, new_graph = old_vertex.graph, new_vertex.graph
        if old_graph.owner and new_graph.owner:
            are_owners_paired = new.vertex_of[new_graph.owner].partner is old.vertex_of[old_graph.owner]
            graphs_correspond = are_owners_paired and old_graph.name == new_graph.name
        elif old_graph.owner or new_graph.owner:
            graphs_correspond = False
        else:
            graphs_correspond = old.function_name(old_graph) == new.function_name(new_graph)
        if not graphs_correspond:
            old_vertex.partner = new_vertex.partner = None
