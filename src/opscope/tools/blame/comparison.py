"""What is being compared: two graphs, how their ends correspond, the samples, and what counts as equal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opscope.base.progress import Progress
from opscope.graph.model import Graph, Value
from opscope.runtime.activations import Shelf, Store
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.metrics import Array, Tolerance, relative_error
from opscope.runtime.onnx.side import Side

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

    def results(self, samples: Sequence[KnownValues]) -> Outputs:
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
    mask: Value | None = None
    """The reference's input whose zeros mark the positions that do not count."""

    @property
    def outputs(self) -> dict[Value, Value]:
        return dict(zip(self.candidate.outputs, self.reference.outputs))

    def positions(self, sample: int, output: int, held: Data) -> Array | None:
        """The mask for an output's leading axes, or None if it has no such axes."""
        if self.mask is None or not isinstance(held, np.ndarray):
            return None
        mask = np.asarray(self.reference.samples[sample][self.mask]) != 0
        last = mask.ndim - 1
        if not 0 < mask.ndim <= held.ndim or held.shape[:last] != mask.shape[:last]:
            return None
        # An axis of classes can have the sequence's length by chance. The file's dimensions tell them apart.
        stated = [
            (value.type.shape or ())[last : last + 1] for value in (self.mask, self.reference.outputs[output])
        ]
        is_fixed = [bool(dims) and isinstance(dims[0], int) for dims in stated]
        if is_fixed[1] > is_fixed[0] or (held.ndim == mask.ndim and (is_fixed[1] or not stated[1])):
            return None
        # A decoder's mask also covers the past, so its last positions are the output's.
        length = held.shape[last]
        fits = length == mask.shape[last] or (0 < length < mask.shape[last] and held.ndim == mask.ndim + 1)
        return mask[..., -length:] if fits else None

    def counted(self, sample: int, output: int, expected: Data, found: Data) -> tuple[Data, Data]:
        """Both results without their masked positions."""
        kept = self.positions(sample, output, expected)
        if kept is None or np.shape(found) != np.shape(expected):
            return expected, found
        return expected[kept], found[kept]

    def error(self, expected: Outputs, found: Outputs) -> float:
        """The worst among lists of outputs, one list for each sample."""
        return max((relative_error(*pair) for pair in self.pairs(expected, found)), default=0)

    def excess(self, expected: Outputs, found: Outputs) -> float:
        return max((self.tolerance.excess(*pair) for pair in self.pairs(expected, found)), default=0)

    def pairs(self, expected: Outputs, found: Outputs) -> list[tuple[Data, Data]]:
        samples = enumerate(zip(expected, found))
        return [
            self.counted(sample, at, *pair) for sample, both in samples for at, pair in enumerate(zip(*both))
        ]


def shelf_of(store: Store, known: KnownValues) -> Shelf:
    shelf = Shelf(store)
    shelf.update(known)
    return shelf
