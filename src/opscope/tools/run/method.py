"""Running a model and reporting on its tensors: the work behind `opscope run`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from opscope.analysis.select.lookup import Lookup
from opscope.base.errors import OpscopeError
from opscope.base.progress import Warn
from opscope.graph.model import Model, Value
from opscope.runtime.data import KnownValues, type_of
from opscope.runtime.errors import RejectedError
from opscope.runtime.inputs.generate import GenerationOptions, generate_inputs
from opscope.runtime.inputs.npz import Sample, save_samples
from opscope.runtime.inputs.samples import InputSource, load_user_samples, needed_inputs
from opscope.runtime.inputs.sizes import GUESSES
from opscope.runtime.observing import Observed, observe_explained, run_generated
from opscope.runtime.options import BackendOptions
from opscope.runtime.registry import make_runner
from opscope.runtime.runner import Runner
from opscope.runtime.tensor_report import report_tensor, stack_iterations
from opscope.tools.run.non_finite import find_origins
from opscope.tools.run.result import InputReport, RunReport


class _SampleRun(NamedTuple):
    """One run of the model: what went in, and what was observed."""

    inputs: KnownValues
    observed: Observed
    generated_as: Mapping[Value, str]
    """How each input was made. Empty if they were loaded."""


def run_model(
    model: Model,
    *,
    source: InputSource,
    options: BackendOptions,
    outputs: Sequence[str] = (),
    scope: str | None = None,
    save_inputs: str | None = None,
    save_outputs: str | None = None,
) -> RunReport:
    """Run the model on each sample, report on the chosen tensors, and trace the first NaN or inf.

    Args:
        model: One of a format that can be run.
        source: The samples, or how to generate one.
        options: The back end that runs the model.
        outputs: Names or globs of any tensors. By default the model's outputs.
        scope: The nested graph to look for those names in.
        save_inputs: An `.npz` file to write the inputs to. It is replaced if it exists.
        save_outputs: Likewise for the chosen tensors.
    """
    runner = make_runner(model, options)
    tensors = _find_tensors(runner, outputs, scope)
    report = RunReport(
        path=model.path,
        backend=runner.description,
        generated=source.is_generated,
        seed=source.generation.seed if source.is_generated else None,
        warnings=list(model.warnings),
    )
    for path in (save_inputs, save_outputs):
        if path and path.lower().endswith((".json", ".npy")):
            report.warnings.append(f"{path} is written as an .npz archive, whatever its name")

    if source.is_generated:
        runs = _run_on_generated_inputs(runner, tensors, source.generation, save_inputs)
    else:
        runs = _run_on_given_inputs(runner, tensors, source, save_inputs, report.warnings.append)
    outputs_to_save: list[Sample] = []
    try:
        for run in runs:
            report.provider_nodes, report.backend = runner.provider_nodes(), runner.description
            _add_sample(report, runner, tensors, run)
            if save_outputs:
                stacked = {value: stack_iterations(value, run.observed[value]) for value in tensors}
                outputs_to_save.append(_by_name(stacked))
    except RejectedError as error:
        raise OpscopeError(f"{runner.description} rejects the model: {error}") from None
    if save_outputs:
        save_samples(save_outputs, outputs_to_save)
    report.warnings = list(dict.fromkeys(report.warnings))
    return report


def _find_tensors(runner: Runner, names: Sequence[str], scope: str | None) -> list[Value]:
    """The tensors with these names or globs, or else the graph's outputs."""
    lookup = Lookup(runner.model, scope)
    tensors = lookup.values(names, also_inside=runner.can_enter)
    if not tensors:
        tensors = list(dict.fromkeys(lookup.graph.outputs))
    if not tensors:
        raise OpscopeError("the model has no outputs. Name tensors with `outputs=`")
    return tensors


def _run_on_generated_inputs(
    runner: Runner, tensors: Sequence[Value], generation: GenerationOptions, save_path: str | None
) -> Iterator[_SampleRun]:
    """Make the one run on generated inputs."""
    model = runner.model
    if save_path:
        inputs = model.graph.inputs  # saved inputs must do for the whole model
        # The first guess is saved at once, since it is a run that fails whose inputs are wanted most.
        save_samples(save_path, [_by_name(generate_inputs(model, inputs, generation, GUESSES[0]).values)])
    else:
        inputs = needed_inputs(model, tensors)
    run = run_generated(runner, tensors, inputs, generation)
    if save_path:
        save_samples(save_path, [_by_name(run.inputs.values)])
    yield _SampleRun(run.inputs.values, run.observed, generated_as=run.inputs.generated_as)


def _run_on_given_inputs(
    runner: Runner, tensors: Sequence[Value], source: InputSource, save_path: str | None, warn: Warn
) -> Iterator[_SampleRun]:
    """Run the samples one at a time, so that their results are not all in memory at once."""
    samples = load_user_samples(runner.model, source, needed_inputs(runner.model, tensors), warn)
    if save_path:
        save_samples(save_path, [_by_name(sample) for sample in samples])
    for index, sample in enumerate(samples):
        try:
            observed = observe_explained(runner, tensors, sample)
        except OpscopeError as error:
            if len(samples) == 1 or isinstance(error, RejectedError):
                raise
            raise OpscopeError(f"sample {index}: {error}") from None
        yield _SampleRun(sample, observed, generated_as={})


def _add_sample(report: RunReport, runner: Runner, tensors: Sequence[Value], run: _SampleRun) -> None:
    """Add a run's inputs and tensors to the report, and trace its NaN or inf if it is the first with any."""
    index = report.samples
    report.samples += 1
    for value, data in run.inputs.items():
        value_type = type_of(data)
        report.inputs.append(
            InputReport(
                value.name,
                value_type.name,
                value_type.shape,
                generated_as=run.generated_as.get(value),
                sample=index,
            )
        )

    non_finite = []
    for value in dict.fromkeys(tensors):
        results = run.observed[value]
        tensor = report_tensor(value, stack_iterations(value, results), len(results), index)
        report.tensors.append(tensor)
        if tensor.nan or tensor.inf:
            non_finite.append(value)
    if non_finite and report.first_non_finite is None:
        _add_origins(report, runner, non_finite, run.inputs, index)


def _add_origins(
    report: RunReport, runner: Runner, non_finite: list[Value], inputs: KnownValues, sample_index: int
) -> None:
    """Record where the tensors' NaN or inf comes from, or warn that it cannot be traced."""
    try:
        origins = find_origins(runner, non_finite, inputs)
    except OpscopeError as error:
        report.warnings.append(f"the origin of the NaN or inf could not be traced: {error}")
        return
    if not origins:
        report.warnings.append(
            "the NaN or inf vanishes when each node is observed: a fusion or a random operator makes it"
        )
        return

    report.first_non_finite = origins[0]
    report.first_nan = next((origin for origin in origins if origin.kind == "nan"), None)
    report.non_finite_sample = sample_index
    is_float16 = any(output.dtype == "float16" for output in origins[0].outputs)
    if is_float16 and runner.model.format == "onnx" and runner.options.backend == "onnxruntime":
        report.warnings.append(
            "on the CPU, ONNX Runtime passes float16 on as float32, "
            "so later tensors may not show the damage; `backend='reference'` does"
        )


def _by_name(values: KnownValues) -> Sample:
    """Key the values by name. One whose name is taken, by a value of another graph, gets its graph's path."""
    sample: Sample = {}
    for value, data in values.items():
        name = value.name
        if name in sample:
            name = f"{value.graph.path}/{name}"
        sample[name] = data
    return sample
