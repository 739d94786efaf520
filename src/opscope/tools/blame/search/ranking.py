"""Finding the suspects with the largest effect by testing them in groups."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from opscope.base.progress import Progress
from opscope.graph.model import Value
from opscope.tools.blame.measures.measure import Measure, Outputs

SHARE_DIVISOR = 3
"""A segment counts as a real cause of an error if its effect is at least that error divided by this."""
_MIN_LISTED = 3
"""How many suspects are named even if none has an effect worth listing."""
_TESTS_PER_CULPRIT = 16
_TESTED_ALONE_FIRST = 2
"""So many suspects, those with the largest local errors, are tested by themselves at once."""


@dataclass(slots=True, eq=False)
class Suspect:
    """A segment whose result differs from the reference's."""

    results: list[Value]
    """The tensors of its last node that differ, the worst first."""
    local_error: float
    position: int
    """Its last node's position in the graph, which breaks ties."""
    effect: float | None = None
    """The error that it alone causes at the outputs. Known once it has been tested alone."""


class RankLimits(NamedTuple):
    """How many suspects to find, and the effect below which one is not worth listing."""

    top: int
    min_effect: float


class _TestedGroup(NamedTuple):
    """Sorts by effect, the largest first."""

    negated_effect: float
    position: int
    test_number: int
    suspects: list[Suspect]


def min_effect(measure: Measure, expected: Outputs, actual: Outputs, overall_error: float) -> float:
    """The effect that makes a segment worth listing: a third of the error that these samples may have."""
    error, ratio = measure.error(expected, actual), measure.tolerance_ratio(expected, actual)
    allowed = measure.tolerance.relative_l2
    if (measure.tolerance.is_elementwise or measure.centred) and ratio:
        allowed = error / ratio
    elif measure.metric.is_pooled and overall_error:
        allowed *= error / overall_error  # these samples are worse than the mean
    return allowed / SHARE_DIVISOR if math.isfinite(allowed) else 0


def rank_by_effect(
    suspects: Sequence[Suspect],
    effect_of: Callable[[list[Suspect]], float],
    limits: RankLimits,
    progress: Progress,
) -> list[Suspect]:
    """Return the suspects with the largest effect, worst first. If none has enough, the worst few.

    A group is taken to do at least as much harm as any member, so the worst group is always halved next.
    The number of tests grows only with the logarithm of the model's size.
    """
    max_tests = _TESTS_PER_CULPRIT * (limits.top + 2)
    tests = 0

    def test(group: list[Suspect]) -> _TestedGroup:
        nonlocal tests
        tests += 1
        progress("Measuring effects", min(tests, max_tests), max_tests)
        effect = effect_of(group)
        if len(group) == 1:
            group[0].effect = effect
        return _TestedGroup(-effect, min(suspect.position for suspect in group), tests, group)

    ordered = sorted(suspects, key=lambda suspect: -suspect.local_error)
    first_groups = [*([suspect] for suspect in ordered[:_TESTED_ALONE_FIRST]), ordered[_TESTED_ALONE_FIRST:]]
    heap = [test(group) for group in first_groups if group]
    heapq.heapify(heap)
    isolated: list[Suspect] = []
    while heap and len(isolated) < limits.top:
        out_of_tests = tests >= max_tests and len(isolated) >= _MIN_LISTED
        if out_of_tests or not _is_worth_halving(-heap[0].negated_effect, isolated, limits.min_effect):
            break
        group = heapq.heappop(heap).suspects
        if len(group) > 1 and tests + 2 < max_tests:
            for half in halve(group):
                heapq.heappush(heap, test(half))
            continue
        # Once the tests run out, the error is spread thin. So go straight down to one suspect.
        while len(group) > 1:
            worse, better = sorted(map(test, halve(group)))
            heapq.heappush(heap, better)
            group = worse.suspects
        isolated.append(group[0])

    ranked = [suspect for suspect in suspects if suspect.effect]
    ranked.sort(key=lambda suspect: (-(suspect.effect or 0), suspect.position))
    return worth_listing(ranked, limits)


def worth_listing(ranked: Sequence[Suspect], limits: RankLimits) -> list[Suspect]:
    """The first of the ranked suspects that have enough effect or, if none has, the first few."""
    harmful = [suspect for suspect in ranked if (suspect.effect or 0) >= limits.min_effect]
    return (harmful or list(ranked[:_MIN_LISTED]))[: limits.top]


def _is_worth_halving(effect: float, isolated: Sequence[Suspect], enough: float) -> bool:
    """Whether a group with this effect may still hold a suspect that would be listed."""
    if not effect:
        return False
    if effect >= enough:
        return True
    has_culprit = bool(isolated) and (isolated[0].effect or 0) >= enough
    return not has_culprit and len(isolated) < _MIN_LISTED


def halve(group: list[Suspect]) -> tuple[list[Suspect], list[Suspect]]:
    """Split a group into parts of equal total local error, so that a large error is soon alone."""
    sums = list(accumulate(min(suspect.local_error, 1) + 1e-9 for suspect in group))
    middle = min(range(1, len(group)), key=lambda index: abs(sums[index - 1] - sums[-1] / 2))
    return group[:middle], group[middle:]
