"""From the user's choice of back ends to the two sides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from opscope.base.memory import memory_limit
from opscope.graph.model import Model
from opscope.runtime.onnx.side import OnnxSide
from opscope.runtime.options import BackendOptions, Provider

_COPIES_OF_WEIGHTS = 4
"""How many may be in memory at once: both models', each as it is stored and as the runtime packs it."""
_MAX_STAGE_BYTES = 500 * 10**6


@dataclass(frozen=True, slots=True)
class RunChoices:
    """How the user wants the two models run. What was not chosen is None or empty."""

    candidate: BackendOptions
    reference_backend: str | None
    reference_providers: Sequence[Provider]
    reference_optimization: str | None
    simulate: Literal["float16", "bfloat16"] | None
    is_one_model: bool
    """Whether a model is compared with itself, run another way."""


def make_sides(reference: Model, candidate: Model, choices: RunChoices) -> tuple[OnnxSide, OnnxSide]:
    """Make both sides."""
    return make_reference_side(reference, choices), make_candidate_side(candidate, choices)


def make_reference_side(model: Model, choices: RunChoices) -> OnnxSide:
    """By default the reference is run like the candidate.

    With only one model it is instead run as plainly as can be: on the CPU, unoptimized, in float32.
    """
    options = choices.candidate
    if choices.is_one_model:
        options = BackendOptions(threads=options.threads, custom_ops=options.custom_ops)
    if choices.reference_backend is not None and choices.reference_backend != options.backend:
        options = BackendOptions(choices.reference_backend)
    options = replace(
        options,
        providers=choices.reference_providers or options.providers,
        optimization=choices.reference_optimization or options.optimization,
    )
    if choices.is_one_model:
        return OnnxSide(model, _for_model(model, options, "disable"), "float32")
    return OnnxSide(model, _for_model(model, options, "all"), "as stored")


def make_candidate_side(model: Model, choices: RunChoices) -> OnnxSide:
    """The candidate is run with all optimizations, unless a type is simulated."""
    if choices.simulate:
        return OnnxSide(model, _for_model(model, choices.candidate, "disable"), choices.simulate)
    return OnnxSide(model, _for_model(model, choices.candidate, "all"), "as stored")


def _for_model(model: Model, options: BackendOptions, optimization: str) -> BackendOptions:
    """Set ONNX Runtime's optimization level, unless the user has, and stages if the model is too large."""
    weight_bytes = sum(
        value.weight.nbytes for graph in model.graph.walk() for value in graph.weights if value.weight
    )
    if options.is_ort_on_cpu and _COPIES_OF_WEIGHTS * weight_bytes > (limit := memory_limit()):
        options = replace(options, stage_weight_bytes=min(_MAX_STAGE_BYTES, limit // _COPIES_OF_WEIGHTS // 4))
    if options.backend != "onnxruntime" or options.optimization:
        return options
    return replace(options, optimization=optimization, many_sessions=optimization == "disable")
