"""Choosing the fewest steps of a plan with which the model meets the budget."""

from __future__ import annotations

import math
from collections.abc import Sequence

from opscope.base.errors import OpscopeError
from opscope.render import numbers
from opscope.tools.blame.verdict_text import figure
from opscope.tools.repair.job import Job
from opscope.tools.repair.remedy import Step
from opscope.tools.repair.trials import Trial, Trials

SEARCH_TIME_SHARE = 0.85
"""The rest of a time limit is for saving and measuring the result."""
_GROWTH = 4
_PRECISION = 8
"""The number of steps is found to within one part in this many."""
_MAX_PRUNING_TRIALS = 8
_MIN_COST_SHARE = 0.03
"""A step that costs less of the whole is not worth a trial to see whether it is needed."""


class Search:
    """Tries longer and longer beginnings of a plan, and then leaves out again what is not needed."""

    def __init__(self, job: Job, trials: Trials, given: Sequence[Step], plan: Sequence[Step]) -> None:
        """The `given` steps are part of every model."""
        self._job = job
        self._trials = trials
        self._given = list(given)
        self.limited_by: str | None = None
        """The limit that has kept steps of the plan from being tried: `max_size` or `max_changes`."""
        self._plan = self._affordable(plan)

    def run(self, goal: float) -> Trial:
        """The best model that is found. `goal` is the `Trial.risk` to get below."""
        steps = self._shortest_beginning(self._plan, goal)
        if steps is None:  # none is good enough, so take the fewest that do about as well as any
            best = self.best()
            goal = 1.01 * best.risk
            chosen = set(best.remedies)
            steps = [step for step in self._plan if step.remedy in chosen]
            if not self._passes(steps, goal):
                return best
            if math.isfinite(goal):
                steps = self._shortest_beginning(steps, goal) or []
        return self._trial(self._pruned(steps, goal))

    def best(self) -> Trial:
        """The most accurate model so far that is not too large, or else the smallest."""
        done = list(self._trials.done.values())
        fitting = [trial for trial in done if trial.file_size <= self._job.request.max_size]
        if not fitting:
            return min(done, key=lambda trial: trial.file_size)
        return min(fitting, key=lambda trial: (trial.ratio > 1, trial.risk, len(trial.remedies)))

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
        passing = failing
        while True:
            if passing == len(plan) or self._is_out_of_time():
                return None
            failing, passing = passing, min(len(plan), max(1, _GROWTH * passing))
            if self._passes(plan[:passing], goal):
                break
        while passing - failing > max(1, passing // _PRECISION) and not self._is_out_of_time():
            middle = (failing + passing) // 2
            if self._passes(plan[:middle], goal):
                passing = middle
            else:
                failing = middle

        # A step whose harm was underrated comes late, after many that do little.
        required = [step for step in plan[:failing] if step.is_required]
        fewer = [*required, *plan[failing:passing], *plan[len(required) : failing // _GROWTH]]
        is_sudden = self._trial(plan[:failing]).risk > 2 * self._trial(plan[:passing]).risk
        if is_sudden and len(fewer) < passing - 1 and self._passes(fewer, goal):
            return self._shortest_beginning(fewer, goal) or fewer
        return plan[:passing]

    def _pruned(self, steps: list[Step], goal: float) -> list[Step]:
        """Leave out the costly steps that the model does as well without."""
        total = sum(step.cost for step in steps)
        costly = [step for step in steps if not step.is_required and step.cost >= _MIN_COST_SHARE * total]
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
        return trial.risk <= goal

    def _trial(self, steps: Sequence[Step]) -> Trial:
        task = f"Trying {numbers.plural(len(self._given) + len(steps), 'change')}"
        if self._trials.done:
            best = self.best()
            task += f". Best so far: error {figure(best.error)} at {numbers.size(best.file_size)}"
        self._job.options.progress(task, 0, 1)
        return self._trials.run([step.remedy for step in (*self._given, *steps)])

    def _is_out_of_time(self) -> bool:
        return self._job.has_used(SEARCH_TIME_SHARE)
