"""The range of values that the reference's tensors have, over all the search's samples."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from opscope.graph.dtypes import HUGE_NEGATIVE
from opscope.graph.model import Graph, Node, Value
from opscope.runtime.activations import ActivationCache
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import is_float_array
from opscope.tools.repair.job import Job

_CHUNK = 64
"""So many samples go through each stage together, which spares compiling it for each."""
_MAX_BODY_RUNS = 16
_TIME_SHARE = 0.6


class Extent(NamedTuple):
    """What is known of a tensor's values. Infinities, and the huge negatives of masks, are left out."""

    low: float = math.inf
    high: float = -math.inf
    elements: int = 0
    """In the largest sample."""

    @property
    def peak(self) -> float:
        """The largest magnitude."""
        return max(self.high, -self.low, 0)

    def including(self, array: Data) -> Extent:
        """The extent with another sample's values."""
        low, high = float(array.min(initial=math.inf)), float(array.max(initial=-math.inf))
        if not (low > HUGE_NEGATIVE and high < math.inf):
            ordinary = array[np.isfinite(array)]
            if ordinary.max(initial=0) < -HUGE_NEGATIVE:  # else they are values like the others
                ordinary = ordinary[ordinary > HUGE_NEGATIVE]
            low, high = float(ordinary.min(initial=math.inf)), float(ordinary.max(initial=-math.inf))
        return Extent(min(low, self.low), max(high, self.high), max(array.size, self.elements))


def measure_extents(
    job: Job, outputs: Sequence[Value], samples: Iterable[KnownValues]
) -> dict[Value, Extent]:
    """The extent of each float tensor up to these outputs, also in the branches and loops that have run."""
    extents: dict[Value, Extent] = {}
    remaining = iter(samples)
    while chunk := list(islice(remaining, _CHUNK)):
        _add_graph(job, outputs, chunk, extents)
        if job.has_used(_TIME_SHARE):
            break
    job.reference.release_memory()
    return extents


def _add_graph(
    job: Job, outputs: Sequence[Value], samples: Sequence[KnownValues], extents: dict[Value, Extent]
) -> None:
    side = job.reference
    caches = [ActivationCache(job.budget, inputs) for inputs in samples]
    control_nodes = [node for node in outputs[0].graph.nodes if node.subgraphs and side.can_enter(node)]
    operands = {value for node in control_nodes for value in node.reads()}
    kept = [ActivationCache(job.budget, inputs if operands else None) for inputs in samples]

    def tensors() -> Iterator[tuple[Value, Data]]:
        for inputs in samples:
            yield from inputs.items()
        for stage in side.trace(outputs, caches, job.budget.stage_bytes):
            job.options.progress("Measuring the tensors' ranges", int(100 * stage.share_done), 100)
            kept[stage.sample].update(
                {value: stage.values[value] for value in operands & stage.values.keys()}
            )
            yield from stage.values.items()

    for value, data in tensors():
        if is_float_array(data):
            extents[value] = extents.get(value, Extent()).including(data)
    for node in control_nodes:
        with suppress(*FAILURES):  # a body that does not run by itself is like one that is never taken
            _add_bodies(job, node, kept, extents)
    for cache in (*caches, *kept):
        cache.clear()


def _add_bodies(job: Job, node: Node, samples: Sequence[KnownValues], extents: dict[Value, Extent]) -> None:
    runs: dict[Graph, list[KnownValues]] = {}
    for known in samples:
        for body, inputs in islice(job.reference.body_runs(node, known), _MAX_BODY_RUNS):
            runs.setdefault(body, []).append(inputs)
    for body, body_samples in runs.items():
        if own_outputs := [value for value in body.outputs if value.graph is body]:
            _add_graph(job, own_outputs, body_samples, extents)
