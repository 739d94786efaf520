"""The result of `summarize`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from opscope.analysis.summary.listing import GraphListing, TensorInfo, WeightInfo
from opscope.analysis.summary.module_table import ModuleInfo
from opscope.graph.quantity import Quantity
from opscope.render.result import Result


@dataclass(frozen=True, slots=True)
class WeightTotal:
    """The size of a group of weights: those of one element type, or those in one external file.

    Attributes:
        tensors: The number of weights.
        parameters: The number of their elements.
        bytes: Their size in bytes.
    """

    tensors: int
    parameters: int
    bytes: int


@dataclass(frozen=True, slots=True)
class GraphInfo:
    """The size of a function, or of a graph that is nested in a node.

    Attributes:
        name: A function's name, or a nested graph's path, such as `If_0/then_branch`.
        node_count: The number of its own nodes, without those of graphs nested in it.
        op_counts: Those nodes by operator, the most frequent first.
    """

    name: str
    node_count: int
    op_counts: dict[str, int]


@dataclass(frozen=True, slots=True)
class FunctionInfo(GraphInfo):
    """A function of the model. It has the fields of `GraphInfo` too.

    Attributes:
        calls: The number of nodes that call it.
        spare: Whether it is only listed as stored, and the main graph holds all that runs of it.
    """

    calls: int
    spare: bool


@dataclass(frozen=True, slots=True)
class ShapeCoverage:
    """How far shape inference got.

    Attributes:
        tensors: The number of tensors that nodes compute.
        known: How many of them have every dimension as a number or a symbol.
        lost_at: By operator, the nodes whose operands' shapes are known and whose results' are not.
    """

    tensors: int
    known: int
    lost_at: dict[str, list[str]]


@dataclass(frozen=True, slots=True)
class SizeFinding:
    """A data-dependent size: a node whose outputs' size is decided by values that are only known in a run.

    Attributes:
        tensor: The tensor whose values decide the size.
        argument: What that tensor is to the node, such as the `limit` of a Range.
        node: The node's name.
        op: Its operator.
        graph: The nested graph or function that it is in. Empty for the main graph.
        outputs: The names of its outputs.
    """

    tensor: str
    argument: str
    node: str
    op: str
    graph: str
    outputs: list[str]


@dataclass(repr=False)
class Summary(Result):
    """What is in a model. What was not asked for, or is unknown, is None.

    The fields are the keys of `opscope inspect --json`.

    Attributes:
        format: The model's format, such as `"onnx"`.
        path: Its file. None for a model in memory.
        file_size: That file's size in bytes, without external data.
        format_version: The version of the format, such as ONNX's IR version.
        producer: The program that wrote the model.
        opsets: The version of each operator set that it imports.
        unused_opsets: Those of them that no node uses.
        metadata: The free text that it carries, by key.
        facts: What else its format tells of the whole model. A number is in bytes.
        inputs: The main graph's inputs, in the file's order.
        outputs: Its outputs, likewise.
        tables: Rows by title that only some formats have, such as an engine's optimization profiles.
        node_count: The number of the main graph's own nodes, Constants included.
        op_counts: Those nodes by operator, the most frequent first.
        parameters: The number of elements in all weights. Packed ones count as the floats that they replace.
        weight_bytes: The size of all weights.
        shared_weight_bytes: The size of the weights that are read more than once.
        weights_by_dtype: The weights by element type, the largest total first.
        external_data: The weights that lie in other files, by file.
        functions: The model's functions.
        subgraphs: The graphs that are nested in the main graph, at any depth.
        modules_from: What the modules were derived from: `"metadata"`, `"names"` or `"structure"`.
        modules: The tree of modules, whose root is the whole model.
        macs: With shape inference, the multiply-accumulates of one run.
        activation_bytes: With shape inference, the size of all results that depend on the inputs.
            This is a sum, and not the peak memory.
        shapes: With shape inference, how many shapes it found.
        graph: The main graph node by node, where layers are listed.
        function_bodies: The functions node by node, likewise.
        weights: Each weight with its first values and statistics, with `show="weights"`.
        unbounded_dds: With `list_unbounded_dds`, the data-dependent sizes that have no upper bound.
        bounded_dds: With `list_unbounded_dds`, those that have one.
        warnings: What the command prints on standard error.
    """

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
        # The text needs these. They are not fields, so that they stay out of `dataclasses.asdict`.
        self._infers_shapes = False
        self._depth: int | None = None
        self._max_values = 8

    def __repr__(self) -> str:
        nodes = "?" if self.node_count is None else f"{self.node_count:,}"
        parameters = "?" if self.parameters is None else f"{self.parameters:,}"
        return f"<Summary: {self.format}, {nodes} nodes, {parameters} parameters>"
