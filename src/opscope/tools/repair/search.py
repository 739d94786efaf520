"""Choosing the fewest steps of a plan with which the model meets the budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate

from opscope.base.errors import OpscopeError
from opscope.render import numbers
from opscope.tools.blame.verdict_text import figure
from opscope.tools.repair.job import Job
from opscope.tools.repair.remedy import Step
from opscope.tools.repair.trials import Trial, Trials

MARGIN = 0.8
"""The share of the tolerance that is aimed at, so that other samples are within it too."""
SEARCH_TIME_SHARE = 0.85
"""The rest of a time limit is for saving and measuring the result."""
_GROWTH, _NEAR = 2, 2
_SMALL_SHARE, _SAME_SIZE = 0.002, 0.02
"""How much of the file's size one step may add, and all of them, to count as adding nothing."""
_PRECISION = 8
"""The number of steps is found to within one part in this many."""
_MAX_PRUNING_TRIALS = 8
COSTLY = 0.02
"""Among many steps, one that costs less is not worth a trial to see whether it is needed."""


class Search:
    """Tries longer and longer beginnings of a plan, and then leaves out again what is not needed."""

    def __init__(self, job: Job, trials: Trials, given: Sequence[Step], plan: Sequence[Step]) -> None:
        """The `given` steps are part of every model."""
        self._job = job
        self._trials = trials
        self._given = list(given)
        self.limited_by: str | None = None
        """The limit that has kept steps of the plan from being tried: `max_size` or `max_changes`."""
        self._whole_plan = plan
        self._plan = self._affordable(plan)

    def run(self, goal: float) -> Trial:
        """The best model that is found. `goal` is the `Trial.risk` to get below."""
        chosen = self._follow_plan(goal)
        if self.limited_by == "max_changes" and not chosen.meets(goal):
            # The plan starts with what is cheap. If changes are few, each should rather do the most.
            self._plan = self._affordable(_worst_segments_first(self._whole_plan))
            chosen = self._follow_plan(goal)
        return chosen

    def _follow_plan(self, goal: float) -> Trial:
        # A margin beyond the usual one rests on few samples. It is not worth a larger file.
        free = self._without_growth()
        if goal < MARGIN and self._first_worth_trying(self._plan, goal) <= len(free) < len(self._plan):
            steps = self._shortest_beginning(free, goal)
            if steps is not None:
                return self._trial(self._pruned(steps, goal))
            if self._passes(free, MARGIN):
                return self._trial(free)
        steps = self._shortest_beginning(self._plan, goal)
        if steps is None:  # none is good enough, so take the fewest that do about as well as any
            best = self.best()
            goal = 1.01 * max(best.risk, best.ratio)
            chosen = set(best.remedies)
            steps = [step for step in self._plan if step.remedy in chosen]
            if not self._passes(steps, goal):
                return best
            if math.isfinite(goal):
                steps = self._shortest_beginning(steps, goal) or []
        return self._trial(self._pruned(steps, goal))

    def stop_growing(self, chosen: Trial) -> None:
        """From now on, leave out the further steps that make the file noticeably larger."""
        most = _SMALL_SHARE * chosen.file_size
        self._plan = [
            step for step in self._plan if step.remedy in chosen.remedies or step.added_bytes <= most
        ]

    def best(self) -> Trial:
        """The most accurate model so far that is not too large, or else the smallest."""
        done = list(self._trials.done.values())
        fitting = [trial for trial in done if trial.file_size <= self._job.request.max_size]
        if not fitting:
            return min(done, key=lambda trial: trial.file_size)
        return min(fitting, key=lambda trial: (trial.ratio > 1, trial.risk, len(trial.remedies)))

    def _without_growth(self) -> list[Step]:
        """The beginning of the plan that leaves the file about as large as it is."""
        most = _SAME_SIZE * self._trial([]).file_size
        added = accumulate(step.added_bytes for step in self._plan)
        return self._plan[: sum(total <= most for total in added)]

    def _affordable(self, plan: Sequence[Step]) -> list[Step]:
        request = self._job.request
        size = self._trial([]).file_size
        steps: list[Step] = []
        for step in plan:
            if size + step.added_bytes > request.max_size:
                self.limited_by = "max_size"
            elif len(self._given) + len(steps) == request.max_changes:
                self.limited_by = "max_changes"
            else:
                steps.append(step)
                size += step.added_bytes
        return steps

    def _shortest_beginning(self, plan: list[Step], goal: float) -> list[Step] | None:
        """About the shortest beginning of a plan that passes. None if even all of it does not."""
        failing = sum(step.is_required for step in plan)  # these come first
        if self._passes(plan[:failing], goal):
            return plan[:failing]
        passing = max(failing + 1, self._first_worth_trying(plan, goal))
        while not self._passes(plan[:passing], goal):
            if passing >= len(plan) or self._is_out_of_time():
                return None
            failing, passing = passing, _GROWTH * passing
        passing = min(passing, len(plan))
        while passing - failing > max(1, passing // _PRECISION) and not self._is_out_of_time():
            middle = (failing + passing) // 2
            if self._passes(plan[:middle], goal):
                passing = middle
            else:
                failing = middle

        # A step whose harm was underrated comes late, after many that do little.
        required = [step for step in plan[:failing] if step.is_required]
        fewer = [*required, *plan[failing:passing], *plan[len(required) : failing // 4]]
        is_sudden = not self._passes(plan[:failing], max(goal, 2 * self._trial(plan[:passing]).risk))
        if is_sudden and len(fewer) < passing - 1 and self._passes(fewer, goal):
            return self._shortest_beginning(fewer, goal) or fewer
        return plan[:passing]

    def _first_worth_trying(self, plan: list[Step], goal: float) -> int:
        """How many steps it takes to get near the goal, if the error goes with the root of the harm."""
        total, risk = sum(step.gain for step in plan), self._trial([]).risk
        if not 0 < risk < math.inf:
            return 0
        removed = accumulate(step.gain for step in plan)
        return 1 + sum(total - gain > total * (_NEAR * goal / risk) ** 2 for gain in removed)

    def _pruned(self, steps: list[Step], goal: float) -> list[Step]:
        """Leave out the costly steps that the model does as well without."""
        are_few = len(steps) <= _MAX_PRUNING_TRIALS
        costly = [step for step in steps if not step.is_required and (are_few or step.cost >= COSTLY)]
        for step in sorted(costly, key=lambda step: step.cost)[::-1][:_MAX_PRUNING_TRIALS]:
            fewer = [other for other in steps if other is not step]
            if self._passes(fewer, goal):
                steps = fewer
        return steps

    def _passes(self, steps: Sequence[Step], goal: float) -> bool:
        is_known = frozenset(step.remedy for step in (*self._given, *steps)) in self._trials.done
        if not is_known and self._is_out_of_time():
            return False
        try:
            trial = self._trial(steps)
        except OpscopeError:  # the two models cannot be joined there
            return False
        if trial.file_size > self._job.request.max_size:
            self.limited_by = "max_size"
            return False
        return trial.meets(goal)

    def _trial(self, steps: Sequence[Step]) -> Trial:
        task = f"Trying {numbers.plural(len(self._given) + len(steps), 'change')}"
        if self._trials.done:
            best = self.best()
            task += f". Best so far: error {figure(best.error)} at {numbers.size(best.file_size)}"
        self._job.options.progress(task, 0, 1)
        return self._trials.run([step.remedy for step in (*self._given, *steps)])

    def _is_out_of_time(self) -> bool:
        return self._job.has_used(SEARCH_TIME_SHARE)


def _worst_segments_first(plan: Sequence[Step]) -> list[Step]:
    """A plan that restores whole segments, after the steps that are needed in any case."""
    first = [step for step in plan if step.is_required or step.remedy.kind == "uint8_weights"]
    restoring = [step._replace(gain=step.whole_gain) for step in plan if step.whole_gain]
    return first + sorted(restoring, key=lambda step: -step.gain)
