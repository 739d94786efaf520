"""Pairing what lies between edits: each pair proposes its neighbours, and the best-supported goes first.

A mismatch is what a report would have to list: a vertex with no partner, or a pair whose vertices differ.
The search looks for a matching with few of them, and does not prove that there is none with fewer.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable
from random import Random

from opscope.analysis.align.propagation import Propagator
from opscope.tools.diff.matching.labels import STRUCTURAL
from opscope.tools.diff.matching.match_graph import Vertex
from opscope.tools.diff.matching.partners import (
    KeyFunction,
    consumers_of,
    find_unique_pairs,
    pair_if_unpaired,
    producers_of,
    unpaired,
)
from opscope.tools.diff.matching.scoring import (
    MAX_FAN_OUT,
    MAX_LOOK_PAST,
    MIN_SCORE,
    NEIGHBOURHOOD_HOPS,
    PairScorer,
    exact_label,
)
from opscope.tools.diff.matching.wiring import partners_differ

_MAX_ROUNDS = 4
_MIN_SHARE_OF_KEPT_NAMES = 0.9
"""Names are trusted if this share of the pairs so far have the same name."""

_REMATCH_RADII = (2, 2, 4, 4, 4, 4, 8, 8, 8, 16, 16, 16, 32, 32)
"""In hops around a mismatch, one for each attempt. A radius repeats because each attempt has other noise."""
_MAX_MISMATCHES_TO_REMATCH = 100
_MAX_REMATCHED_VERTICES = 20_000
"""How many vertices may be paired anew, in all attempts together."""
_MAX_REGION_SIZE = _MAX_REMATCHED_VERTICES // 20
"""A region with more vertices than this grows no further."""
_MAX_NOISE = 2
"""How many points chance may add to a score or take from it while a region is paired anew."""


class EditMatcher(Propagator[Vertex]):
    """Pairs the vertices that are still unpaired. In a pair, `a` is the old vertex and `b` the new one."""

    def __init__(self, old_vertices: list[Vertex], new_vertices: list[Vertex]) -> None:
        super().__init__()
        self._old_vertices = old_vertices
        self._new_vertices = new_vertices
        self._in_new_model = set(new_vertices)
        self._scorer = PairScorer(old_vertices, new_vertices)
        self._hashes = self._scorer.hashes
        self._random = Random(0)  # a fixed seed, so that the same models always give the same report
        self._reopened: Container[Vertex] | None = None
        """While a region is paired anew, the only vertices that may be paired."""
        self._noise: dict[tuple[Vertex, Vertex], float] = {}
        """While a region is paired anew, what chance adds to each proposal's score."""

    def match(self) -> None:
        """Grow the matching from the pairs that there are, and from vertices that a key singles out."""
        neighbours: dict[Vertex, None] = {}
        for vertex in unpaired(self._new_vertices):
            for neighbour in (*producers_of(vertex), *consumers_of(vertex)):
                neighbours[neighbour] = None
        for new in neighbours:
            if new.partner is not None:
                self.propose_neighbours(new.partner, new)

        # Where names have been kept so far, namesakes compete from the start. Otherwise a lookalike one
        # step past an edit would take their place.
        if self._are_names_kept():
            self._propose_by_unique_key(_op_and_name)
        for _ in range(_MAX_ROUNDS):
            unpaired_before = len(unpaired(self._new_vertices))
            for key_of in self._seed_keys():
                self._propose_by_unique_key(key_of)
                self.propagate()
            if len(unpaired(self._new_vertices)) == unpaired_before:
                break
        _pair_replaced_operators(self._new_vertices)

    def _are_names_kept(self) -> bool:
        is_kept = [
            _op_and_name(new) == _op_and_name(new.partner)
            for new in self._new_vertices
            if new.node and new.partner
        ]
        return is_kept.count(True) >= _MIN_SHARE_OF_KEPT_NAMES * len(is_kept)

    def _seed_keys(self) -> list[KeyFunction]:
        """The keys that may single out a pair far from any other, the most reliable first."""
        hash_of = self._hashes.of
        downstream, upstream = NEIGHBOURHOOD_HOPS, -NEIGHBOURHOOD_HOPS
        return [
            self._scorer.unique_label,
            _op_and_name,
            lambda vertex: (hash_of(vertex, downstream), hash_of(vertex, upstream)),
            lambda vertex: hash_of(vertex, upstream),
            lambda vertex: hash_of(vertex, downstream),
            exact_label,
            lambda vertex: vertex.labels[STRUCTURAL],
        ]

    def _propose_by_unique_key(self, key_of: KeyFunction) -> None:
        for old, new in find_unique_pairs(unpaired(self._old_vertices), unpaired(self._new_vertices), key_of):
            self.propose(old, new)

    def rematch_crowded_regions(self) -> None:
        """Pair anew where mismatches lie close together, and keep each result that has fewer.

        Among like nodes, one wrong choice makes one edit look like several. Noise in the scores lets each
        attempt choose otherwise.
        """
        mismatches = self._find_mismatches([*unpaired(self._old_vertices), *self._new_vertices])
        if not 1 < len(mismatches) <= _MAX_MISMATCHES_TO_REMATCH:
            return
        mismatches = _without_isolated(mismatches)
        rematched_count = 0
        for radius in _REMATCH_RADII:
            visited: dict[Vertex, None] = {}
            for mismatch in mismatches:
                if mismatch not in visited and rematched_count < _MAX_REMATCHED_VERTICES:
                    region = _region_around([mismatch], radius)
                    visited |= dict.fromkeys(region)
                    rematched_count += self._rematch(region)
            mismatches = self._find_mismatches(_region_around([*mismatches, *visited], 1))

    def _rematch(self, region: list[Vertex]) -> int:
        """Pair one region anew, and undo that unless it is better. Returns how many vertices were tried."""
        with_border = _region_around(region, 1)
        mismatches_before = len(self._find_mismatches(with_border))
        if mismatches_before < 2:
            return 0

        # Inputs and outputs keep the partners that they have.
        former_partners = {vertex: vertex.partner for vertex in region if vertex.node or not vertex.partner}
        for vertex in former_partners:
            vertex.partner = None
        self._reopened = former_partners
        self._noise = {}
        for vertex in with_border:
            if vertex.partner is not None and vertex in self._in_new_model:
                self.propose_neighbours(vertex.partner, vertex)
        self.propagate()
        reopened_new = [vertex for vertex in former_partners if vertex in self._in_new_model]
        _pair_replaced_operators(reopened_new, allowed=former_partners)

        if len(self._find_mismatches(with_border)) >= mismatches_before:
            for vertex, partner in former_partners.items():
                vertex.partner = partner
        return len(region)

    def _find_mismatches(self, vertices: list[Vertex]) -> list[Vertex]:
        """The vertices with no partner, and the new vertex of each pair that differs."""
        mismatches = []
        for vertex in dict.fromkeys(vertices):
            partner = vertex.partner
            if partner is None or (vertex in self._in_new_model and partners_differ(partner, vertex)):
                mismatches.append(vertex)
        return mismatches

    # What `Propagator` asks of a subclass.

    def score(self, a: Vertex, b: Vertex) -> float:
        noise = self._noise[a, b] if self._noise else 0.0
        return self._scorer.score(a, b, noise)

    def is_enough(self, score: float) -> bool:
        return score >= MIN_SCORE

    def is_paired(self, vertex: Vertex) -> bool:
        return vertex.partner is not None

    def pair(self, a: Vertex, b: Vertex) -> None:
        pair_if_unpaired(a, b)

    def propose(self, a: Vertex, b: Vertex, bonus: float = 0) -> None:
        if self._reopened is not None:
            if a not in self._reopened or b not in self._reopened:
                return
            self._noise.setdefault((a, b), self._random.uniform(-_MAX_NOISE, _MAX_NOISE))
        super().propose(a, b, bonus)

    def propose_neighbours(self, a: Vertex, b: Vertex) -> None:
        for neighbours_of in (producers_of, consumers_of):
            old_near = unpaired(neighbours_of(a))
            new_near = unpaired(neighbours_of(b))
            if not old_near or not new_near:
                continue
            self._propose_same_operators(old_near, new_near)
            if len(old_near) + len(new_near) < MAX_FAN_OUT:
                # Look past a node that is added, removed or replaced.
                old_far = _unpaired_beyond(old_near, neighbours_of)
                new_far = _unpaired_beyond(new_near, neighbours_of)
                self._propose_same_operators(old_near, new_far)
                self._propose_same_operators(old_far, new_near)
                self._propose_same_operators(old_far, new_far)

    def _propose_same_operators(self, old_vertices: list[Vertex], new_vertices: list[Vertex]) -> None:
        """Propose each old vertex with each new one of the same operator, unless they are too many."""
        by_op: dict[str, tuple[list[Vertex], list[Vertex]]] = {}
        for old in dict.fromkeys(old_vertices):
            old_group, _ = by_op.setdefault(old.op, ([], []))
            old_group.append(old)
        for new in dict.fromkeys(new_vertices):
            if new.op in by_op:
                _, new_group = by_op[new.op]
                new_group.append(new)

        for old_group, new_group in by_op.values():
            if len(old_group) * len(new_group) <= MAX_FAN_OUT:
                for old in old_group:
                    for new in new_group:
                        self.propose(old, new)
            else:
                # A mask that feeds every layer tells none of them apart. Only dead ends are paired by it.
                self._propose_dead_ends(old_group, new_group)

    def _propose_dead_ends(self, old_vertices: list[Vertex], new_vertices: list[Vertex]) -> None:
        """Propose each old vertex that leads to no output with one new vertex that looks the same."""
        dead_ends: dict[Hashable, list[Vertex]] = {}
        for old in old_vertices:
            if not old.consumers or _leads_to_no_output(old):
                dead_ends.setdefault(self._dead_end_key(old), []).append(old)
        if not dead_ends:
            return
        for new in new_vertices:
            lookalikes = dead_ends.get(self._dead_end_key(new))
            if lookalikes:
                self.propose(lookalikes.pop(), new)

    def _dead_end_key(self, vertex: Vertex) -> Hashable:
        """The vertex's labels, with its neighbourhood downstream and its direct producers."""
        return vertex.labels, self._hashes.of(vertex, NEIGHBOURHOOD_HOPS), self._hashes.of(vertex, -1)


def _op_and_name(vertex: Vertex) -> Hashable:
    """None unless the vertex is a node with a name."""
    if vertex.node and vertex.node.name:
        return vertex.op, vertex.node.name
    return None


def _unpaired_beyond(vertices: list[Vertex], neighbours_of: Callable[[Vertex], list[Vertex]]) -> list[Vertex]:
    """The unpaired vertices one step further in the same direction."""
    beyond = []
    for vertex in vertices:
        beyond += unpaired(neighbours_of(vertex)[:MAX_LOOK_PAST])
    return beyond


def _without_isolated(mismatches: list[Vertex]) -> list[Vertex]:
    """The mismatches that have another one within the largest radius."""
    all_mismatches = set(mismatches)
    crowded = []
    for mismatch in mismatches:
        nearby = all_mismatches.intersection(_region_around([mismatch], _REMATCH_RADII[-1]))
        if len(nearby) > 1:
            crowded.append(mismatch)
    return crowded


def _region_around(start: list[Vertex], radius: int) -> list[Vertex]:
    """The vertices within `radius` hops of these, with their partners, in both models."""
    region = dict.fromkeys(_with_partners(start))
    frontier = list(region)
    for _ in range(radius):
        neighbours = []
        for vertex in frontier:
            neighbours += producers_of(vertex)
            # The many consumers of one tensor are not each other's neighbours.
            if len(vertex.consumers) < MAX_FAN_OUT or radius == 1:
                neighbours += consumers_of(vertex)
        frontier = [vertex for vertex in dict.fromkeys(_with_partners(neighbours)) if vertex not in region]
        region |= dict.fromkeys(frontier)
        if len(region) > _MAX_REGION_SIZE:
            break
    return list(region)


def _with_partners(vertices: list[Vertex]) -> list[Vertex]:
    return vertices + [vertex.partner for vertex in vertices if vertex.partner]


def _leads_to_no_output(start: Vertex) -> bool:
    """Whether a short walk downstream comes to an end without meeting a graph's output."""
    queue = [start]
    for vertex in queue:
        if vertex.node is None or len(queue) > MAX_FAN_OUT:
            return False
        queue += consumers_of(vertex)[:MAX_FAN_OUT]
    return True


def _pair_replaced_operators(new_vertices: list[Vertex], allowed: Container[Vertex] | None = None) -> None:
    """Pair nodes that have the very same neighbours, whatever their operators.

    Such a node is a change, not a removal and an addition. `allowed` limits which old vertices are paired.
    """
    for new in unpaired(new_vertices):
        old = _old_vertex_in_place_of(new)
        if old is None or old.node is None or new.node is None:
            continue
        if (allowed is None or old in allowed) and _have_same_neighbours(old, new):
            pair_if_unpaired(old, new)


def _old_vertex_in_place_of(new: Vertex) -> Vertex | None:
    """What the first paired consumer of a new vertex reads in its place in the old model."""
    for consumer, index in new.consumers:
        if consumer.partner:
            return consumer.partner.producer_at(index)
    return None


def _have_same_neighbours(old: Vertex, new: Vertex) -> bool:
    """Whether the new vertex's producers and consumers are the partners of the old one's."""
    if {producer.partner for producer in producers_of(new)} != set(producers_of(old)):
        return False
    return {consumer.partner for consumer in consumers_of(new)} == set(consumers_of(old))
