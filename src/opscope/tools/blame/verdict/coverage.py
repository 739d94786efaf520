"""Gathering what the samples have tested, and what they have not."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opscope.graph.model import Value
from opscope.runtime.data import Data
from opscope.tools.blame.result import Coverage
from opscope.tools.blame.samples.branches import Branches
from opscope.tools.blame.samples.pairing import Pairing, Sample
from opscope.tools.blame.samples.sizes import open_sizes
from opscope.tools.blame.verdict.input_effects import InputEffects


class CoverageRecorder:
    """Sees every sample once, and keeps nothing that grows with their number."""

    def __init__(self, pairing: Pairing) -> None:
        self._pairing = pairing
        reference, candidate = pairing.reference, pairing.candidate
        self._candidate_branches = Branches(candidate.side, candidate.outputs)
        self._reference_branches: Branches | None = None
        if reference.graph is not candidate.graph:
            self._reference_branches = Branches(reference.side, reference.outputs)
        self._effects = InputEffects(candidate, candidate.graph.inputs)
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
        if sample.description:
            self._descriptions.append(sample.description)
        for value, data in zip(self._pairing.reference.outputs, outputs):
            if not _is_empty(data):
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

    def add_candidate_run(self, sample: Sample, outputs: Sequence[Data], is_among_first: bool) -> None:
        """Note the branches that the candidate takes, and try which inputs matter."""
        if self._candidate_branches.record(sample.candidate) or is_among_first:
            self._effects.probe(sample.candidate, outputs)
            self._telling_samples.append(sample)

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
            inputs_ignored=self._ignored_by_candidate(without_effect),
            constant_inputs={
                value.name: number for value, number in constants if value.name not in self._implied
            },
            generated_inputs=list(self._implied),
            empty_outputs=[value.name for value in pairing.reference.outputs if value in self._empty_outputs],
            outputs_not_compared=list(
                dict.fromkeys(value.name for value in all_outputs if value not in compared)
            ),
        )

    def _ignored_by_candidate(self, without_effect: Sequence[Value]) -> list[str]:
        """The reference's inputs that change its outputs, but that the candidate lacks or ignores."""
        pairing = self._pairing
        used = {original for value, original in pairing.input_pairs.items() if value not in without_effect}
        suspects = [value for value in pairing.reference.needed if value not in used]
        if not suspects or not self._telling_samples or pairing.reference.graph is pairing.candidate.graph:
            return []
        effects = InputEffects(pairing.reference, suspects)
        for sample in self._telling_samples:
            effects.probe(sample.reference)
        pairing.reference.side.release_memory()
        return [value.name for value in suspects if value not in effects.without_effect]


def _only_value(data: Data) -> float | None:
    """The value that all elements have. None if they differ, or are no numbers."""
    if not isinstance(data, np.ndarray) or not data.size or data.dtype.kind in "OSUc":
        return None
    return float(data.flat[0]) if (data == data.flat[0]).all() else None


def _is_empty(data: Data) -> bool:
    if isinstance(data, np.ndarray):
        return not data.size
    return not data
