"""How much each segment of a model harms its outputs, by blame's search.

*Harm* is a squared error, so that of independent roundings adds up.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import count, islice

import numpy as np

from opscope.runtime.errors import FAILURES
from opscope.runtime.metrics import Array, shapes_of
from opscope.runtime.onnx.side import OnnxSide
from opscope.tools.blame.comparison import ComparedGraph, Comparison
from opscope.tools.blame.measures.measure import Measure
from opscope.tools.blame.measures.metrics import KL, L2, TOP1, Loss, Metric, OutputPair, score_rows
from opscope.tools.blame.onnx.reasons.explain import explain
from opscope.tools.blame.search.culprits import CulpritSearch
from opscope.tools.blame.search.ranking import Suspect, halve
from opscope.tools.blame.verdict.randomness import pair_random_values, shared_in_all
from opscope.tools.blame.verdict.tally import input_elements
from opscope.tools.repair.job import Job
from opscope.tools.repair.trials import Trials

_MAX_SAMPLES, _MAX_ELEMENTS = 4, 200_000
_MAX_TESTS = 96
_MAX_HARM = 1e12
_TIME_SHARE = 0.45


def search_segments(job: Job, trials: Trials, model: OnnxSide) -> CulpritSearch | None:
    """Run each segment of a model on a few samples. None if the model fails on all of them."""
    try:
        return _search_segments(job, trials, model)
    except FAILURES:  # parts of some models only run with more lenient settings
        job.reference.prepare_retry()
        model.prepare_retry()
        return _search_segments(job, trials, model)


def _search_segments(job: Job, trials: Trials, model: OnnxSide) -> CulpritSearch | None:
    pairing, tally = trials.tally_of(model)
    if len(tally.failed_samples) == tally.samples:
        return None
    measure, runs = tally.for_search()
    samples = {run.sample.number: run.sample for run in runs}
    for sample in islice(trials.samples_for(pairing), _MAX_SAMPLES):
        if sample.number not in tally.failed_samples:
            samples.setdefault(sample.number, sample)
    chosen = list(samples.values())[:_MAX_SAMPLES]
    while len(chosen) > 1 and sum(map(input_elements, chosen)) > _MAX_ELEMENTS:
        chosen.pop()
    if not chosen:
        return None

    reference, candidate = pairing.reference, pairing.candidate
    input_pairs = pairing.input_pairs | shared_in_all(pair_random_values(pairing), chosen)
    comparison = Comparison(
        ComparedGraph(
            reference.side, reference.graph, [item.reference for item in chosen], reference.outputs
        ),
        ComparedGraph(
            candidate.side, candidate.graph, [item.candidate for item in chosen], candidate.outputs
        ),
        input_pairs,
        _smooth(replace(measure, masks=[tally.mask_of(sample) for sample in chosen])),
        job.budget,
        job.options.progress,
    )
    has_wrong_shape = any(shapes_of(run.expected) != shapes_of(run.actual) for run in runs)
    search = CulpritSearch(comparison, explain, has_wrong_shape)
    search.measure_segments()
    return search


def measure_harms(job: Job, search: CulpritSearch) -> dict[Suspect, float]:
    """Each suspect's harm. The worst group is halved next; those left share theirs by local error."""
    numbers = count()

    def tested(group: list[Suspect]) -> tuple[float, int, list[Suspect]]:
        number = next(numbers)
        job.options.progress("Measuring what each segment harms", number, _MAX_TESTS)
        effect = search.effect_of(group)
        harm = effect**2 if search.comparison.measure.metric is L2 else effect
        return -min(harm, _MAX_HARM), number, group

    ordered = sorted(search.suspects, key=lambda suspect: -suspect.local_error)
    heap = [(-math.inf, -1, ordered)] if len(ordered) > 1 else list(map(tested, filter(None, [ordered])))
    finished = []
    tests = 0
    while heap and tests < _MAX_TESTS and not (tests and job.has_used(_TIME_SHARE)):
        entry = heapq.heappop(heap)
        if len(entry[2]) == 1 or not entry[0]:
            finished.append(entry)
            continue
        for half in halve(entry[2]):
            heapq.heappush(heap, tested(half))
        tests += 2
    search.release_memory()

    harms: dict[Suspect, float] = {}
    for negated_harm, _, group in (*finished, *heap):
        harms |= dict(zip(group, -negated_harm * _shares(group)))
    return harms


def _shares(group: Sequence[Suspect]) -> Array:
    weights = np.square([min(suspect.local_error, 1) + 1e-9 for suspect in group])
    return np.asarray(weights / weights.sum())


def _smooth(measure: Measure) -> Measure:
    """A measure that does not jump as a count of labels does, and whose figures add up."""
    if measure.metric is L2:
        return measure
    loss = _squared_score_error if measure.metric in (TOP1, KL) else _squared_l2
    return replace(measure, metric=Metric("smooth", loss))


def _squared_l2(pair: OutputPair) -> Loss:
    return Loss(min(L2.loss(pair).mean, _MAX_HARM) ** 2)


def _squared_score_error(pair: OutputPair) -> Loss:
    """The variance of each row's errors, as a softmax ignores their mean."""
    rows = score_rows(pair, masked=0) if pair.kind.is_float else None
    if rows is None:
        return _squared_l2(pair)
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(rows[1] - rows[0])
        squares = errors.var(axis=1) if errors.shape[1] > 1 else np.square(errors)
    return Loss(min(float(squares.sum()), _MAX_HARM), len(errors))
