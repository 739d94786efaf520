"""How much speaks for pairing an old vertex with a new one.

Likeness counts for a pair: of labels, of names and of neighbourhoods. So does each edge to a paired
neighbour that the pair would keep, and each that it would break counts against it. The points have no unit,
and only their sizes beside each other and beside `MIN_SCORE` matter.
"""

from __future__ import annotations

from collections import Counter

from opscope.analysis.align.propagation import NeighbourhoodHashes
from opscope.tools.diff.matching.labels import EXACT, STRUCTURAL
from opscope.tools.diff.matching.match_graph import Vertex
from opscope.tools.diff.matching.partners import consumers_of, producers_of

MIN_SCORE = 2.5
"""What a pair needs. One kept edge is enough, and a common label or a name alone is not."""

# Points for likeness.
_SAME_UNIQUE_LABEL = 4  # no third vertex has this exact label, as is usual for a trained weight
_SAME_EXACT_LABEL = 2
_SAME_STRUCTURAL_LABEL = 1
_SAME_NAME = 1.6
_PER_HOP_ALIKE = 0.6  # for each hop, upstream or downstream, up to which the neighbourhoods are equal

# Points for an edge to a paired neighbour.
_EDGE_KEPT = 2.5
_EDGE_MOVED = 1.5  # kept, but as another operand
_EDGE_PAST_ONE_NODE = 1.5  # kept, but for an added or removed node on the way
_EDGE_PAST_REPLACED_NODE = 1.2  # kept, but for an unpaired node on the way in each model
_EDGE_BROKEN = 1.5  # subtracted

# Caps on the edges to consumers, so that having many does not outweigh all else.
_MAX_CONSUMER_SUPPORT = 3 * _EDGE_KEPT
_MAX_CONSUMER_PENALTY = 2 * _EDGE_BROKEN

# Limits on how far and wide the search looks, which keep it fast.
NEIGHBOURHOOD_HOPS = 3
MAX_FAN_OUT = 64
MAX_LOOK_PAST = 8
"""How many neighbours of an unpaired neighbour are looked at."""


class PairScorer:
    """Scores possible pairs by the partners that their neighbours have at the time."""

    def __init__(self, old_vertices: list[Vertex], new_vertices: list[Vertex]) -> None:
        self.hashes = NeighbourhoodHashes[Vertex](exact_label, producers_of, consumers_of)
        self._label_counts = Counter(map(exact_label, (*old_vertices, *new_vertices)))

    def unique_label(self, vertex: Vertex) -> int | None:
        """The vertex's exact label if just two vertices in both models together have it, and else None."""
        label = vertex.labels[EXACT]
        if self._label_counts[label] == 2:
            return label
        return None

    def score(self, old: Vertex, new: Vertex, noise: float) -> float:
        """The points for pairing these two, on top of `noise`."""
        score = noise
        if old.labels[EXACT] == new.labels[EXACT]:
            is_unique = self._label_counts[old.labels[EXACT]] == 2
            score += _SAME_UNIQUE_LABEL if is_unique else _SAME_EXACT_LABEL
        elif old.labels[STRUCTURAL] == new.labels[STRUCTURAL]:
            score += _SAME_STRUCTURAL_LABEL
        if old.node and new.node and old.node.name and old.node.name == new.node.name:
            score += _SAME_NAME
        for index, new_producer in enumerate(new.producers):
            if new_producer is not None:
                score += _score_producer_edge(old, index, new_producer)
        score += _score_consumer_edges(old, new)
        return score + _PER_HOP_ALIKE * self.hashes.hops_alike(old, new, NEIGHBOURHOOD_HOPS)


def exact_label(vertex: Vertex) -> int:
    """The label that takes in the values of the vertex's weights."""
    return vertex.labels[EXACT]


def _score_producer_edge(old: Vertex, index: int, new_producer: Vertex) -> float:
    """The points for one operand, which the new vertex takes from `new_producer`."""
    old_producer = old.producer_at(index)
    expected = new_producer.partner  # what the old vertex reads there if the edge is kept
    if expected is not None:
        if expected is old_producer:
            return _EDGE_KEPT
        if expected in old.producers:
            return _EDGE_MOVED
        if old_producer and old_producer.partner:
            return -_EDGE_BROKEN
        if _is_unpaired_and_reads(old_producer, expected):
            return _EDGE_PAST_ONE_NODE
    elif old_producer is not None:
        if _is_unpaired_and_reads(new_producer, old_producer.partner):
            return _EDGE_PAST_ONE_NODE
        for further in producers_of(new_producer):
            if _is_unpaired_and_reads(old_producer, further.partner):
                return _EDGE_PAST_REPLACED_NODE
    return 0.0


def _score_consumer_edges(old: Vertex, new: Vertex) -> float:
    """The points for all the edges from the new vertex to its consumers."""
    support = penalty = 0.0
    for new_consumer, index in new.consumers[:MAX_FAN_OUT]:
        old_consumer = new_consumer.partner
        if old_consumer is None:
            support += _score_edge_past(old, new_consumer)
            continue
        old_producer = old_consumer.producer_at(index)
        if old_producer is old:
            support += _EDGE_KEPT
        elif old in old_consumer.producers:
            support += _EDGE_MOVED
        elif _is_unpaired_and_reads(old_producer, old):
            support += _EDGE_PAST_ONE_NODE
        elif old_producer and old_producer.partner:
            penalty += _EDGE_BROKEN
    return min(support, _MAX_CONSUMER_SUPPORT) - min(penalty, _MAX_CONSUMER_PENALTY)


def _score_edge_past(old: Vertex, new_consumer: Vertex) -> float:
    """The points for an edge to an unpaired consumer, by the paired vertices that read that one in turn."""
    old_producers: list[Vertex | None] = []
    for further, _ in new_consumer.consumers[:MAX_LOOK_PAST]:
        if further.partner:
            old_producers += further.partner.producers
    if old in old_producers:
        return _EDGE_PAST_ONE_NODE
    for producer in old_producers:
        if _is_unpaired_and_reads(producer, old):
            return _EDGE_PAST_REPLACED_NODE
    return 0.0


def _is_unpaired_and_reads(vertex: Vertex | None, producer: Vertex | None) -> bool:
    if vertex is None or producer is None:
        return False
    return vertex.partner is None and producer in vertex.producers
