"""Proving edits: blame's verdict between the models before and after them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np

from opscope.base.errors import OpscopeError
from opscope.graph.model import Model, Value
from opscope.runtime.data import Data
from opscope.runtime.inputs.generate import generate_inputs
from opscope.runtime.inputs.samples import InputSource, load_user_samples
from opscope.runtime.metrics import relative_error
from opscope.runtime.onnx.backend import BackendOptions
from opscope.runtime.onnx.side import OnnxSide
from opscope.tools.blame.method import judge
from opscope.tools.blame.options import BlameOptions
from opscope.tools.blame.verdict_text import figure
from opscope.tools.edit.editor import Step

_STACKED = 3
"""How many samples make the batch that a freed model is tried on."""
_STACKED_TOLERANCE = 1e-3
"""Kernels round differently for another batch."""


@dataclass(slots=True)
class Proof:
    """As `Edit` describes it."""

    verified: bool | None = True
    error: float | None = None
    changed_by: float | None = None
    at_fault: str | None = None
    samples: int = 0
    notes: list[str] = field(default_factory=list)


class _WrongError(Exception):
    """An edit has broken the model. The message says how."""


class _UnknownError(Exception):
    """The model before the edit gives nothing to compare with. The message says why."""


class Prover:
    """Compares models as they are written, since an optimizer could hide what an edit has done."""

    def __init__(self, backend: BackendOptions, options: BlameOptions) -> None:
        self._backend = backend
        self._options = options
        self._proof = Proof()

    def prove(self, source: Model, steps: Sequence[Step]) -> Proof:
        """Prove steps with the same claim together. Only if that fails are they told apart."""
        proof, before = self._proof, source
        for _, grouped in groupby(steps, lambda step: step.claim):
            group = list(grouped)
            try:
                self._prove(before, group[-1])
            except _UnknownError as reason:
                proof.verified = None
                proof.notes.append(str(reason))
            except _WrongError as fault:
                step, message = self._first_wrong(before, group, str(fault))
                proof.verified, proof.at_fault, proof.notes = False, step.change.kind, [message]
                break
            before = group[-1].model
        proof.notes = list(dict.fromkeys(proof.notes))
        return proof

    def _first_wrong(self, before: Model, group: Sequence[Step], message: str) -> tuple[Step, str]:
        for step in group[:-1]:
            try:
                with suppress(_UnknownError):
                    self._prove(before, step)
            except _WrongError as fault:
                return step, str(fault)
        return group[-1], message

    def _prove(self, before: Model, step: Step) -> None:
        proof, after = self._proof, step.model
        options = replace(self._options, inputs=self._inputs_for(before, after))
        if step.claim == "keeps shared outputs":
            shared = {value.name for value in before.graph.outputs} & {
                value.name for value in after.graph.outputs
            }
            options = replace(options, outputs=sorted(shared))
            if not shared:  # the tensors are the same, under other names
                before = after
        try:
            verdict = judge(self._side(before), self._side(after), options, lambda _: None)[1]
        except OpscopeError as error:
            self._require_sound(before, after, options)
            raise _WrongError(
                f"The edited model does not run: {error}.".replace("the candidate", "it")
            ) from None
        tally = verdict.tally
        proof.samples = max(proof.samples, verdict.samples)
        if tally.failed_samples:
            failure = _failure_of(
                self._side(after), verdict.shown[0].sample.candidate if verdict.shown else {}
            )
            raise _WrongError(f"The edited model fails where the original runs{failure}.")
        if step.claim == "changes":
            proof.changed_by = tally.error
            return
        if not tally.match:
            self._require_sound(before, after, options)
            raise _WrongError(
                f"The results differ by {figure(tally.error)}. {' '.join(verdict.notes)}".strip()
            )
        proof.error = max(proof.error or 0, tally.error)
        if unseen := verdict.coverage.branches_not_run:
            proof.notes.append(f"No sample has run {', '.join(unseen[:3])}{' and more' * (len(unseen) > 3)}.")
        if step.claim == "frees":
            self._prove_other_sizes(before, step, options)

    def _require_sound(self, before: Model, after: Model, options: BlameOptions) -> None:
        """Raise unless the model before the edit runs, and agrees with itself."""
        try:
            verdict = judge(
                self._side(before), self._side(before), replace(options, is_brief=False), lambda _: None
            )[1]
        except OpscopeError as error:
            reason = str(error).replace("in the reference, ", "").replace("the reference", "it").rstrip(".")
            has_run = self._runs(after, options)
            raise _UnknownError(
                f"The model did not run before the edits{', and now does' if has_run else ''}: {reason}."
            ) from None
        if not verdict.tally.match:
            raise _UnknownError(f"The model does not even match itself. {' '.join(verdict.notes)}".strip())

    def _runs(self, model: Model, options: BlameOptions) -> bool:
        try:
            judge(self._side(model), self._side(model), replace(options, outputs=()), lambda _: None)
        except OpscopeError:
            return False
        return True

    def _prove_other_sizes(self, before: Model, step: Step, options: BlameOptions) -> None:
        """Join samples along the freed axes. For a batch, each must give what it gave alone."""
        original, freed = self._side(before), self._side(step.model)
        generation = options.inputs.generation
        if options.inputs.is_generated:
            guess = original.find_guess(before.graph.outputs, generation)
            samples = [
                generate_inputs(before, before.graph.inputs, generation, replace(guess, draw=draw)).values
                for draw in range(_STACKED)
            ]
        else:
            samples = [
                dict(load_user_samples(before, options.inputs, before.graph.inputs, lambda _: None)[0])
            ] * _STACKED
        symbols = {
            (value.name, axis): (value.type.shape or ())[axis]
            for value in step.model.graph.inputs
            for axis in step.freed_axes.get(value.name, ())
        }
        for symbol in dict.fromkeys(symbols.values()):
            axes = {name: axis for (name, axis), other in symbols.items() if other == symbol}
            # The other inputs cannot differ between the parts.
            parts = [
                {value: (sample if value.name in axes else samples[0])[value] for value in sample}
                for sample in samples
            ]
            by_name = {
                value.name: np.concatenate([part[value] for part in parts], axes[value.name])
                if value.name in axes
                else data
                for value, data in parts[0].items()
            }
            joined = {value: by_name[value.name] for value in step.model.graph.inputs}
            try:
                outputs = freed.run(step.model.graph.outputs, joined)
            except OpscopeError as error:
                raise _WrongError(
                    f"At {_STACKED} times the old size, {error}. That node has it baked in."
                ) from None
            is_batch = set(axes.values()) == {0} or "batch" in str(symbol).lower()
            if is_batch and not any(node.category == "random" for node in before.graph.nodes):
                alone = [original.run(before.graph.outputs, part) for part in parts]
                _check_rows(before.graph.outputs, alone, outputs)
            else:
                self._proof.notes.append(
                    f"It also runs at {_STACKED} times the old size, where the original cannot."
                )

    def _inputs_for(self, before: Model, after: Model) -> InputSource:
        """The user's samples that fit both models, or else generated ones."""
        source = self._options.inputs
        if source.is_generated:
            return source
        fitting = [sample for sample in source.load(before) if _fits(sample, before) and _fits(sample, after)]
        if not fitting:
            self._proof.notes.append(
                "The given samples do not fit the sizes before and after, so some were generated."
            )
        return InputSource(fitting or None)

    def _side(self, model: Model) -> OnnxSide:
        return OnnxSide(model, self._backend, "as stored")


def _fits(sample: Mapping[str, Data], model: Model) -> bool:
    for value in model.graph.inputs:
        shape = getattr(sample.get(value.name), "shape", ())
        if any(isinstance(dim, int) and dim != size for dim, size in zip(value.type.shape or (), shape)):
            return False
    return True


def _failure_of(side: OnnxSide, inputs: Mapping[Value, Data]) -> str:
    try:
        side.run(side.model.graph.outputs, inputs)
    except OpscopeError as error:
        return f": {error}" if inputs else ""
    return ""


def _check_rows(outputs: Sequence[Value], alone: Sequence[Sequence[Data]], together: Sequence[Data]) -> None:
    for number, (value, actual) in enumerate(zip(outputs, together)):
        parts = [results[number] for results in alone]
        if not isinstance(actual, np.ndarray) or len({np.shape(part) for part in parts}) > 1:
            continue
        grown = [axis for axis, (old, new) in enumerate(zip(parts[0].shape, actual.shape)) if new != old]
        error = math.inf
        if len(grown) == 1:
            error = relative_error(np.concatenate(parts, grown[0]), actual)
        elif not grown:  # such as a count, or a constant
            error = max(relative_error(part, actual) for part in parts)
        if error > _STACKED_TOLERANCE:
            raise _WrongError(
                f"In a batch of {_STACKED} samples, '{value.name}' is not what they give one by one: "
                f"the error is {figure(error)}. The model mixes them, or has the batch baked in elsewhere."
            )
