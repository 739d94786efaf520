"""Building an engine, and the JSON beside it."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

from opscope.base.errors import OpscopeError
from opscope.base.files import write_together
from opscope.base.progress import Progress
from opscope.formats.tensorrt import bindings, sidecar
from opscope.formats.tensorrt.network import network_inputs, network_layers, network_outputs
from opscope.formats.tensorrt.records import EngineRecord, ProfileRow
from opscope.runtime.tensorrt.parsing import Parsed
from opscope.runtime.tensorrt.profile import Profile, needs_range
from opscope.tools.build.result import Build


def build(
    parsed: Parsed,
    path: str,
    profiles: Sequence[Profile],
    capabilities: list[str],
    fp16: bool,
    progress: Progress,
) -> Build:
    builder, network = parsed.builder, parsed.network
    trt = bindings.module_of(network)
    started = time.perf_counter()
    config = builder.create_builder_config()
    # So that the live engine can tell its layers.
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED
    bindings.set_targets(trt, config, capabilities, fp16)
    inputs = network_inputs(network)
    rows, warnings = [], []
    for number, given in enumerate(profiles or [Profile()]):
        of_profile = f"profile {number}: " * (len(profiles) > 1)
        remarks: list[str] = []
        try:
            profile = Profile(given)._fill(inputs, remarks.append)
            config.add_optimization_profile(profile.to_trt(builder, network))
        except OpscopeError as error:
            raise OpscopeError(f"{of_profile}{error}") from None
        warnings += [of_profile + remark for remark in remarks]
        ranges = profile._resolve(inputs)
        rows += [
            ProfileRow(number, tensor.name, *ranges[tensor.name]) for tensor in inputs if needs_range(tensor)
        ]
    record = EngineRecord("", inputs, network_outputs(network), rows, network_layers(network, parsed))
    record.version = bindings.version_of(trt)
    plan = memoryview(_serialize(trt, builder, network, config, progress))
    described = path + sidecar.SUFFIX
    write_together([(path, [plan]), (described, [sidecar.to_sidecar(record, sidecar.sha256_of([plan]))])])
    seconds = time.perf_counter() - started
    return Build(
        path, plan.nbytes, described, record.version, seconds, [row._asdict() for row in rows], warnings
    )


def _serialize(trt: bindings.Trt, builder: Any, network: Any, config: Any, progress: Progress) -> Any:
    bindings.take_errors(trt)
    progress("Building the engine", 0, 1)
    monitor = _monitor(trt, progress) if hasattr(trt, "IProgressMonitor") else None
    if monitor is not None:
        config.progress_monitor = monitor
    plan = builder.build_serialized_network(network, config)
    if monitor is not None and monitor.interrupted:
        raise KeyboardInterrupt
    if plan is None:
        raise OpscopeError(f"TensorRT cannot build the engine: {bindings.take_errors(trt)}")
    return plan


def _monitor(trt: bindings.Trt, progress: Progress) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        """Python runs only in here during a build, so this is also where Ctrl-C arrives."""

        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.steps: dict[str, int] = {}
            self.interrupted = False

        def phase_start(self, phase: str, parent: str | None, steps: int) -> None:
            self.steps[phase] = steps
            self.step_complete(phase, -1)

        def step_complete(self, phase: str, step: int) -> bool:
            try:
                progress(phase, step + 1, self.steps.get(phase, 1))
            except KeyboardInterrupt:
                self.interrupted = True
            return not self.interrupted

        def phase_finish(self, phase: str) -> None:
            self.steps.pop(phase, None)

    return Monitor()
