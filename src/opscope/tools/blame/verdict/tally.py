"""Adding up the outputs of sample after sample, and keeping the few that show the error best."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

from opscope.base.errors import OpscopeError
from opscope.graph.model import Value
from opscope.runtime.data import Data
from opscope.runtime.errors import NodeError
from opscope.runtime.metrics import Tolerance
from opscope.tools.blame.measures.masks import Mask, mask_in
from opscope.tools.blame.measures.measure import Measure
from opscope.tools.blame.measures.metrics import L2, Metric, OutputPair
from opscope.tools.blame.measures.outputs import output_kinds
from opscope.tools.blame.result import OutputError
from opscope.tools.blame.samples.pairing import Pairing, Sample
from opscope.tools.blame.verdict.totals import ROUGH_L2, ROUGH_TOLERANCE, OutputTally

_SHOWN = 3
"""How many samples the search gets."""
_MAX_SHOWN, _MAX_SHOWN_ELEMENTS = 8, 512
"""A pooled metric's search gets more samples while they are small, as each may have just one label."""
POOR_AGREEMENT = 0.9


class Criterion(NamedTuple):
    """What counts as a match."""

    metric: Metric
    tolerance: Tolerance
    mask: Value | None
    outputs_are_chosen: bool
    """Whether the user has named the outputs. Then the metric judges all of them."""


@dataclass(frozen=True, slots=True)
class Run:
    """Both models' outputs for a sample."""

    sample: Sample
    expected: list[Data]
    actual: list[Data]
    mask: Mask | None
    errors: list[tuple[float, float]]
    """For each output, its error as a multiple of what is allowed, and its L2 error."""


class Failure(NamedTuple):
    """A sample on which only the reference runs."""

    sample: Sample
    error: NodeError


class Tally:
    """The errors of one way of running the two models."""

    def __init__(self, pairing: Pairing, criterion: Criterion, first_outputs: Sequence[Data]) -> None:
        self._values = pairing.reference.outputs
        self._criterion = criterion
        self._kinds = output_kinds(pairing.described.outputs, first_outputs)
        metric = criterion.metric
        self._main = metric.applies_to(self._kinds, criterion.outputs_are_chosen and metric is not L2)
        """The indices of the outputs that the model is for. The others, such as caches, come second."""
        if not self._main:
            raise OpscopeError(f"`metric='{metric.name}'` needs an output of floats, and none is compared")
        self._others = [index for index in range(len(self._values)) if index not in self._main]
        self.outputs = []
        for index, (value, kind) in enumerate(zip(pairing.candidate.outputs, self._kinds)):
            if metric is L2 or index in self._main:
                self.outputs.append(OutputTally(value.name, kind, metric, criterion.tolerance))
            else:
                self.outputs.append(OutputTally(value.name, kind, ROUGH_L2, ROUGH_TOLERANCE))
        self.samples = 0
        self.failure: Failure | None = None
        """The first."""
        self.failed_samples: list[int] = []
        self.has_masked = False
        self._runs: list[Run] = []

    def add(self, sample: Sample, expected: list[Data], actual: list[Data] | NodeError) -> Run | None:
        """Add a sample. Returns its run, unless the candidate has failed."""
        self.samples += 1
        mask = self.mask_of(sample)
        if isinstance(actual, NodeError):
            self.failure = self.failure or Failure(sample, actual)
            self.failed_samples.append(sample.number)
            for output, data in zip(self.outputs, expected):
                output.add_failure(sample.number, data)
            return None
        run = Run(sample, expected, actual, mask, [])
        for index, output in enumerate(self.outputs):
            pair = self.pair(run, index)
            self.has_masked |= pair.kept is not None
            run.errors.append(output.add(sample.number, pair))
        self._runs.append(run)
        return run

    def forget_lesser_runs(self) -> None:
        """Free the outputs of all samples that the search will not want."""
        wanted = [*self._best_runs(self._main), *self._best_runs(self._others)]
        self._runs = list({run.sample.number: run for run in wanted}.values())

    @property
    def match(self) -> bool:
        """Whether every output matches."""
        return all(output.total().match for output in self.outputs)

    @property
    def error(self) -> float:
        """The worst error of the outputs that the metric judges."""
        return max(output.total().error for output in self.outputs if output.metric is not ROUGH_L2)

    @property
    def tolerance_ratio(self) -> float:
        """The worst error as a multiple of what is allowed. Up to 1 is a match."""
        if self.failure or any(output.samples_without_numbers for output in self.outputs):
            return math.inf
        ratios = [output.ratio for output in self.outputs]
        parts = filter(None, (output.ruined_part() for output in self.outputs))
        return max([*ratios, *(part.error / max(part.limit, 1e-30) for part in parts)])

    def rows(self) -> list[OutputError]:
        """Each output of each sample. Where a ruined part decides, samples that show it have its error."""
        columns = [list(output.rows) for output in self.outputs]
        for index, output in enumerate(self.outputs):
            if output.ratio <= 1 and (part := output.ruined_part()):
                errors = {run.sample.number: part.error_in(self.pair(run, index)) for run in self._runs}
                columns[index] = [
                    replace(row, match=False, error=errors[row.sample])
                    if errors.get(row.sample, 0) > part.limit
                    else row
                    for row in columns[index]
                ]
        return [row for sample_rows in zip(*columns) for row in sample_rows]

    def for_search(self) -> tuple[Measure, list[Run]]:
        """What the search should measure, and on which samples. There are none if no values differ enough."""
        failing = {
            index for index, output in enumerate(self.outputs) if output.ratio > 1 or output.ruined_part()
        }
        agreements = [self.outputs[index].top1_agreement for index in self._main]
        labels_suffer = any(share is not None and share < POOR_AGREEMENT for share in agreements)
        counted = self._main
        if (
            failing
            and failing.isdisjoint(self._main)
            and not (labels_suffer and self._criterion.metric is L2)
        ):
            counted = self._others
        runs = self._best_runs(counted) if failing else []
        first = self.outputs[counted[0]]
        parts = {index: part for index in counted if (part := self.outputs[index].ruined_part())}
        metric = L2 if first.metric is ROUGH_L2 else first.metric
        masks = [run.mask for run in runs]
        return Measure(self._values, self._kinds, counted, first.tolerance, metric, parts, masks), runs

    def _best_runs(self, indices: Sequence[int]) -> list[Run]:
        """The runs in which these outputs are furthest off, the worst first."""
        if not indices:
            return []
        parts = {index: part for index in indices if (part := self.outputs[index].ruined_part())}
        scored = []
        for run in self._runs:
            ratio, l2 = max(run.errors[index] for index in indices)
            for index, part in parts.items():
                ratio = max(ratio, part.error_in(self.pair(run, index)) / max(part.limit, 1e-30))
            scored.append((ratio, l2, run))
        scored.sort(key=lambda entry: (-entry[0], -entry[1]))
        runs = [run for ratio, _, run in scored if ratio > 1] or [run for _, _, run in scored[:1]]
        count = _SHOWN
        if self._criterion.metric.is_pooled:
            elements = accumulate(input_elements(run.sample) for run in runs[:_MAX_SHOWN])
            count = max(_SHOWN, sum(total <= _MAX_SHOWN_ELEMENTS for total in elements))
        return runs[:count]

    def mask_of(self, sample: Sample) -> Mask | None:
        """The positions that count in a sample. None if all do."""
        return mask_in(sample.reference, self._criterion.mask)

    def pair(self, run: Run, index: int) -> OutputPair:
        """One output of a run, as the metrics take it."""
        kept = run.mask.positions_in(self._values[index], run.expected[index]) if run.mask else None
        return OutputPair(self._kinds[index], run.expected[index], run.actual[index], kept)


def input_elements(sample: Sample) -> int:
    """How large a sample is."""
    return sum(getattr(data, "size", 1) for data in sample.reference.values())
