"""Gathering what the samples have tested, and what they have not."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from opscope.graph.model import Value
from opscope.runtime.data import Data, is_empty
from opscope.tools.blame.result import Coverage
from opscope.tools.blame.samples.branches import Branches
from opscope.tools.blame.samples.pairing import Pairing, Sample
from opscope.tools.blame.samples.sizes import open_sizes
from opscope.tools.blame.verdict.input_effects import InputEffects


class CoverageRecorder:
    """Sees every sample once, and keeps nothing that grows with their number."""

    def __init__(self, pairing: Pairing, is_brief: bool) -> None:
        self._pairing = pairing
        self._is_brief = is_brief
        reference, candidate = pairing.reference, pairing.candidate
        self._candidate_branches = Branches(candidate.side, candidate.outputs)
        self._reference_branches: Branches | None = None
        if reference.graph is not candidate.graph:
            self._reference_branches = Branches(reference.side, reference.outputs)
        self._effects = InputEffects(candidate, candidate.graph.inputs)
        self._suspects: InputEffects | None = None
        self._telling_samples: list[Sample] = []
        self._sizes: dict[str, set[int]] = {}
        self._constants: dict[Value, float] | None = None
        self._implied: dict[str, None] = {}
        self._descriptions: list[str] = []
        self._empty_outputs = set(reference.outputs)

    def add_reference_run(self, sample: Sample, outputs: Sequence[Data]) -> None:
        """Note a sample's sizes and values, and the branches that the reference takes."""
        for name, size in open_sizes(sample.reference).items():
            self._sizes.setdefault(name, set()).add(size)
        self._implied |= dict.fromkeys(sample.implied)
        if sample.description:  # a sample of a model with nothing open has none
            self._descriptions += ["plain values"] * (sample.number - len(self._descriptions))
            self._descriptions.append(sample.description)
        for value, data in zip(self._pairing.reference.outputs, outputs):
            if not is_empty(data):
                self._empty_outputs.discard(value)
        watched = self._pairing.reference.needed if self._constants is None else self._constants
        constants = {value: _only_value(sample.reference[value]) for value in watched}
        self._constants = {
            value: number
            for value, number in constants.items()
            if number is not None and (self._constants is None or self._constants[value] == number)
        }
        if self._reference_branches:
            self._reference_branches.record(sample.reference)

    def add_candidate_run(self, sample: Sample, outputs: Sequence[Data], is_among_first: bool) -> bool:
        """Note the candidate's branches, and try which inputs matter. Returns whether a branch is new."""
        is_new = self._candidate_branches.record(sample.candidate)
        if self._is_brief and len(self._descriptions) > 1:  # the samples have tried the inputs that vary
            pairs, constants = self._pairing.input_pairs.items(), self._constants or {}
            self._effects.leave_out({value for value, original in pairs if original not in constants})
        if is_new or is_among_first:
            self._effects.probe(sample.candidate, outputs)
            self._telling_samples.append(sample)
        return is_new

    def separating_samples(self, first_number: int, pinned: Container[str]) -> list[Sample]:
        """A sample for each input that both models take and only the reference heeds, unless `pinned`."""
        samples: list[Sample] = []
        for value, inputs in self._reference_effects().proofs.items():
            if value in self._pairing.input_pairs.values() and value.name not in pinned:
                named = {other.name: data for other, data in inputs.items() if other.producer is None}
                sample = self._pairing.sample_from(named)
                sample.number, sample.description = first_number + len(samples), f"{value.name} changed"
                samples.append(sample)
        return samples

    def finish(self, samples_as_written: int) -> Coverage:
        """The coverage of all samples. This may run the reference a few more times."""
        pairing = self._pairing
        labels: dict[str, bool] = {}
        for branches in filter(None, (self._candidate_branches, self._reference_branches)):
            for branch, label in branches.labels.items():
                labels[label] = labels.get(label, False) or branch in branches.not_taken
        without_effect = self._effects.without_effect
        constants = (self._constants or {}).items()
        compared = {*pairing.reference.outputs, *pairing.candidate.outputs}
        all_outputs = (*pairing.reference.graph.outputs, *pairing.candidate.graph.outputs)
        return Coverage(
            sizes={name: sorted(sizes) for name, sizes in self._sizes.items()},
            generated_samples=self._descriptions,
            samples_as_written=samples_as_written,
            branches=len(labels),
            branches_not_run=[label for label, is_not_taken in labels.items() if is_not_taken],
            inputs_without_effect=[value.name for value in without_effect],
            inputs_ignored=[value.name for value in self._reference_effects().with_effect],
            constant_inputs={
                value.name: number for value, number in constants if value.name not in self._implied
            },
            generated_inputs=list(self._implied),
            empty_outputs=[value.name for value in pairing.reference.outputs if value in self._empty_outputs],
            outputs_not_compared=list(
                dict.fromkeys(value.name for value in all_outputs if value not in compared)
            ),
        )

    def _reference_effects(self) -> InputEffects:
        """What the reference makes of the inputs that the candidate lacks or ignores."""
        if self._suspects is None:
            pairing, without_effect = self._pairing, self._effects.without_effect
            used = {
                original for value, original in pairing.input_pairs.items() if value not in without_effect
            }
            self._suspects = InputEffects(
                pairing.reference, [value for value in pairing.reference.needed if value not in used]
            )
            if pairing.reference.graph is not pairing.candidate.graph:
                for sample in self._telling_samples:
                    self._suspects.probe(sample.reference)
                pairing.reference.side.release_memory()
        return self._suspects


def _only_value(data: Data) -> float | None:
    """The value that all elements have. None if they differ, or are no numbers."""
    if not isinstance(data, np.ndarray) or not data.size or data.dtype.kind in "OSUc":
        return None
    return float(data.flat[0]) if (data == data.flat[0]).all() else None
