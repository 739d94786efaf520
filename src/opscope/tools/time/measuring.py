"""Running a model under ONNX Runtime: for its latency, for a profile, and for its optimized graph."""

from __future__ import annotations

import math
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opscope.analysis.cuts import Cut, cut_between
from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress, Warn
from opscope.base.temporary import temporary_folder
from opscope.formats.registry import read_model
from opscope.graph.model import Graph, Model, Node
from opscope.graph.types import UNKNOWN
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.editing import graphs_of
from opscope.onnx_edit.naming import Names
from opscope.runtime.data import KnownValues
from opscope.runtime.errors import RejectedError
from opscope.runtime.onnx import ort
from opscope.runtime.onnx.runner import Program
from opscope.runtime.options import OPTIMIZATIONS, BackendOptions
from opscope.tools.time.attribution import attribute_kernels
from opscope.tools.time.kernel import ProfiledKernel
from opscope.tools.time.ort_profile import read_ort_profile
from opscope.tools.time.result import Latency

_TARGET_SECONDS = 1.5
"""How long the counted runs should take together, where their number is not given."""
_MIN_RUNS = 5
_MAX_RUNS = 1000

_MIN_PROFILED_RUNS = 3
MAX_PROFILED_RUNS = 30
_MAX_PROFILE_EVENTS = 60_000
"""Each node is an event in each run. The profiler keeps all in memory and writes 700 bytes for each."""

_MAX_UNMATCHED_SHARE = 0.02
"""The share of a recorded profile's kernels that may be missing from the graph that is taken for its own."""


@dataclass(frozen=True, slots=True)
class PreparedModel:
    """A model with a draft of it in which each node has a unique name, so that a profile tells them apart."""

    model: Model
    cut: Cut
    draft: Draft
    nodes_by_name: dict[str, Node]
    """The original nodes, by their names in the draft."""

    def program(self, executable: ort.OrtExecutable) -> Program:
        """Wrap the compiled draft, so that it takes and gives the original model's values."""
        input_names = {value: self.draft.names.read[value] for value in self.cut.inputs}
        return Program(executable, input_names, self.cut.outputs)


def prepare_model(model: Model) -> PreparedModel:
    """Draft all that the model's outputs need, with a unique name for each node."""
    cut = cut_between((), model.graph.outputs)
    types = {value: value.type for value in (*cut.inputs, *cut.weights)}
    types |= dict.fromkeys(cut.outputs, UNKNOWN)
    nodes_by_name: dict[str, Node] = {}
    for graph in model.graph.walk():
        for node, name in _profiler_names(graph).items():
            if name in nodes_by_name:
                name = f"{name}#{node.id}"
            nodes_by_name[name] = node
    names = Names({node: name for name, node in nodes_by_name.items()})
    return PreparedModel(model, cut, draft_model(model, cut, types, names=names), nodes_by_name)


def time_program(program: Program, sample: KnownValues) -> float:
    """The milliseconds of one run."""
    start = time.perf_counter()
    program.run(sample)
    return (time.perf_counter() - start) * 1000


def measure_latency(
    time_run: Callable[[KnownValues], float],
    samples: Sequence[KnownValues],
    warmup: int,
    runs: int | None,
    progress: Progress,
) -> Latency:
    """Time whole runs with the profiler off. The samples take turns."""
    warmup_ms = []
    for index in range(warmup):
        progress("Warming up", index, warmup)
        warmup_ms.append(time_run(samples[index % len(samples)]))

    counted_ms: list[float] = []
    planned_runs = runs or _MIN_RUNS
    while len(counted_ms) < planned_runs:
        progress("Measuring the latency", len(counted_ms), planned_runs)
        counted_ms.append(time_run(samples[len(counted_ms) % len(samples)]))
        if runs is None and len(counted_ms) == _MIN_RUNS:
            planned_runs = _plan_runs(statistics.median(counted_ms), len(samples))

    return latency_of(warmup_ms, counted_ms)


def latency_of(warmup_ms: Sequence[float], counted_ms: Sequence[float]) -> Latency:
    """The figures of some runs' times."""
    deciles = counted_ms
    if len(counted_ms) > 1:
        deciles = statistics.quantiles(counted_ms, n=10, method="inclusive")
    return Latency(
        median_ms=statistics.median(counted_ms),
        min_ms=min(counted_ms),
        p10_ms=deciles[0],
        p90_ms=deciles[-1],
        max_ms=max(counted_ms),
        first_ms=(warmup_ms or counted_ms)[0],
        runs=len(counted_ms),
        warmup=len(warmup_ms),
    )


def measure_kernels(
    prepared: PreparedModel,
    options: BackendOptions,
    samples: Sequence[KnownValues],
    runs: int,
    progress: Progress,
    warn: Warn,
) -> list[ProfiledKernel]:
    """Run the model under the profiler, and trace each kernel to its original nodes."""
    progress("Loading it for the profiler", 0, 1)
    rounds = max(1, min(runs, _max_profiled_runs(prepared.draft)) // len(samples))
    schedule = list(samples) * (rounds + 1)  # the first round warms up
    with temporary_folder() as folder:
        options = replace(options, profile_prefix=os.path.join(folder, "profile"))
        executable, optimized = _compile_and_read_optimized(prepared.draft, options, folder)
        program = prepared.program(executable)
        try:
            for index, sample in enumerate(schedule):
                progress("Profiling", index, len(schedule))
                program.run(sample)
        finally:
            path = executable.session.end_profiling()
        with open(path, encoding="utf-8", errors="replace") as file:
            profile = file.read()
        if not profile.rstrip().endswith("]"):  # the runtime says nothing when it cannot write
            raise OpscopeError(f"the profile is too large for the space left in {tempfile.gettempdir()}")
        kernels = read_ort_profile(
            profile, "the profile", warn, warmup=len(samples), use_median=len(samples) == 1
        )
    attribute_kernels(kernels, prepared.model, prepared.nodes_by_name, optimized)
    return kernels


def reproduce_optimized_model(
    prepared: PreparedModel, options: BackendOptions, kernels: Sequence[ProfiledKernel]
) -> Model | None:
    """Optimize the model here, to get the graph behind a recorded profile. None if it has other kernels.

    Unless the settings name an optimization level, each is tried, the highest first.
    """
    recorded = {(kernel.name, kernel.op) for kernel in kernels}
    levels = [options.optimization] if options.optimization else list(reversed(OPTIMIZATIONS))
    for level in levels:
        level_settings = replace(options, optimization=level)
        with temporary_folder() as folder:
            try:
                # The executable is dropped at once, as it holds the weights.
                optimized = _compile_and_read_optimized(prepared.draft, level_settings, folder)[1]
            except RejectedError:
                return None
        if optimized is None:
            continue
        reproduced = {(node.name, node.op) for graph in optimized.graph.walk() for node in graph.nodes}
        if len(recorded - reproduced) <= _MAX_UNMATCHED_SHARE * len(recorded):
            return optimized
    return None


def _profiler_names(graph: Graph) -> dict[Node, str]:
    """The name that the profiler gives each node.

    It numbers the nodes that have no name, in the file's order and without the Constants.
    """
    nodes = [node for node in graph.nodes if node.category != "constant"]
    nodes.sort(key=lambda node: node.id)
    return {node: node.name or f"{node.op}_{index}" for index, node in enumerate(nodes)}


def _plan_runs(median_ms: float, sample_count: int) -> int:
    """The number of runs that fills the target time, rounded up so that each sample runs equally often."""
    runs = int(_TARGET_SECONDS * 1000 / median_ms)
    runs = max(_MIN_RUNS, min(runs, _MAX_RUNS))
    return math.ceil(runs / sample_count) * sample_count


def _max_profiled_runs(draft: Draft) -> int:
    """How many runs to profile at most, so that a large model's profile stays of a bearable size."""
    node_count = sum(len(graph.node) for graph in graphs_of(draft.proto))
    runs = _MAX_PROFILE_EVENTS // max(node_count, 1)
    return max(_MIN_PROFILED_RUNS, min(runs, MAX_PROFILED_RUNS))


def _compile_and_read_optimized(
    draft: Draft, options: BackendOptions, folder: str
) -> tuple[ort.OrtExecutable, Model | None]:
    """Compile the draft, and read the optimized model that the runtime saves in the folder, if it can."""
    path = os.path.join(folder, "optimized.onnx")
    try:
        executable = ort.compile_draft(draft, replace(options, optimized_path=path))
        return executable, read_model(path, "onnx", {"ignore_external_data": True})
    except OpscopeError:  # a provider that compiles its part leaves no graph to save
        return ort.compile_draft(draft, options), None
