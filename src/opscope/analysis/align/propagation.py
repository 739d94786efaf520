"""The graph matcher that `blame` and `diff` share.

Unique keys, such as names and weights, give the first pairs of vertices. Each pair then proposes pairs
among its neighbours, and the best-supported proposal is always accepted next, so that one edit does not
throw off the rest. A subclass of `Propagator` says how much support a proposal has.
"""

from __future__ import annotations

import heapq
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from itertools import count
from typing import Generic, TypeVar

V = TypeVar("V")
"""A vertex of a graph that is being matched. In a pair, `a` is of the first graph and `b` of the second."""


class Propagator(ABC, Generic[V]):
    """Grows a matching from the pairs that it already has, best proposal first."""

    rescore_margin = 0.0
    """How far a proposal's score may have fallen since it was made, and it is still accepted in its turn."""

    def __init__(self) -> None:
        self._proposals: list[tuple[float, int, V, V, float]] = []
        self._order = count()

    @abstractmethod
    def score(self, a: V, b: V) -> float:
        """How well the present pairs support pairing these two."""

    @abstractmethod
    def is_enough(self, score: float) -> bool:
        """Whether a proposal with this score is worth making."""

    @abstractmethod
    def is_paired(self, vertex: V) -> bool:
        """Whether the vertex has a partner."""

    @abstractmethod
    def pair(self, a: V, b: V) -> None:
        """Record the two as partners."""

    @abstractmethod
    def propose_neighbours(self, a: V, b: V) -> None:
        """Call `propose` for the likely pairs around this one."""

    def propose(self, a: V, b: V, bonus: float = 0) -> None:
        """Queue a possible pair. `bonus` is added to its score."""
        score = self.score(a, b) + bonus
        if self.is_enough(score):
            heapq.heappush(self._proposals, (-score, next(self._order), a, b, bonus))

    def propagate(self) -> None:
        """Accept proposals, and make those that follow from them, until none is left."""
        while self._proposals:
            negated_score, _, a, b, bonus = heapq.heappop(self._proposals)
            if self.is_paired(a) or self.is_paired(b):
                continue
            if self.score(a, b) + bonus < -negated_score - self.rescore_margin:
                self.propose(a, b, bonus)  # later pairs speak against it
            else:
                self.pair(a, b)
                self.propose_neighbours(a, b)


class NeighbourhoodHashes(Generic[V]):
    """Hashes of a vertex with all around it, which are equal where two graphs look alike."""

    def __init__(
        self,
        label: Callable[[V], Hashable],
        producers: Callable[[V], Iterable[V]],
        consumers: Callable[[V], Iterable[V]],
    ) -> None:
        self._label = label
        self._producers = producers
        self._consumers = consumers
        self._hashes: dict[tuple[V, int], int] = {}

    def of(self, vertex: V, hops: int) -> int:
        """The hash of the vertex and all within `hops` downstream of it, or upstream if that is negative."""
        key = (vertex, hops)
        if key not in self._hashes:
            if hops == 0:
                self._hashes[key] = hash(self._label(vertex))
            else:
                if hops > 0:
                    around = [self.of(near, hops - 1) for near in self._consumers(vertex)]
                else:
                    around = [self.of(near, hops + 1) for near in self._producers(vertex)]
                self._hashes[key] = hash((self.of(vertex, 0), *sorted(around)))
        return self._hashes[key]

    def are_alike(self, a: V, b: V, hops: int) -> bool:
        """Whether the two have equal hashes."""
        return self.of(a, hops) == self.of(b, hops)

    def hops_alike(self, a: V, b: V, limit: int) -> int:
        """For how many hops the two look alike: up to `limit` downstream, plus up to `limit` upstream."""
        total = 0
        for direction in (1, -1):
            for hops in range(1, limit + 1):
                if not self.are_alike(a, b, direction * hops):
                    break
                total += 1
        return total


def pairs_by_unique_key(
    first: Iterable[tuple[Hashable, V]], second: Iterable[tuple[Hashable, V]]
) -> list[tuple[V, V]]:
    """Pair the vertices whose key appears once in each graph, in the second's order. None is no key."""
    first_by_key, second_by_key = _by_unique_key(first), _by_unique_key(second)
    pairs = []
    for key, b in second_by_key.items():
        if key is not None and b is not None and (a := first_by_key.get(key)) is not None:
            pairs.append((a, b))
    return pairs


def _by_unique_key(keyed: Iterable[tuple[Hashable, V]]) -> dict[Hashable, V | None]:
    """Each key's vertex, or None if it has several."""
    vertices: dict[Hashable, V | None] = {}
    for key, vertex in keyed:
        vertices[key] = None if key in vertices else vertex
    return vertices
