"""From two models and their samples to the verdict."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress
from opscope.graph.model import Value
from opscope.runtime.inputs.generate import ranges_by_input
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.metrics import has_no_numbers, identical, is_float_array
from opscope.runtime.native.adapted import AdaptedSide
from opscope.tools.blame.measures.measure import Measure, Outputs
from opscope.tools.blame.result import Coverage
from opscope.tools.blame.samples.generated import generate_samples
from opscope.tools.blame.samples.pairing import PairedModel, Pairing, Sample
from opscope.tools.blame.verdict import running
from opscope.tools.blame.verdict.notes import NOISE, mask_advice, noise_notes, optimizer_notes, tally_notes
from opscope.tools.blame.verdict.randomness import shared_in_all
from opscope.tools.blame.verdict.running import Runs, Way
from opscope.tools.blame.verdict.tally import Criterion, Run, Tally

_SMALL_WEIGHTS = 200 * 10**6


@dataclass(frozen=True, slots=True)
class Verdict:
    """How far apart the models are, and what the search needs to go on."""

    tally: Tally
    """Of the way of running them that decides."""
    samples: int
    first_sample: Sample
    is_as_written: bool
    """Whether they match as run, and not as written."""
    fails_as_written: bool
    coverage: Coverage
    self_error: float
    """How far either model is from its own second run."""
    notes: list[str]
    measure: Measure
    shown: list[Run]
    """The few runs that show the error best. Empty if there is nothing to search for."""
    input_pairs: dict[Value, Value]
    """The reference's input for each of the candidate's, with the random values that they share."""

    @property
    def is_empty(self) -> bool:
        """Whether the reference's outputs are empty in all samples, so that no values were compared."""
        return len(self.coverage.empty_outputs) == len(self.tally.outputs)

    @property
    def expected(self) -> Outputs:
        """The reference's outputs in the `shown` runs."""
        return [run.expected for run in self.shown]

    @property
    def actual(self) -> Outputs:
        """The candidate's outputs in the `shown` runs."""
        return [run.actual for run in self.shown]


def find_verdict(
    pairing: Pairing, source: InputSource, criterion: Criterion, progress: Progress, is_brief: bool = False
) -> Verdict:
    """Run both models on all samples, and compare their outputs. `BlameOptions` tells of `is_brief`."""
    _compile_side_by_side(pairing)
    runs = Runs(pairing, criterion, progress, is_brief)
    if source.is_generated or source.also_generate:
        progress("Generating inputs", 0, 1)
        samples = _given_and_generated(pairing, source, is_brief)
        runs.run(iter(samples), first_count=len(samples))
        pinned = ranges_by_input(pairing.reference.side.model, source.generation.ranges)
        if _tally_of(runs.as_run).match and (more := runs.coverage.separating_samples(len(samples), pinned)):
            runs.run_more(more)
            runs.release_memory()
    else:
        runs.run(pairing.user_samples(source))

    way = _deciding_way(runs, criterion)
    tally = _tally_of(way)
    measure, shown = tally.for_search()
    written = None if isinstance(pairing.candidate.side, AdaptedSide) else runs.as_written
    coverage = runs.coverage.finish(_tally_of(written).samples if written else 0)
    notes = [*noise_notes(runs, way), *tally_notes(tally, pairing, coverage), *optimizer_notes(runs, way)]
    notes += mask_advice(measure, shown, pairing, coverage)
    if _is_noise(way, shown):
        shown = []
    return Verdict(
        tally=tally,
        samples=_tally_of(runs.as_run).samples,
        first_sample=runs.first_sample,
        is_as_written=way is runs.as_written,
        fails_as_written=runs.as_written is not None and not _tally_of(runs.as_written).match,
        coverage=coverage,
        self_error=max(runs.unshared_noise, way.reference_noise, way.candidate_noise),
        notes=notes,
        measure=measure,
        shown=shown,
        input_pairs=pairing.input_pairs | shared_in_all(runs.random_pairs, [run.sample for run in shown]),
    )


def _compile_side_by_side(pairing: Pairing) -> None:
    """A large graph takes seconds to compile, on one core. With large weights, one at a time is in memory."""
    both = (pairing.reference, pairing.candidate)
    weights = (value.weight.nbytes for paired in both for value in paired.graph.weights if value.weight)
    if len(pairing.candidate.graph.nodes) >= running.LARGE_GRAPH_NODES and sum(weights) < _SMALL_WEIGHTS:
        with ThreadPoolExecutor(len(both)) as threads:
            list(threads.map(lambda paired: paired.side.precompile(paired.outputs), both))


def _given_and_generated(pairing: Pairing, source: InputSource, is_brief: bool) -> list[Sample]:
    if source.is_generated:
        return generate_samples(pairing, source.generation, is_brief)
    samples = list(pairing.user_samples(source))
    first = samples[0].reference
    for sample in samples:
        floats = [value for value, data in first.items() if is_float_array(data) and data.any()]
        is_negated = any(identical(-first[value], sample.reference[value]) for value in floats)
        sample.description = "the example, negated" if is_negated else "the example"
    with suppress(OpscopeError):  # the example alone will do
        generated = generate_samples(pairing, source.generation)
        samples += [sample for sample in generated if _runs_on(pairing.reference, sample)]
    for number, sample in enumerate(samples):
        sample.number, sample.description = number, sample.description or "generated"
    return samples


def _runs_on(reference: PairedModel, sample: Sample) -> bool:
    outputs = reference.side.try_run(reference.outputs, sample.reference)
    return outputs is not None and not any(map(has_no_numbers, outputs))


def _deciding_way(runs: Runs, criterion: Criterion) -> Way:
    """The models as run, unless they match so and not as written."""
    written = runs.as_written
    if written is None or not _tally_of(runs.as_run).match or _tally_of(written).match:
        return runs.as_run
    # A mean over the first few samples says little: one changed label may be a quarter of them.
    if criterion.metric.is_pooled and not runs.optimizer_matters:
        return runs.as_run
    if _is_noise(written, _tally_of(written).for_search()[1]):
        return runs.as_run
    return written


def _is_noise(way: Way, shown: list[Run]) -> bool:
    """Whether the reference differs from itself about as much as from the candidate."""
    errors = [l2 for run in shown for _, l2 in run.errors]
    return bool(errors) and way.reference_noise > NOISE and 2 * way.reference_noise > max(errors)


def _tally_of(way: Way) -> Tally:
    assert way.tally is not None, "every way has run a sample"
    return way.tally
