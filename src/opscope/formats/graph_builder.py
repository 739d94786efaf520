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

_LONGEST_LITERAL = 16
_CATEGORIES: dict[Category, str] = {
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
"""Patterns for operators' names in small letters, without their prefix and underscores. The first wins."""


@lru_cache(maxsize=4096)
def guess_category(op: str) -> Category:
    """Frameworks call the same operators by much the same names."""
    plain = op.rpartition(".")[2].lower().replace("_", "")
    return next((category for category, pattern in _CATEGORIES.items() if re.search(pattern, plain)), "other")


@dataclass(slots=True)
class Description:
    """A node's `origin`."""

    attributes: Mapping[str, AttributeValue] = field(default_factory=dict)
    key: str = ""
    literal: Weight | None = None
    source: Sequence[str] = ()
    products_per_result: int | None = None
    """How many multiply-accumulates each element of its result takes."""
    loops_back: bool = False
    """Whether its result is for a loop's next iteration, so that its readers come before it."""


class DescribedDialect(Dialect):
    def __init__(self, files: Iterable[str | None]) -> None:
        self.paths = [path for path in files if path]
        self._ids = count()

    def files(self) -> list[str]:
        return self.paths

    def attributes(self, node: Node) -> Mapping[str, AttributeValue]:
        return _description(node).attributes

    def key_attributes(self, node: Node) -> str:
        return _description(node).key

    def literal(self, value: Value) -> Weight | None:
        return value.weight or (_description(value.producer).literal if value.producer else None)

    def source(self, node: Node) -> Sequence[str]:
        return _description(node).source

    def macs(self, node: Node, types: Types) -> Quantity:
        if (each := _description(node).products_per_result) is not None and node.writes():
            return product(types.of(node.writes()[0]).shape).scaled(each)
        is_leaf = not node.subgraphs and node.callee is None
        return NOT_KNOWN if is_leaf and node.category in ("layer", "other") else ZERO

    def add_node(self, graph: Graph, name: str, op: str, category: Category, described: Description) -> Node:
        graph.nodes.append(Node(next(self._ids), name, op, "", category, graph, described))
        check_node_count(graph.nodes[-1].id + 1)
        return graph.nodes[-1]

    def add_subgraph(self, holder: Node, role: str) -> Graph:
        holder.subgraphs = [*holder.subgraphs, Graph(role, self, None, holder)]
        return holder.subgraphs[-1]


def add_weight(graph: Graph, weight: Weight) -> Value:
    graph.weights.append(Value(weight.name, graph, None, weight.type, weight))
    return graph.weights[-1]


def is_setting(constant: Weight) -> bool:
    """Scalars and short lists of sizes are no weights."""
    return constant.size <= (_LONGEST_LITERAL if constant.dtype in ("int32", "int64", "bool") else 1)


def window_words(pool: object, strides: object) -> list[str]:
    """For a node's box: `pool 3×3`, `stride 2×2`. Ones are not worth a word."""
    listed = (("pool", pool), ("stride", strides))
    return [
        f"{label} {'×'.join(map(str, sizes))}"
        for label, sizes in listed
        if isinstance(sizes, list) and any(size != 1 for size in sizes)
    ]


def hold_constant(value: Value, weight: Weight) -> None:
    """Makes it a constant node's result."""
    assert value.producer is not None
    _description(value.producer).literal, value.type = weight, weight.type
    if not is_setting(weight):
        value.weight = weight
        value.graph.weights.append(value)


def finish(root: Graph) -> Graph:
    """Works out consumers, captures and the order from the nodes' operands."""
    return link(
        root, {node for graph in root.walk() for node in graph.nodes if _description(node).loops_back}
    )


def _description(node: Node) -> Description:
    described: Description = node.origin
    return described
