"""Nodes and weights one by one, for `inspect --show`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from opscope.analysis.names import resolve
from opscope.analysis.shapes.costs import Cost
from opscope.analysis.summary.statistics import Statistics, gather_statistics, plain_values
from opscope.base.errors import OpscopeError
from opscope.graph.model import AttributeReference, AttributeValue, Graph, Model, Node, Types, Value
from opscope.graph.quantity import Quantity
from opscope.graph.types import Shape, ValueType
from opscope.graph.weights import Weight

_MAX_INLINE_VALUES = 8
"""A constant with more elements than this is listed beside its node without them."""


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """A tensor's name and type.

    Attributes:
        name: The name in the file.
        dtype: The element type, such as `"float32"`. For a sequence, map or optional it is the whole type,
            such as `"sequence(float32[N])"`. None if it is unknown.
        shape: For each axis a number, a symbol, or None if it is unknown. None if even the rank is.
    """

    name: str
    dtype: str | None
    shape: Shape | None


@dataclass(frozen=True, slots=True)
class SavedTensor:
    """What a tensor held in an earlier run, read from the file that the run saved.

    Attributes:
        dtype: The saved array's element type.
        shape: The saved array's shape.
        statistics: A summary of its elements.
    """

    dtype: str | None
    shape: Shape | None
    statistics: Statistics


@dataclass(frozen=True, slots=True)
class OperandInfo(TensorInfo):
    """A tensor that a node reads or writes. It also has the attributes of `TensorInfo`.

    Attributes:
        kind: `"weight"`, `"constant"` for other stored content, or `"tensor"` for what is fed or computed.
        values: The elements of a short weight or constant, flat. None for any other tensor.
        saved: What it held in an earlier run, if saved tensors were given and it is among them.
    """

    kind: str
    values: list[Any] | None
    saved: SavedTensor | None = None


@dataclass(frozen=True, slots=True)
class WeightInfo(TensorInfo):
    """A weight and its values. It also has the attributes of `TensorInfo`.

    Attributes:
        graph: The path of the nested graph that holds it. Empty in the main graph or a function's body.
        parameters: The number of elements.
        bytes: The size as it is stored.
        stored: The number of elements that are stored, which is less than `parameters` in a sparse tensor.
        location: The external data file that holds the values. None if the model's own file does.
        used_by: The names of the nodes that read it.
        values: The first elements, flat. None if they cannot be read.
        statistics: A summary of all the elements. None if they cannot be read.
        problem: Why the values cannot be read, or else None.
    """

    graph: str
    parameters: int
    bytes: int
    stored: int
    location: str | None
    used_by: list[str]
    values: list[Any] | None
    statistics: Statistics | None
    problem: str | None


@dataclass(frozen=True, slots=True)
class GraphListing:
    """The nodes of the main graph, of a function's body or of a nested graph.

    Attributes:
        name: The graph's name. That of a nested graph is its role in its node, such as `"then_branch"`.
        inputs: The graph's inputs.
        outputs: The graph's outputs.
        attributes: The attributes that a function takes, each with its default or None. None for a graph
            that is no function.
        layers: The nodes in dependency order. Filters leave those that match, and those around a match.
    """

    name: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    attributes: dict[str, Any] | None
    layers: list[LayerInfo]


@dataclass(frozen=True, slots=True)
class LayerInfo:
    """One node of a graph.

    Attributes:
        id: A number that is unique in the model. It is the 12 in `Conv#12`.
        name: The node's name, or `Conv#12` if it has none.
        op: The operator, such as `"Conv"`.
        domain: The operator's set, such as `"com.microsoft"`.
        inputs: The operands. None stands for an omitted one.
        outputs: The results. None stands for an omitted one.
        captures: The tensors from outside the node that its subgraphs read.
        attributes: The attributes by name. A tensor, graph, type or reference to a function's attribute is
            a dictionary. None, like the next two, unless `"attrs"` are shown.
        default_attributes: The names in `attributes` that a call omits, so that the function's default holds.
        source: The lines of the program that the node was exported from, outermost first.
        macs: The multiply-accumulates of one run, with those of its subgraphs or function. None unless
            shapes were inferred.
        activation_bytes: The size of its results, with those inside it. None unless shapes were inferred.
        subgraphs: The graphs nested in the node, such as an If's branches.
    """

    id: int
    name: str
    op: str
    domain: str
    inputs: list[OperandInfo | None]
    outputs: list[TensorInfo | None]
    captures: list[TensorInfo]
    attributes: dict[str, Any] | None
    default_attributes: list[str] | None
    source: list[str] | None
    macs: Quantity | None
    activation_bytes: Quantity | None
    subgraphs: list[GraphListing]


class Filter(NamedTuple):
    """The nodes and weights that the name and operator filters leave. None means all."""

    nodes: set[Node] | None = None
    weights: set[Value] | None = None


def tensor_info(value: Value, types: Types) -> TensorInfo:
    """Describe a value by its inferred type, or else by its declared one."""
    value_type = types.of(value)
    return TensorInfo(value.name, value_type.name, value_type.shape)


def apply_filters(model: Model, names: Sequence[str], ops: Sequence[str]) -> Filter:
    """Find the nodes and weights that match both the names and the operators, where those are given.

    A name selects a node by its own name or a tensor's, and a weight by its own or its node's.
    """
    if not names and not ops:
        return Filter()
    all_nodes = [node for graph in model.graphs() for node in graph.nodes]
    nodes = set(all_nodes)
    weights = {value for graph in model.graphs() for value in graph.weights}
    if ops:
        known_ops = dict.fromkeys(node.op for node in all_nodes)
        wanted_ops = set(resolve(ops, known_ops, "operator"))
        nodes = {node for node in nodes if node.op in wanted_ops}
        weights = {
            value for value in weights if value.producer in nodes or not nodes.isdisjoint(value.consumers)
        }
    if names:
        known_names = dict.fromkeys(node.label for node in all_nodes)
        known_names |= dict.fromkeys(value.name for graph in model.graphs() for value in graph.values())
        wanted_names = set(resolve(names, known_names, "node or tensor"))
        nodes = {node for node in nodes if not wanted_names.isdisjoint(_names_selecting_node(node))}
        weights = {value for value in weights if not wanted_names.isdisjoint(_names_selecting_weight(value))}
    return Filter(nodes, weights)


def _names_selecting_node(node: Node) -> Iterator[str]:
    yield node.label
    yield from (value.name for value in node.writes())
    # A tensor with a producer selects that node; an input or a weight selects those that read it.
    yield from (value.name for value in node.reads() if value.producer is None or value.weight)


def _names_selecting_weight(value: Value) -> Iterator[str]:
    yield value.name
    yield from (consumer.label for consumer in value.consumers)


@dataclass(frozen=True, slots=True)
class Lister:
    """Turns graphs, nodes and weights into the records above."""

    types: Types
    costs: Mapping[Node, Cost]
    keep: Filter
    with_attributes: bool
    max_values: int
    """How many of a stored tensor's first elements are listed."""
    saved: Mapping[str, SavedTensor] = field(default_factory=dict)
    """What an earlier run left in the tensors of these names."""

    def graph(self, graph: Graph, is_function: bool = False) -> GraphListing:
        """List the nodes of a graph that the filter keeps."""
        attributes = None
        if is_function:
            defaults = graph.dialect.default_attributes(graph)
            attributes = {name: self._plain_attribute(default) for name, default in defaults.items()}
        return GraphListing(
            name=graph.name,
            inputs=[tensor_info(value, self.types) for value in graph.inputs],
            outputs=[tensor_info(value, self.types) for value in graph.outputs],
            attributes=attributes,
            layers=[layer for layer in map(self._layer_info, graph.nodes) if layer is not None],
        )

    def weights(self, graph: Graph) -> Iterator[WeightInfo]:
        """List the weights that the filter keeps, in nested graphs too. This reads all their values."""
        for inner in graph.walk():
            for value in inner.weights:
                if value.weight and (self.keep.weights is None or value in self.keep.weights):
                    used_by = list(dict.fromkeys(consumer.label for consumer in value.consumers))
                    yield self._weight_info(value.weight, inner.path, used_by)

    def attributes(self, node: Node) -> tuple[dict[str, Any], list[str]]:
        """The node's attributes as plain data, and the names of those that are its function's defaults."""
        attributes = dict(node.attributes)
        defaulted = []
        if node.callee is not None:
            for name, default in node.graph.dialect.default_attributes(node.callee).items():
                if default is not None and name not in attributes:
                    attributes[name] = default
                    defaulted.append(name)
        return {name: self._plain_attribute(attribute) for name, attribute in attributes.items()}, defaulted

    def _layer_info(self, node: Node) -> LayerInfo | None:
        """Describe a node. None if the filter drops it."""
        subgraphs = [self.graph(graph) for graph in node.subgraphs]
        if self.keep.nodes is not None and node not in self.keep.nodes:
            # The node around a match stays, to show where the match is.
            subgraphs = [listing for listing in subgraphs if listing.layers]
            if not subgraphs:
                return None
        attributes = default_attributes = source = None
        if self.with_attributes:
            attributes, default_attributes = self.attributes(node)
            source = list(node.graph.dialect.source(node))
        macs = activation_bytes = None
        cost = self.costs.get(node)
        if cost is not None:
            macs, activation_bytes = cost.macs, cost.activation_bytes
        return LayerInfo(  # by position, since keywords are slower and this runs for every node
            node.id,
            node.label,
            node.op,
            node.domain,
            [self._operand_info(value) if value else None for value in node.inputs],
            [self._operand_info(value) if value else None for value in node.outputs],
            [tensor_info(value, self.types) for value in node.captures],
            attributes,
            default_attributes,
            source,
            macs,
            activation_bytes,
            subgraphs,
        )

    def _operand_info(self, value: Value) -> OperandInfo:
        literal = value.graph.dialect.literal(value)
        if literal is None:
            value_type = self.types.of(value)
            saved = self.saved.get(value.name)
            return OperandInfo(value.name, value_type.name, value_type.shape, "tensor", None, saved)
        kind = "weight" if value.weight else "constant"
        values = None
        if literal.size <= min(self.max_values, _MAX_INLINE_VALUES):
            values = self._first_values(literal)
        return OperandInfo(value.name, literal.dtype, literal.shape, kind, values)

    def _plain_attribute(self, attribute: AttributeValue) -> Any:
        """An attribute as JSON would hold it: a tensor, graph, reference or type becomes a dictionary."""
        match attribute:
            case Weight():
                return {
                    "dtype": attribute.dtype,
                    "shape": attribute.shape,
                    "values": self._first_values(attribute),
                }
            case Graph():
                return {"graph": attribute.name}
            case AttributeReference():
                return {"reference": attribute.name}
            case ValueType():
                return {"type": str(attribute)}
            case list() if attribute and not isinstance(attribute[0], int | float | str):
                return [self._plain_attribute(item) for item in attribute]
        return attribute

    def _first_values(self, weight: Weight) -> list[Any] | None:
        """The first `max_values` elements, or None if they cannot be read."""
        try:
            return plain_values(weight.head(self.max_values), weight.decoded_dtype)
        except OpscopeError:
            return None

    def _weight_info(self, weight: Weight, graph_path: str, used_by: list[str]) -> WeightInfo:
        values = statistics = problem = None
        try:
            implicit_zeros = max(0, weight.size - weight.stored_size)
            statistics = gather_statistics(weight.chunks(), weight.decoded_dtype, implicit_zeros)
            values = plain_values(weight.head(self.max_values), weight.decoded_dtype)
        except OpscopeError as error:
            problem = str(error)
        return WeightInfo(
            name=weight.name,
            dtype=weight.dtype,
            shape=weight.shape,
            graph=graph_path,
            parameters=weight.size,
            bytes=weight.nbytes,
            stored=weight.stored_size,
            location=weight.location,
            used_by=used_by,
            values=values,
            statistics=statistics,
            problem=problem,
        )
