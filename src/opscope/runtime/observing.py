"""Running a whole model, on given or generated inputs, with a failure traced to its node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opscope.base.errors import OpscopeError, quote_names
from opscope.graph.model import Value
from opscope.runtime.data import Data, KnownValues, type_of
from opscope.runtime.errors import NodeError, RunError
from opscope.runtime.failures import explain_failure
from opscope.runtime.inputs.generate import GeneratedInputs, GenerationOptions, generate_inputs
from opscope.runtime.inputs.samples import needed_inputs
from opscope.runtime.inputs.sizes import GUESSES, Guess
from opscope.runtime.runner import Runner

Observed = dict[Value, list[Data]]
"""Each value's results, one for each time that its graph ran."""

_MAX_NAMED_INPUTS = 4


@dataclass(frozen=True, slots=True)
class GeneratedRun:
    """A run on generated inputs that the model has accepted."""

    inputs: GeneratedInputs
    observed: Observed
    guess: Guess
    """The sizes that were chosen for the open dimensions."""


def observe_explained(runner: Runner, wanted: Sequence[Value], known: KnownValues) -> Observed:
    """Compute any values of the model from its inputs. If the run fails, the error names the node."""
    try:
        return runner.observe(wanted, known, runner.model.graph)
    except RunError as error:
        raise explain_failure(runner, wanted, known, error) from None


def run_generated(
    runner: Runner, wanted: Sequence[Value], inputs: Sequence[Value], options: GenerationOptions
) -> GeneratedRun:
    """Run on generated inputs, trying each guess at the open sizes. If none runs, explain the first."""
    tried = set()
    first_failure: tuple[GeneratedInputs, RunError] | None = None
    for guess in GUESSES:
        try:
            generated = generate_inputs(runner.model, inputs, options, guess)
        except OpscopeError:
            if first_failure is None:
                raise
            continue
        signature = tuple(
            (type_of(generated.values[value]), generated.generated_as[value]) for value in inputs
        )
        if signature in tried:
            continue
        tried.add(signature)
        try:
            return GeneratedRun(
                generated, runner.observe(wanted, generated.values, runner.model.graph), guess
            )
        except RunError as error:
            first_failure = first_failure or (generated, error)
    assert first_failure is not None
    raise _explain_generated_failure(runner, wanted, inputs, *first_failure)


def _explain_generated_failure(
    runner: Runner,
    wanted: Sequence[Value],
    inputs: Sequence[Value],
    generated: GeneratedInputs,
    error: RunError,
) -> NodeError:
    """The error for a failed run, with the generated inputs that the failing node depends on."""
    failure = explain_failure(runner, wanted, generated.values, error)
    if failure.node is not None and failure.node.reads():
        inputs = needed_inputs(runner.model, failure.node.reads())
    if not inputs:
        return failure
    shown, others = inputs[:_MAX_NAMED_INPUTS], inputs[_MAX_NAMED_INPUTS:]
    names = ", ".join(f"'{value.name}' {type_of(generated.values[value])}" for value in shown)
    if others:
        names += f" and {quote_names([value.name for value in others], 2)}"
    return NodeError(
        f"{failure}. That comes from the generated input {names}. "
        "Give real values with `load_inputs=`, or steer with `input_shapes=` and `val_range=`"
    )
