"""A `Timing` from runs of the model, or from a profile that was recorded elsewhere."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial
from typing import cast

from opscope.analysis.shapes.input_shapes import apply_input_shapes
from opscope.analysis.summary.listing import TensorInfo
from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress, Warn
from opscope.base.source import Source, decode_text
from opscope.formats.registry import HEAD_BYTES
from opscope.formats.tensorrt.layer_info import is_layer_info, is_layer_times
from opscope.graph.model import Model, Value
from opscope.graph.types import ValueType
from opscope.runtime.data import KnownValues, type_of
from opscope.runtime.errors import RunError
from opscope.runtime.inputs.samples import InputSource, load_user_samples, needed_inputs
from opscope.runtime.native.runner import NativeRunner
from opscope.runtime.observing import observe_explained, run_generated
from opscope.runtime.onnx.runner import OnnxRunner
from opscope.runtime.options import BackendOptions
from opscope.runtime.runner import Runner
from opscope.tools.time import measuring
from opscope.tools.time.attribution import attribute_kernels
from opscope.tools.time.kernel import ProfiledKernel
from opscope.tools.time.ort_profile import read_ort_profile
from opscope.tools.time.result import Latency, Timing
from opscope.tools.time.tables import build_timing
from opscope.tools.time.trt_profile import read_trt_profile

_COMPILED_KERNEL = re.compile(r"\w+ExecutionProvider_")


def time_by_running(
    runner: Runner, source: InputSource, warmup: int, runs: int | None, progress: Progress
) -> Timing:
    """Measure the latency, and then each kernel under the profiler."""
    warnings = list(runner.model.warnings)
    samples = find_samples(runner, source, progress, warnings.append)
    progress("Loading the model", 0, 1)
    time_run = make_timer(runner)
    latency = measuring.measure_latency(time_run, samples, warmup, runs, progress)
    del time_run  # it holds the weights
    return timing_with(runner, samples, latency, progress, warnings)


def timing_with(
    runner: Runner, samples: list[KnownValues], latency: Latency, progress: Progress, warnings: list[str]
) -> Timing:
    """Add each kernel's time to a latency that has been measured."""
    model, provider_nodes = runner.model, runner.provider_nodes()
    kernels = _measure_kernels(runner, samples, latency.runs, progress, warnings.append)

    progress("Counting MACs", 0, 1)
    input_types = _types_of(samples[0])
    if any(_types_of(sample) != input_types for sample in samples[1:]):
        warnings.append("the samples differ in shape. Times are of all of them, and MACs of the first")
    tensor_types = {value: value_type for value, value_type in input_types.items() if value_type.is_tensor}
    if isinstance(runner, NativeRunner):  # its format has no shape inference here
        tensor_types = _types_of(runner.observe_all(samples[0]))
    timing = build_timing(
        model,
        kernels,
        model.dialect.infer_types(model, tensor_types),
        backend=runner.description,
        inputs=[
            TensorInfo(value.name, value_type.name, value_type.shape)
            for value, value_type in input_types.items()
        ],
        latency=latency,
        warnings=list(dict.fromkeys(warnings)),
    )
    timing.provider_nodes = provider_nodes
    return timing


def find_samples(runner: Runner, source: InputSource, progress: Progress, warn: Warn) -> list[KnownValues]:
    """The user's samples, or else a generated one that the model accepts."""
    graph = runner.model.graph
    if not source.is_generated:
        return load_user_samples(runner.model, source, needed_inputs(runner.model, graph.outputs), warn)
    progress("Finding inputs that the model accepts", 0, 1)
    sample = run_generated(runner, graph.outputs, graph.inputs, source.generation).inputs.values
    runner.clear_cache()
    return [sample]


def make_timer(runner: Runner) -> Callable[[KnownValues], float]:
    """A function that runs the whole model once, and returns the milliseconds."""
    outputs = runner.model.graph.outputs
    time_run: Callable[[KnownValues], float]
    if isinstance(runner, NativeRunner):
        runner.prepare(outputs)
        time_run = runner.time_run
    else:
        prepared = measuring.prepare_model(runner.model)
        time_run = partial(
            measuring.time_program, cast(OnnxRunner, runner).compile(prepared.cut, prepared.draft)
        )
    runner.provider_nodes()  # for its check

    def time_explained(sample: KnownValues) -> float:
        try:
            return time_run(sample)
        except RunError as error:
            observe_explained(runner, outputs, sample)  # raises an error that names the node
            raise OpscopeError(f"the run failed: {error}") from None

    return time_explained


def _measure_kernels(
    runner: Runner, samples: list[KnownValues], runs: int, progress: Progress, warn: Warn
) -> list[ProfiledKernel]:
    if isinstance(runner, NativeRunner):
        progress("Profiling", 0, 1)
        if runner.kernel_warning:
            warn(runner.kernel_warning)
        if len(samples) > 1:
            warn("the kernels are timed on the first sample")
        timed = runner.time_kernels(samples[0], min(runs, measuring.MAX_PROFILED_RUNS))
        return [ProfiledKernel(name, op, ms, nodes=nodes) for name, op, ms, nodes in timed]
    prepared = measuring.prepare_model(runner.model)
    kernels = measuring.measure_kernels(prepared, runner.options, samples, runs, progress, warn)
    if any(_COMPILED_KERNEL.match(kernel.name) for kernel in kernels):
        warn("a provider compiles its nodes into kernels of its own, inside which nothing is timed")
    return kernels


def time_from_profile(
    model: Model, path: str, layer_info: str | None, source: InputSource, options: BackendOptions
) -> Timing:
    """Read the times from a file. The inputs only give the shapes by which MACs are counted."""
    warnings = list(model.warnings)
    kernels, profiler = _read_profile(model, path, layer_info, options, warnings.append)
    if not kernels:
        raise OpscopeError(f"{path} holds no kernel's time")
    if not any(kernel.nodes for kernel in kernels):
        raise OpscopeError(f"no kernel in {path} comes from a node of this model")

    if source.is_generated:
        input_types = apply_input_shapes(model.graph.inputs, source.generation.shapes)
    else:
        input_types = _types_of(load_user_samples(model, source, (), warnings.append)[0])
    return build_timing(
        model,
        kernels,
        model.dialect.infer_types(model, input_types),
        backend=f"{profiler}, as recorded in {path}",
        inputs=[],
        latency=None,
        warnings=warnings,
    )


def _read_profile(
    model: Model, path: str, layer_info: str | None, options: BackendOptions, warn: Warn
) -> tuple[list[ProfiledKernel], str]:
    """A profile's kernels, traced to the model's nodes, and the name of the program that wrote it."""
    file = Source.of_file(path)
    head = file.read(0, HEAD_BYTES)
    head_text = decode_text(head)
    if is_layer_info(head_text):
        raise OpscopeError(
            f"{path} has no times. Give it as `layer_info=`, and --exportProfile's file as `load_profile=`"
        )
    if is_layer_times(head_text):
        return read_trt_profile(file, head, model, layer_info), "trtexec"

    kernels = read_ort_profile(decode_text(file.read(0, file.size)), path, warn)
    if kernels:
        prepared = measuring.prepare_model(model)
        optimized = measuring.reproduce_optimized_model(prepared, options, kernels)
        attribute_kernels(kernels, model, prepared.nodes_by_name, optimized)
        if optimized is None:
            warn(
                "ONNX Runtime makes other kernels here, so the recorded ones are traced by their names alone"
            )
    return kernels, "ONNX Runtime"


def _types_of(sample: KnownValues) -> dict[Value, ValueType]:
    return {value: type_of(data) for value, data in sample.items()}
