"""Pairing what lies between edits: each pair proposes its neighbours, and the best-supported goes first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Hashable
from random import Random

from opscope.analysis.align.propagation import NeighbourhoodHashes, Propagator
from opscope.tools.diff.matching.match_graph import EXACT, FORM, Vertex
from opscope.tools.diff.matching.partners import (
    Side,
    free,
    join,
    sources_of,
    unique_pairs,
    users_of,
)
from opscope.tools.diff.matching.wiring import differs

_REACH = 3
_WIDEST_FAN = 64
_LEAST_SCORE = 2.5
_ROUNDS = 4
_RADII = (2, 2, 4, 4, 4, 4, 8, 8, 8, 16, 16, 16, 32, 32)
_MOST_FAULTS = 100
_EFFORT = 20_000
"""How many vertices may be paired anew in all."""


class Spreader(Propagator[Vertex]):
    def __init__(self, first: Side, second: Side) -> None:
        super().__init__()
        self.first, self.second = first, second
        self._whims: dict[tuple[Vertex, Vertex], float] | None = None
        self._open: Container[Vertex] = ()
        self._random = Random(0)
        self._seconds = set(second)
        self._hashes = NeighbourhoodHashes[Vertex](lambda vertex: vertex.labels[EXACT], sources_of, users_of)
        self._copies = Counter(vertex.labels[EXACT] for vertex in (*first, *second))

    def spread(self) -> None:
        for b in dict.fromkeys(near for v in free(self.second) for near in (*sources_of(v), *users_of(v))):
            if b.partner is not None:
                self.propose_neighbours(b.partner, b)
        landmarks: list[Callable[[Vertex], Hashable]] = [
            lambda vertex: vertex.labels[EXACT] if self._copies[vertex.labels[EXACT]] == 2 else None,
            _name,
            lambda vertex: (self._hashes.of(vertex, _REACH), self._hashes.of(vertex, -_REACH)),
            lambda vertex: self._hashes.of(vertex, -_REACH),
            lambda vertex: self._hashes.of(vertex, _REACH),
            lambda vertex: vertex.labels[EXACT],
            lambda vertex: vertex.labels[FORM],
        ]
        # Where names have held so far, namesakes compete from the start. Otherwise a lookalike one step
        # past an edit would take their place.
        kept = [_name(b) == _name(b.partner) for b in self.second if b.node and b.partner]
        if sum(kept) >= 0.9 * len(kept):
            self._offer_unique(_name)
        for _ in range(_ROUNDS):
            before = len(free(self.second))
            for key_of in landmarks:
                self._offer_unique(key_of)
                self.propagate()
            if len(free(self.second)) == before:
                break
        _pair_replaced(self.second)

    def reconsider(self) -> None:
        """Among like nodes one wrong choice makes one edit look like several. So where faults lie close
        together, the region is paired anew with some chance in it, and the result kept if it has fewer."""
        faults = self._faults([*free(self.first), *self.second])
        effort = 0
        if not 1 < len(faults) <= _MOST_FAULTS:
            return
        faults = [
            fault for fault in faults if len(set(faults).intersection(_around([fault], _RADII[-1]))) > 1
        ]
        for radius in _RADII:
            done: dict[Vertex, None] = {}
            for fault in faults:
                if fault not in done and effort < _EFFORT:
                    region = _around([fault], radius)
                    done |= dict.fromkeys(region)
                    effort += self._try_again(region)
            faults = self._faults(_around([*faults, *done], 1))

    def _try_again(self, region: Side) -> int:
        border = _around(region, 1)
        if (before := len(self._faults(border))) < 2:
            return 0
        partners = {vertex: vertex.partner for vertex in region if vertex.node or not vertex.partner}
        for vertex in partners:
            vertex.partner = None
        self._whims, self._open = {}, partners
        for b in border:
            if b.partner is not None and b in self._seconds:
                self.propose_neighbours(b.partner, b)
        self.propagate()
        _pair_replaced([vertex for vertex in partners if vertex in self._seconds], partners)
        if len(self._faults(border)) >= before:
            for vertex, partner in partners.items():
                vertex.partner = partner
        return len(region)

    def _faults(self, vertices: Side) -> Side:
        return [
            vertex
            for vertex in dict.fromkeys(vertices)
            if vertex.partner is None or (vertex in self._seconds and differs(vertex.partner, vertex))
        ]

    def is_enough(self, score: float) -> bool:
        return score >= _LEAST_SCORE

    def is_paired(self, vertex: Vertex) -> bool:
        return vertex.partner is not None

    def pair(self, a: Vertex, b: Vertex) -> None:
        join(a, b)

    def propose_neighbours(self, a: Vertex, b: Vertex) -> None:
        for onward in (sources_of, users_of):
            ours, theirs = free(onward(a)), free(onward(b))
            if ours and theirs:
                self._propose_among(ours, theirs)
                if len(ours) + len(theirs) < _WIDEST_FAN:  # past a node that is added, removed or replaced
                    ours_far, theirs_far = (
                        [far for near in side for far in free(onward(near)[:8])] for side in (ours, theirs)
                    )
                    self._propose_among(ours, theirs_far)
                    self._propose_among(ours_far, theirs)
                    self._propose_among(ours_far, theirs_far)

    def _propose_among(self, ours: Side, theirs: Side) -> None:
        by_op: dict[str, tuple[Side, Side]] = {}
        for at, side in enumerate((ours, theirs)):
            for vertex in dict.fromkeys(side):
                by_op.setdefault(vertex.op, ([], []))[at].append(vertex)
        for rivals, others in by_op.values():
            if len(rivals) * len(others) <= _WIDEST_FAN:
                for a in rivals:
                    for b in others:
                        self.propose(a, b)
            else:  # a mask that feeds every layer tells none of them apart; only dead ends go by it
                self._propose_dead_ends(rivals, others)

    def _propose_dead_ends(self, ours: Side, theirs: Side) -> None:
        waiting: dict[Hashable, Side] = {}
        for a in (a for a in ours if not a.users or _is_dead(a)):
            waiting.setdefault((a.labels, self._hashes.of(a, _REACH), self._hashes.of(a, -1)), []).append(a)
        for b in theirs if waiting else ():
            if twins := waiting.get((b.labels, self._hashes.of(b, _REACH), self._hashes.of(b, -1))):
                self.propose(twins.pop(), b)

    def _offer_unique(self, key_of: Callable[[Vertex], Hashable]) -> None:
        for b, a in unique_pairs(free(self.first), free(self.second), key_of).items():
            self.propose(a, b)

    def propose(self, a: Vertex, b: Vertex, bonus: float = 0) -> None:
        if self._whims is not None:
            if a not in self._open or b not in self._open:
                return
            self._whims.setdefault((a, b), self._random.uniform(-2, 2))
        super().propose(a, b, bonus)

    def score(self, a: Vertex, b: Vertex) -> float:
        """Each link that the pair would keep counts for it, and each that it would break against it."""
        score = self._whims[a, b] if self._whims else 0.0
        if a.labels[EXACT] == b.labels[EXACT]:
            score += 4 if self._copies[a.labels[EXACT]] == 2 else 2
        elif a.labels[FORM] == b.labels[FORM]:
            score += 1
        if a.node and b.node and a.node.name and a.node.name == b.node.name:
            score += 1.6
        for at, source in enumerate(b.sources):
            twin = source and source.partner
            own = a.sources[at] if at < len(a.sources) else None
            if twin and twin is own:
                score += 2.5
            elif twin and twin in a.sources:
                score += 1.5
            elif twin and own and own.partner:
                score -= 1.5
            elif _leads_to(own, twin) or _leads_to(source, own and own.partner):
                score += 1.5
            elif source and not twin and any(_leads_to(own, far.partner) for far in sources_of(source)):
                score += 1.2
        kept = broken = 0.0
        for user, at in b.users[:_WIDEST_FAN]:
            if (twin := user.partner) is not None:
                own = twin.sources[at] if at < len(twin.sources) else None
                kept += 2.5 if own is a else 1.5 if a in twin.sources or _leads_to(own, a) else 0
                broken += 1.5 * (own is not None and own.partner is not None and a not in twin.sources)
            else:
                beyond = [near for far, _ in user.users[:8] if far.partner for near in far.partner.sources]
                kept += 1.5 if a in beyond else 1.2 * any(_leads_to(near, a) for near in beyond)
        score += min(kept, 7.5) - min(broken, 3)
        return score + 0.6 * self._hashes.hops_alike(a, b, _REACH)


def _name(vertex: Vertex) -> Hashable:
    return (vertex.op, vertex.node.name) if vertex.node and vertex.node.name else None


def _around(start: Side, radius: int) -> Side:
    """On both sides. The many readers of one tensor are not each other's neighbours."""
    found = dict.fromkeys([*start, *(vertex.partner for vertex in start if vertex.partner)])
    frontier = list(found)
    for _ in range(radius):
        near = [
            n
            for v in frontier
            for n in (*sources_of(v), *(users_of(v) if len(v.users) < _WIDEST_FAN or radius == 1 else ()))
        ]
        frontier = [
            n for n in dict.fromkeys([*near, *(n.partner for n in near if n.partner)]) if n not in found
        ]
        found |= dict.fromkeys(frontier)
        if len(found) > _EFFORT // 20:
            break
    return list(found)


def _leads_to(unpaired: Vertex | None, source: Vertex | None) -> bool:
    return bool(unpaired and source and unpaired.partner is None and source in unpaired.sources)


def _is_dead(vertex: Vertex) -> bool:
    """As far as a short walk tells."""
    reached = [vertex]
    for near in reached:
        if near.node is None or len(reached) > _WIDEST_FAN:
            return False
        reached += users_of(near)[:_WIDEST_FAN]
    return True


def _pair_replaced(second: Side, among: Container[Vertex] | None = None) -> None:
    """A node of another operator in the very same place is a change, not a removal and an addition."""
    for b in free(second):
        user, at = next(((user, at) for user, at in b.users if user.partner), (None, 0))
        twin = user and user.partner
        a = twin.sources[at] if twin and at < len(twin.sources) else None
        if (
            a
            and a.node
            and b.node
            and (among is None or a in among)
            and all(near.partner for near in (*sources_of(a), *sources_of(b)))
        ):
            same_sources = {near.partner for near in sources_of(b)} == set(sources_of(a))
            if same_sources and {near.partner for near in users_of(b)} == set(users_of(a)):
                join(a, b)
