"""Building a neutral graph node by node, for formats whose nodes are described as they are read."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count

from opscope.base.limits import check_node_count
from opscope.graph.categories import Category
from opscope.graph.linking import link
from opscope.graph.model import AttributeValue, Dialect, Graph, Node, Types, Value
from opscope.graph.quantity import NOT_KNOWN, ZERO, Quantity, product
from opscope.graph.weights import Weight

_MAX_LITERAL_SIZE = 16
"""A constant of up to this many integers is taken for a shape, axes or the like."""

_CATEGORY_PATTERNS: dict[Category, str] = {
    "quantization": "quant",
    "layer": "conv(?!ert)|gemm|matmul|matrixmul|dense|correlation|fullyconnected|einsum|attention|"
    "rnn|lstm|gru|bidirectional|^moe|^fc$|^linear$",
    "activation": "activation|softmax|relu|^(elu|selu|gelu|silu|swish|soft(plus|sign)|tanh|sigmoid|clip.*)$",
    "normalization": "norm(?!al$)|lrn",
    "random": "random|normal$",
    "pooling": "pool|resize|grid|upsampl",
    "reduction": "reduce|cumul|cumsum|^(arg)?(max|min|mean|sum|prod|all|any|variance)$",
    "logic": "select|assert|where|logical|equal$|^(less|greater)",
    "conversion": "reformat|cast|astype|^readvariable",
    "layout": "shuffle|concat|pad|squeeze|identity|noop|reverse|shape$|transpose|permute|flatten|expand|"
    "split|pack$|stack$|tile|repeat|broadcast|dropout|stopgradient|crop|layouttransform",
    "indexing": "gather|scatter|slice|topk|nms|nonmax|nonzero|onehot|kvcache|take|embedding",
    "math": "elementwise|pointwise|unary|scal(e|ing)|^masking$|fill|full|rotary|add|range|zeros|ones|"
    "^(sub|mul|neg|pow|sq|exp|log|abs|erf|sin|cos|floor|ceil|round|sign|average|reciprocal)|div|rsqrt|imum$",
    "container": "tuple|tensorlist|tensorarray",
}
"""Patterns for operator names in lower case, without their prefix and underscores. The first match wins."""


@lru_cache(maxsize=4096)
def guess_category(op: str) -> Category:
    """An operator's category, judged by its name. Frameworks name their operators much alike."""
    bare_name = op.rpartition(".")[2].lower().replace("_", "")
    for category, pattern in _CATEGORY_PATTERNS.items():
        if re.search(pattern, bare_name):
            return category
    return "other"


@dataclass(slots=True)
class Description:
    """What a reader records about a node. It is the node's `origin`, and `DescribedDialect` reads it."""

    attributes: Mapping[str, AttributeValue] = field(default_factory=dict)
    key: str = ""
    """The key attributes, as one short line for the node's box."""
    literal: Weight | None = None
    """The content of a constant node."""
    source: Sequence[str] = ()
    """The lines of the program that the node came from."""
    products_per_result: int | None = None
    """How many multiply-accumulates each element of its result takes."""
    loops_back: bool = False
    """Whether its result is for a loop's next iteration, so that its consumers come before it."""


class DescribedDialect(Dialect):
    """A dialect that creates a model's nodes, and answers questions from each node's `Description`."""

    def __init__(self, files: Iterable[str | None]) -> None:
        self.paths = [path for path in files if path]
        self._node_ids = count()

    def files(self) -> list[str]:
        return self.paths

    def attributes(self, node: Node) -> Mapping[str, AttributeValue]:
        return _description(node).attributes

    def key_attributes(self, node: Node) -> str:
        return _description(node).key

    def literal(self, value: Value) -> Weight | None:
        if value.weight is None and value.producer is not None:
            return _description(value.producer).literal
        return value.weight

    def source(self, node: Node) -> Sequence[str]:
        return _description(node).source

    def macs(self, node: Node, types: Types) -> Quantity:
        macs_per_element = _description(node).products_per_result
        if macs_per_element is not None and node.writes():
            return product(types.of(node.writes()[0]).shape).scaled(macs_per_element)
        is_leaf = not node.subgraphs and node.callee is None
        if is_leaf and node.category in ("layer", "other"):
            return NOT_KNOWN
        return ZERO

    def add_node(self, graph: Graph, name: str, op: str, category: Category, described: Description) -> Node:
        """Append a node to a graph. The caller sets its inputs and outputs."""
        node = Node(next(self._node_ids), name, op, "", category, graph, described)
        graph.nodes.append(node)
        check_node_count(node.id + 1)
        return node

    def add_subgraph(self, holder: Node, role: str) -> Graph:
        """Nest an empty graph in a node. `role` becomes its name, such as `body`."""
        subgraph = Graph(role, self, origin=None, owner=holder)
        holder.subgraphs = [*holder.subgraphs, subgraph]
        return subgraph


def add_weight(graph: Graph, weight: Weight) -> Value:
    """Add a weight that no node produces, and return its value."""
    value = Value(weight.name, graph, type=weight.type, weight=weight)
    graph.weights.append(value)
    return value


def is_setting(constant: Weight) -> bool:
    """Whether a constant is a scalar or a short list of sizes, and so does not count as a weight."""
    if constant.dtype in ("int32", "int64", "bool"):
        return constant.size <= _MAX_LITERAL_SIZE
    return constant.size <= 1


def window_words(pool: object, strides: object) -> list[str]:
    """A sliding window's labels for a node's box: `pool 3×3`, `stride 2×2`. All ones are left out."""
    labels = []
    for name, sizes in (("pool", pool), ("stride", strides)):
        if isinstance(sizes, list) and any(size != 1 for size in sizes):
            labels.append(f"{name} {'×'.join(map(str, sizes))}")
    return labels


def hold_constant(value: Value, weight: Weight) -> None:
    """Set the content of a constant node's output. Unless `is_setting`, it also counts as a weight."""
    assert value.producer is not None
    _description(value.producer).literal = weight
    value.type = weight.type
    if not is_setting(weight):
        value.weight = weight
        value.graph.weights.append(value)


def finish(root: Graph) -> Graph:
    """Work out consumers, captures and the node order from the nodes' inputs. Returns `root`."""
    looping_back = {node for graph in root.walk() for node in graph.nodes if _description(node).loops_back}
    return link(root, looping_back)


def _description(node: Node) -> Description:
    description: Description = node.origin
    return description
