"""Running a model under ONNX Runtime: for its latency, for a profile, and for its optimized graph."""

from __future__ import annotations

import os
import statistics
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from opscope.analysis.cuts import Cut, cut_between
from opscope.base.errors import OpscopeError
from opscope.base.progress import Progress
from opscope.formats.registry import read_model
from opscope.graph.model import Graph, Model, Node
from opscope.graph.types import UNKNOWN
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.editing import graphs_of
from opscope.onnx_edit.naming import Names
from opscope.runtime.data import KnownValues
from opscope.runtime.errors import RejectedError
from opscope.runtime.onnx import ort
from opscope.runtime.onnx.backend import OPTIMIZATIONS, BackendOptions
from opscope.runtime.onnx.runner import Program
from opscope.tools.time.attribution import attribute
from opscope.tools.time.ort_profile import read_ort_profile
from opscope.tools.time.result import Latency, Measured

_SECONDS = 1.5
_FEWEST_RUNS, _MOST_RUNS = 5, 1000
_MOST_EVENTS = 60_000
"""The profiler keeps all in memory and writes 700 bytes for each."""


@dataclass(frozen=True, slots=True)
class Subject:
    model: Model
    cut: Cut
    draft: Draft
    names: dict[str, Node]
    """Each node has a name of its own in the draft."""

    def program(self, executable: ort.OrtExecutable) -> Program:
        return Program(
            executable, {value: self.draft.names.read[value] for value in self.cut.inputs}, self.cut.outputs
        )


def prepare(model: Model) -> Subject:
    cut = cut_between((), model.graph.outputs)
    types = {value: value.type for value in (*cut.inputs, *cut.weights)} | dict.fromkeys(cut.outputs, UNKNOWN)
    names: dict[str, Node] = {}
    for graph in model.graph.walk():
        for node, name in _runtime_names(graph).items():
            names[f"{name}#{node.id}" if name in names else name] = node
    draft = draft_model(model, cut, types, names=Names({node: name for name, node in names.items()}))
    return Subject(model, cut, draft, names)


def _runtime_names(graph: Graph) -> dict[Node, str]:
    """The profiler numbers the nodes that have no name, as the file lists them and without Constants."""
    nodes = sorted((node for node in graph.nodes if node.category != "constant"), key=lambda node: node.id)
    return {node: node.name or f"{node.op}_{at}" for at, node in enumerate(nodes)}


def measure_latency(
    subject: Subject,
    settings: BackendOptions,
    samples: Sequence[KnownValues],
    warmup: int,
    runs: int | None,
    progress: Progress,
) -> Latency:
    progress("Loading the model", 0, 1)
    program = subject.program(ort.compile_draft(subject.draft, settings))

    def timed(number: int) -> float:
        start = time.perf_counter()
        program.run(samples[number % len(samples)])
        return (time.perf_counter() - start) * 1000

    cold = []
    for number in range(warmup):
        progress("Warming up", number, warmup)
        cold.append(timed(number))
    times: list[float] = []
    planned = runs or _FEWEST_RUNS
    while len(times) < planned:
        progress("Measuring the latency", len(times), planned)
        times.append(timed(len(times)))
        if runs is None and len(times) == _FEWEST_RUNS:
            planned = min(_MOST_RUNS, int(_SECONDS * 1000 / statistics.median(times)))
            planned = max(planned, _FEWEST_RUNS)
            planned += -planned % len(samples)
    tenths = statistics.quantiles(times, n=10, method="inclusive") if len(times) > 1 else times
    return Latency(
        statistics.median(times),
        min(times),
        tenths[0],
        tenths[-1],
        max(times),
        (cold or times)[0],
        len(times),
        warmup,
    )


def measure_kernels(
    subject: Subject, settings: BackendOptions, samples: Sequence[KnownValues], runs: int, progress: Progress
) -> list[Measured]:
    progress("Loading it for the profiler", 0, 1)
    nodes = sum(len(graph.node) for graph in graphs_of(subject.draft.proto))
    rounds = max(1, min(runs, 30, max(3, _MOST_EVENTS // max(nodes, 1))) // len(samples))
    with tempfile.TemporaryDirectory(prefix="opscope-", ignore_cleanup_errors=True) as folder:
        executable, optimized = _with_graph(
            subject, replace(settings, profile_prefix=os.path.join(folder, "profile")), folder
        )
        program = subject.program(executable)
        try:
            for number, sample in enumerate(planned := [*samples] * (rounds + 1)):
                progress("Profiling", number, len(planned))
                program.run(sample)
        finally:
            path = executable.session.end_profiling()
        with open(path, encoding="utf-8", errors="replace") as file:
            profile = file.read()
        if not profile.rstrip().endswith("]"):  # the runtime says nothing when it cannot write
            raise OpscopeError(f"the profile is too large for the space left in {tempfile.gettempdir()}")
        kernels = read_ort_profile(profile, "the profile", len(samples), len(samples) == 1)
    attribute(kernels, subject.model, subject.names, optimized)
    return kernels


def attribute_recorded(kernels: Sequence[Measured], subject: Subject, settings: BackendOptions) -> bool:
    """Optimizes the model here, to see whether that gives the recorded kernels. Returns whether it does."""
    recorded = {(kernel.name, kernel.op) for kernel in kernels}
    for level in [settings.optimization] if settings.optimization else reversed(OPTIMIZATIONS):
        with tempfile.TemporaryDirectory(prefix="opscope-", ignore_cleanup_errors=True) as folder:
            try:
                optimized = _with_graph(subject, replace(settings, optimization=level), folder)[1]
            except RejectedError:
                break
        own = (
            {(node.name, node.op) for graph in optimized.graph.walk() for node in graph.nodes}
            if optimized
            else set()
        )
        if len(recorded - own) <= 0.02 * len(recorded):
            attribute(kernels, subject.model, subject.names, optimized)
            return True
    attribute(kernels, subject.model, subject.names, None)
    return False


def _with_graph(
    subject: Subject, settings: BackendOptions, folder: str
) -> tuple[ort.OrtExecutable, Model | None]:
    path = os.path.join(folder, "optimized.onnx")
    try:
        executable = ort.compile_draft(subject.draft, replace(settings, optimized_path=path))
        return executable, read_model(path, "onnx", {"ignore_external_data": True})
    except OpscopeError:  # a provider that compiles its part leaves no graph to save
        return ort.compile_draft(subject.draft, settings), None
