"""What is being compared: two graphs, how their ends correspond, the samples, and what counts as equal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from opscope.debug.distance import Array, Tolerance, relative_error
from opscope.debug.shelf import Shelf, Store
from opscope.debug.sides import Progress, Side
from opscope.graph.model import Graph, Value
from opscope.runtime.backends.interface import Data
from opscope.runtime.runner import Known

Outputs = list[list[Data]]
"""For each sample, the compared outputs."""


@dataclass(slots=True)
class Party:
    side: Side
    graph: Graph
    samples: list[dict[Value, Data]]
    outputs: list[Value]
    """Those that are compared, in the same order for both parties."""

    def shelves(self, store: Store) -> list[Shelf]:
        """One for each sample, holding its inputs."""
        return [shelf_of(store, known) for known in self.samples]

    def results(self, samples: Sequence[Known]) -> Outputs:
        """From tensors that are already known. An output may also be a constant."""
        found = (self.side.observed.evaluate(self.outputs, known) for known in samples)
        return [[results[value] for value in self.outputs] for results in found]


@dataclass(slots=True)
class Case:
    reference: Party
    candidate: Party
    inputs: dict[Value, Value]
    """From the candidate's to the reference's."""
    tolerance: Tolerance
    store: Store
    progress: Progress
    masks: list[Array] = field(default_factory=list)
    """For each sample the positions that count. Empty if all do."""

    @property
    def outputs(self) -> dict[Value, Value]:
        return dict(zip(self.candidate.outputs, self.reference.outputs))

    def counted(self, sample: int, expected: Data, found: Data) -> tuple[Data, Data]:
        """Both results without their masked positions."""
        kept = positions(self.masks[sample], expected) if self.masks else None
        if kept is None or np.shape(found) != np.shape(expected):
            return expected, found
        return expected[kept], found[kept]

    def error(self, expected: Outputs, found: Outputs) -> float:
        """The worst among lists of outputs, one list for each sample."""
        return max((relative_error(*pair) for pair in self._pairs(expected, found)), default=0)

    def excess(self, expected: Outputs, found: Outputs) -> float:
        return max((self.tolerance.excess(*pair) for pair in self._pairs(expected, found)), default=0)

    def _pairs(self, expected: Outputs, found: Outputs) -> list[tuple[Data, Data]]:
        samples = enumerate(zip(expected, found))
        return [self.counted(sample, *pair) for sample, both in samples for pair in zip(*both)]


def positions(mask: Array, held: Data) -> Array | None:
    """The mask for an output's leading axes, or None if it has no such axes.

    A decoder's mask also covers the past, so its last positions are the output's.
    """
    if not isinstance(held, np.ndarray) or held.ndim < mask.ndim or not mask.ndim:
        return None
    length = held.shape[mask.ndim - 1]
    if held.shape[: mask.ndim - 1] != mask.shape[:-1] or not 0 < length <= mask.shape[-1]:
        return None
    is_per_position = length == mask.shape[-1] or held.ndim == mask.ndim + 1
    return mask[..., -length:] if is_per_position else None


def shelf_of(store: Store, known: Known) -> Shelf:
    shelf = Shelf(store)
    shelf.update(known)
    return shelf
