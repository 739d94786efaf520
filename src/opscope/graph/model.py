"""The neutral model: `Model`, `Graph`, `Node` and `Value`, and the `Dialect` that says what operators mean.

They share a file because they refer to each other. Graphs, nodes and values compare by identity, since
names may be empty or repeated. Users see them only through `public.py`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from opscope.graph.categories import Category
from opscope.graph.quantity import NOT_KNOWN, Quantity
from opscope.graph.types import UNKNOWN, Dim, ValueType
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
    capturing_nodes: Sequence[Node] = ()
    """The nodes of its own graph whose subgraphs capture it."""

    @property
    def is_stored(self) -> bool:
        """Whether the file holds its content: a weight or a constant."""
        return self.weight is not None or (self.producer is not None and self.producer.category == "constant")

    @property
    def position(self) -> int:
        """Its producer's place. What has none comes first."""
        return -1 if self.producer is None else self.producer.position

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
    position: int = 0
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
    is_listed_only: bool = False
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
    """A model of any format, with its weights left on disk."""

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

    def count_node_names(self) -> Counter[str]:
        """How many nodes have each name, in the main graph and those nested in it."""
        return Counter(node.name for graph in self.graph.walk() for node in graph.nodes)

    def __repr__(self) -> str:
        return f"<Model {self.path or self.graph.name!r}: {self.format}, {len(self.graph.nodes)} nodes>"


@dataclass(frozen=True, slots=True)
class Overlay:
    name: str
    values: Mapping[Node, float | None]
    """None where the value is unknown. A node that is left out has none."""
    rollup: Literal["sum", "max"] = "sum"
    """How a group's value follows from its nodes'. A node's own value stands for all that is inside it."""
    unit: Literal["count", "bytes", "number"] = "number"
    note: str = ""
    remarks: Mapping[Node, str] = field(default_factory=dict)
    """Words for some nodes, shown when one is selected."""
    marks: Mapping[Node, str] = field(default_factory=dict)
    """In place of a node's number: a sign, which is drawn at its box, a space and a word."""
    hues: Mapping[str, int] = field(default_factory=dict)
    """The colour of each such word, in degrees."""


@dataclass(frozen=True, slots=True)
class AttributeReference:
    """An attribute in a function body that stands for one of the function's own."""

    name: str


AttributeValue = (
    int | float | str | Weight | Graph | ValueType | AttributeReference | Sequence["AttributeValue"] | None
)


@dataclass(slots=True)
class Types:
    """Inferred types, kept beside the model so that inference never changes it."""

    inferred: dict[Value, ValueType] = field(default_factory=dict)
    trips: dict[Node, Dim] = field(default_factory=dict)
    """How often each loop runs its body."""
    taken: dict[Node, Graph] = field(default_factory=dict)
    """The branch that runs, where the shapes decide it."""
    conflicts: list[tuple[Node, str]] = field(default_factory=list)
    """Nodes whose operands do not fit together, or whose result is not what the file declares."""

    def of(self, value: Value) -> ValueType:
        return self.inferred.get(value, value.type)


@dataclass(frozen=True, slots=True)
class DataDependentSize:
    """A node whose result's size is decided by values that are only known at run time."""

    node: Node
    cause: Value
    argument: str
    """What `cause` is to the node: `limit`."""
    bounded: bool


@dataclass(frozen=True, slots=True)
class FloatForm:
    """A node as it was before any change of precision: a quantized product is just a product."""

    op: str
    operands: Sequence[Value | None]
    """Without scales and zero points."""
    conversion: Literal["none", "keeps", "encodes", "decodes"] = "none"
    """Other than `none` if it only passes its first operand on: as numbers, to integer codes or from them."""


@dataclass(frozen=True, slots=True)
class Flaw:
    """Something that `check` reports."""

    severity: Literal["error", "warning"]
    kind: str
    node: Node | None
    message: str
    remedy: str


class Dialect:
    """A format overrides what it can tell. The defaults say "nothing" or "unknown"."""

    is_runnable = False
    """Whether the model can be cut and run."""
    infers_shapes = False
    """Whether `infer_types` finds more than the file states."""

    def attributes(self, node: Node) -> Mapping[str, AttributeValue]:
        return {}

    def signature(self, node: Node) -> Hashable:
        """Equal only where the attributes are, and quicker to get than those. None if there is none."""
        return None

    def key_attributes(self, node: Node) -> str:
        """One short line for the node's box, such as `stride 2`."""
        return ""

    def files(self) -> list[str]:
        """Every file that the model is read from."""
        return []

    def default_attributes(self, function: Graph) -> Mapping[str, AttributeValue]:
        """The attributes that a function takes, with None where there is no default."""
        return {}

    def literal(self, value: Value) -> Weight | None:
        """The stored content of a value: its weight, or a constant too small to count as one."""
        return value.weight

    def float_form(self, node: Node) -> FloatForm:
        return FloatForm(node.op, node.inputs)

    def scope(self, node: Node) -> tuple[str, ...] | None:
        """The path of modules that the exporter recorded for the node, apart from its name."""
        return None

    def source(self, node: Node) -> Sequence[str]:
        """The lines of the program that the node was exported from, outermost first."""
        return ()

    def instance(self, call: Node) -> Graph | None:
        """A copy of the called function's body for this call alone, with its attributes bound."""
        return None

    def infer_types(
        self, model: Model, fixed: Mapping[Value, ValueType], only: Container[Node] | None = None
    ) -> Types:
        """Types for every value, with `fixed` in place of what the file declares for those.

        With `only`, the main graph's other nodes are passed over.
        """
        return Types(dict(fixed))

    def refused_shapes(self, model: Model, inputs: Mapping[Value, ValueType]) -> list[str]:
        """Why the model would not take inputs of these types, although they fit what it declares."""
        return []

    def overridable_weights(self, graph: Graph) -> list[Value]:
        """The weights that the file also lists as inputs, so that a run may be given other values."""
        return []

    def table_size(self, indices: Value) -> int | None:
        """The number of rows of the smallest table that an input indexes, if it indexes any."""
        return None

    def required_size(self, value: Value, axis: int) -> int | None:
        """The size that a weight demands of an open axis of an input, if one does."""
        return None

    def macs(self, node: Node, types: Types) -> Quantity:
        """Multiply-accumulates of the node itself, without its subgraphs or callee."""
        return NOT_KNOWN

    def is_branch(self, node: Node) -> bool:
        """Whether the node runs just one of its subgraphs, once."""
        return False

    def data_dependent_sizes(self, model: Model) -> list[DataDependentSize]:
        return []

    def flaws(self, model: Model, types: Types) -> Iterable[Flaw]:
        """Breaches of the format's own rules."""
        return ()
