"""Proving edits: blame's verdict between the models before and after them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby

from opscope.base.errors import OpscopeError
from opscope.graph.model import Model, Value
from opscope.onnx_edit.draft import draft_everything
from opscope.runtime.data import Data
from opscope.runtime.inputs.samples import InputSource, load_user_samples
from opscope.runtime.onnx.ort import compile_draft
from opscope.runtime.onnx.side import OnnxSide
from opscope.runtime.options import BackendOptions
from opscope.tools.blame.method import judge
from opscope.tools.blame.options import BlameOptions
from opscope.tools.blame.verdict.tally import Tally
from opscope.tools.blame.verdict_text import figure
from opscope.tools.edit.editor import Step
from opscope.tools.edit.other_sizes import WrongError, try_batches, try_other_sizes
from opscope.tools.edit.rows import generated_rows, rows_among

_INPUT_ADVICE = ". That comes from the generated"


@dataclass(slots=True)
class Proof:
    """As `Edit` describes it."""

    verified: bool | None = True
    error: float | None = None
    changed_by: float | None = None
    at_fault: str | None = None
    samples: int = 0
    notes: list[str] = field(default_factory=list)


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
            except WrongError as fault:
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
            except WrongError as fault:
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
            reason = str(error).partition(_INPUT_ADVICE)[0]
            reason = reason.replace("the candidate", "it").replace("in the reference, ", "")
            raise WrongError(f"The edited model does not run: {reason}.") from None
        tally = verdict.tally
        proof.samples = max(proof.samples, verdict.samples)
        if tally.failed_samples:
            failure = _failure_of(
                self._side(after), verdict.shown[0].sample.candidate if verdict.shown else {}
            )
            raise WrongError(f"The edited model fails where the original runs{failure}.")
        if unseen := verdict.coverage.branches_not_run:
            proof.notes.append(f"No sample has run {', '.join(unseen[:3])}{' and more' * (len(unseen) > 3)}.")
        if verdict.is_empty:
            proof.notes.append("The outputs are empty for these inputs, so no values were compared.")
        if step.claim == "changes":
            proof.changed_by = tally.error
            if math.isinf(tally.error):
                proof.notes.append(_difference(tally))
            return
        if not tally.match:
            self._require_sound(before, after, options)
            raise WrongError(" ".join([_difference(tally), *verdict.notes]))
        proof.error = max(proof.error or 0, tally.error)
        # The optimizer is on by default, and has rules for only some opsets.
        if after.opsets != before.opsets and (refusal := self._load_error(after, "all")):
            proof.notes.append(f"ONNX Runtime loads it only with its optimizer off: {refusal}.")
        if step.claim == "frees":
            self._prove_other_sizes(before, step, options.inputs)

    def _require_sound(self, before: Model, after: Model, options: BlameOptions) -> None:
        """Raise unless the model before the edit runs, and agrees with itself."""
        try:
            verdict = judge(
                self._side(before), self._side(before), replace(options, is_brief=False), lambda _: None
            )[1]
        except OpscopeError as error:
            if (refusal := self._load_error(after, "disable")) and not self._load_error(before, "disable"):
                raise WrongError(f"The edited model does not load: {refusal}.") from None
            reason = str(error).replace("in the reference, ", "").replace("the reference", "it").rstrip(".")
            if self._runs(after, options):  # so the inputs were not at fault
                reason = reason.partition(_INPUT_ADVICE)[0]
                raise _UnknownError(
                    f"The model did not run before the edits, and now does: {reason}."
                ) from None
            raise _UnknownError(f"The model did not run before the edits, nor after: {reason}.") from None
        if not verdict.tally.match:
            raise _UnknownError(f"The model does not even match itself. {' '.join(verdict.notes)}".strip())

    def _runs(self, model: Model, options: BlameOptions) -> bool:
        try:
            judge(self._side(model), self._side(model), replace(options, outputs=()), lambda _: None)
        except OpscopeError:
            return False
        return True

    def _prove_other_sizes(self, before: Model, step: Step, source: InputSource) -> None:
        original, freed = self._side(before), self._side(step.model)
        if source.is_generated:
            for samples in generated_rows(original, source.generation):
                self._proof.notes += try_other_sizes(original, freed, step.freed, samples)
            return
        samples = rows_among(load_user_samples(before, source, before.graph.inputs, lambda _: None))
        self._proof.notes += try_other_sizes(original, freed, step.freed, samples)
        if len(samples) == 1:  # a batch of equal rows would not show that they are mixed
            with suppress(OpscopeError):
                for samples in generated_rows(original, source.generation):
                    try_batches(original, freed, step.freed, samples)

    def _load_error(self, model: Model, optimization: str) -> str | None:
        """Why ONNX Runtime does not load the model. None if it does."""
        try:
            compile_draft(draft_everything(model), replace(self._backend, optimization=optimization))
        except OpscopeError as error:
            return str(error).rstrip(".")
        return None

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


def _difference(tally: Tally) -> str:
    """How the worst output differs, where that is no number."""
    row = max(tally.rows(), key=lambda row: row.error)
    if row.shape != row.reference_shape:
        return f"'{row.name}' is {list(row.shape or ())}, and was {list(row.reference_shape or ())}."
    if (row.nan, row.inf) != (row.reference_nan, row.reference_inf):
        was = f"{row.reference_nan:,} and {row.reference_inf:,}"
        return f"'{row.name}' has {row.nan:,} NaN and {row.inf:,} inf, and had {was}."
    return f"'{row.name}' differs by {figure(tally.error)}."
