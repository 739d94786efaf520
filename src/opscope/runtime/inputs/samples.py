"""The samples to run a model on: from files, or generated until the model accepts them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from opscope.analysis.cuts import cut_between
from opscope.base.errors import OpscopeError, quoted
from opscope.base.progress import Warn
from opscope.graph.model import Model, Value
from opscope.runtime.inputs.conform import conform_sample, feedable, type_of
from opscope.runtime.inputs.files import load_inputs, paths_in
from opscope.runtime.inputs.generate import Generated, Recipe, generate_inputs
from opscope.runtime.inputs.sizes import GUESSES, Guess
from opscope.runtime.onnx.backend import Data, RunError
from opscope.runtime.onnx.runner import Known, Runner, first_step
from opscope.runtime.onnx.tracing import NodeError, explain_failure

Observed = dict[Value, list[Data]]


@dataclass(frozen=True, slots=True)
class GeneratedRun:
    inputs: Generated
    observed: Observed
    guess: Guess


@dataclass(frozen=True, slots=True)
class Feed:
    """Where the inputs come from: samples in memory and files, or else the recipe."""

    samples: Sequence[Mapping[str, Data]] = ()
    files: Sequence[str] = ()
    recipe: Recipe = field(default_factory=Recipe)

    @property
    def is_generated(self) -> bool:
        return not self.samples and not self.files

    @property
    def paths(self) -> list[str]:
        return paths_in(self.files)

    def given(self, model: Model) -> list[Mapping[str, Data]]:
        """The samples in memory and those in the files, not yet checked."""
        return [*self.samples, *(load_inputs(model, self.files) if self.files else ())]


def needed_inputs(model: Model, wanted: Sequence[Value]) -> list[Value]:
    reached = set(cut_between((), first_step(wanted, model.graph)).inputs)
    return [value for value in model.graph.inputs if value in reached]


def fed_samples(model: Model, feed: Feed, needed: Sequence[Value], warn: Warn) -> list[Known]:
    raw = feed.given(model)
    inputs = feedable(model)
    samples: list[Known] = []
    for number, sample in enumerate(raw):
        # A file of all a model's tensors can feed any part of it.
        if (extra := [name for name in sample if name not in inputs]) and all(
            v.name in sample for v in needed
        ):
            warn(f"not inputs of the model, and ignored: {quoted(extra, 3)}")
            sample = {name: held for name, held in sample.items() if name in inputs}
        try:
            samples.append(conform_sample(model, sample, needed, warn))
        except OpscopeError as error:
            raise OpscopeError(f"sample {number}: {error}" if len(raw) > 1 else str(error)) from None
    return samples


def observe_explained(runner: Runner, wanted: Sequence[Value], known: Known) -> Observed:
    try:
        return runner.observe(wanted, known, runner.model.graph)
    except RunError as error:
        raise explain_failure(runner, wanted, known, error) from None


def run_generated(
    runner: Runner, wanted: Sequence[Value], inputs: Sequence[Value], recipe: Recipe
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
