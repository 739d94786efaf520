"""Model, Graph, Node and Value. They compare by identity, because names may be empty or repeated."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from opscope.graph.types import UNKNOWN, ValueType

if TYPE_CHECKING:
    from opscope.graph.dialect import AttributeValue, Category, Dialect
    from opscope.graph.overlay import Overlay
    from opscope.graph.weights import Weight


@dataclass(slots=True, eq=False, repr=False)
class Value:
    """A tensor or other value. With no producer it is an input, a weight or a dangling reference."""

    name: str
    graph: Graph
    producer: Node | None = None
    type: ValueType = UNKNOWN
    weight: Weight | None = None
    consumers: list[Node] = field(default_factory=list)
    """The nodes that list it as an input, in nested graphs too; once per listing."""
    captors: Sequence[Node] = ()
    """The nodes of its own graph whose subgraphs capture it."""

    @property
    def is_stored(self) -> bool:
        """Whether the file holds its content: a weight or a constant."""
        return self.weight is not None or (self.producer is not None and self.producer.category == "constant")

    @property
    def place(self) -> int:
        """Its producer's place. What has none comes first."""
        return -1 if self.producer is None else self.producer.place

    def __repr__(self) -> str:
        return f"<Value {self.name!r} {self.type}>"


@dataclass(slots=True, eq=False, repr=False)
class Node:
    id: int
    """Unique in the model, and the same each time that the file is read."""
    name: str
    op: str
    domain: str
    category: Category
    graph: Graph
    origin: Any
    """The format's own record of the node. Only that format looks inside."""
    place: int = 0
    """Its index in `graph.nodes`."""
    inputs: Sequence[Value | None] = ()
    """None keeps the place of an omitted optional input; likewise in `outputs`."""
    outputs: Sequence[Value | None] = ()
    subgraphs: Sequence[Graph] = ()
    captures: Sequence[Value] = ()
    """Values from outside the node that its subgraphs read, at any depth."""
    after: Sequence[Node] = ()
    """Control edges: nodes that must run first though no value flows."""
    callee: Graph | None = None
    """The function that the node calls."""

    @property
    def label(self) -> str:
        """What to call the node: its name, or `Conv#12` if it has none."""
        return self.name or self.numbered

    @property
    def numbered(self) -> str:
        """What selects the node whatever its name."""
        return f"{self.op}#{self.id}"

    @property
    def attributes(self) -> Mapping[str, AttributeValue]:
        return self.graph.dialect.attributes(self)

    def reads(self) -> list[Value]:
        """Every value that the node needs: its inputs and what its subgraphs capture."""
        values = [value for value in self.inputs if value is not None]
        values += self.captures
        return values

    def writes(self) -> list[Value]:
        return [value for value in self.outputs if value is not None]

    def __repr__(self) -> str:
        return f"<Node {self.label!r} {self.op}>"


@dataclass(slots=True, eq=False, repr=False)
class Graph:
    """The main graph, a function body, or a graph nested in a node."""

    name: str
    dialect: Dialect
    origin: Any
    owner: Node | None = None
    """The node that holds a nested graph. The graph's name is then its role there: `then_branch`."""
    nodes: list[Node] = field(default_factory=list)
    """In dependency order, as far as cycles allow, and otherwise as in the file."""
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    weights: list[Value] = field(default_factory=list)
    """The values that have a `weight`, whether the graph or a constant node holds it."""
    dangling: list[Value] = field(default_factory=list)
    """Values that are read but that nothing defines."""
    is_spare: bool = False
    """A stored function that the main graph has a copy of, or no need for. Its weights do not count."""

    def walk(self) -> Iterator[Graph]:
        """This graph and every graph nested in it, outer ones first."""
        pending = [self]
        while pending:
            graph = pending.pop()
            yield graph
            pending += reversed([inner for node in graph.nodes if node.subgraphs for inner in node.subgraphs])

    def values(self) -> Iterator[Value]:
        """The values that this graph itself defines."""
        yield from (value for value in self.inputs if value.weight is None)
        yield from (value for value in self.weights if value.producer is None)
        yield from self.dangling
        for node in self.nodes:
            yield from node.writes()

    @property
    def path(self) -> str:
        """Where a graph is: `Loop_3/body/If_7/then_branch`. Empty for the main graph and functions."""
        steps = []
        graph = self
        while graph.owner is not None:
            steps.append(f"{graph.owner.label}/{graph.name}")
            graph = graph.owner.graph
        return "/".join(reversed(steps))

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}, {len(self.nodes)} nodes>"


@dataclass(slots=True, eq=False, repr=False)
class Model:
    """A model of any format, with its weights left on disk. `opscope.load` makes one."""

    format: str
    graph: Graph
    functions: list[Graph] = field(default_factory=list)
    path: str | None = None
    file_size: int | None = None
    format_version: str | None = None
    producer: str | None = None
    opsets: dict[str, int] = field(default_factory=dict)
    default_domain: str | None = None
    """The operator set of nodes that name none."""
    metadata: dict[str, str] = field(default_factory=dict)
    facts: dict[str, str | int | None] = field(default_factory=dict)
    """What else the format tells of the whole. A number is in bytes; None is unknown."""
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """Rows by title, such as an engine's optimization profiles."""
    overlays: list[Overlay] = field(default_factory=list)
    unknown: frozenset[Literal["ends", "nodes", "weights"]] = frozenset()
    """What the file does not reveal, though its list is empty. `ends` are the inputs and outputs."""
    warnings: list[str] = field(default_factory=list)
    origin: Any = None

    @property
    def dialect(self) -> Dialect:
        return self.graph.dialect

    def graphs(self) -> Iterator[Graph]:
        """The main graph, the functions, and all that is nested in them."""
        for root in (self.graph, *self.functions):
            yield from root.walk()

    def __repr__(self) -> str:
        return f"<Model {self.path or self.graph.name!r}: {self.format}, {len(self.graph.nodes)} nodes>"
