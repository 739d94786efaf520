"""A Timing from runs of the model, or from a profile that was recorded elsewhere."""

from __future__ import annotations

from opscope.analysis.shapes.input_shapes import apply_input_shapes
from opscope.analysis.summary.listing import TensorInfo
from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress
from opscope.base.source import Source, decode_text
from opscope.formats.registry import HEAD_BYTES
from opscope.formats.tensorrt.layer_info import is_layer_info, is_layer_times
from opscope.graph.model import Model
from opscope.runtime.data import KnownValues, type_of
from opscope.runtime.errors import RunError
from opscope.runtime.inputs.samples import InputSource, given_samples
from opscope.runtime.onnx.backend import BackendOptions
from opscope.runtime.onnx.observing import observe_explained, run_generated
from opscope.runtime.onnx.runner import Runner
from opscope.tools.time import measuring
from opscope.tools.time.ort_profile import read_ort_profile
from opscope.tools.time.result import Timing
from opscope.tools.time.tables import tabulate
from opscope.tools.time.trt_profile import read_trt_profile


def measured_timing(
    runner: Runner, feed: InputSource, warmup: int, runs: int | None, progress: Progress
) -> Timing:
    model = runner.model
    subject, warnings = measuring.prepare(model), list(model.warnings)
    if feed.is_generated:
        progress("Finding inputs that the model accepts", 0, 1)
        samples: list[KnownValues] = [
            run_generated(runner, model.graph.outputs, model.graph.inputs, feed.generation).inputs.values
        ]
        runner.forget()
    else:
        samples = given_samples(model, feed, subject.cut.inputs, warnings.append)
    try:
        latency = measuring.measure_latency(subject, runner.settings, samples, warmup, runs, progress)
    except RunError as error:
        for known in samples:
            observe_explained(runner, model.graph.outputs, known)
        raise OpscopeError(f"the run failed: {error}") from None
    kernels = measuring.measure_kernels(subject, runner.settings, samples, latency.runs, progress)
    progress("Counting MACs", 0, 1)
    types = [{value: type_of(held) for value, held in known.items()} for known in samples]
    if any(other != types[0] for other in types):
        warnings.append("the samples differ in shape. Times are of all of them, and MACs of the first")
    inferred = model.dialect.infer_types(model, {v: held for v, held in types[0].items() if held.is_tensor})
    shown = [TensorInfo(value.name, held.name, held.shape) for value, held in types[0].items()]
    return tabulate(
        model, kernels, inferred, runner.description, shown, latency, list(dict.fromkeys(warnings))
    )


def recorded_timing(
    model: Model, path: str, layer_info: str | None, feed: InputSource, settings: BackendOptions
) -> Timing:
    source, warnings = Source.of_file(path), list(model.warnings)
    head = source.read(0, HEAD_BYTES)
    start = decode_text(head)
    if is_layer_info(start):
        raise OpscopeError(
            f"{path} has no times. Give it as `layer_info=`, and --exportProfile's file as `load_profile=`"
        )
    if is_layer_times(start):
        kernels, tool = read_trt_profile(source, head, model, layer_info), "trtexec"
    else:
        kernels, tool = read_ort_profile(decode_text(source.read(0, source.size)), path), "ONNX Runtime"
        if kernels and not measuring.attribute_recorded(kernels, measuring.prepare(model), settings):
            warnings.append(
                "ONNX Runtime makes other kernels here, so the recorded ones are traced by their names alone"
            )
    if not any(kernel.nodes for kernel in kernels):
        raise OpscopeError(
            f"no kernel in {path} comes from a node of this model"
            if kernels
            else f"{path} holds no kernel's time"
        )
    fixed = apply_input_shapes(model.graph.inputs, feed.generation.shapes)
    if not feed.is_generated:
        fixed = {v: type_of(held) for v, held in given_samples(model, feed, (), warnings.append)[0].items()}
    return tabulate(
        model,
        kernels,
        model.dialect.infer_types(model, fixed),
        f"{tool}, as recorded in {path}",
        [],
        None,
        warnings,
    )
