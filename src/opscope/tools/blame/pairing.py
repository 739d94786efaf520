"""Giving two models the same inputs, and finding the outputs that they share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opscope.analysis.names import pair_up, resolve
from opscope.base.errors import OpscopeError, quoted
from opscope.base.progress import Warn
from opscope.graph.model import Model, Value
from opscope.runtime.data import Data
from opscope.runtime.errors import RejectedError
from opscope.runtime.inputs.conform import conform_sample, feedable
from opscope.runtime.inputs.generate import GenerationOptions
from opscope.runtime.inputs.samples import InputSource, needed_inputs
from opscope.runtime.onnx.observing import run_generated
from opscope.runtime.onnx.side import Side
from opscope.tools.blame.comparison import Party

Named = Mapping[str, Data]


def set_up(
    reference: Side, candidate: Side, feed: InputSource, names: Sequence[str], warn: Warn
) -> tuple[Party, Party, dict[Value, Value]]:
    """Both parties, and how their inputs correspond. `names` selects outputs."""
    first, second = reference.model, candidate.model
    outputs = _shared_outputs(first, second, names, warn)
    inputs = pair_up(first.graph.inputs, second.graph.inputs)
    for theirs, ours in (inputs | outputs).items():
        if theirs.name != ours.name:
            warn(f"the candidate's '{theirs.name}' is taken for the reference's '{ours.name}', by position")
    parties = (
        Party(reference, first.graph, [], list(outputs.values())),
        Party(candidate, second.graph, [], list(outputs)),
    )
    given = feed.given(first)
    known = {*feedable(first), *feedable(second)}
    for number, sample in enumerate(given or [_generated(parties[0], inputs, feed.generation)]):
        if extra := [name for name in sample if name not in known]:
            warn(f"not inputs of either model, and ignored: {quoted(extra, 3)}")
        try:
            ours_named = {inputs[v].name: sample[v.name] for v in inputs if v.name in sample} | dict(sample)
            parties[0].samples.append(_conformed(parties[0], ours_named, warn))
            named = {v.name: ours_named[o.name] for v, o in inputs.items() if o.name in ours_named}
            parties[1].samples.append(_for_candidate(parties[1], dict(sample) | named, feed))
        except OpscopeError as error:
            raise OpscopeError(f"sample {number}: {error}" if len(given) > 1 else str(error)) from None
    return *parties, inputs


def mask_of(party: Party, name: str) -> Value:
    inputs = {value.name: value for value in party.graph.inputs}
    chosen = inputs[resolve([name], inputs, "input")[0]]
    if not all(isinstance(known.get(chosen), np.ndarray) for known in party.samples):
        raise OpscopeError(f"the mask '{chosen.name}' needs a tensor in each sample")
    if not all(known[chosen].any() for known in party.samples):
        raise OpscopeError(
            f"the mask '{chosen.name}' is 0 throughout a sample, which leaves nothing to compare"
        )
    return chosen


def _shared_outputs(first: Model, second: Model, names: Sequence[str], warn: Warn) -> dict[Value, Value]:
    ours, theirs = (list(dict.fromkeys(model.graph.outputs)) for model in (first, second))
    outputs = pair_up(ours, theirs)
    if not outputs:
        listed = [quoted(value.name for value in side) or "none" for side in (ours, theirs)]
        raise OpscopeError(
            f"the models share no output: the reference has {listed[0]}, the candidate {listed[1]}"
        )
    if names:
        chosen = resolve(names, [value.name for value in outputs], "shared output")
        return {value: partner for value, partner in outputs.items() if value.name in chosen}
    if alone := [v.name for v in (*ours, *theirs) if v not in outputs and v not in outputs.values()]:
        warn(f"outputs of only one model are not compared: {quoted(alone, 3)}")
    return outputs


def _generated(reference: Party, inputs: Mapping[Value, Value], recipe: GenerationOptions) -> Named:
    """Sizes that the candidate has fixed hold for the reference too."""
    model = reference.side.model
    fixed = {
        ours.name: theirs.type.shape
        for theirs, ours in inputs.items()
        if theirs.type.shape not in (None, ours.type.shape)
        and all(isinstance(d, int) for d in theirs.type.shape or ())
    }
    recipe = (
        recipe if recipe.shapes else replace(recipe, shapes={n: s for n, s in fixed.items() if s is not None})
    )
    try:
        generated = run_generated(reference.side.as_run, reference.outputs, model.graph.inputs, recipe).inputs
    except RejectedError as error:
        raise rejection(reference.side, "reference", error) from None
    return {value.name: held for value, held in generated.values.items()}


def rejection(side: Side, role: str, error: RejectedError) -> RejectedError:
    return RejectedError(f"{side.as_run.description} rejects the {role}: {error}")


def _conformed(party: Party, sample: Named, warn: Warn) -> dict[Value, Data]:
    model = party.side.model
    inputs = feedable(model)
    own = {name: held for name, held in sample.items() if name in inputs}
    return conform_sample(model, own, needed_inputs(model, party.outputs), warn)


def _for_candidate(party: Party, sample: Named, feed: InputSource) -> dict[Value, Data]:
    try:
        known = _conformed(party, sample, lambda _: None)  # rounding the inputs is part of a conversion
        return {value: party.side.adopt(value, held) for value, held in known.items()}
    except OpscopeError as error:
        advice = ". Give inputs for both models with `load_inputs=`" * feed.is_generated
        raise OpscopeError(f"in the candidate, {error}{advice}") from None
