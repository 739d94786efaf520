"""`opscope.time_model` and `compare_times`."""

from __future__ import annotations

import os
from dataclasses import replace

from opscope.analysis.shapes.input_shapes import InputShapes
from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress, no_progress
from opscope.formats.onnx.dialect import require_onnx
from opscope.graph.model import Model
from opscope.graph.model_like import ModelLike
from opscope.runtime.errors import RejectedError
from opscope.runtime.options import BackendOptions
from opscope.runtime.registry import has_own_runtime, make_runner
from opscope.runtime.runner import Runner
from opscope.tools.arguments import Path, Paths, Providers, as_paths, as_providers, check_arguments
from opscope.tools.inputs import Ranges, Samples, input_source
from opscope.tools.loading import as_model
from opscope.tools.time.comparing import compare_by_running
from opscope.tools.time.method import time_by_running, time_from_profile
from opscope.tools.time.result import TimeComparison, Timing


@check_arguments
def time_model(
    model: ModelLike,
    *,
    inputs: Samples = (),
    load_inputs: Paths = (),
    input_shapes: InputShapes | str | None = None,
    val_range: Ranges | None = None,
    seed: int = 0,
    providers: Providers = (),
    optimization: str | None = None,
    threads: int | None = None,
    custom_ops: Paths = (),
    warmup: int = 3,
    runs: int | None = None,
    load_profile: Path | None = None,
    layer_info: Path | None = None,
    progress: Progress | None = None,
) -> Timing:
    """Measure a model's latency under ONNX Runtime, LiteRT or OpenVINO, and the time of each of its nodes.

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

    Example:
        >>> timing = opscope.time_model("examples/tiny_transformer.onnx", runs=5)
        >>> slowest = timing.nodes[0]
        >>> 0 < slowest.ms <= timing.total_ms
        True
    """
    loaded = as_model(model)
    if layer_info is not None and load_profile is None:
        raise OpscopeError("`layer_info=` goes with trtexec's times, given as `load_profile=`")
    if runs is not None and load_profile is not None:
        raise OpscopeError("`load_profile=` runs nothing, so it does not go with `runs=`")
    source = input_source(loaded, inputs, load_inputs, input_shapes, val_range, seed)
    options = BackendOptions(
        backend="onnxruntime",
        providers=as_providers(providers),
        optimization=optimization,
        threads=threads,
        custom_ops=as_paths(custom_ops),
    )
    # This checks the model and the settings, so it is made for a recorded profile too.
    runner = _runner_for(loaded, options)
    if load_profile is not None:
        require_onnx(loaded)
        layer_info_path = os.fspath(layer_info) if layer_info else None
        return time_from_profile(loaded, os.fspath(load_profile), layer_info_path, source, options)
    try:
        return time_by_running(runner, source, warmup, runs, progress or no_progress)
    except RejectedError as error:
        raise OpscopeError(f"{runner.description} rejects the model: {error}") from None


@check_arguments
def compare_times(
    a: ModelLike,
    b: ModelLike,
    *,
    inputs: Samples = (),
    load_inputs: Paths = (),
    input_shapes: InputShapes | str | None = None,
    val_range: Ranges | None = None,
    seed: int = 0,
    providers: Providers = (),
    optimization: str | None = None,
    threads: int | None = None,
    custom_ops: Paths = (),
    warmup: int = 3,
    runs: int | None = None,
    progress: Progress | None = None,
) -> TimeComparison:
    """Time two models in turns on the same inputs, and tell whether the second is faster, and where.

    The arguments are those of `time_model`. By default there are as many `runs` as take 3 seconds.

    Raises:
        OpscopeError: A model cannot be read or run, or an argument does not fit.

    Example:
        >>> result = opscope.compare_times(*["examples/tiny_transformer.onnx"] * 2, runs=3)
        >>> result.verdict, result.rounds
        ('noise', 3)
    """
    models = [as_model(a), as_model(b)]
    source = input_source(models[0], inputs, load_inputs, input_shapes, val_range, seed)
    options = BackendOptions(
        "onnxruntime", as_providers(providers), optimization, threads, as_paths(custom_ops)
    )
    runners = [_runner_for(model, options, takes_turns=True) for model in models]
    try:
        return compare_by_running(runners, source, warmup, runs, progress or no_progress)
    except RejectedError as error:
        raise OpscopeError(f"the runtime rejects one of the models: {error}") from None


def _runner_for(model: Model, options: BackendOptions, takes_turns: bool = False) -> Runner:
    if not has_own_runtime(model):
        options = replace(options, optimization=options.optimization or "all", takes_turns=takes_turns)
    runner = make_runner(model, options)
    if not model.graph.outputs:
        raise OpscopeError("the model has no outputs, so nothing in it would run")
    return runner
