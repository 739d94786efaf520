"""Building an engine, and saving it with its sidecar."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from opscope.base.errors import OpscopeError
from opscope.base.files import write_together
from opscope.base.progress import Progress
from opscope.formats.tensorrt import bindings, sidecar
from opscope.formats.tensorrt.network import network_inputs, network_layers, network_outputs
from opscope.formats.tensorrt.records import EngineRecord, ProfileRow, TensorRecord
from opscope.runtime.tensorrt.parsing import ParsedNetwork
from opscope.runtime.tensorrt.profile import Profile
from opscope.tools.build.result import Build


class BuildOptions(NamedTuple):
    """The user's settings for TensorRT's builder, as `build_engine` describes them."""

    profiles: Sequence[Profile]
    compute_capabilities: list[str]
    fp16: bool


def build_and_save(parsed: ParsedNetwork, path: str, options: BuildOptions, progress: Progress) -> Build:
    """Build a network's engine, and write it to `path` with a sidecar that describes the network."""
    trt = bindings.module_of(parsed.network)
    start_time = time.perf_counter()
    config = _create_config(trt, parsed.builder, options)
    inputs = network_inputs(parsed.network)
    profile_rows, warnings = _add_profiles(parsed, config, inputs, options.profiles)
    version = bindings.version_of(trt)
    record = EngineRecord(
        source="",
        inputs=inputs,
        outputs=network_outputs(parsed.network),
        profiles=profile_rows,
        layers=network_layers(parsed.network, owners=parsed),
        version=version,
    )
    plan = memoryview(_build_plan(trt, parsed, config, progress))
    sidecar_path = path + sidecar.SUFFIX
    sidecar_content = sidecar.serialize_sidecar(record, sidecar.sha256_of([plan]))
    write_together([(path, [plan]), (sidecar_path, [sidecar_content])])
    return Build(
        path=path,
        file_size=plan.nbytes,
        description_path=sidecar_path,
        tensorrt=version,
        seconds=time.perf_counter() - start_time,
        profiles=[row._asdict() for row in profile_rows],
        warnings=warnings,
    )


def _create_config(trt: bindings.Trt, builder: Any, options: BuildOptions) -> Any:
    config = builder.create_builder_config()
    # With less detail, a loaded engine knows only the names of its layers.
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    if options.fp16:
        bindings.enable_fp16(trt, config)
    if options.compute_capabilities:
        bindings.set_compute_capabilities(trt, config, options.compute_capabilities)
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


def _build_plan(trt: bindings.Trt, parsed: ParsedNetwork, config: Any, progress: Progress) -> Any:
    """Run TensorRT's builder, and return the serialized engine."""
    bindings.take_errors(trt)  # earlier errors are not this build's
    progress("Building the engine", 0, 1)
    monitor = None
    if hasattr(trt, "IProgressMonitor"):
        monitor = _create_monitor(trt, progress)
        config.progress_monitor = monitor
    plan = parsed.builder.build_serialized_network(parsed.network, config)
    if monitor is not None and monitor.interrupted:
        raise KeyboardInterrupt
    if plan is None:
        raise OpscopeError(f"TensorRT cannot build the engine: {bindings.take_errors(trt)}")
    return plan


def _create_monitor(trt: bindings.Trt, progress: Progress) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        """Passes on the builder's progress, and stops the build at Ctrl-C.

        No other Python code runs during a build, so this is where the interrupt arrives.
        """

        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.step_counts: dict[str, int] = {}
            self.interrupted = False

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            self.step_counts[phase] = steps
            self.step_complete(phase, -1)  # shows the phase with no step done

        def step_complete(self, phase: str, step: int) -> bool:
            """Report a step, and return whether the build should go on."""
            try:
                progress(phase, step + 1, self.step_counts.get(phase, 1))
            except KeyboardInterrupt:
                self.interrupted = True
            return not self.interrupted

        def phase_finish(self, phase: str) -> None:
            self.step_counts.pop(phase, None)

    return Monitor()
