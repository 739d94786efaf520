"""What is being compared: two graphs, their samples and outputs, and what counts as equal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opscope.base.progress import Progress
from opscope.graph.model import Graph, Value
from opscope.runtime.activations import ActivationCache, MemoryBudget
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.metrics import Array, Tolerance, relative_error
from opscope.runtime.side import Side
from opscope.tools.blame.masks import counted_positions

Outputs = list[list[Data]]
"""For each sample, the compared outputs."""
Trace = list[ActivationCache]
"""For each sample, every tensor of a graph."""


@dataclass(slots=True)
class ComparedGraph:
    """One side's graph with its inputs and outputs: the main graph, or the body of a branch, loop or call."""

    side: Side
    graph: Graph
    samples: list[dict[Value, Data]]
    outputs: list[Value]
    """Those that are compared, in the same order for both sides."""

    def outputs_in(self, samples: Sequence[KnownValues]) -> Outputs:
        """Pick the outputs from tensors that are already computed. An output may also be a constant."""
        outputs = []
        for known in samples:
            results = self.side.evaluate(self.outputs, known)
            outputs.append([results[value] for value in self.outputs])
        return outputs


@dataclass(slots=True)
class Comparison:
    """The reference and the candidate, and what every step of blame needs to compare them."""

    reference: ComparedGraph
    candidate: ComparedGraph
    input_pairs: dict[Value, Value]
    """The reference's input for each of the candidate's."""
    tolerance: Tolerance
    budget: MemoryBudget
    progress: Progress
    mask: Value | None = None
    """The reference's input whose zeros mark the positions that do not count."""

    @property
    def output_pairs(self) -> dict[Value, Value]:
        """The reference's output for each of the candidate's."""
        return dict(zip(self.candidate.outputs, self.reference.outputs))

    def trace(self, compared: ComparedGraph, task: str) -> Trace:
        """Compute and keep all tensors of one of the two graphs. `task` names this in the progress line."""
        caches = [ActivationCache(self.budget, inputs) for inputs in compared.samples]
        for stage in compared.side.trace(compared.outputs, caches, self.budget.stage_bytes, keep_all=True):
            self.progress(task, int(100 * stage.share_done), 100)
        return caches

    def error(self, expected: Outputs, actual: Outputs) -> float:
        """The worst relative L2 error of any output in any sample."""
        return max((relative_error(*pair) for pair in self.counted_pairs(expected, actual)), default=0)

    def tolerance_ratio(self, expected: Outputs, actual: Outputs) -> float:
        """The worst error as a multiple of what is allowed. Up to 1 is a match."""
        return max((self.tolerance.ratio(*pair) for pair in self.counted_pairs(expected, actual)), default=0)

    def counted_pairs(self, expected: Outputs, actual: Outputs) -> list[tuple[Data, Data]]:
        """Each output of each sample, as both sides have it, without its masked positions."""
        pairs = []
        for sample, both in enumerate(zip(expected, actual)):
            for output, pair in enumerate(zip(*both)):
                pairs.append(self.counted_pair(sample, output, *pair))
        return pairs

    def counted_pair(self, sample: int, output: int, expected: Data, actual: Data) -> tuple[Data, Data]:
        """One output of one sample, as both sides have it, without its masked positions."""
        kept = self.positions_in(sample, output, expected)
        if kept is None or np.shape(actual) != np.shape(expected):
            return expected, actual
        return expected[kept], actual[kept]

    def positions_in(self, sample: int, output: int, expected: Data) -> Array | None:
        """A boolean index into an output's leading axes. None if the mask does not apply to it."""
        if self.mask is None:
            return None
        mask = self.reference.samples[sample][self.mask]
        return counted_positions(self.mask, mask, self.reference.outputs[output], expected)
