"""Aligning the tensors inside one segment by their values, where the graphs' structure could not."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from opscope.analysis.cuts import cut_between
from opscope.graph.model import Node, Value
from opscope.runtime import fingerprints
from opscope.runtime.activations import ActivationCache
from opscope.runtime.data import Data
from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import Array, is_float_array
from opscope.tools.blame.search.candidate_run import CLEAR_FACTOR
from opscope.tools.blame.search.segments import Segments

_MAX_DISTANCE = 0.05


def align_by_values(
    segments: Segments,
    result: Value,
    local_error: float,
    inner_nodes: Sequence[Node],
    boundaries: Collection[Value],
) -> dict[Value, Value]:
    """Find the reference's tensor for each result of `inner_nodes` that is clearly nearer than `result` is.

    Only the first sample is used. `boundaries` is `Segments.reference_boundaries()`.
    """
    index = _FingerprintIndex()
    for node in segments.reference_cut([result], boundaries).nodes:
        for value in node.writes():
            if value not in boundaries:
                index.add(value, segments.reference_trace[0].get(value))
    if index.is_empty:
        return {}

    comparison = segments.comparison
    inner = {segments.alignment.candidate.result(value) for node in inner_nodes for value in node.writes()}
    inner.discard(result)
    available = segments.inputs(0, without=[result])
    inputs = {value: available[value] for value in cut_between(available, [result]).inputs}
    cache = ActivationCache(comparison.budget, inputs)
    max_distance = min(_MAX_DISTANCE, local_error / CLEAR_FACTOR)
    pairs = {}
    try:
        for stage in comparison.candidate.side.trace([result], [cache], comparison.budget.stage_bytes):
            for value, data in stage.values.items():
                if value in inner and (counterpart := index.nearest(data, max_distance)):
                    pairs[value] = counterpart
    except FAILURES:
        pairs = {}
    cache.clear()
    return pairs


class _FingerprintIndex:
    """Tensors by their shape and a few of their elements."""

    def __init__(self) -> None:
        self._values: dict[tuple[int, ...], list[Value]] = {}
        self._fingerprints: dict[tuple[int, ...], list[Array]] = {}
        self._stacked: dict[tuple[int, ...], Array] = {}

    @property
    def is_empty(self) -> bool:
        return not self._values

    def add(self, value: Value, data: Data) -> None:
        """Add a tensor. All must be added before the first search."""
        fingerprint = _fingerprint(data)
        if fingerprint is not None:
            self._values.setdefault(data.shape, []).append(value)
            self._fingerprints.setdefault(data.shape, []).append(fingerprint)

    def nearest(self, data: Data, max_distance: float) -> Value | None:
        """The most similar tensor of the same shape, if its relative distance is below the limit."""
        fingerprint = _fingerprint(data)
        if fingerprint is None or data.shape not in self._values:
            return None
        if data.shape not in self._stacked:
            self._stacked[data.shape] = np.stack(self._fingerprints[data.shape])
        distances = np.linalg.norm(self._stacked[data.shape] - fingerprint, axis=1)
        if distances.min() < max_distance * np.linalg.norm(fingerprint):
            return self._values[data.shape][int(distances.argmin())]
        return None


def _fingerprint(data: Data) -> Array | None:
    """A tensor's fingerprint. None for a tensor that says too little."""
    if not is_float_array(data) or data.size < 2:
        return None
    elements = fingerprints.fingerprint(data)
    return elements if np.ptp(elements) else None
