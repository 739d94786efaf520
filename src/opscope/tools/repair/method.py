"""The method of repair, from a request to the saved model.

1. `samples` keeps some samples out of the search.
2. `planning/` finds the remedies that may help, and orders them by the harm that they remove for their cost.
3. `search` looks for the fewest of them with which the model passes, with a margin. Each of its `trials`
   builds a whole model (`building/`), and runs it as the user will.
4. The model is saved, and that file gets blame's verdict on the samples that were held out.

`reporting` turns the outcome into the result, and `fix` into that of `blame --fix`.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from opscope.base.progress import Warn
from opscope.base.temporary import temporary_folder
from opscope.formats.registry import read_model
from opscope.graph.model import Model, Node
from opscope.onnx_edit.new_weights import WeightFolder
from opscope.onnx_edit.saving import save_draft, to_model
from opscope.runtime.activations import MemoryBudget
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.onnx.side import OnnxSide
from opscope.tools.blame.method import judge
from opscope.tools.blame.onnx.reasons.saturation import cpu_saturates
from opscope.tools.blame.samples.pairing import Pairing
from opscope.tools.blame.verdict.judging import Verdict
from opscope.tools.repair.building.builder import Builder
from opscope.tools.repair.building.candidate import CandidateBuilder
from opscope.tools.repair.building.conversion import ConversionBuilder
from opscope.tools.repair.job import Job, Request
from opscope.tools.repair.planning.plan import plan_conversion, plan_repair, required_for_conversion
from opscope.tools.repair.remedy import Remedy, Step
from opscope.tools.repair.samples import Split, split_samples, user_number
from opscope.tools.repair.search import COSTLY, MARGIN, SEARCH_TIME_SHARE, Search
from opscope.tools.repair.trials import Trial, Trials

_MIN_LABEL_MARGIN = 0.5
_MAX_RETRIES = 2
_UINT8_WEIGHTS = Remedy("uint8_weights", reason="sums of int8 weights saturate on this CPU, which lacks VNNI")


@dataclass(slots=True)
class Outcome:
    """The saved model, and how it came about."""

    job: Job
    split: Split
    model: Model
    file_size: int
    changed: dict[Remedy, list[Node]]
    verdict: Verdict
    """Of the saved file, on `split.final`."""
    chosen: Trial | None = None
    """Its trial. None for a recipe."""
    trials: Sequence[Trial] = ()
    limited_by: str | None = None
    """`max_size`, `max_changes` or `time_limit`, if that has cut the search short."""
    retries: int = 0
    """How often the held-out samples have sent the search back."""
    non_finite_sample: int | None = None
    """The first of the search's for which the reference's outputs hold NaN or inf, by the user's count."""


@contextmanager
def repaired(request: Request, warn: Warn) -> Iterator[Outcome]:
    """Repair or convert a model, and save it. The outcome's samples can be read until the block ends."""
    with closing(MemoryBudget(request.options.memory_bytes)) as budget, closing(WeightFolder()) as folder:
        builder: Builder
        if request.candidate is None:
            builder = ConversionBuilder(request.reference.model, request.to or "", folder)
        else:
            builder = CandidateBuilder(request.reference, request.candidate, folder)
        job = Job(request, builder, budget)
        pairing = Pairing(job.reference, request.candidate or job.reference, job.options.outputs, warn)
        if request.recipe is None:
            split = split_samples(pairing, job.options.inputs, budget, request.is_for_other_samples)
            yield _search(job, split, pairing)
        else:
            builder.check_fit(request.recipe.remedies)
            split = split_samples(pairing, job.options.inputs, budget, hold_out=False)
            remedies = request.recipe.remedies
            yield _save(job, split, remedies, _verdict_on_file(job, split, remedies))


def _search(job: Job, split: Split, pairing: Pairing) -> Outcome:
    trials = Trials(job, split.search, pairing)
    given = _given_steps(job, split, trials)
    chosen = first = trials.run([step.remedy for step in given])
    goal = _goal(job, first, split)
    # A candidate that is within the tolerance as it is needs no margin, as nothing was fitted to the samples.
    is_good = first.meets(goal) or (first.ratio <= 1 and not first.remedies)
    search: Search | None = None
    retries = 0
    while True:
        if not is_good:
            if search is None:
                required = [step for step in given if step.is_required]
                plan = [step for step in given if not step.is_required] + _plan(job, trials, first)
                search = Search(job, trials, required, plan)
            chosen = search.run(goal)
            is_good = chosen.ratio <= 1
        verdict = _verdict_on_file(job, split, chosen.remedies)
        if verdict.tally.match or not is_good or retries == _MAX_RETRIES or job.has_used(SEARCH_TIME_SHARE):
            break
        retries += 1
        if search is not None and first.labels_per_sample and _is_by_chance(verdict):
            search.stop_growing(chosen)
        goal, is_good = min(goal, chosen.risk) / 2, False

    outcome = _save(job, split, chosen.remedies, verdict)
    outcome.chosen, outcome.trials, outcome.retries = chosen, list(trials.done.values()), retries
    outcome.non_finite_sample = trials.first_non_finite
    if trials.first_non_finite is not None and split.is_held_out and not job.options.inputs.is_generated:
        outcome.non_finite_sample = user_number(trials.first_non_finite)
    if search is not None:
        outcome.limited_by = "time_limit" if job.has_used(SEARCH_TIME_SHARE) else search.limited_by
    return outcome


def _given_steps(job: Job, split: Split, trials: Trials) -> list[Step]:
    """The steps that need no search: float32 where the ranges demand it, or weights that do not saturate."""
    builder, candidate = job.builder, job.request.candidate
    if isinstance(builder, ConversionBuilder):
        return required_for_conversion(job, builder, trials.reference_inputs())
    assert isinstance(builder, CandidateBuilder) and candidate is not None
    plain = trials.run([])
    if math.isinf(plain.ratio):
        judge_on(job, split.final, candidate)  # raises if the runtime does not even load it
    on_cpu = job.request.backend.is_ort_on_cpu
    may_saturate = plain.ratio > 1 and builder.signed_weights and on_cpu and cpu_saturates()
    if may_saturate and trials.run([_UINT8_WEIGHTS]).noise != plain.noise:  # else the sums are the same
        return [Step(_UINT8_WEIGHTS, cost=COSTLY)]  # TensorRT, for one, takes only int8
    return []


def _plan(job: Job, trials: Trials, first: Trial) -> list[Step]:
    builder = job.builder
    if isinstance(builder, CandidateBuilder):
        return plan_repair(job, builder, trials, first.file_size)
    assert isinstance(builder, ConversionBuilder)
    model = job.side_of(to_model(builder.build(first.remedies).draft))
    return plan_conversion(job, builder, trials, model, first.file_size)


def _goal(job: Job, first: Trial, split: Split) -> float:
    """The share of the tolerance that the search aims at, so that other samples are within it too."""
    if not job.request.is_for_other_samples:
        return 1
    if not first.labels_per_sample:
        return MARGIN
    # A count of n varies by its square root. The held-out samples have a third as many labels.
    allowed = first.labels_per_sample * len(split.search) * job.options.tolerance.relative_l2 / 3
    return max(_MIN_LABEL_MARGIN, 1 - 1 / math.sqrt(max(allowed, 1)))


def _is_by_chance(verdict: Verdict) -> bool:
    """Whether the verdict hangs on a single label, which any model that is not exact may change."""
    totals = [output.total() for output in verdict.tally.outputs]
    return all(total.match or 0 < total.error * total.labels < 1.5 for total in totals)


def _verdict_on_file(job: Job, split: Split, remedies: Sequence[Remedy]) -> Verdict:
    """Judge the file that would be saved. It is written elsewhere, so that an interruption leaves nothing."""
    with temporary_folder() as folder:
        path = os.path.join(folder, os.path.basename(job.path))
        save_draft(job.builder.build(remedies).draft, path, job.has_external_data, False, ())
        return judge_on(job, split.final, job.side_of(read_model(path)))


def judge_on(job: Job, samples: InputSource, side: OnnxSide) -> Verdict:
    """Blame's verdict on a model."""
    return judge(job.reference, side, replace(job.options, inputs=samples), lambda _: None)[1]


def _save(job: Job, split: Split, remedies: Sequence[Remedy], verdict: Verdict) -> Outcome:
    job.options.progress(f"Writing {job.path}", 0, 1)
    built = job.builder.build(remedies)
    saved = save_draft(built.draft, job.path, job.has_external_data, True, job.request.input_files)
    return Outcome(job, split, read_model(job.path), saved.size + saved.data_size, built.changed, verdict)
