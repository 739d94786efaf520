"""Nodes and weights one by one, for `inspect --show`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opscope.analysis.names import resolve
from opscope.analysis.shapes.costs import Cost
from opscope.analysis.summary.statistics import Statistics, gather_statistics, plain_values
from opscope.base.errors import OpscopeError
from opscope.graph.model import AttributeReference, AttributeValue, Graph, Model, Node, Types, Value
from opscope.graph.quantity import Quantity
from opscope.graph.types import Shape, ValueType
from opscope.graph.weights import Weight


@dataclass(frozen=True, slots=True)
class TensorInfo:
    name: str
    dtype: str | None
    """The element type; for a sequence, map or optional, the whole type. None where unknown."""
    shape: Shape | None


@dataclass(frozen=True, slots=True)
class SavedTensor:
    """A tensor as a run left it."""

    dtype: str | None
    shape: Shape | None
    statistics: Statistics


@dataclass(frozen=True, slots=True)
class OperandInfo(TensorInfo):
    kind: str
    """`weight`, `constant` or `tensor`."""
    values: list[Any] | None
    """The elements of a short constant."""
    saved: SavedTensor | None = None


@dataclass(frozen=True, slots=True)
class WeightInfo(TensorInfo):
    graph: str
    parameters: int
    bytes: int
    stored: int
    """Fewer than `parameters` in a sparse tensor."""
    location: str | None
    used_by: list[str]
    values: list[Any] | None
    """The first elements, flat."""
    statistics: Statistics | None
    problem: str | None
    """Why there are no values."""


@dataclass(frozen=True, slots=True)
class GraphListing:
    name: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    attributes: dict[str, Any] | None
    """Those that a function takes, with their defaults."""
    layers: list[LayerInfo]


@dataclass(frozen=True, slots=True)
class LayerInfo:
    id: int
    name: str
    op: str
    domain: str
    inputs: list[OperandInfo | None]
    outputs: list[TensorInfo | None]
    captures: list[TensorInfo]
    attributes: dict[str, Any] | None
    default_attributes: list[str] | None
    """Those of `attributes` that the call does not give, so that the function's default holds."""
    source: list[str] | None
    macs: Quantity | None
    activation_bytes: Quantity | None
    subgraphs: list[GraphListing]


@dataclass(frozen=True, slots=True)
class Filter:
    """What the name and operator filters leave. None is everything."""

    nodes: set[Node] | None = None
    weights: set[Value] | None = None


def tensor_info(value: Value, types: Types) -> TensorInfo:
    held = types.of(value)
    return TensorInfo(value.name, held.name, held.shape)


def apply_filters(model: Model, names: Sequence[str], ops: Sequence[str]) -> Filter:
    """A name selects a node by its own name or a tensor's; a weight by its own or its node's."""
    if not names and not ops:
        return Filter()
    nodes = [node for graph in model.graphs() for node in graph.nodes]
    weights = [value for graph in model.graphs() for value in graph.weights]
    if ops:
        wanted_ops = set(resolve(ops, dict.fromkeys(node.op for node in nodes), "operator"))
        selected = {node for node in nodes if node.op in wanted_ops}
        weights = [value for value in weights if not selected.isdisjoint([*value.consumers, value.producer])]
    else:
        selected = set(nodes)
    if names:
        tensors = (value.name for graph in model.graphs() for value in graph.values())
        wanted = set(
            resolve(names, dict.fromkeys([*(node.label for node in nodes), *tensors]), "node or tensor")
        )
        weights = [
            v for v in weights if v.name in wanted or any(user.label in wanted for user in v.consumers)
        ]
        selected = {node for node in selected if not wanted.isdisjoint(_names_of(node))}
    return Filter(selected, set(weights))


def _names_of(node: Node) -> Iterator[str]:
    yield node.label
    yield from (value.name for value in node.writes())
    # A tensor with a producer selects that node; an input or a weight selects those that read it.
    yield from (value.name for value in node.reads() if value.producer is None or value.weight)


@dataclass(frozen=True, slots=True)
class Lister:
    types: Types
    costs: Mapping[Node, Cost]
    keep: Filter
    with_attributes: bool
    max_values: int
    saved: Mapping[str, SavedTensor] = field(default_factory=dict)

    def graph(self, graph: Graph, is_function: bool = False) -> GraphListing:
        defaults = graph.dialect.default_attributes(graph) if is_function else None
        return GraphListing(
            graph.name,
            [tensor_info(value, self.types) for value in graph.inputs],
            [tensor_info(value, self.types) for value in graph.outputs],
            None if defaults is None else {name: self._attribute(held) for name, held in defaults.items()},
            [layer for node in graph.nodes if (layer := self._layer(node))],
        )

    def weights(self, graph: Graph) -> Iterator[WeightInfo]:
        for inner in graph.walk():
            for value in inner.weights:
                if value.weight and (self.keep.weights is None or value in self.keep.weights):
                    users = list(dict.fromkeys(user.label for user in value.consumers))
                    yield self._weight(value.weight, inner.path, users)

    def attributes(self, node: Node) -> tuple[dict[str, Any], list[str]]:
        """With those that a called function gives by default, and the names of these."""
        given = node.attributes
        defaults = node.graph.dialect.default_attributes(node.callee) if node.callee else {}
        defaulted = [name for name, held in defaults.items() if held is not None and name not in given]
        stated = {**given, **{name: defaults[name] for name in defaulted}}
        return {name: self._attribute(held) for name, held in stated.items()}, defaulted

    def _layer(self, node: Node) -> LayerInfo | None:
        subgraphs = [self.graph(graph) for graph in node.subgraphs]
        if self.keep.nodes is not None and node not in self.keep.nodes:
            # The node around a match stays, to show where the match is.
            subgraphs = [listing for listing in subgraphs if listing.layers]
            if not subgraphs:
                return None
        dialect = node.graph.dialect
        attributes = defaulted = source = None
        if self.with_attributes:
            attributes, defaulted = self.attributes(node)
            source = list(dialect.source(node))
        cost = self.costs.get(node)
        return LayerInfo(
            node.id,
            node.label,
            node.op,
            node.domain,
            [self._operand(value) if value else None for value in node.inputs],
            [self._operand(value) if value else None for value in node.outputs],
            [tensor_info(value, self.types) for value in node.captures],
            attributes,
            defaulted,
            source,
            cost.macs if cost else None,
            cost.activation_bytes if cost else None,
            subgraphs,
        )

    def _operand(self, value: Value) -> OperandInfo:
        literal = value.graph.dialect.literal(value)
        if literal is None:
            held = self.types.of(value)
            return OperandInfo(value.name, held.name, held.shape, "tensor", None, self.saved.get(value.name))
        values = self._head(literal) if literal.size <= min(self.max_values, 8) else None
        return OperandInfo(
            value.name, literal.dtype, literal.shape, "weight" if value.weight else "constant", values
        )

    def _attribute(self, held: AttributeValue) -> Any:
        """As JSON would hold it: a tensor, graph, reference or type becomes a dictionary."""
        match held:
            case Weight():
                return {"dtype": held.dtype, "shape": held.shape, "values": self._head(held)}
            case Graph():
                return {"graph": held.name}
            case AttributeReference():
                return {"reference": held.name}
            case ValueType():
                return {"type": str(held)}
            case list() if held and not isinstance(held[0], int | float | str):
                return [self._attribute(item) for item in held]
        return held

    def _head(self, weight: Weight) -> list[Any] | None:
        try:
            return plain_values(weight.head(self.max_values), weight.dtype)
        except OpscopeError:
            return None

    def _weight(self, weight: Weight, graph: str, users: list[str]) -> WeightInfo:
        values = statistics = problem = None
        try:
            statistics = gather_statistics(
                weight.chunks(), weight.dtype, max(0, weight.size - weight.stored_size)
            )
            values = plain_values(weight.head(self.max_values), weight.dtype)
        except OpscopeError as error:
            problem = str(error)
        sizes = (weight.size, weight.nbytes, weight.stored_size)
        return WeightInfo(
            weight.name,
            weight.dtype,
            weight.shape,
            graph,
            *sizes,
            weight.location,
            users,
            values,
            statistics,
            problem,
        )
