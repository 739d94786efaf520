"""From the user's choice of back ends to the sides of the models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from opscope.graph.model import Model
from opscope.runtime.native.runner import NativeRunner
from opscope.runtime.native.side import NativeSide
from opscope.runtime.options import BackendOptions
from opscope.runtime.registry import has_own_runtime, make_runner
from opscope.runtime.side import Side
from opscope.tools.blame.onnx.sides import RunChoices, make_candidate_side, make_reference_side


def make_model_sides(models: Sequence[Model | None], choices: RunChoices) -> dict[int, Side]:
    """The sides of the reference, at 0, and of the candidate. `models` has None for what is no model."""
    reference, candidate = models[0], models[-1]
    sides: dict[int, Side] = {}
    if reference is not None:
        own_choices = choices
        formats = {model.format for model in models if model is not None}
        if len(formats) > 1:  # the candidate's providers mean nothing to another runtime
            options = BackendOptions(threads=choices.candidate.threads)
            if not has_own_runtime(reference):
                options = replace(options, custom_ops=choices.candidate.custom_ops)
            own_choices = replace(choices, candidate=options)
        if has_own_runtime(reference):
            sides[0] = _native_reference(reference, own_choices)
        else:
            sides[0] = make_reference_side(reference, own_choices)
    if candidate is not None and has_own_runtime(candidate):
        options = choices.candidate
        if reference is not None and not has_own_runtime(reference):
            options = replace(options, custom_ops=())
        sides[1] = NativeSide(_native_runner(candidate, options))
    elif candidate is not None:
        sides[1] = make_candidate_side(candidate, choices)
    return sides


def _native_reference(model: Model, choices: RunChoices) -> NativeSide:
    """It is run like the candidate or, if that is the same model, in the plainest way."""
    options = choices.candidate
    if choices.is_one_model:
        options = replace(_native_runner(model, options).plain_options, threads=options.threads)
    options = replace(
        options,
        backend=choices.reference_backend or options.backend,
        providers=choices.reference_providers or options.providers,
        optimization=choices.reference_optimization,
    )
    return NativeSide(_native_runner(model, options))


def _native_runner(model: Model, options: BackendOptions) -> NativeRunner:
    return cast(NativeRunner, make_runner(model, options))
