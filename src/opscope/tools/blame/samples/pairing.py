"""Pairing two models' inputs and outputs, and giving both the same samples."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from opscope.analysis.names import pair_by_name_or_position, resolve
from opscope.base.errors import OpscopeError, quote_names
from opscope.base.progress import Warn
from opscope.graph.model import Graph, Value
from opscope.runtime.data import Data
from opscope.runtime.errors import RejectedError
from opscope.runtime.inputs.conform import feedable_inputs, match_names
from opscope.runtime.inputs.samples import InputSource, complete_sample, needed_inputs
from opscope.runtime.side import OpaqueSide, Side

NamedSample = Mapping[str, Data]


@dataclass(slots=True)
class Sample:
    """The inputs for one run of both models."""

    reference: dict[Value, Data]
    candidate: dict[Value, Data]
    number: int = 0
    description: str = ""
    """What sets a generated sample apart, such as `batch 3, attention_mask padded`."""
    implied: list[str] = field(default_factory=list)
    """The inputs that the user left out, and that were made to fit the others."""
    expected: list[Data] | None = None
    """The reference's outputs, if it has been run on the sample while that was generated."""


class PairedModel:
    """One of the two models, with the outputs that are compared and the inputs that those need."""

    def __init__(self, side: Side, outputs: list[Value]) -> None:
        self.side = side
        self.graph = side.model.graph
        self.outputs = outputs
        self.needed = needed_inputs(side.model, outputs)
        self.feedable = feedable_inputs(side.model)


class Pairing:
    """Which inputs and outputs of the two models correspond."""

    def __init__(self, reference: Side, candidate: Side, output_names: Sequence[str], warn: Warn) -> None:
        self._warn = warn
        reference_graph, candidate_graph = reference.model.graph, candidate.model.graph
        output_pairs = _pair_outputs(reference_graph, candidate_graph, output_names, warn)
        self.input_pairs = pair_by_name_or_position(reference_graph.inputs, candidate_graph.inputs)
        """The reference's input for each of the candidate's."""
        for value, original in (self.input_pairs | output_pairs).items():
            if value.name != original.name:
                names = f"the candidate's '{value.name}' is taken for the reference's '{original.name}'"
                warn(f"{names}, by position")
        self.reference = PairedModel(reference, list(output_pairs.values()))
        self.candidate = PairedModel(candidate, list(output_pairs))
        self.described = self.candidate if isinstance(reference, OpaqueSide) else self.reference
        """The model whose graph best tells what the outputs are."""

    def user_samples(self, source: InputSource) -> Iterator[Sample]:
        """Yield the user's samples, each checked and cast for both models."""
        named_samples = source.load(self.reference.side.model)
        first_two = list(islice(named_samples, 2))
        if not first_two:
            raise OpscopeError("the files given with `load_inputs=` hold no sample")
        for number, named in enumerate(chain(first_two, named_samples)):
            try:
                sample = self.sample_from(named)
            except OpscopeError as error:
                prefix = f"sample {number}: " if len(first_two) > 1 else ""
                raise OpscopeError(f"{prefix}{error}") from None
            sample.number = number
            self.reference.side.tag_sample(sample.reference, number)
            self.candidate.side.tag_sample(sample.candidate, number)
            yield sample

    def sample_from(self, named: NamedSample) -> Sample:
        """Check and cast data for both models. It may go by the names of either."""
        reference, candidate = self.reference, self.candidate
        unknown = [
            name for name in named if name not in reference.feedable and name not in candidate.feedable
        ]
        if unknown:
            self._warn(f"not inputs of either model, and ignored: {quote_names(unknown, 3)}")
        pairs = self.input_pairs.items()
        for_reference = {original.name: named[value.name] for value, original in pairs if value.name in named}
        for_reference |= named
        reference_inputs, implied = _complete(reference, for_reference, self._warn, bool(unknown))

        for_reference |= {value.name: reference_inputs[value] for value in implied}
        for_candidate = dict(named)
        for value, original in pairs:
            if original.name in for_reference and value.name not in named:
                for_candidate[value.name] = for_reference[original.name]
        try:  # without warnings, as rounding the inputs is part of a conversion
            inputs, also_implied = _complete(candidate, for_candidate, lambda _: None, bool(unknown))
        except OpscopeError as error:
            raise OpscopeError(f"in the candidate, {error}") from None
        candidate_inputs = {value: candidate.side.cast_input(value, data) for value, data in inputs.items()}
        return Sample(
            reference_inputs, candidate_inputs, implied=[value.name for value in (*implied, *also_implied)]
        )


def rejection(side: Side, role: str, error: RejectedError) -> RejectedError:
    """The runtime's error, with the model that it is about. `role` is what to call that model."""
    return RejectedError(f"{side.runtime} rejects the {role}: {error}")


def _pair_outputs(reference: Graph, candidate: Graph, names: Sequence[str], warn: Warn) -> dict[Value, Value]:
    """The reference's output for each of the candidate's that is compared."""
    reference_outputs = list(dict.fromkeys(reference.outputs))
    candidate_outputs = list(dict.fromkeys(candidate.outputs))
    pairs = pair_by_name_or_position(reference_outputs, candidate_outputs)
    if not pairs:
        raise OpscopeError(
            f"the models share no output: the reference has {_list_names(reference_outputs)}, "
            f"the candidate {_list_names(candidate_outputs)}"
        )
    if names:
        chosen = resolve(names, [value.name for value in pairs], "shared output")
        return {value: original for value, original in pairs.items() if value.name in chosen}
    paired = {*pairs, *pairs.values()}
    if unpaired := [value.name for value in (*reference_outputs, *candidate_outputs) if value not in paired]:
        warn(f"outputs of only one model are not compared: {quote_names(unpaired, 3)}")
    return pairs


def _list_names(values: Sequence[Value]) -> str:
    return quote_names(value.name for value in values) or "none"


def _complete(
    paired: PairedModel, named: NamedSample, warn: Warn, has_other_names: bool
) -> tuple[dict[Value, Data], list[Value]]:
    own = {name: data for name, data in named.items() if name in paired.feedable}
    if paired.needed and not own:
        match_names(paired.side.model, named, ())  # for its hint at the right names
    return complete_sample(paired.side.model, own, paired.needed, warn, has_other_names)
