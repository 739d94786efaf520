"""The result of `time_model`."""

from __future__ import annotations

from dataclasses import dataclass, field

from opscope.analysis.summary.listing import TensorInfo
from opscope.graph.model import Node
from opscope.render.result import Result


@dataclass(slots=True)
class Measured:
    """A kernel as a profile tells of it, and what is then found out about it."""

    name: str
    op: str
    ms: float
    """In one run of the model, without the kernels that run inside it."""
    calls: float = 1
    nodes: list[Node] = field(default_factory=list)
    is_conversion: bool = False


@dataclass(frozen=True, slots=True)
class Latency:
    median_ms: float
    min_ms: float
    p10_ms: float
    p90_ms: float
    max_ms: float
    first_ms: float
    """The very first run, which counts in none of the others."""
    runs: int
    warmup: int


@dataclass(frozen=True, slots=True)
class KernelTime:
    name: str
    op: str
    ms: float
    calls: float
    nodes: list[str]
    """The original nodes that it computes, the main one first. Empty if they are not known."""
    conversion: bool
    """Whether the runtime added it to change the layout for those nodes."""


@dataclass(frozen=True, slots=True)
class NodeTime:
    node: str
    op: str
    ms: float
    conversion_ms: float
    """The part of `ms` that goes into layout conversions."""
    macs: int | None
    fused: list[str]
    """The operators of the other nodes that are computed with it."""
    module: str
    source: list[str]


@dataclass(frozen=True, slots=True)
class OperatorTime:
    op: str
    ms: float
    count: int
    macs: int | None


@dataclass(frozen=True, slots=True)
class ModuleTime:
    name: str
    repeats: int
    ms: float
    macs: int | None
    children: list[ModuleTime]


@dataclass
class Timing(Result):
    """Milliseconds for one run. The fields are the keys of `opscope time --json`."""

    path: str | None
    backend: str
    """What ran the model, or the profile that was read."""
    inputs: list[TensorInfo]
    latency: Latency | None
    total_ms: float
    """Of all kernels, under the profiler."""
    unattributed_ms: float
    conversion_ms: float
    kernels: list[KernelTime]
    nodes: list[NodeTime]
    operators: list[OperatorTime]
    modules: ModuleTime
    """The root, which is the whole model."""
    warnings: list[str]
