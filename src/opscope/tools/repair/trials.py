"""Building a model with some remedies, and measuring it on the search's samples as it will be run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from opscope.onnx_edit.saving import saved_size, to_model
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.errors import FAILURES, NodeError, RejectedError
from opscope.runtime.inputs.samples import InputSource
from opscope.runtime.metrics import is_float_array
from opscope.runtime.onnx.side import OnnxSide
from opscope.runtime.side import Side
from opscope.tools.blame.measures.metrics import TOP1
from opscope.tools.blame.method import criterion_of
from opscope.tools.blame.samples.pairing import Pairing, Sample, rejection
from opscope.tools.blame.verdict.randomness import pair_random_values, share_random_values
from opscope.tools.blame.verdict.tally import Tally
from opscope.tools.repair.job import Job
from opscope.tools.repair.labels import RELIABLE_COUNT, LabelChanges
from opscope.tools.repair.remedy import Remedy
from opscope.tools.repair.samples import StoredSamples

_FIRST_LOOK, _HOPELESS = 24, 4
"""A model that is this many times beyond the tolerance after so many samples is not run on the rest."""
_SAMPLES_AS_WRITTEN = 4
_ALMOST_NO_LABEL = 0.1
"""How many labels may be expected to change where none is allowed to."""


@dataclass(frozen=True, slots=True)
class Trial:
    """How a model with some remedies has done."""

    remedies: tuple[Remedy, ...]
    file_size: int
    error: float
    """By the metric."""
    ratio: float
    """The worst error as a multiple of what is allowed. Up to 1 is a match."""
    risk: float
    """That ratio as it is to be expected of other samples. It differs only for a small count of labels."""
    noise: float
    """The L2 error of the worst sample."""
    labels_per_sample: float
    """0 unless the metric counts labels."""

    def meets(self, goal: float) -> bool:
        """Whether its risk is within the goal. A goal that is within the tolerance also demands a match."""
        return self.risk <= goal and self.ratio <= max(1, goal)


class Trials:
    """Measures any number of models. The reference runs once, and only one model is in memory at a time."""

    def __init__(self, job: Job, samples: StoredSamples, first: Pairing) -> None:
        """`first` pairs the reference with any of the models."""
        self._job = job
        self._samples = samples
        self._criterion = criterion_of(job.reference, job.options)
        self._counts_labels = self._criterion.metric is TOP1
        self._first = first
        self._checks_as_written = False
        self.done: dict[frozenset[Remedy], Trial] = {}
        self.first_non_finite: int | None = None
        """The first sample for which the reference's outputs hold NaN or inf."""
        self._expected = StoredSamples(job.budget)
        self._draws = StoredSamples(job.budget)
        self._run_reference(first)
        self._expected_as_written = self._run_reference_as_written(first)

    def run(self, remedies: Sequence[Remedy]) -> Trial:
        """Measure the model with these remedies, unless that has been done."""
        key = frozenset(remedies)
        if key not in self.done:
            job = self._job
            draft = job.builder.build(remedies).draft
            size = saved_size(draft, job.path, job.has_external_data)
            self.done[key] = self._measure(tuple(remedies), size, job.side_of(to_model(draft)))
        return self.done[key]

    def tally_of(self, side: OnnxSide) -> tuple[Pairing, Tally]:
        """A model's errors on the first samples, run in the way that shows them best."""
        pairing = self._pair_with(side)
        tally, _ = self._tally(pairing, side, _FIRST_LOOK)
        if tally.tolerance_ratio <= 1 and (written := side.as_written()):
            other, _ = self._tally(pairing, written, _SAMPLES_AS_WRITTEN, is_as_written=True)
            tally = max(tally, other, key=lambda either: either.tolerance_ratio)
        return pairing, tally

    def reference_inputs(self) -> Iterator[KnownValues]:
        """The reference's inputs in each sample."""
        return (sample.reference for sample in self.samples_for(self._first))

    def samples_for(self, pairing: Pairing) -> Iterator[Sample]:
        """The samples for the reference and one model, which is given the reference's random values."""
        random_pairs = pair_random_values(pairing)
        for sample, draws in zip(pairing.user_samples(InputSource(self._samples)), self._draws):
            for value, original in random_pairs.items():
                if original.name in draws:
                    sample.reference[original] = draws[original.name]
                    sample.candidate[value] = draws[original.name]
            yield sample

    def _run_reference(self, pairing: Pairing) -> None:
        reference, random_pairs = pairing.reference, pair_random_values(pairing)
        for sample in pairing.user_samples(InputSource(self._samples)):
            self._job.options.progress("Running the reference", sample.number, len(self._samples))
            if random_pairs:
                with suppress(*FAILURES):  # it is reported when the whole model fails
                    share_random_values(pairing, random_pairs, sample)
            try:
                outputs = reference.side.run(reference.outputs, sample.reference)
            except RejectedError as error:
                raise rejection(reference.side, "reference", error) from None
            except NodeError as error:
                raise NodeError(f"in the reference, {error}") from None
            floats = [data for data in outputs if is_float_array(data)]
            if self.first_non_finite is None and not all(np.isfinite(data).all() for data in floats):
                self.first_non_finite = sample.number
            self._expected.append({value.name: data for value, data in zip(reference.outputs, outputs)})
            drawn = [value for value in random_pairs.values() if value in sample.reference]
            self._draws.append({value.name: sample.reference[value] for value in drawn})
        reference.side.release_memory()
        pairing.candidate.side.release_memory()

    def _run_reference_as_written(self, pairing: Pairing) -> StoredSamples:
        """What a model as written is held to, since the optimizer changes the reference's last digits too."""
        reference, written = pairing.reference, pairing.reference.side.as_written()
        if written is None:
            return self._expected
        expected = StoredSamples(self._job.budget)
        for sample, named in islice(zip(self.samples_for(pairing), self._expected), _SAMPLES_AS_WRITTEN):
            outputs = written.try_run(reference.outputs, sample.reference) or ()
            expected.append(
                {**named, **{value.name: data for value, data in zip(reference.outputs, outputs)}}
            )
        written.release_memory()
        return expected

    def _pair_with(self, side: Side) -> Pairing:
        return Pairing(self._job.reference, side, self._job.options.outputs, lambda _: None)

    def _measure(self, remedies: tuple[Remedy, ...], size: int, side: OnnxSide) -> Trial:
        pairing = self._pair_with(side)
        tally, risk = self._tally(pairing, side, len(self._samples))
        side.provider_nodes()  # for its check
        error, ratio = tally.error, tally.tolerance_ratio
        is_first = not self.done
        if (is_first or (risk <= 1 and self._checks_as_written)) and (written := side.as_written()):
            other, _ = self._tally(pairing, written, _SAMPLES_AS_WRITTEN, is_as_written=True)
            # A mean over so few samples only tells a gross fault, which the optimizer has removed.
            is_telling = not self._criterion.metric.is_pooled or _noise(other) > 10 * _noise(tally)
            self._checks_as_written |= is_telling
            if is_telling and other.tolerance_ratio > ratio:
                error, ratio = other.error, other.tolerance_ratio
                risk = max(risk, ratio)
        labels = max(output.total().labels for output in tally.outputs) if self._counts_labels else 0
        return Trial(remedies, size, error, ratio, risk, _noise(tally), labels / tally.samples)

    def _tally(
        self, pairing: Pairing, side: Side, count: int, is_as_written: bool = False
    ) -> tuple[Tally, float]:
        """Run a model on the first samples. Returns its errors, and their `Trial.risk`."""
        tally: Tally | None = None
        changes: dict[int, LabelChanges] = {}
        stored = self._expected_as_written if is_as_written else self._expected
        for sample, named in islice(zip(self.samples_for(pairing), stored), count):
            expected = [named[value.name] for value in pairing.reference.outputs]
            if tally is None:
                tally = Tally(pairing, self._criterion, expected)
                if self._counts_labels and not is_as_written:
                    changes = {
                        at: LabelChanges() for at, item in enumerate(tally.outputs) if item.metric is TOP1
                    }
            actual: list[Data] | None = side.try_run(pairing.candidate.outputs, sample.candidate)
            run = tally.add(sample, expected, actual or NodeError("the model fails"))
            if run is not None:
                for index, labels in changes.items():
                    labels.add(tally.pair(run, index))
            tally.forget_lesser_runs()
            if tally.samples == _FIRST_LOOK and self._risk(tally, changes) > _HOPELESS:
                break
        side.release_memory()
        assert tally is not None, "there is at least one sample"
        return tally, self._risk(tally, changes)

    def _risk(self, tally: Tally, changes: dict[int, LabelChanges]) -> float:
        tolerance, risks = self._criterion.tolerance, []
        for index, labels in changes.items():
            output = tally.outputs[index]
            count = output.total().labels
            if output.kind.is_float and count and count * tolerance.relative_l2 < RELIABLE_COUNT:
                risks.append(labels.estimate() / (tolerance.relative_l2 or _ALMOST_NO_LABEL / count))
        if not risks or math.isinf(tally.tolerance_ratio):
            return tally.tolerance_ratio
        return max(risks)


def _noise(tally: Tally) -> float:
    return max(output.total().l2 for output in tally.outputs)
