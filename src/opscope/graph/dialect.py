"""What a format tells the analyses about its operators."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from opscope.graph.model import Graph, Model, Node, Value
from opscope.graph.quantity import NOT_KNOWN, Quantity
from opscope.graph.types import Dim, ValueType
from opscope.graph.weights import Weight

Category = Literal[
    "layer",  # convolutions, matrix products, attention, recurrent cells, classic estimators
    "activation",
    "normalization",
    "pooling",
    "reduction",
    "math",
    "logic",
    "layout",  # the same elements, rearranged
    "indexing",
    "conversion",
    "quantization",
    "container",
    "text",
    "control",
    "random",
    "constant",
    "shape",  # reads its input's shape and not its values
    "call",
    "other",  # an operator that the format does not know
]


@dataclass(frozen=True, slots=True)
class Reference:
    """An attribute in a function body that stands for one of the function's own."""

    name: str


AttributeValue = (
    int | float | str | Weight | Graph | ValueType | Reference | Sequence["AttributeValue"] | None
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
class Plain:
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

    def plain(self, node: Node) -> Plain:
        return Plain(node.op, node.inputs)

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
