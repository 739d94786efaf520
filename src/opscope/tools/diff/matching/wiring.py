"""Whether paired vertices read the same things."""

from __future__ import annotations

from collections.abc import Hashable

from opscope.tools.diff.matching.match_graph import Vertex

_MAX_UNPAIRED_WALK = 64
"""Through how many unpaired vertices an operand is traced back."""


def is_wired_alike(old: Vertex, new: Vertex) -> bool:
    """Whether each operand is the same output of paired producers, or has no producer in either model."""
    if old.output_indices != new.output_indices:
        return False
    for old_producer, new_producer in zip(old.producers, new.producers):
        if old_producer is None and new_producer is None:
            continue
        if old_producer is None or new_producer is None or new_producer.partner is not old_producer:
            return False
    return True


def is_rewired(old: Vertex, new: Vertex, index: int) -> bool:
    """Whether an operand comes from somewhere else than before.

    It does not if nodes are only put in or taken out on its way, for those nodes are then the edit.
    """
    old_producer = old.producers[index]
    new_producer = new.producers[index]
    if old_producer and new_producer and not old_producer.partner and not new_producer.partner:
        return False  # one part is replaced by another
    old_origins = _trace_origins(old, index, is_new_model=False)
    new_origins = _trace_origins(new, index, is_new_model=True)
    if old_origins is None or new_origins is None:
        return False
    return old_origins.isdisjoint(new_origins)


def partners_differ(old: Vertex, new: Vertex) -> bool:
    """Whether two partners have different labels, or an operand that is rewired."""
    if old.labels != new.labels:
        return True
    if is_wired_alike(old, new):
        return False
    return any(producer and is_rewired(old, new, index) for index, producer in enumerate(new.producers))


def _trace_origins(vertex: Vertex, operand_index: int, is_new_model: bool) -> set[Hashable] | None:
    """Walk back from an operand, through unpaired vertices, to what both models have.

    An origin is a stored operand's label, or an output of a paired vertex, which goes by the old model's
    vertex. Returns None if the walk gets too long.
    """
    origins: set[Hashable] = set()
    seen: set[Vertex] = set()
    queue = [(vertex, operand_index)]
    for consumer, index in queue:
        producer = consumer.producers[index]
        if producer is None:
            if consumer.operand_labels[index] is not None:
                origins.add(consumer.operand_labels[index])
        elif producer.partner is not None:
            old_producer = producer.partner if is_new_model else producer
            origins.add((old_producer, consumer.output_indices[index]))
        elif producer not in seen:
            seen.add(producer)
            if len(seen) > _MAX_UNPAIRED_WALK:
                return None
            queue += [(producer, each) for each in range(len(producer.producers))]
    return origins
