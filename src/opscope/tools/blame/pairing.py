"""Pairing two models' inputs and outputs, and giving both the same samples."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from opscope.analysis.names import pair_by_name_or_position, resolve
from opscope.base.errors import OpscopeError, quote_names
from opscope.base.progress import Warn
from opscope.graph.model import Graph, Value
from opscope.runtime.data import Data
from opscope.runtime.errors import RejectedError
from opscope.runtime.inputs.conform import conform_sample, feedable_inputs
from opscope.runtime.inputs.generate import GenerationOptions
from opscope.runtime.inputs.samples import InputSource, needed_inputs
from opscope.runtime.side import Side
from opscope.tools.blame.comparison import ComparedGraph

NamedSample = Mapping[str, Data]


def pair_models(
    reference_side: Side, candidate_side: Side, source: InputSource, output_names: Sequence[str], warn: Warn
) -> tuple[ComparedGraph, ComparedGraph, dict[Value, Value]]:
    """Both main graphs with their samples, and the reference's input for each of the candidate's."""
    reference_graph, candidate_graph = reference_side.model.graph, candidate_side.model.graph
    output_pairs = _pair_outputs(reference_graph, candidate_graph, output_names, warn)
    input_pairs = pair_by_name_or_position(reference_graph.inputs, candidate_graph.inputs)
    for value, original in (input_pairs | output_pairs).items():
        if value.name != original.name:
            warn(
                f"the candidate's '{value.name}' is taken for the reference's '{original.name}', by position"
            )
    reference = ComparedGraph(reference_side, reference_graph, [], list(output_pairs.values()))
    candidate = ComparedGraph(candidate_side, candidate_graph, [], list(output_pairs))

    samples = source.load(reference_side.model) or [_generate(reference, input_pairs, source.generation)]
    input_names = {*feedable_inputs(reference_side.model), *feedable_inputs(candidate_side.model)}
    for number, sample in enumerate(samples):
        if unknown := [name for name in sample if name not in input_names]:
            warn(f"not inputs of either model, and ignored: {quote_names(unknown, 3)}")
        for_reference, for_candidate = _name_for_both(sample, input_pairs)
        try:
            reference.samples.append(_conform(reference, for_reference, warn))
            candidate.samples.append(_conform_to_candidate(candidate, for_candidate, source.is_generated))
        except OpscopeError as error:
            prefix = f"sample {number}: " if len(samples) > 1 else ""
            raise OpscopeError(f"{prefix}{error}") from None
    return reference, candidate, input_pairs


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


def _generate(
    reference: ComparedGraph, input_pairs: Mapping[Value, Value], options: GenerationOptions
) -> NamedSample:
    """Generate a sample. Unless the user gave shapes, those that the candidate has fixed hold for both."""
    if not options.shapes:
        fixed = {}
        for value, original in input_pairs.items():
            shape = value.type.shape
            if (
                shape is not None
                and shape != original.type.shape
                and all(isinstance(dim, int) for dim in shape)
            ):
                fixed[original.name] = shape
        options = replace(options, shapes=fixed)
    try:
        sample = reference.side.generate_inputs(reference.outputs, options)
    except RejectedError as error:
        raise rejection(reference.side, "reference", error) from None
    return {value.name: data for value, data in sample.items()}


def _name_for_both(
    sample: NamedSample, input_pairs: Mapping[Value, Value]
) -> tuple[NamedSample, NamedSample]:
    """The sample by the reference's names and by the candidate's. The user may have used either."""
    for_reference = {
        original.name: sample[value.name] for value, original in input_pairs.items() if value.name in sample
    }
    for_reference |= sample
    for_candidate = dict(sample)
    for value, original in input_pairs.items():
        if original.name in for_reference:
            for_candidate[value.name] = for_reference[original.name]
    return for_reference, for_candidate


def _conform(compared: ComparedGraph, sample: NamedSample, warn: Warn) -> dict[Value, Data]:
    model = compared.side.model
    inputs = feedable_inputs(model)
    own = {name: data for name, data in sample.items() if name in inputs}
    return conform_sample(model, own, needed_inputs(model, compared.outputs), warn)


def _conform_to_candidate(
    candidate: ComparedGraph, sample: NamedSample, is_generated: bool
) -> dict[Value, Data]:
    try:
        inputs = _conform(candidate, sample, lambda _: None)  # rounding the inputs is part of a conversion
        return {value: candidate.side.cast_input(value, data) for value, data in inputs.items()}
    except OpscopeError as error:
        message = f"in the candidate, {error}"
        if is_generated:
            message += ". Give inputs for both models with `load_inputs=`"
        raise OpscopeError(message) from None
