"""What the search measures at the outputs: the error that decided the verdict."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from opscope.graph.model import Value
from opscope.runtime.data import Data
from opscope.runtime.metrics import Tolerance
from opscope.tools.blame.measures.masks import Mask
from opscope.tools.blame.measures.metrics import L2, Metric, OutputPair, score_error
from opscope.tools.blame.measures.outputs import OutputKind
from opscope.tools.blame.measures.parts import Part

Outputs = list[list[Data]]
"""For each sample, the compared outputs."""

_TIE_BREAK = 1e-9
_NO_LOSS = 1e-100
_HIDING_FACTOR = 2


@dataclass(frozen=True, slots=True)
class Measure:
    """A metric with the outputs that it is applied to. All its methods take every compared output."""

    values: Sequence[Value]
    """The reference's outputs."""
    kinds: Sequence[OutputKind]
    counted: Sequence[int]
    """The indices of those that count."""
    tolerance: Tolerance
    metric: Metric = L2
    parts: Mapping[int, Part] = field(default_factory=dict)
    """The ruined part of some outputs, by index."""
    masks: Sequence[Mask | None] = ()
    """For each sample, or empty."""
    centred: Collection[int] = ()
    """The logits whose error is taken without each row's mean, as that is large and would hide it."""

    def error(self, expected: Outputs, actual: Outputs) -> float:
        """The worst error of any output or ruined part."""
        errors = [0.0]
        for index in self.counted:
            pairs = self._pairs(index, expected, actual)
            if index in self.centred:
                errors += map(score_error, pairs)
            else:
                errors.append(self.metric.over_samples([self.metric.loss(pair) for pair in pairs]))
            if index in self.parts:
                errors += map(self.parts[index].error_in, pairs)
        return max(errors)

    def tolerance_ratio(self, expected: Outputs, actual: Outputs) -> float:
        """The worst error as a multiple of what is allowed. Up to 1 is a match."""
        ratios = [0.0]
        for index in self.counted:
            pairs = self._pairs(index, expected, actual)
            if self.tolerance.is_elementwise:
                ratios += [self.tolerance.ratio(*pair.counted()) for pair in pairs]
                continue
            error = self.metric.over_samples([self.metric.loss(pair) for pair in pairs])
            ratios.append(self.tolerance.ratio_of(error))
            if part := self.parts.get(index):
                ratios += [part.error_in(pair) / max(part.limit, _NO_LOSS) for pair in pairs]
        return max(ratios)

    def effect(self, expected: Outputs, actual: Outputs) -> float:
        """The error to rank by. `as_error` turns it back.

        A count of changed labels is the same for many segments, and 0 for most. So a trace of a smooth
        error is added, which decides only between equal losses.
        """
        error = self.error(expected, actual)
        if self.metric is L2:
            return error
        smooth = min(self.smooth_error(expected, actual), 1e6)
        return error + max(error * _TIE_BREAK, _NO_LOSS) * smooth / (1 + smooth)

    def as_error(self, effect: float) -> float:
        """An `effect` without what was added to break ties."""
        if self.metric is L2:
            return effect
        return float(f"{effect:.8g}") if effect > _NO_LOSS else 0

    def smooth_error(self, expected: Outputs, actual: Outputs) -> float:
        """The worst L2 error of what the metric looks at."""
        pairs = [pair for index in self.counted for pair in self._pairs(index, expected, actual)]
        errors = (score_error(pair) if pair.kind.is_scores else L2.loss(pair).mean for pair in pairs)
        return max(errors, default=0)

    def with_centred_logits(self, expected: Outputs, actual: Outputs) -> Measure:
        """This measure, but without the rows' means for those logits where they hide most of the L2 error."""
        centred = []
        for index in self.counted:
            if self.metric is L2 and self.kinds[index].is_scores and not self.tolerance.is_elementwise:
                pairs = self._pairs(index, expected, actual)
                plain = L2.over_samples([L2.loss(pair) for pair in pairs])
                if _HIDING_FACTOR * plain < max(map(score_error, pairs), default=0) < math.inf:
                    centred.append(index)
        return replace(self, centred=centred)

    def _pairs(self, index: int, expected: Outputs, actual: Outputs) -> list[OutputPair]:
        pairs = []
        for sample, (expected_outputs, actual_outputs) in enumerate(zip(expected, actual)):
            mask = self.masks[sample] if self.masks else None
            kept = mask.positions_in(self.values[index], expected_outputs[index]) if mask else None
            pairs.append(OutputPair(self.kinds[index], expected_outputs[index], actual_outputs[index], kept))
        return pairs


def plain_l2(values: Sequence[Value], tolerance: Tolerance) -> Measure:
    """The L2 error of all these outputs, of which nothing more is known."""
    return Measure(values, [OutputKind()] * len(values), range(len(values)), tolerance)
