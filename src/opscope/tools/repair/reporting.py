"""From a repair's outcome to its result: the three models' figures, the notes and the picture."""

from __future__ import annotations

import math
import os
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

from opscope.base.errors import quote_names
from opscope.graph.model import Model, Node, Overlay
from opscope.render import numbers
from opscope.render.chart import Chart, Point
from opscope.render.result import Picture, PictureMaker
from opscope.runtime.data import Data
from opscope.runtime.errors import FAILURES
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.onnx.runner import OnnxRunner
from opscope.runtime.onnx.side import OnnxSide
from opscope.tools.blame.measures.metrics import TOP1
from opscope.tools.blame.method import model_names
from opscope.tools.blame.samples.pairing import Pairing
from opscope.tools.blame.verdict_text import figure
from opscope.tools.repair.building.conversion import ConversionBuilder
from opscope.tools.repair.changes import describe_changes, quantizer_nodes
from opscope.tools.repair.job import Job
from opscope.tools.repair.method import Outcome, judge_on
from opscope.tools.repair.result import ModelFigures, Repair, RepairChange

_MAX_TIMED_RUNS, _TIMING_SECONDS = 21, 0.4
_ENOUGH_SAMPLES = 8
_ENOUGH_ALLOWED_LABELS = 3
"""If none of n labels changes, the true share is below 3/n with a confidence of 95%."""
_MARKS = {
    "float_activation": "− unquantized",
    **dict.fromkeys(("range", "per_channel", "more_bits", "uint8_weights"), "~ requantized"),
    "restore": "+ restored",
    "float32": "+ float32",
}
_HUES = {"− unquantized": 200, "~ requantized": 42, "+ restored": 140, "+ float32": 140}


def to_result(outcome: Outcome, warnings: list[str]) -> Repair:
    """Measure the reference and the candidate beside the saved model, and describe it all."""
    job, chosen, tally = outcome.job, outcome.chosen, outcome.verdict.tally
    request, options = job.request, job.options
    reference_name, candidate_name = model_names(job.reference.model, job.builder.base)
    options.progress("Timing the models", 0, 1)
    latency = partial(_latency_ms, job, next(iter(outcome.split.search)))
    candidate = None
    if request.candidate is not None:
        error = judge_on(job, outcome.split.final, request.candidate).tally.error
        size = size_on_disk(request.candidate.model)
        candidate = ModelFigures(candidate_name, error, size, latency(request.candidate))
    side = job.side_of(outcome.model)
    result = Repair(
        match=tally.match and (chosen is None or chosen.ratio <= 1) and outcome.file_size <= request.max_size,
        error=tally.error,
        file_size=outcome.file_size,
        changes=describe_changes(outcome),
        path=job.path,
        to=request.to,
        metric=options.metric.name,
        tolerance=None if options.tolerance.is_elementwise else options.tolerance.relative_l2,
        max_size=int(request.max_size) if math.isfinite(request.max_size) else None,
        latency_ms=latency(side),
        reference=ModelFigures(reference_name, 0, size_on_disk(job.reference.model), latency(job.reference)),
        candidate=candidate,
        backend=side.description,
        samples=outcome.verdict.samples,
        search_samples=len(outcome.split.search) if chosen else 0,
        search_error=chosen.error if chosen else None,
        held_out=outcome.split.is_held_out or chosen is None,
        seed=options.inputs.generation.seed if options.inputs.is_generated else None,
        quantizer_argument="node_block_list" if side.is_widened or request.to else "nodes_to_exclude",
        quantizer_nodes=quantizer_nodes(outcome),
        notes=[],
        warnings=[],
    )
    result.notes = list(_notes(outcome, result))
    result.warnings = list(
        dict.fromkeys([*warnings, *_branch_warnings(outcome, side), *_sample_warnings(outcome, result)])
    )
    overlay = _overlay(outcome, result.changes)
    picture = partial(Picture, job.builder.base, [overlay], list(overlay.marks)[:1], _chart(outcome, result))
    result._picture = PictureMaker(picture)
    return result


def size_on_disk(model: Model) -> int | None:
    """The bytes of a model's file and its external data."""
    return sum(map(os.path.getsize, model.dialect.files())) or model.file_size


def _latency_ms(job: Job, named: Mapping[str, Data], side: OnnxSide) -> float | None:
    """The file is run as it is, without the rounding that its verdict adds."""
    pairing = Pairing(job.reference, side, (), lambda _: None)
    inputs = pairing.sample_from(named).candidate
    seconds: list[float] = []
    try:
        program = OnnxRunner(side.model, side.optimized.options).program(pairing.candidate.outputs, inputs)
        program.run(inputs)
        while len(seconds) < _MAX_TIMED_RUNS and sum(seconds) < _TIMING_SECONDS:
            start = time.perf_counter()
            program.run(inputs)
            seconds.append(time.perf_counter() - start)
    except FAILURES:
        return None
    return 1000 * statistics.median(seconds)


def _notes(outcome: Outcome, result: Repair) -> Iterator[str]:
    if not result.match:
        yield f"{_how_far_off(outcome, result)} {_why(outcome)}"
        yield from outcome.verdict.notes
    if outcome.retries and result.held_out:
        yield (
            f"The held-out samples rejected {numbers.plural(outcome.retries, 'earlier result')}, and "
            "the search went on with a wider margin. So their figure may be a little too good."
        )
    if result.match and result.changes and result.candidate and result.held_out and outcome.trials:
        before = outcome.trials[0]
        if result.candidate.error <= (result.tolerance or 0) and before.ratio > 1:
            yield f"Only the search's samples show the fault. There the error was {figure(before.error)}."
    if result.match and result.latency_ms is None:
        yield (
            "The runtime here has no kernels for the saved file's types, so it was judged in float32, with "
            "rounding after each node. Try it where it is to run."
        )
    builder = outcome.job.builder
    if isinstance(builder, ConversionBuilder):
        precision = builder.precision
        others = Counter(
            node.op
            for graph in builder.base.graph.walk()
            for node in graph.nodes
            if node not in precision.convertible and node.category != "constant" and not node.subgraphs
            if not precision.floats.isdisjoint(node.writes())
        )
        if others:
            listed = ", ".join(f"{count:,} {op}" for op, count in others.most_common(6))
            yield f"These have no {result.to} form, or an unknown type, and stay in float32: {listed}."
        if result.latency_ms and result.reference.latency_ms and "rounded" in result.backend:
            yield f"A CPU computes {result.to} in float32, so the latency says nothing of a GPU's."


def _how_far_off(outcome: Outcome, result: Repair) -> str:
    ratio, where = outcome.verdict.tally.tolerance_ratio, ""
    if result.max_size is not None and result.file_size > result.max_size:
        also = ", and beyond the tolerance" if ratio > 1 else ""
        return f"It is {numbers.size(result.file_size - result.max_size)} too large{also}."
    if ratio <= 1 and outcome.chosen:
        ratio, where = outcome.chosen.ratio, " on the search's samples"
    if math.isinf(ratio):
        return f"Its outputs cannot be compared with the reference's{where}."
    if result.tolerance == 0:
        return f"Its error{where} is {figure(result.error or result.search_error)}, and none is allowed."
    return f"Its error{where} is {ratio:.3g} times what is allowed."


def _why(outcome: Outcome) -> str:
    is_too_large = outcome.file_size > outcome.job.request.max_size
    if outcome.chosen is None and is_too_large:
        return "Without `recipe=`, a search may find a smaller one."
    if outcome.chosen is None:
        return "The recipe is not enough for these models. Without `recipe=`, a search may find more."
    if math.isinf(outcome.chosen.ratio) and outcome.non_finite_sample is not None:
        sample = outcome.non_finite_sample
        return f"The reference's own outputs hold NaN or inf for sample {sample}. Leave that out."
    if is_too_large:
        return "That is the smallest form of it: repair does not shrink a model."
    if outcome.limited_by == "time_limit":
        return "The search ran out of time. Raise `time_limit=`."
    if outcome.limited_by == "max_size":
        return "The remedies that are left would make the file too large. Raise `max_size=`."
    if outcome.chosen.ratio <= 1:
        return "It passes on the search's samples, which lack something that the others have. Give more."
    return "No remedy that is left helps."


def _branch_warnings(outcome: Outcome, side: OnnxSide) -> Iterator[str]:
    """A conversion needs none, as it leaves such branches as they are."""
    job, split, unseen = outcome.job, outcome.split, outcome.verdict.coverage.branches_not_run
    if unseen and job.request.candidate and split.is_held_out:
        others = judge_on(job, InputSource(split.search), side).coverage.branches_not_run
        unseen = [branch for branch in unseen if branch in others]
    if unseen and job.request.candidate:
        yield f"no sample has run {quote_names(unseen)}, so a fault there is neither seen nor repaired"


def _sample_warnings(outcome: Outcome, result: Repair) -> Iterator[str]:
    if result.seed is not None:
        yield "the samples are generated, and may lack real data's outliers. Give some with `load_inputs=`"
    if outcome.verdict.is_empty:
        yield "the reference's outputs are empty for these inputs, so no values are compared"
    if not result.held_out:
        yield "with one sample none can be held out, so the error is that of the search's own sample"
    elif outcome.job.options.metric is TOP1 and result.tolerance:
        labels = max(output.total().labels for output in outcome.verdict.tally.outputs)
        if 0 < labels < (needed := math.ceil(_ENOUGH_ALLOWED_LABELS / result.tolerance)):
            yield (
                f"the result is judged on {numbers.plural(labels, 'label')}, which are too few to confirm "
                f"a tolerance of {result.tolerance:g}. That takes about {needed:,}"
            )
    elif result.seed is None and result.samples + result.search_samples < _ENOUGH_SAMPLES:
        count = numbers.plural(result.samples + result.search_samples, "sample")
        yield f"{count} may be too few to show the model's outliers. Give at least {_ENOUGH_SAMPLES}"


def _overlay(outcome: Outcome, changes: list[RepairChange]) -> Overlay:
    marks: dict[Node, str] = {}
    remarks: dict[Node, str] = {}
    for nodes, change in zip(outcome.changed.values(), changes):
        marks |= dict.fromkeys(nodes, _MARKS[change.kind])
        remarks |= dict.fromkeys(nodes, change.description)
    hues = {mark: hue for mark, hue in _HUES.items() if mark in marks.values()}
    return Overlay("Changes", dict.fromkeys(marks, 1), unit="count", remarks=remarks, marks=marks, hues=hues)


def _chart(outcome: Outcome, result: Repair) -> Chart:
    """Every model that was tried, on the search's samples. For a recipe, just the two that were judged."""
    points = []
    for trial in outcome.trials:
        label = ""
        if trial is outcome.chosen:
            label = "result"
        elif not trial.remedies and result.candidate:
            label = "candidate"
        points.append(Point(trial.file_size, trial.error, label))
    if not outcome.trials:
        points.append(Point(result.file_size, result.error, "result"))
        if result.candidate and result.candidate.file_size:
            points.append(Point(result.candidate.file_size, result.candidate.error, "candidate"))
    if result.reference.file_size:
        points.append(Point(result.reference.file_size, 0, "reference"))
    points = [point for point in points if math.isfinite(point.y)]
    return Chart(f"Error ({result.metric}) against size", points, result.tolerance, "tolerance")
