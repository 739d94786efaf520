"""What the search compares: two graphs, their samples and outputs, and how an error is measured."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opscope.base.progress import Progress
from opscope.graph.model import Graph, Value
from opscope.runtime.activations import ActivationCache, MemoryBudget
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.side import Side
from opscope.tools.blame.measures.measure import Measure, Outputs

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
    """The reference and the candidate, and what every step of the search needs to compare them."""

    reference: ComparedGraph
    candidate: ComparedGraph
    input_pairs: dict[Value, Value]
    """The reference's input for each of the candidate's."""
    measure: Measure
    budget: MemoryBudget
    progress: Progress

    @property
    def output_pairs(self) -> dict[Value, Value]:
        """The reference's output for each of the candidate's."""
        return dict(zip(self.candidate.outputs, self.reference.outputs))

    def trace(self, compared: ComparedGraph, task: str) -> Trace:
        """Compute and keep all tensors of one of the two graphs. `task` names this in the progress line."""
        caches = [ActivationCache(self.budget, inputs, at) for at, inputs in enumerate(compared.samples)]
        for stage in compared.side.trace(compared.outputs, caches, self.budget.stage_bytes, keep_all=True):
            self.progress(task, int(100 * stage.share_done), 100)
        return caches
