"""`opscope.time_model`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import replace

from opscope.analysis.input_shapes import InputShapes, apply_input_shapes
from opscope.analysis.listing import TensorInfo
from opscope.api.arguments import Path, Paths, as_list, as_paths, checked
from opscope.api.feeding import Ranges, Samples, as_feed
from opscope.api.inspection import load
from opscope.debug.timing import measuring
from opscope.debug.timing.findings import Timing
from opscope.debug.timing.ort_profile import read_ort_profile
from opscope.debug.timing.tables import tabulate
from opscope.debug.timing.trt_profile import read_trt_profile
from opscope.formats.registry import HEAD_BYTES
from opscope.formats.source import Source, decode_text
from opscope.formats.tensorrt.layer_info import is_layer_info, is_layer_times
from opscope.graph.errors import OpscopeError
from opscope.graph.model import Model
from opscope.graph.progress import Progress, silently
from opscope.runtime.backends.interface import RejectedError, RunError, Settings
from opscope.runtime.conform import type_of
from opscope.runtime.runner import Known, Runner
from opscope.runtime.samples import Feed, fed_samples, observe_explained, run_generated


@checked
def time_model(
    model: object,
    *,
    inputs: Samples = (),
    load_inputs: Paths = (),
    input_shapes: InputShapes | str | None = None,
    val_range: Ranges | None = None,
    seed: int = 0,
    providers: str | Iterable[str] = (),
    optimization: str | None = None,
    threads: int | None = None,
    custom_ops: Paths = (),
    warmup: int = 3,
    runs: int | None = None,
    load_profile: Path | None = None,
    layer_info: Path | None = None,
    progress: Progress | None = None,
) -> Timing:
    """Measure an ONNX model's latency under ONNX Runtime, and the time of each of its nodes.

    Args:
        model: Whatever `load` takes, or its result.
        inputs: With `load_inputs`, `input_shapes`, `val_range` and `seed`, as for `blame`.
        providers: With `optimization` (by default `"all"`), `threads` and `custom_ops`, as for `Session`.
        warmup: Runs that are not counted.
        runs: Runs that are. By default as many as take 1.5 seconds, and at least 5.
        load_profile: Read this file and run nothing: ONNX Runtime's profile, or trtexec's `--exportProfile`.
        layer_info: trtexec's `--exportLayerInfo`, if it is not found beside that.
        progress: Called with what is being done, the parts finished, and the parts in all.

    Raises:
        OpscopeError: The model cannot be read or run, or an argument does not fit.
    """
    loaded = load(model)
    if layer_info is not None and load_profile is None:
        raise OpscopeError("--layer-info goes with trtexec's times, given as --load-profile")
    feed = as_feed(loaded, inputs, load_inputs, input_shapes, val_range, seed)
    settings = Settings("onnxruntime", as_list(providers), optimization, threads, as_paths(custom_ops))
    runner = Runner(loaded, replace(settings, optimization=optimization or "all"))
    if not loaded.graph.outputs:
        raise OpscopeError("the model has no outputs, so nothing in it would run")
    if load_profile is not None:
        return _recorded(
            loaded, os.fspath(load_profile), os.fspath(layer_info) if layer_info else None, feed, settings
        )
    try:
        return _measured(runner, feed, warmup, runs, progress or silently)
    except RejectedError as error:
        raise OpscopeError(f"{runner.description} rejects the model: {error}") from None


def _measured(runner: Runner, feed: Feed, warmup: int, runs: int | None, progress: Progress) -> Timing:
    model = runner.model
    subject, warnings = measuring.prepare(model), list(model.warnings)
    if feed.is_generated:
        progress("Finding inputs that the model accepts", 0, 1)
        samples: list[Known] = [
            run_generated(runner, model.graph.outputs, model.graph.inputs, feed.recipe).inputs.values
        ]
        runner.forget()
    else:
        samples = fed_samples(model, feed, subject.cut.inputs, warnings.append)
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


def _recorded(model: Model, path: str, layer_info: str | None, feed: Feed, settings: Settings) -> Timing:
    source, warnings = Source.of_file(path), list(model.warnings)
    head = source.read(0, HEAD_BYTES)
    start = decode_text(head)
    if is_layer_info(start):
        raise OpscopeError(
            f"{path} has no times. Give it as --layer-info, and --exportProfile's file as --load-profile"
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
    fixed = apply_input_shapes(model.graph.inputs, feed.recipe.shapes)
    if not feed.is_generated:
        fixed = {v: type_of(held) for v, held in fed_samples(model, feed, (), warnings.append)[0].items()}
    return tabulate(
        model,
        kernels,
        model.dialect.infer_types(model, fixed),
        f"{tool}, as recorded in {path}",
        [],
        None,
        warnings,
    )
