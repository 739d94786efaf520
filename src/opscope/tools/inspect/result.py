"""The result of `summarize`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from opscope.analysis.summary.listing import (
    GraphListing,
    TensorInfo,
    WeightInfo,
)
from opscope.analysis.summary.module_table import ModuleInfo
from opscope.graph.quantity import Quantity
from opscope.render.result import Result


@dataclass(frozen=True, slots=True)
class WeightTotal:
    tensors: int
    parameters: int
    bytes: int


@dataclass(frozen=True, slots=True)
class GraphInfo:
    """A function, or a nested graph named by its path."""

    name: str
    node_count: int
    op_counts: dict[str, int]


@dataclass(frozen=True, slots=True)
class FunctionInfo(GraphInfo):
    calls: int
    spare: bool
    """Whether it is only listed as stored, and the main graph holds all that runs of it."""


@dataclass(frozen=True, slots=True)
class ShapeCoverage:
    """Of the tensors that nodes compute, how many have every dimension as a number or a symbol."""

    tensors: int
    known: int
    lost_at: dict[str, list[str]]
    """By operator, the nodes whose operands' shapes are known and whose results' are not."""


@dataclass(frozen=True, slots=True)
class SizeFinding:
    tensor: str
    """The tensor whose values decide the size."""
    argument: str
    node: str
    op: str
    graph: str
    outputs: list[str]


@dataclass(repr=False)
class Summary(Result):
    """The fields are the keys of `opscope inspect --json`. What was not asked for or is unknown is None."""

    format: str
    path: str | None
    file_size: int | None
    format_version: str | None
    producer: str | None
    opsets: dict[str, int]
    unused_opsets: list[str]
    metadata: dict[str, str]
    facts: dict[str, str | int | None]
    inputs: list[TensorInfo] | None
    outputs: list[TensorInfo] | None
    tables: dict[str, list[dict[str, Any]]]
    node_count: int | None
    op_counts: dict[str, int] | None
    parameters: int | None
    weight_bytes: int | None
    shared_weight_bytes: int
    weights_by_dtype: dict[str, WeightTotal]
    external_data: dict[str, WeightTotal]
    functions: list[FunctionInfo]
    subgraphs: list[GraphInfo]
    modules_from: str
    modules: ModuleInfo
    macs: Quantity | None = None
    activation_bytes: Quantity | None = None
    shapes: ShapeCoverage | None = None
    graph: GraphListing | None = None
    function_bodies: list[GraphListing] | None = None
    weights: list[WeightInfo] | None = None
    unbounded_dds: list[SizeFinding] | None = None
    bounded_dds: list[SizeFinding] | None = None
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        # The report needs these. They are no fields, so that they stay out of `dataclasses.asdict`.
        self._infers_shapes = False
        self._depth: int | None = None
        self._max_values = 8

    def __repr__(self) -> str:
        nodes, parameters = ("?" if n is None else f"{n:,}" for n in (self.node_count, self.parameters))
        return f"<Summary: {self.format}, {nodes} nodes, {parameters} parameters>"
