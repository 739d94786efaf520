"""Running both models on a stream of samples, as the user runs them and as they are written.

A runtime's optimizer may remove a fault or fuse it away, and another runtime will not. So the first samples
are also run with no optimization, and all of them are if that turns out to make a difference.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from opscope.base.progress import Progress
from opscope.graph.model import Value
from opscope.runtime.data import Data
from opscope.runtime.errors import FAILURES, NodeError, RejectedError
from opscope.runtime.metrics import relative_error
from opscope.runtime.side import OpaqueSide, Side
from opscope.tools.blame.samples.pairing import Pairing, Sample, rejection
from opscope.tools.blame.verdict.coverage import CoverageRecorder
from opscope.tools.blame.verdict.randomness import pair_random_values, share_random_values
from opscope.tools.blame.verdict.tally import Criterion, Run, Tally

LARGE_GRAPH_NODES = 3000
"""From here on, compiling a model takes longer than running it."""
_FIRST_SAMPLES = 4
_MAX_CHUNK, _MAX_CHUNK_BYTES = 64, 32 * 10**6
"""The models take turns by chunks of samples, as the idle threads of one slow the other for a while."""
_NEGLIGIBLE = 1e-3
"""An L2 error as written that is no reason to run all samples that way."""


@dataclass(slots=True)
class Way:
    """One way of running the two models, and what has come of it."""

    reference: Side
    candidate: Side
    tally: Tally | None = None
    reference_noise: float = 0
    """How far the reference is from its own second run."""
    candidate_noise: float = 0


class Runs:
    """Runs the samples, and holds the outcome."""

    def __init__(self, pairing: Pairing, criterion: Criterion, progress: Progress, is_brief: bool) -> None:
        self._pairing = pairing
        self._is_brief = is_brief
        self._criterion = criterion
        self._progress = progress
        reference, candidate = pairing.reference.side, pairing.candidate.side
        self.as_run = Way(reference, candidate)
        self.as_written: Way | None = None
        """None if it is no other way than `as_run`, or if the models do not run so."""
        self.failure_as_written: str | None = None
        self.random_pairs: dict[Value, Value] = pair_random_values(pairing)
        self.unshared_noise = 0.0
        """How far the reference is from its own second run when it draws its own random values."""
        self.coverage = CoverageRecorder(pairing, is_brief)
        self.optimizer_matters = False
        """Whether the models are clearly further apart as written than as run."""
        self.first_sample = Sample({}, {})
        self._has_several = False
        self._first_outputs: dict[Side, tuple[list[list[Data]], float]] = {}
        self._with_new_branch: set[int] = set()

    def run(self, samples: Iterator[Sample], first_count: int = _FIRST_SAMPLES) -> None:
        """Run all samples. The first `first_count` are also run as written."""
        first = list(islice(samples, first_count))
        chunk = list(islice(samples, 1))
        self.first_sample = first[0]
        self._has_several = len(first) + len(chunk) > 1
        if self.random_pairs:
            if not self._is_brief:
                outputs = self._run_reference(self.as_run.reference, first[0])
                self.unshared_noise = _distance(outputs, self._run_reference(self.as_run.reference, first[0]))
            self.release_memory()  # with the draws as inputs, the models are compiled anew
            self._share_random_values(first)
            self.release_memory()

        # With few samples, one model at a time is in memory. With more, the two that are needed last stay.
        if chunk:
            written_runs = self._run_first_as_written(first)
            runs = self._run_chunk(self.as_run, first, is_first=True, release=False)
        else:
            runs = self._run_chunk(self.as_run, first, is_first=True, release=True)
            is_large = len(self._pairing.candidate.graph.nodes) >= LARGE_GRAPH_NODES
            is_settled = is_large and self.as_run.tally is not None and not self.as_run.tally.match
            written_runs = [] if is_settled else self._run_first_as_written(first)
        self.optimizer_matters = any(map(_is_further_off, written_runs, runs))

        size = max(1, min(_MAX_CHUNK, _MAX_CHUNK_BYTES // max(map(_bytes_of, first, runs))))
        del runs, written_runs
        self._first_outputs.clear()
        chunk += islice(samples, size - 1)
        while chunk:
            self.run_more(chunk)
            chunk = list(islice(samples, size))
        self.release_memory()

    def run_more(self, samples: Sequence[Sample]) -> None:
        """Run further samples. One that takes a new branch is also run as written."""
        self._share_random_values(samples)
        self._with_new_branch.clear()
        runs = self._run_chunk(self.as_run, samples, is_first=False, release=False)
        if self.as_written is None:
            return
        if self.optimizer_matters:
            self._run_chunk(self.as_written, samples, is_first=False, release=False)
        elif chosen := [pair for pair in zip(samples, runs) if pair[0].number in self._with_new_branch]:
            written_runs = self._run_chunk(
                self.as_written, [sample for sample, _ in chosen], is_first=False, release=True
            )
            self.optimizer_matters = any(map(_is_further_off, written_runs, (run for _, run in chosen)))

    def release_memory(self) -> None:
        """Free all compiled models."""
        for way in filter(None, (self.as_run, self.as_written)):
            way.reference.release_memory()
            way.candidate.release_memory()

    def _run_first_as_written(self, samples: Sequence[Sample]) -> list[Run | None]:
        reference, candidate = self.as_run.reference, self.as_run.candidate
        written_reference, written_candidate = reference.as_written(), candidate.as_written()
        if self._pairing.reference.graph is self._pairing.candidate.graph:
            return []  # one file agrees with itself as written
        if written_candidate is None and not (written_reference and isinstance(candidate, OpaqueSide)):
            return []
        way = Way(written_reference or reference, written_candidate or candidate)
        try:
            runs = self._run_chunk(way, samples, is_first=True, release=True)
        except FAILURES as error:  # some models only run once the runtime has rewritten them
            self.failure_as_written = str(error)
            way.reference.release_memory()
            return []
        self.as_written = way
        return runs

    def _run_chunk(
        self, way: Way, samples: Sequence[Sample], is_first: bool, release: bool
    ) -> list[Run | None]:
        """Run the reference on some samples, then the candidate, and add them to the way's tally."""
        is_as_run = way is self.as_run
        if is_first and way.reference in self._first_outputs:  # it has only one way to be run
            expected, way.reference_noise = self._first_outputs.pop(way.reference)
        else:
            expected = [self._run_reference(way.reference, sample) for sample in samples]
            if is_first and self._may_vary(way.reference, is_as_run):
                way.reference_noise = _distance(expected[0], self._run_reference(way.reference, samples[0]))
            if is_first:
                self._first_outputs[way.reference] = expected, way.reference_noise
        for sample, outputs in zip(samples, expected) if is_as_run else ():
            self.coverage.add_reference_run(sample, outputs)
        if release:
            way.reference.release_memory()

        tally = way.tally = way.tally or Tally(self._pairing, self._criterion, expected[0])
        runs = []
        for sample, outputs in zip(samples, expected):
            self._report("candidate", sample, is_as_run)
            actual = self._run_candidate(way.candidate, sample, tally)
            if not isinstance(actual, NodeError):
                if is_first and sample is samples[0] and self._may_vary(way.candidate, is_as_run):
                    again = way.candidate.try_run(self._pairing.candidate.outputs, sample.candidate)
                    way.candidate_noise = _distance(actual, again or actual)
                if is_as_run and self.coverage.add_candidate_run(sample, actual, is_first):
                    self._with_new_branch.add(sample.number)
            runs.append(tally.add(sample, outputs, actual))
        if release:
            way.candidate.release_memory()
        tally.forget_lesser_runs()
        return runs

    def _run_reference(self, side: Side, sample: Sample) -> list[Data]:
        if side is self.as_run.reference and sample.expected is not None:
            outputs, sample.expected = sample.expected, None  # only once, as a second run must be real
            return outputs
        self._report("reference", sample, side is self.as_run.reference)
        try:
            return side.run(self._pairing.reference.outputs, sample.reference)
        except RejectedError as error:
            raise rejection(side, "reference", error) from None
        except NodeError as error:
            on_sample = f" on sample {sample.number}" if self._has_several else ""
            raise NodeError(f"in the reference{on_sample}, {error}") from None

    def _run_candidate(self, side: Side, sample: Sample, tally: Tally) -> list[Data] | NodeError:
        outputs = self._pairing.candidate.outputs
        if tally.failure:  # finding the node takes long, so only the first failure is explained
            return side.try_run(outputs, sample.candidate) or tally.failure.error
        try:
            return side.run(outputs, sample.candidate)
        except RejectedError as error:
            raise rejection(side, "candidate", error) from None
        except NodeError as error:
            return NodeError(str(error), error.node)  # without the traceback, which holds compiled models

    def _share_random_values(self, samples: Sequence[Sample]) -> None:
        for sample in samples if self.random_pairs else ():
            sample.expected = None
            with suppress(*FAILURES):  # it is reported when the whole model fails
                share_random_values(self._pairing, self.random_pairs, sample)

    def _report(self, role: str, sample: Sample, is_as_run: bool) -> None:
        how = "" if is_as_run else " as written"
        self._progress(f"Running the {role}{how} on sample {sample.number:,}", 0, 1)

    def _may_vary(self, side: Side, is_as_run: bool) -> bool:
        """Whether a second run is worth its time. An opaque side starts each from the same random state."""
        if self._is_brief or isinstance(side, OpaqueSide):
            return False
        nodes = (node for graph in side.model.graphs() for node in graph.nodes)
        return is_as_run or any(node.category == "random" or node.op == "Dropout" for node in nodes)


def _distance(outputs: Sequence[Data], others: Sequence[Data]) -> float:
    return max(map(relative_error, outputs, others), default=0)


def _is_further_off(as_written: Run | None, as_run: Run | None) -> bool:
    """Whether a sample fails only as written, or any of its outputs has over twice the L2 error that way."""
    if as_written is None or as_run is None:
        return as_run is not None
    return any(
        written[1] > max(_NEGLIGIBLE, 2 * run[1]) for written, run in zip(as_written.errors, as_run.errors)
    )


def _bytes_of(sample: Sample, run: Run | None) -> int:
    """About how much memory a sample takes while its chunk is run."""
    arrays = [*sample.reference.values(), *(run.expected + run.actual if run else ())]
    return 1 + sum(getattr(data, "nbytes", 0) for data in arrays)
