"""Running a model and reporting on its tensors: the result behind `opscope run`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from opscope.analysis.select.lookup import Lookup
from opscope.base.errors import OpscopeError
from opscope.graph.model import Value
from opscope.runtime.data import KnownValues, type_of
from opscope.runtime.errors import RejectedError
from opscope.runtime.inputs.generate import generate_inputs
from opscope.runtime.inputs.npz import Sample, save_samples
from opscope.runtime.inputs.samples import InputSource, given_samples, needed_inputs
from opscope.runtime.inputs.sizes import GUESSES
from opscope.runtime.onnx.observing import Observed, observe_explained, run_generated
from opscope.runtime.onnx.runner import Runner
from opscope.runtime.tensor_report import report_tensor, stack_iterations
from opscope.tools.run.non_finite import find_origins
from opscope.tools.run.result import InputReport, RunReport


@dataclass(frozen=True, slots=True)
class RunRequest:
    outputs: Sequence[str] = ()
    scope: str | None = None
    feed: InputSource = field(default_factory=InputSource)
    save_inputs: str | None = None
    save_outputs: str | None = None


def run_model(runner: Runner, request: RunRequest) -> RunReport:
    model = runner.model
    lookup = Lookup(model, request.scope)
    wanted = lookup.values(request.outputs, also_inside=runner.can_enter) or list(
        dict.fromkeys(lookup.graph.outputs)
    )
    if not wanted:
        raise OpscopeError("the model has no outputs. Name tensors with `outputs=`")
    generated = request.feed.is_generated
    report = RunReport(
        model.path, runner.description, generated, request.feed.generation.seed if generated else None
    )
    report.warnings += model.warnings
    for path in (request.save_inputs, request.save_outputs):
        if path and path.lower().endswith((".json", ".npy")):
            report.warnings.append(f"{path} is written as an .npz archive, whatever its name")
    # Saved inputs must do for the whole model.
    inputs = model.graph.inputs if generated and request.save_inputs else needed_inputs(model, wanted)
    saved: list[Sample] = []

    def save_inputs(samples: Sequence[KnownValues]) -> None:
        if request.save_inputs:
            save_samples(request.save_inputs, [_by_name(known) for known in samples])

    try:
        if generated:
            # At once, since it is a run that fails whose inputs are wanted most.
            if request.save_inputs:
                save_inputs([generate_inputs(model, inputs, request.feed.generation, GUESSES[0]).values])
            run = run_generated(runner, wanted, inputs, request.feed.generation)
            samples: list[KnownValues] = [run.inputs.values]
        else:
            samples = given_samples(model, request.feed, inputs, report.warnings.append)
        save_inputs(samples)
        for number, known in enumerate(samples):
            observed = run.observed if generated else _observe(runner, wanted, known, number, len(samples))
            for value, held in known.items():
                seen = type_of(held)
                how = run.inputs.how[value] if generated else None
                report.inputs.append(InputReport(value.name, seen.name, seen.shape, how, number))
            _add_sample(report, runner, known, {value: observed[value] for value in wanted})
            if request.save_outputs:
                saved.append(_by_name({value: stack_iterations(value, observed[value]) for value in wanted}))
    except RejectedError as error:
        raise OpscopeError(f"{runner.description} rejects the model: {error}") from None
    if request.save_outputs:
        save_samples(request.save_outputs, saved)
    report.warnings = list(dict.fromkeys(report.warnings))
    return report


def _observe(
    runner: Runner, wanted: Sequence[Value], known: KnownValues, number: int, count: int
) -> Observed:
    try:
        return observe_explained(runner, wanted, known)
    except OpscopeError as error:
        if count == 1 or isinstance(error, RejectedError):
            raise
        raise OpscopeError(f"sample {number}: {error}") from None


def _add_sample(report: RunReport, runner: Runner, known: KnownValues, observed: Observed) -> None:
    number = report.samples
    report.samples += 1
    tensors = {
        v: report_tensor(v, stack_iterations(v, results), len(results), number)
        for v, results in observed.items()
    }
    report.tensors += tensors.values()
    affected = [value for value, tensor in tensors.items() if tensor.nan or tensor.inf]
    if not affected or report.first_non_finite is not None:
        return
    try:
        origins = find_origins(runner, affected, known)
    except OpscopeError as error:
        report.warnings.append(f"the origin of the NaN or inf could not be traced: {error}")
        return
    if origins:
        report.first_non_finite, report.non_finite_sample = origins[0], number
        report.first_nan = next((origin for origin in origins if origin.kind == "nan"), None)
        if runner.settings.backend == "onnxruntime" and any(t.dtype == "float16" for t in origins[0].outputs):
            report.warnings.append(
                "on the CPU, ONNX Runtime passes float16 on as float32, "
                "so later tensors may not show the damage; `backend='reference'` does"
            )
    else:
        report.warnings.append(
            "the NaN or inf vanishes when each node is observed: a fusion or a random operator makes it"
        )


def _by_name(values: KnownValues) -> Sample:
    """Values of different graphs may share a name."""
    named: Sample = {}
    for value, held in values.items():
        named[f"{value.graph.path}/{value.name}" if value.name in named else value.name] = held
    return named
