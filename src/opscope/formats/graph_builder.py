"""Building a neutral graph node by node, for formats whose nodes are described as they are read."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from opscope.base.limits import check_node_count
from opscope.base.source import Source
from opscope.graph.categories import Category
from opscope.graph.linking import link
from opscope.graph.model import AttributeValue, Dialect, Graph, Model, Node, Types, Value
from opscope.graph.quantity import NOT_KNOWN, ZERO, Quantity, product
from opscope.graph.types import Shape
from opscope.graph.weights import Weight

_MAX_LITERAL_SIZE = 16
"""A constant of up to this many integers is taken for a shape, axes or the like."""


@dataclass(slots=True)
class Description:
    """What a reader records about a node. It is the node's `origin`, and `DescribedDialect` reads it."""

    attributes: Mapping[str, AttributeValue] = field(default_factory=dict)
    key_attributes: str = ""
    """The key attributes, as one short line for the node's box."""
    literal: Weight | None = None
    """The content of a constant node."""
    source: Sequence[str] = ()
    """The lines of the program that the node came from."""
    scope: tuple[str, ...] | None = None
    """The modules that the file puts it in."""
    input_roles: Sequence[str] = ()
    macs_per_element: int | None = None
    """How many multiply-accumulates each element of its result takes."""
    loops_back: bool = False
    """Whether its result is for a loop's next iteration, so that its consumers come before it."""


class DescribedDialect(Dialect):
    """A dialect that creates a model's nodes, and answers questions from each node's `Description`."""

    def __init__(self, files: Iterable[str | None]) -> None:
        self.paths = [path for path in files if path]
        self.handles: dict[Value | Node, Hashable] = {}
        self.aliases: dict[Value, list[str]] = {}
        self._node_ids = count()

    def files(self) -> list[str]:
        return self.paths

    def attributes(self, node: Node) -> Mapping[str, AttributeValue]:
        return _description(node).attributes

    def key_attributes(self, node: Node) -> str:
        return _description(node).key_attributes

    def literal(self, value: Value) -> Weight | None:
        if value.weight is None and value.producer is not None:
            return _description(value.producer).literal
        return value.weight

    def source(self, node: Node) -> Sequence[str]:
        return _description(node).source

    def scope(self, node: Node) -> tuple[str, ...] | None:
        return _description(node).scope

    def roles(self, node: Node) -> tuple[Sequence[str], Sequence[str]]:
        return _description(node).input_roles, ()

    def handle(self, item: Value | Node) -> Hashable:
        return self.handles.get(item)

    def other_names(self, value: Value) -> Sequence[str]:
        return self.aliases.get(value, ())

    def macs(self, node: Node, types: Types) -> Quantity:
        macs_per_element = _description(node).macs_per_element
        if macs_per_element is not None and node.writes():
            return product(types.of(node.writes()[0]).shape).scaled(macs_per_element)
        is_leaf = not node.subgraphs and node.callee is None
        if is_leaf and node.category in ("layer", "other"):
            return NOT_KNOWN
        return ZERO

    def add_node(
        self, graph: Graph, name: str, op: str, category: Category, description: Description
    ) -> Node:
        """Append a node to a graph. The caller sets its inputs and outputs."""
        node = Node(next(self._node_ids), name, op, "", category, graph, description)
        graph.nodes.append(node)
        check_node_count(node.id + 1)
        return node

    def add_subgraph(self, owner: Node, role: str) -> Graph:
        """Nest an empty graph in a node. `role` becomes its name, such as `body`."""
        subgraph = Graph(role, self, origin=None, owner=owner)
        owner.subgraphs = [*owner.subgraphs, subgraph]
        return subgraph


def add_weight(graph: Graph, weight: Weight) -> Value:
    """Add a weight that no node produces, and return its value."""
    value = Value(weight.name, graph, type=weight.type, weight=weight)
    graph.weights.append(value)
    return value


def weights_only_model(model_format: str, sources: Sequence[Source], weights: Iterable[Weight]) -> Model:
    """A model that has no graph. The first source is its main file."""
    graph = Graph("", DescribedDialect(source.path for source in sources), origin=None)
    for weight in weights:
        add_weight(graph, weight)
    model = Model(model_format, graph, path=sources[0].path and sources[0].name, file_size=sources[0].size)
    model.unknown = frozenset({"inputs_and_outputs", "nodes"})
    return model


def fixed_product(sizes: Shape) -> int | None:
    """The product of some sizes. None if there are none, or one is open."""
    numbers = [size for size in sizes if isinstance(size, int)]
    return math.prod(numbers) if numbers and len(numbers) == len(sizes) else None


def is_small_literal(constant: Weight) -> bool:
    """Whether a constant is a scalar or a short list of sizes, and so does not count as a weight."""
    if constant.dtype in ("int32", "int64", "bool"):
        return constant.size <= _MAX_LITERAL_SIZE
    return constant.size <= 1


def window_labels(pool: object, strides: object) -> list[str]:
    """A sliding window's labels for a node's box: `pool 3×3`, `stride 2×2`. All ones are left out."""
    labels = []
    for name, sizes in (("pool", pool), ("stride", strides)):
        if isinstance(sizes, list) and any(size != 1 for size in sizes):
            labels.append(f"{name} {'×'.join(map(str, sizes))}")
    return labels


def set_constant(value: Value, weight: Weight) -> None:
    """Set the content of a constant node's output. Unless `is_small_literal`, it also counts as a weight."""
    assert value.producer is not None
    _description(value.producer).literal = weight
    value.type = weight.type
    if not is_small_literal(weight):
        value.weight = weight
        value.graph.weights.append(value)


def link_graph(root: Graph) -> Graph:
    """Work out consumers, captures and the node order from the nodes' inputs. Returns `root`."""
    looping_back = {node for graph in root.walk() for node in graph.nodes if _description(node).loops_back}
    return link(root, looping_back)


def _description(node: Node) -> Description:
    description: Description = node.origin
    return description
