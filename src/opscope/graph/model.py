"""The neutral model: `Model`, `Graph`, `Node` and `Value`, and the `Dialect` that says what operators mean.

They share a file because they refer to each other. Graphs, nodes and values compare by identity, since
names may be empty or repeated. Users see them only through `public.py`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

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
    """The nodes that have it as an input, in nested graphs too. One that has it twice is here twice."""
    capturing_nodes: Sequence[Node] = ()
    """The nodes of its own graph whose subgraphs capture it."""

    @property
    def is_stored(self) -> bool:
        """Whether the file holds its content: a weight or a constant."""
        return self.weight is not None or (self.producer is not None and self.producer.category == "constant")

    @property
    def position(self) -> int:
        """Its producer's position. -1 if it has no producer, so that it sorts first."""
        if self.producer is None:
            return -1
        return self.producer.position

    def __repr__(self) -> str:
        return f"<Value {self.name!r} {self.type}>"


@dataclass(slots=True, eq=False, repr=False)
class Node:
    """One use of an operator."""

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
    """None stands for an omitted optional input; likewise in `outputs`."""
    outputs: Sequence[Value | None] = ()
    subgraphs: Sequence[Graph] = ()
    captures: Sequence[Value] = ()
    """Values from outside the node that its subgraphs read, at any depth."""
    control_inputs: Sequence[Node] = ()
    """Control edges: nodes that must run first though no value flows."""
    callee: Graph | None = None
    """The function that the node calls."""

    @property
    def label(self) -> str:
        """What reports call the node: its name, or `Conv#12` if it has none."""
        return self.name or self.id_label

    @property
    def id_label(self) -> str:
        """The operator and the id, as in `Conv#12`. This selects the node whatever its name is."""
        return f"{self.op}#{self.id}"

    @property
    def attributes(self) -> Mapping[str, AttributeValue]:
        """The attributes by name. The dialect reads them from `origin` on demand."""
        return self.graph.dialect.attributes(self)

    def reads(self) -> list[Value]:
        """Every value that the node needs: its inputs and what its subgraphs capture."""
        values = [value for value in self.inputs if value is not None]
        values += self.captures
        return values

    def writes(self) -> list[Value]:
        """The outputs, without the omitted ones."""
        return [value for value in self.outputs if value is not None]

    def __repr__(self) -> str:
        return f"<Node {self.label!r} {self.op}>"


@dataclass(slots=True, eq=False, repr=False)
class Graph:
    """The main graph, a function body, or a graph nested in a node."""

    name: str
    dialect: Dialect
    origin: Any
    """The format's own record of the graph."""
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
    """Whether it is a function that the main graph has a copy of or never calls. Its weights do not count."""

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
        """Where a nested graph is: `Loop_3/body/If_7/then_branch`. Empty for the main graph and functions."""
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
    """Other facts about the model, by title. A number is in bytes, and None means unknown."""
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """Rows by title, such as an engine's optimization profiles."""
    overlays: list[Overlay] = field(default_factory=list)
    unknown: frozenset[Literal["inputs_and_outputs", "nodes", "weights"]] = frozenset()
    """The lists that are empty only because the file does not reveal them."""
    warnings: list[str] = field(default_factory=list)
    origin: Any = None
    """The format's own record of the model."""

    @property
    def dialect(self) -> Dialect:
        """The main graph's dialect."""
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
    """A number for each node, such as its time or its error, by which the viewer colours the graph."""

    name: str
    values: Mapping[Node, float | None]
    """None where the value is unknown. A node that is left out has none."""
    rollup: Literal["sum", "max"] = "sum"
    """How the values of a group's nodes are combined. A node's own value covers all that is inside it."""
    unit: Literal["count", "bytes", "ms", "error", "number"] = "number"
    """An error is a number whose small values mean nothing, so the colours always reach up to the largest."""
    note: str = ""
    remarks: Mapping[Node, str] = field(default_factory=dict)
    """Text for some nodes, which is shown when one is selected."""
    marks: Mapping[Node, str] = field(default_factory=dict)
    """What some nodes have in place of a number: a sign to draw at the box, then a space and a word."""
    hues: Mapping[str, int] = field(default_factory=dict)
    """The hue of each word in `marks`, in degrees. With a `rollup` of `max`, a group has the first in it."""
    comparisons: Mapping[Node, Sequence[tuple[str, str, str]]] = field(default_factory=dict)
    """For some nodes, rows of what has changed: its name, and how it was and is."""
    module_values: Mapping[frozenset[Node], float | None] = field(default_factory=dict)
    """Values for whole modules, each given by its nodes."""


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
    trip_counts: dict[Node, Dim] = field(default_factory=dict)
    """How often each loop runs its body."""
    taken_branches: dict[Node, Graph] = field(default_factory=dict)
    """The branch that runs, where the shapes decide it."""
    conflicts: list[tuple[Node, str]] = field(default_factory=list)
    """Nodes whose operands do not fit together, or whose result is not what the file declares."""
    stale: list[Value] = field(default_factory=list)
    """Tensors that the file declares with a fixed size where they have one of the inputs' open sizes."""
    contents: dict[Value, list[int]] = field(default_factory=dict)
    """The elements of the computed shape tensors that are the same in every run."""

    def of(self, value: Value) -> ValueType:
        """The value's inferred type, or else the one that the file declares."""
        return self.inferred.get(value, value.type)


class DataDependentSize(NamedTuple):
    """A node whose result's size is decided by values that are only known at run time."""

    node: Node
    cause: Value
    """The tensor whose values decide the size."""
    argument: str
    """The name of that operand, such as `limit`."""
    bounded: bool
    """Whether the size has a limit once the inputs' shapes are given."""


class FloatForm(NamedTuple):
    """A node as it was before any change of precision: a quantized product is just a product."""

    op: str
    operands: Sequence[Value | None]
    """The inputs, without scales and zero points."""
    conversion: Literal["none", "keeps", "encodes", "decodes"] = "none"
    """What a node does that only passes its first operand on, and `none` for any other node.

    It `keeps` the numbers as a cast does, `encodes` them as integer codes, or `decodes` such codes.
    """


class Flaw(NamedTuple):
    """An error or a warning that `check` reports."""

    severity: Literal["error", "warning"]
    kind: str
    node: Node | None
    message: str
    remedy: str
    edit_flags: tuple[str, ...] = ()
    """The words after `opscope edit MODEL` that carry out the remedy, if it can."""


class Dialect:
    """What a format's operators mean.

    Each format overrides the methods that it can answer. The defaults say "nothing" or "unknown".
    """

    is_runnable = False
    """Whether the model can be cut and run."""
    infers_shapes = False
    """Whether `infer_types` finds more than the file states."""

    def attributes(self, node: Node) -> Mapping[str, AttributeValue]:
        """The node's attributes by name."""
        return {}

    def signature(self, node: Node) -> Hashable:
        """A key that is equal only for nodes with equal attributes, and is quicker to get than those.

        None if the format has no such key.
        """
        return None

    def key_attributes(self, node: Node) -> str:
        """The main attributes as one short line for the node's box, such as `stride 2`."""
        return ""

    def roles(self, node: Node) -> tuple[Sequence[str], Sequence[str]]:
        """What the operator calls each of the node's inputs, and each of its outputs."""
        return (), ()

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
        """The node as it was before any change of precision."""
        return FloatForm(node.op, node.inputs)

    def scope(self, node: Node) -> tuple[str, ...] | None:
        """The path of modules that the exporter recorded for the node, apart from its name."""
        return None

    def source(self, node: Node) -> Sequence[str]:
        """The lines of the program that the node was exported from, outermost first."""
        return ()

    def handle(self, item: Value | Node) -> Hashable:
        """How the format's own runtime addresses a tensor or a node. None if opscope has no such runtime."""
        return None

    def other_names(self, value: Value) -> Sequence[str]:
        """What else a tensor is called, as in a signature."""
        return ()

    def instance(self, call: Node) -> Graph | None:
        """A copy of the called function's body for this call alone, with its attributes bound."""
        return None

    def infer_types(
        self, model: Model, fixed: Mapping[Value, ValueType], only: Container[Node] | None = None
    ) -> Types:
        """Infer the type of every value. The types in `fixed` replace those that the file declares.

        With `only`, the main graph's other nodes are skipped.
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
        """The size that a weight demands of a dynamic axis of an input, if one does."""
        return None

    def macs(self, node: Node, types: Types) -> Quantity:
        """Multiply-accumulates of the node itself, without its subgraphs or callee."""
        return NOT_KNOWN

    def is_branch(self, node: Node) -> bool:
        """Whether the node runs just one of its subgraphs, once."""
        return False

    def data_dependent_sizes(self, model: Model) -> list[DataDependentSize]:
        """The nodes whose output size depends on values that are only known at run time."""
        return []

    def flaws(self, model: Model, types: Types) -> Iterable[Flaw]:
        """Where the model breaks the format's own rules."""
        return ()
