"""Building an engine, and saving it with its sidecar."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from opscope.base.errors import OpscopeError
from opscope.base.files import write_together
from opscope.base.interrupts import deferred_errors
from opscope.base.progress import Progress
from opscope.base.source import Source
from opscope.formats.tensorrt import bindings, builder_bindings, sidecar
from opscope.formats.tensorrt.network import network_inputs, network_layers, network_outputs
from opscope.formats.tensorrt.records import EngineRecord, LayerRecord, ProfileRow, TensorRecord
from opscope.runtime.tensorrt.parsing import ParsedNetwork
from opscope.runtime.tensorrt.profile import Profile
from opscope.tools.build.result import Build


class BuildOptions(NamedTuple):
    """The user's settings for TensorRT's builder, as `build_engine` describes them."""

    profiles: Sequence[Profile]
    compute_capabilities: list[str]
    fp16: bool
    timing_cache: str | None


class Plan(NamedTuple):
    """A built engine, and what goes with it."""

    content: memoryview
    record: EngineRecord
    timing_cache: bytes | None
    warnings: list[str]


def build_plan(parsed: ParsedNetwork, options: BuildOptions, progress: Progress) -> Plan:
    """Build a network's engine."""
    trt = bindings.module_of(parsed.network)
    layers = network_layers(parsed.network, owners=parsed)
    config = _create_config(trt, parsed, layers, options)
    cache = None
    if options.timing_cache is not None:
        cache = _attach_timing_cache(trt, config, options.timing_cache)
    inputs = network_inputs(parsed.network)
    profile_rows, warnings = _add_profiles(parsed, config, inputs, options.profiles)
    version = bindings.version_of(trt)
    has_16_bits = any(tensor.dtype in ("float16", "bfloat16") for layer in layers for tensor in layer.outputs)
    if has_16_bits and not options.fp16 and not builder_bindings.is_strongly_typed(trt, parsed.network):
        warnings.append(
            f"{version} computes 16-bit floats in float32, without `strongly_typed=True` or `fp16=True`"
        )
    record = EngineRecord(
        source="",
        inputs=inputs,
        outputs=network_outputs(parsed.network),
        profiles=profile_rows,
        layers=layers,
        version=version,
    )
    content = memoryview(_run_builder(trt, parsed, config, progress))
    return Plan(content, record, cache.content() if cache else None, warnings)


def build_and_save(parsed: ParsedNetwork, path: str, options: BuildOptions, progress: Progress) -> Build:
    """Build a network's engine, and write it to `path` with a sidecar that describes the network."""
    start_time = time.perf_counter()
    content, record, cache, warnings = build_plan(parsed, options, progress)
    sidecar_path = path + sidecar.SUFFIX
    sidecar_content = sidecar.serialize_sidecar(record, sidecar.sha256_of([content]))
    write_together([(path, [content]), (sidecar_path, [sidecar_content])])
    if options.timing_cache is not None and cache is not None:
        write_together([(options.timing_cache, [cache])])
    elif options.timing_cache is not None:
        warnings.append(f"{options.timing_cache} is not written, as {record.version} has timed nothing")
    return Build(
        path=path,
        file_size=content.nbytes,
        description_path=sidecar_path,
        tensorrt=str(record.version),
        seconds=time.perf_counter() - start_time,
        profiles=[row._asdict() for row in record.profiles or ()],
        warnings=warnings,
    )


def _attach_timing_cache(trt: bindings.Trt, config: Any, path: str) -> builder_bindings.TimingCache:
    content = b""
    if os.path.exists(path) and os.path.getsize(path):
        source = Source.of_file(path)
        content = source.read(0, source.size)
    return builder_bindings.TimingCache(trt, config, content, path)


def _create_config(
    trt: bindings.Trt, parsed: ParsedNetwork, layers: Sequence[LayerRecord], options: BuildOptions
) -> Any:
    config = parsed.builder.create_builder_config()
    # With less detail, a loaded engine knows only the names of its layers.
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if options.fp16:
        builder_bindings.enable_fp16(trt, parsed.network, config)
    if any(layer.type in ("QUANTIZE", "DEQUANTIZE") for layer in layers):
        builder_bindings.allow_quantized_layers(trt, parsed.network, config)
    if options.compute_capabilities:
        builder_bindings.set_compute_capabilities(trt, config, options.compute_capabilities)
    return config


def _add_profiles(
    parsed: ParsedNetwork, config: Any, inputs: list[TensorRecord], profiles: Sequence[Profile]
) -> tuple[list[ProfileRow], list[str]]:
    """Add the profiles to the config with their defaults filled in. Returns their rows, and warnings."""
    rows = []
    warnings = []
    for index, user_profile in enumerate(profiles or [Profile()]):
        prefix = ""
        if len(profiles) > 1:
            prefix = f"profile {index}: "
        profile_warnings: list[str] = []
        try:
            profile = Profile(user_profile)  # a copy, so that the user's is not changed
            profile._fill_missing(inputs, profile_warnings.append)
            config.add_optimization_profile(profile.to_trt(parsed.builder, parsed.network))
        except OpscopeError as error:
            raise OpscopeError(f"{prefix}{error}") from None
        warnings += [prefix + warning for warning in profile_warnings]
        ranges = profile._match_inputs(inputs)
        for tensor in inputs:
            if tensor.needs_range:
                rows.append(ProfileRow(index, tensor.name, *ranges[tensor.name]))
    return rows, warnings


def _run_builder(trt: bindings.Trt, parsed: ParsedNetwork, config: Any, progress: Progress) -> Any:
    """Run TensorRT's builder, and return the serialized engine."""
    bindings.take_errors(trt)  # earlier errors are not this build's
    progress("Building the engine", 0, 1)
    with deferred_errors() as errors:
        if hasattr(trt, "IProgressMonitor"):
            monitor = _create_monitor(trt, progress, errors)  # the config does not keep it alive
            config.progress_monitor = monitor
        plan = parsed.builder.build_serialized_network(parsed.network, config)
    if plan is None:
        raise OpscopeError(f"TensorRT cannot build the engine: {bindings.take_errors(trt)}")
    return plan


def _create_monitor(trt: bindings.Trt, progress: Progress, errors: list[BaseException]) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        """Passes on the builder's progress, and stops the build once there is an error, such as Ctrl-C."""

        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.step_counts: dict[str, int] = {}

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            self.step_counts[phase] = steps
            self.step_complete(phase, -1)  # shows the phase with no step done

        def step_complete(self, phase: str, step: int) -> bool:
            """Report a step, and return whether the build should go on."""
            try:
                progress(phase, step + 1, self.step_counts.get(phase, 1))
            except BaseException as error:  # TensorRT would print it, and go on
                errors.append(error)
            return not errors

        def phase_finish(self, phase: str) -> None:
            self.step_counts.pop(phase, None)

    return Monitor()
