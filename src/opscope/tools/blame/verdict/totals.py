"""One output's errors over all samples."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from opscope.runtime.metrics import Tolerance, has_no_numbers
from opscope.tools.blame.measures.metrics import L2, METRICS, TOP1, Loss, Metric, OutputPair
from opscope.tools.blame.measures.outputs import OutputKind
from opscope.tools.blame.measures.parts import Part, SliceErrors
from opscope.tools.blame.result import OutputError, OutputTotal
from opscope.tools.blame.verdict.rows import output_row

MAX_WORST_SAMPLES = 5


def _capped_l2(pair: OutputPair) -> Loss:
    error = L2.loss(pair).mean
    return Loss(min(error, 1) if math.isfinite(error) else error)


ROUGH_L2 = Metric("l2", _capped_l2)
ROUGH_TOLERANCE = Tolerance(0.5)
"""With `ROUGH_L2`, what the outputs are held to that a task's metric does not judge. It only tells ruin."""


class OutputTally:
    """Measures one output in each sample, and keeps only the figures."""

    def __init__(self, name: str, kind: OutputKind, metric: Metric, tolerance: Tolerance) -> None:
        self.name = name
        self.kind = kind
        self.metric = metric
        self.tolerance = tolerance
        self.rows: list[OutputError] = []
        self.samples_without_numbers: list[int] = []
        """Where it is all NaN or inf in both models, so that there is nothing to compare."""
        self.changed_integers = Loss(0, 0)
        self._losses: list[Loss] = []
        self._worst_ratio = 0.0
        self._worst_l2 = 0.0
        self._changed_labels = Loss(0, 0)
        self._slices: SliceErrors | None = None
        # A task's metric says all about scores. Elsewhere large values hide ruined ones from it as from L2.
        is_for_task = metric is not L2 and (kind.is_scores or metric not in (ROUGH_L2, *METRICS.values()))
        if not is_for_task and not tolerance.is_elementwise and not kind.is_cache:
            self._slices = SliceErrors()

    def add(self, sample: int, pair: OutputPair) -> tuple[float, float]:
        """Add a sample. Returns its error as a multiple of what is allowed, and its L2 error."""
        l2 = L2.loss(pair)
        loss = l2 if self.metric is L2 else self.metric.loss(pair)
        ratio = self.tolerance.ratio_of(loss.mean)
        if self.tolerance.is_elementwise or (self.metric is L2 and not self.tolerance.relative_l2):
            ratio = self.tolerance.ratio(*pair.counted())
        row = output_row(self.name, sample, pair, loss.mean, match=ratio <= 1)
        if (row.reference_nan or row.reference_inf) and not l2.total and has_no_numbers(pair.counted()[0]):
            self.samples_without_numbers.append(sample)
            self.rows.append(replace(row, match=False, error=math.inf))
            return 0, 0
        self.rows.append(row)
        self._losses.append(loss)
        self._worst_ratio = max(self._worst_ratio, ratio)
        self._worst_l2 = max(self._worst_l2, l2.mean)
        if self.kind.is_scores or self.metric is TOP1:
            self._changed_labels = _sum(
                self._changed_labels, loss if self.metric is TOP1 else TOP1.loss(pair)
            )
        elif isinstance(pair.expected, np.ndarray) and pair.expected.dtype.kind in "iu":
            self.changed_integers = _sum(self.changed_integers, TOP1.loss(pair))
        if self._slices and l2.total:
            self._slices.add(pair)
        return ratio, l2.mean

    def add_failure(self, sample: int, expected: object) -> None:
        """Add a sample on which the candidate has failed."""
        self.rows.append(
            output_row(self.name, sample, OutputPair(self.kind, expected, None), math.inf, False)
        )

    @property
    def error(self) -> float:
        """The metric's figure for the samples that could be compared."""
        return self.metric.over_samples(self._losses)

    @property
    def ratio(self) -> float:
        """That error as a multiple of what is allowed."""
        return self.tolerance.ratio_of(self.error) if self.metric.is_pooled else self._worst_ratio

    @property
    def top1_agreement(self) -> float | None:
        """The share of labels that are the same. None if it has none, or they cannot be compared."""
        if not self._changed_labels.items or not math.isfinite(self._changed_labels.total):
            return None
        return 1 - self._changed_labels.mean

    def ruined_part(self) -> Part | None:
        """Slices that are ruined, and that the error of the whole output does not show."""
        tolerance = self.tolerance if self.metric is L2 else ROUGH_TOLERANCE
        part = self._slices.ruined_part(tolerance.relative_l2) if self._slices else None
        is_hidden = part and self.metric is L2 and part.error > 10 * self.error and part.share < 0.1
        if self.ratio <= 1 or is_hidden:
            return part
        return None

    def total(self) -> OutputTotal:
        """The output's entry in the result."""
        part = self.ruined_part()
        error = self.error
        if len(self._losses) < len(self.rows):
            error = math.inf
        elif part and self.ratio <= 1:
            error = part.error
        worst_first = sorted(
            [row for row in self.rows if not row.match] or self.rows, key=lambda row: -row.error
        )
        return OutputTotal(
            name=self.name,
            match=self.ratio <= 1 and part is None and len(self._losses) == len(self.rows),
            metric=self.metric.name,
            error=error,
            l2=self._worst_l2,
            top1_agreement=self.top1_agreement,
            labels=self._changed_labels.items,
            ruined_part=None if part is None else str(part),
            ruined_part_error=None if part is None else part.error,
            worst_samples=[row.sample for row in worst_first[:MAX_WORST_SAMPLES] if row.error],
            is_cache=self.kind.is_cache,
        )


def _sum(first: Loss, second: Loss) -> Loss:
    return Loss(first.total + second.total, first.items + second.items)
