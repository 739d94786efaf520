"""Timing two models in turns, so that whatever else the machine does hits both alike."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress
from opscope.runtime.data import KnownValues
from opscope.runtime.inputs.samples import InputSource, load_user_samples
from opscope.runtime.runner import Runner
from opscope.tools.time.measuring import latency_of
from opscope.tools.time.method import find_samples, make_timer, timing_with
from opscope.tools.time.result import ModuleChange, ModuleTime, TimeComparison

_TARGET_SECONDS, _TURN_MS = 3, 15
_MIN_ROUNDS, _MAX_ROUNDS = 8, 100
_ERROR_RATE = 0.01
MIN_DIFFERENCE = 0.03
"""Two sessions of one model can differ by so much for good, through where their memory happens to lie."""


def compare_by_running(
    runners: Sequence[Runner], source: InputSource, warmup: int, runs: int | None, progress: Progress
) -> TimeComparison:
    """In each round both models have a turn, and the two medians give one ratio."""
    warnings = [list(runner.model.warnings) for runner in runners]
    samples = _samples_for_both(runners, source, progress, warnings)
    progress("Loading the models", 0, 1)
    timers = list(map(make_timer, runners))
    warmup_ms = [[timer(own[0]) for _ in range(max(1, warmup))] for timer, own in zip(timers, samples)]
    turn_runs = [1 if runs else math.ceil(_TURN_MS / max(min(times), 0.01)) for times in warmup_ms]
    round_ms = sum((count + 1) * min(times) for count, times in zip(turn_runs, warmup_ms))
    rounds = runs or max(_MIN_ROUNDS, min(_MAX_ROUNDS, int(1000 * _TARGET_SECONDS / round_ms)))

    counted_ms: tuple[list[float], list[float]] = ([], [])
    ratios = []
    for number in range(rounds):
        progress("Measuring the latencies", number, rounds)
        medians = [0.0, 0.0]
        for at in (0, 1) if number % 2 else (1, 0):
            times = _take_turn(timers[at], samples[at][number % len(samples[at])], turn_runs[at])
            counted_ms[at].extend(times)
            medians[at] = statistics.median(times)
        ratios.append(medians[1] / medians[0])
    del timers  # they hold the weights

    a, b = (
        timing_with(
            runners[at], samples[at], latency_of(warmup_ms[at], counted_ms[at]), progress, warnings[at]
        )
        for at in (0, 1)
    )
    low, high = median_interval(ratios)
    ratio = statistics.median(ratios)
    verdict: Literal["faster", "slower", "noise"] = "noise"
    if high < 1 and ratio < 1 - MIN_DIFFERENCE:
        verdict = "faster"
    elif low > 1 and ratio > 1 + MIN_DIFFERENCE:
        verdict = "slower"
    modules = list(_module_changes(a.modules.children, b.modules.children, ""))
    modules.sort(key=lambda change: -abs((change.b_ms or 0) - (change.a_ms or 0)))
    all_warnings = list(dict.fromkeys([*a.warnings, *b.warnings]))
    return TimeComparison(verdict, ratio, low, high, rounds, a, b, modules, all_warnings)


def median_interval(numbers: Sequence[float]) -> tuple[float, float]:
    """Where the true median of positive numbers is with 99% confidence, whatever their distribution."""
    ordered, count = sorted(numbers), len(numbers)
    outside, ways = 0, 1
    while 2 * ways / 2**count <= _ERROR_RATE:  # that so few fall on one side of it, by the sign test
        outside += 1
        ways += math.comb(count, outside)
    return (ordered[outside - 1], ordered[-outside]) if outside else (0, math.inf)


def _take_turn(timer: Callable[[KnownValues], float], sample: KnownValues, runs: int) -> list[float]:
    timer(sample)  # the other model has had the caches
    return [timer(sample) for _ in range(runs)]


def _samples_for_both(
    runners: Sequence[Runner], source: InputSource, progress: Progress, warnings: Sequence[list[str]]
) -> list[list[KnownValues]]:
    """The first model's samples for both. Generated ones that the second does not take are made anew."""
    first = find_samples(runners[0], source, progress, warnings[0].append)
    model = runners[1].model
    named = InputSource([{value.name: data for value, data in sample.items()} for sample in first])
    try:
        return [first, load_user_samples(model, named, model.graph.inputs, lambda _: None)]
    except OpscopeError as error:
        if not source.is_generated:
            raise OpscopeError(f"in the second model, {error}") from None
    second = find_samples(runners[1], source, progress, warnings[1].append)
    sizes = [sorted(getattr(data, "size", 0) for data in own[0].values()) for own in (first, second)]
    if sizes[0] != sizes[1]:
        warnings[1].append("the models get inputs of different sizes, so they do not do the same work")
    return [first, second]


def _module_changes(a: Sequence[ModuleTime], b: Sequence[ModuleTime], prefix: str) -> Iterator[ModuleChange]:
    """The innermost modules that both have, and those that only one has."""
    by_name = [_by_first_name(modules) for modules in (a, b)]
    for name in dict.fromkeys([*by_name[0], *by_name[1]]):
        old, new = (modules.get(name) for modules in by_name)
        if old and new and _by_first_name(old.children).keys() & _by_first_name(new.children).keys():
            yield from _module_changes(old.children, new.children, f"{prefix}{name}/")
            own_ms = [module.ms - sum(child.ms for child in module.children) for module in (old, new)]
            if max(own_ms) > 1e-9:
                yield ModuleChange(prefix + name, max(0, own_ms[0]), max(0, own_ms[1]))
        else:
            yield ModuleChange(prefix + name, old.ms if old else None, new.ms if new else None)


def _by_first_name(modules: Sequence[ModuleTime]) -> dict[str, ModuleTime]:
    """The modules by name. One that shares a row with its only child, as `mlp/up`, is two again."""
    by_name: dict[str, ModuleTime] = {}
    for module in modules:
        first, _, rest = module.name.partition("/")
        if rest and first not in by_name:
            by_name[first] = replace(module, name=first, children=[replace(module, name=rest)])
        else:
            by_name[module.name] = module
    return by_name
