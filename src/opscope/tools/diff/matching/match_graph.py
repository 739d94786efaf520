"""A model as one flat web of vertices that says nothing of names or order.

Nested graphs hang on the node that holds them: it reads their inputs and results. Constants are no
vertices, but part of the label of each node that reads them.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from opscope.graph.model import AttributeValue, Graph, Model, Node, Value
from opscope.graph.weights import Weight
from opscope.tools.diff.weights import digest

EXACT, FORM = 0, 1
Key = tuple[Hashable, Hashable]
"""Something exactly, and without its weights' values."""


@dataclass(slots=True, eq=False, repr=False)
class Vertex:
    node: Node | None
    """None for a graph's input or output."""
    op: str
    graph: Graph
    operands: Sequence[Value | None]
    labels: tuple[int, int] = (0, 0)
    """Equal for nodes that do the same: exactly, and but for their weights' values."""
    sources: list[Vertex | None] = field(default_factory=list)
    """For each operand. None if it is stored or omitted."""
    slots: list[int] = field(default_factory=list)
    """Which of the source's results each operand is."""
    stored: list[Hashable] = field(default_factory=list)
    """For each operand its content if it is stored, else -1, or None if it is omitted."""
    users: list[tuple[Vertex, int]] = field(default_factory=list)
    """With the place of the operand."""
    partner: Vertex | None = None


class Labels:
    """Shared by both models, so that equal things get equal numbers."""

    def __init__(self, with_weights: bool) -> None:
        self.with_weights = with_weights
        self._numbers: dict[Hashable, int] = {}
        self._stored: dict[Value, Key | None] = {}
        self._by_signature: dict[Hashable, Key] = {}

    def number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def stored(self, value: Value) -> Key | None:
        node = value.producer
        if value.weight is None and (node is None or node.category != "constant"):
            return None
        if value not in self._stored:
            signature = node and value.weight is None and ("constant", node.graph.dialect.signature(node))
            if signature and signature[1] is not None and signature in self._by_signature:
                self._stored[value] = self._by_signature[signature]
            elif (literal := value.graph.dialect.literal(value)) is None:
                self._stored[value] = None
            else:
                key = self._weight(literal, self.with_weights or value.weight is None)
                self._stored[value] = self._by_signature[signature] = key
        return self._stored[value]

    def attributes(self, node: Node) -> Key:
        signature = node.graph.dialect.signature(node)
        if signature is None or signature not in self._by_signature:
            keys = sorted((name, self.attribute(held)) for name, held in node.attributes.items())
            exact, form = (self.number(tuple((name, key[at]) for name, key in keys)) for at in (0, 1))
            self._by_signature[signature] = exact, form
        return self._by_signature[signature]

    def attribute(self, held: AttributeValue) -> Key:
        if isinstance(held, Weight):
            return self._weight(held, self.with_weights or held.size <= 1)
        if isinstance(held, Graph):
            return "graph", "graph"  # its nodes are vertices of their own
        if isinstance(held, list | tuple) and any(isinstance(item, Weight | Graph) for item in held):
            exact, form = zip(*map(self.attribute, held))
            return exact, form
        text = repr(held)  # so that NaN equals NaN
        return text, text

    def _weight(self, weight: Weight, with_values: bool) -> Key:
        form = weight.dtype, weight.shape
        return self.number((form, with_values and digest(weight))), self.number(form)


class Web:
    def __init__(self, model: Model, labels: Labels, ends: Mapping[tuple[str, Value], Hashable]) -> None:
        """`ends` says which of the main graph's inputs and outputs correspond to the other model's."""
        self.labels, self._main = labels, model.graph
        self.vertices: list[Vertex] = []
        """Each after those that it reads, as far as cycles allow."""
        self.of: dict[Node, Vertex] = {}
        self._made: dict[Value, tuple[Vertex, int]] = {}
        for root in (model.graph, *(function for function in model.functions if not function.is_listed_only)):
            is_main = root is model.graph
            for at, value in enumerate(root.inputs):
                self._end("input", ends["input", value] if is_main else (root.name, at), root, value)
            self._enter(root)
            for at, value in enumerate(root.outputs):
                self._end("output", ends["output", value] if is_main else (root.name, at), root, value)
        for vertex in self.vertices:
            self._connect(vertex)

    def home(self, root: Graph) -> str | None:
        """A function's name, or None for the main graph."""
        return None if root is self._main else root.name

    def _end(self, kind: str, key: Hashable, graph: Graph, value: Value) -> None:
        vertex = Vertex(None, f"{kind} {key}", graph, [value] if kind == "output" else ())
        self.vertices.append(vertex)
        if kind != "output":
            self._made[value] = vertex, 0

    def _enter(self, root: Graph) -> None:
        pending: list[tuple[Iterator[Node], Node | None]] = [(self._nodes(root), None)]
        while pending:
            for node in pending[-1][0]:
                if node.subgraphs:
                    pending.append(((inner for g in node.subgraphs for inner in self._nodes(g)), node))
                    break
                if node.category != "constant" or not all(map(self.labels.stored, node.writes())):
                    self._add(node, node.inputs)
            else:
                if (holder := pending.pop()[1]) is not None:
                    self._add(holder, [*holder.inputs, *(value for _, value in inner_ends(holder))])

    def _nodes(self, graph: Graph) -> Iterator[Node]:
        for at, value in enumerate(graph.inputs if graph.owner else ()):
            self._end("formal", (graph.name, at), graph, value)
        for value in graph.dangling:
            self._end("dangling", "", graph, value)
        return iter(graph.nodes)

    def _add(self, node: Node, operands: Sequence[Value | None]) -> None:
        while operands and operands[-1] is None:
            operands = operands[:-1]
        domain = "" if node.domain == "ai.onnx" else node.domain
        vertex = Vertex(node, f"{domain}.{node.op}" if domain else node.op, node.graph, operands)
        self.vertices.append(vertex)
        self.of[node] = vertex
        for slot, value in enumerate(node.outputs):
            if value is not None:
                self._made[value] = vertex, slot

    def _connect(self, vertex: Vertex) -> None:
        labels, node = self.labels, vertex.node
        exact, form = ([part] for part in (labels.attributes(node) if node else (None, None)))
        for place, value in enumerate(vertex.operands):
            source, slot = self._made.get(value, _NOWHERE) if value else _NOWHERE
            vertex.sources.append(source)
            vertex.slots.append(slot)
            if source is not None:
                source.users.append((vertex, place))
            stored = labels.stored(value) if value and source is None else None
            exact.append(stored[0] if stored else -1 if value else None)
            form.append(stored[1] if stored else -1 if value else None)
        vertex.stored = exact[1:]
        common = vertex.op, vertex.graph.owner and vertex.graph.name, node and result_count(node)
        vertex.labels = labels.number((*common, *exact)), labels.number((*common, *form))


_NOWHERE = None, 0


def inner_ends(holder: Node) -> list[tuple[str, Value]]:
    """The results and inputs of its graphs, each with what to call it."""
    graphs = sorted(holder.subgraphs, key=lambda graph: graph.name)
    results = [(f"result {at} of {g.name}", value) for g in graphs for at, value in enumerate(g.outputs)]
    return results + [(f"input {at} of {g.name}", value) for g in graphs for at, value in enumerate(g.inputs)]


def result_count(node: Node) -> int:
    count = len(node.outputs)
    while count and node.outputs[count - 1] is None:
        count -= 1
    return count
