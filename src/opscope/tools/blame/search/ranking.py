"""Finding the suspects with the largest effect by testing them in groups."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, count

from opscope.graph.model import Value

_TESTS_PER_CULPRIT = 16
_TRIED_ALONE = 2
_FEWEST = 3


@dataclass(slots=True, eq=False)
class Suspect:
    results: list[Value]
    local_error: float
    position: int
    effect: float | None = None
    """Known once it has been tested alone."""


def rank(
    suspects: Sequence[Suspect],
    effect_of: Callable[[list[Suspect]], float],
    most: int,
    least_effect: float,
    tested: Callable[[int, int], None],
) -> list[Suspect]:
    """Up to `most`, worst first. If no effect reaches `least_effect`, the worst few all the same.

    A group is taken to do at least as much harm as any member, so the worst group is always halved next.
    The number of tests does not grow with the model, but for its logarithm.
    """
    groups: list[tuple[float, int, int, list[Suspect]]] = []
    tests = count(1)
    budget = _TESTS_PER_CULPRIT * (most + 2)
    spent = 0

    def test(group: list[Suspect]) -> tuple[float, int, int, list[Suspect]]:
        nonlocal spent
        spent = next(tests)
        tested(min(spent, budget), budget)
        effect = effect_of(group)
        if len(group) == 1:
            group[0].effect = effect
        return -effect, min(suspect.position for suspect in group), spent, group

    ordered = sorted(suspects, key=lambda suspect: -suspect.local_error)
    for group in (*([suspect] for suspect in ordered[:_TRIED_ALONE]), ordered[_TRIED_ALONE:]):
        groups += [test(group)] if group else []
    heapq.heapify(groups)
    found: list[Suspect] = []
    while groups and len(found) < most and groups[0][0]:
        is_spread = not found or (found[0].effect or 0) < least_effect
        if -groups[0][0] < least_effect and not (is_spread and len(found) < _FEWEST):
            break
        if spent >= budget and len(found) >= _FEWEST:
            break
        group = heapq.heappop(groups)[3]
        while len(group) > 1:
            worse, other = sorted(map(test, _halves(group)))
            heapq.heappush(groups, other)
            if spent < budget:
                heapq.heappush(groups, worse)
                break
            group = worse[3]  # the error is spread thin, so go straight down
        else:
            found.append(group[0])
    alone = [suspect for suspect in suspects if suspect.effect]
    alone.sort(key=lambda suspect: (-(suspect.effect or 0), suspect.position))
    return ([suspect for suspect in alone if (suspect.effect or 0) >= least_effect] or alone[:_FEWEST])[:most]


def _halves(group: list[Suspect]) -> tuple[list[Suspect], list[Suspect]]:
    """Of equal local error in all, so that a large one is soon alone and tiny ones go together."""
    sums = list(accumulate(min(suspect.local_error, 1) + 1e-9 for suspect in group))
    middle = min(range(1, len(group)), key=lambda at: abs(sums[at - 1] - sums[-1] / 2))
    return group[:middle], group[middle:]
