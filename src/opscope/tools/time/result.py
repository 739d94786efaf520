"""The results of `time_model` and `compare_times`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from opscope.analysis.summary.listing import TensorInfo
from opscope.render.result import Result


@dataclass(frozen=True, slots=True)
class Latency:
    """How long one run of the whole model takes with the profiler off, in milliseconds.

    Attributes:
        median_ms: The median of the counted runs.
        min_ms: The fastest of them.
        p10_ms: Their 10th percentile.
        p90_ms: Their 90th percentile.
        max_ms: The slowest of them.
        first_ms: The very first run. It is not one of the counted runs, unless `warmup` is 0.
        runs: The number of counted runs.
        warmup: The number of runs before those.
    """

    median_ms: float
    min_ms: float
    p10_ms: float
    p90_ms: float
    max_ms: float
    first_ms: float
    runs: int
    warmup: int


@dataclass(frozen=True, slots=True)
class KernelTime:
    """The time of one kernel: a step that the runtime executes, which may compute several nodes.

    Attributes:
        name: The runtime's name for the kernel.
        op: The runtime's operator, such as `FusedConv`.
        ms: Its time in one run of the model, without the kernels that run inside it.
        calls: How often it is called in one run, on average. In a loop that is more than once.
        nodes: The original nodes that it computes, the main one first. Empty if they are not known.
        conversion: Whether the runtime added it to change the layout for those nodes.
    """

    name: str
    op: str
    ms: float
    calls: float
    nodes: list[str]
    conversion: bool


@dataclass(frozen=True, slots=True)
class NodeTime:
    """The time that is charged to one node of the original model.

    A fused kernel's time goes to its nodes by their MACs or, if none has any, to the main one.

    Attributes:
        node: The node's name, or a label such as `Conv#12` if it has no name of its own.
        op: Its operator.
        ms: Its time in one run of the model. For an If or a Loop, that is without the body.
        conversion_ms: The part of `ms` that goes into layout conversions.
        macs: Its multiply-accumulates in one run of the model. None if they are not known.
        fused: The operators of the other nodes that are computed with it.
        module: The path of its module, as `opscope inspect` shows it.
        source: The lines of the program that it was exported from, outermost first, if they are recorded.
    """

    node: str
    op: str
    ms: float
    conversion_ms: float
    macs: int | None
    fused: list[str]
    module: str
    source: list[str]


@dataclass(frozen=True, slots=True)
class OperatorTime:
    """The time of all the nodes with one operator.

    Attributes:
        op: The operator. A fused chain of small ones goes by its kernel's, such as `BiasGelu`.
        ms: The nodes' time in one run of the model.
        count: The number of nodes.
        macs: Their multiply-accumulates. None if those of any node are not known.
    """

    op: str
    ms: float
    count: int
    macs: int | None


@dataclass(frozen=True, slots=True)
class ModuleTime:
    """The time of a module with all that is inside it. The figures are totals over all repeats.

    Attributes:
        name: Its name within its parent. Empty for the whole model.
        repeats: How many like modules are folded into this one, as in `layer.0-5`.
        ms: Its time in one run of the model.
        macs: Its multiply-accumulates. None if those of any timed node are not known.
        children: The modules inside it that take any time.
    """

    name: str
    repeats: int
    ms: float
    macs: int | None
    children: list[ModuleTime]


@dataclass
class Timing(Result):
    """Where a model's time goes, in milliseconds for one run.

    The fields are the keys of `opscope time --json`.

    Attributes:
        path: The model's file. None for a model in memory.
        backend: What ran the model, or the profile that was read.
        inputs: The inputs of the first sample. Empty for a recorded profile.
        latency: The time of the whole model, with the profiler off. None for a recorded profile.
        total_ms: The time of all kernels, under the profiler.
        unattributed_ms: The part of that in kernels that could not be traced to a node.
        conversion_ms: The part of that in layout conversions.
        kernels: The time by kernel, slowest first.
        nodes: The time by original node, slowest first.
        operators: The time by operator, slowest first.
        modules: The time by module, as a tree whose root is the whole model.
        warnings: What the command prints on standard error.
        provider_nodes: How many nodes each execution provider has run. Empty on the CPU alone.
    """

    path: str | None
    backend: str
    inputs: list[TensorInfo]
    latency: Latency | None
    total_ms: float
    unattributed_ms: float
    conversion_ms: float
    kernels: list[KernelTime]
    nodes: list[NodeTime]
    operators: list[OperatorTime]
    modules: ModuleTime
    warnings: list[str]
    provider_nodes: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ModuleChange:
    """A module's time in two models, under the profiler.

    Attributes:
        module: Its path. If modules inside it have rows of their own, this is for the rest of it.
        a_ms: Its time in one run of the first model. None if that has no such module.
        b_ms: Likewise in the second.
    """

    module: str
    a_ms: float | None
    b_ms: float | None


@dataclass
class TimeComparison(Result):
    """Two models' latencies, from runs in turns. The fields are the keys of `opscope time A B --json`.

    Attributes:
        verdict: What the second model is beside the first. `noise` if the difference may be only that.
        ratio: The second's latency over the first's: the median over the rounds.
        ratio_low: With `ratio_high`, where that is with 99% confidence. 0 for under 8 rounds.
        ratio_high: See `ratio_low`. Infinite for under 8 rounds.
        rounds: How many turns each has had.
        a: All about the first model.
        b: All about the second.
        modules: The time by module, with the largest difference first.
        warnings: What the command prints on standard error.
    """

    verdict: Literal["faster", "slower", "noise"]
    ratio: float
    ratio_low: float
    ratio_high: float
    rounds: int
    a: Timing
    b: Timing
    modules: list[ModuleChange]
    warnings: list[str]
