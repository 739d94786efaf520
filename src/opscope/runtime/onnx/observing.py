"""Running a whole model, on given or generated inputs, with a failure traced to its node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opscope.base.errors import OpscopeError, quoted
from opscope.graph.model import Value
from opscope.runtime.data import Data, KnownValues, type_of
from opscope.runtime.errors import NodeError, RunError
from opscope.runtime.inputs.generate import Generated, GenerationOptions, generate_inputs
from opscope.runtime.inputs.samples import needed_inputs
from opscope.runtime.inputs.sizes import GUESSES, Guess
from opscope.runtime.onnx.runner import Runner
from opscope.runtime.onnx.tracing import explain_failure

Observed = dict[Value, list[Data]]


@dataclass(frozen=True, slots=True)
class GeneratedRun:
    inputs: Generated
    observed: Observed
    guess: Guess


def observe_explained(runner: Runner, wanted: Sequence[Value], known: KnownValues) -> Observed:
    try:
        return runner.observe(wanted, known, runner.model.graph)
    except RunError as error:
        raise explain_failure(runner, wanted, known, error) from None


def run_generated(
    runner: Runner, wanted: Sequence[Value], inputs: Sequence[Value], recipe: GenerationOptions
) -> GeneratedRun:
    """Tries each guess at the open sizes. If none runs, the error is about the first."""
    tried = set()
    first: tuple[Generated, RunError] | None = None
    for guess in GUESSES:
        try:
            generated = generate_inputs(runner.model, inputs, recipe, guess)
        except OpscopeError:
            if first is None:
                raise
            continue
        look = tuple((type_of(generated.values[value]), generated.how[value]) for value in inputs)
        if look not in tried:
            tried.add(look)
            try:
                return GeneratedRun(
                    generated, runner.observe(wanted, generated.values, runner.model.graph), guess
                )
            except RunError as error:
                first = first or (generated, error)
    assert first is not None
    failure = explain_failure(runner, wanted, first[0].values, first[1])
    culprits = needed_inputs(runner.model, failure.operands) if failure.operands else inputs
    if not culprits:
        raise failure
    given = ", ".join(f"'{value.name}' {type_of(first[0].values[value])}" for value in culprits[:4])
    more = f" and {quoted([value.name for value in culprits[4:]], 2)}" * (len(culprits) > 4)
    raise NodeError(
        f"{failure}. That comes from the generated input {given}{more}. "
        "Give real values with `load_inputs=`, or steer with `input_shapes=` and `val_range=`"
    )
