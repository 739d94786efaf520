"""Folding constants: computing once, with ONNX Runtime, all that is the same in every run."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opscope.formats.onnx.shapes.inference import infer_types
from opscope.graph.dtypes import numpy_dtype, packed_bytes
from opscope.graph.model import AttributeReference, Graph, Model, Node, Types, Value
from opscope.onnx_edit.draft import Draft, draft_everything
from opscope.onnx_edit.new_weights import WeightFolder
from opscope.onnx_edit.rewriter import Rewriter
from opscope.runtime.data import Data
from opscope.runtime.errors import FAILURES
from opscope.runtime.onnx.runner import OnnxRunner
from opscope.runtime.options import BackendOptions

_ALLOWED_GROWTH = 64 * 1024
"""By how many bytes a node's results may be larger than the constants that they replace."""
_BATCH_BYTES = 64 << 20
_NEVER_FOLDED = ("control", "other", "quantization", "random")
"""Folding a DequantizeLinear would undo QDQ, and store its weight as floats."""
_MAY_BE_HUGE = (
    "ConstantOfShape",
    "Expand",
    "EyeLike",
    "OneHot",
    "Pad",
    "Range",
    "Resize",
    "Tile",
    "Upsample",
)
"""These wait for a later round if the size of their result is not yet known."""
_MAX_SETTING_SIZE = 64
"""A constant of up to this many elements may decide shapes."""


class Round(NamedTuple):
    """One round of folding."""

    draft: Draft | None
    """None if there was nothing to fold."""
    may_reveal_more: bool
    """Whether shape inference can now find more than before."""


def fold_once(model: Model, options: BackendOptions, folder: WeightFolder) -> Round:
    """Fold all that is known to be constant now. Constant nodes become initializers."""
    types = infer_types(model, {}, trusts_file=False)
    folding = _Folding(model, types, OnnxRunner(model, options), folder)
    for root in (model.graph, *model.functions):
        folding.fold(root)
    if not folding.rewriter.changed:
        return Round(None, False)
    return Round(folding.rewriter.finish(), folding.may_reveal_more)


class _Folding:
    def __init__(self, model: Model, types: Types, runner: OnnxRunner, folder: WeightFolder) -> None:
        self._model = model
        self._types = types
        self._runner = runner
        self._folder = folder
        self.rewriter = Rewriter(model, draft_everything(model))
        self.may_reveal_more = False
        self._shapes: dict[Value, Data] = {}
        """The shape tensors whose elements inference has found."""
        self._foldable: set[Node] = set()

    def fold(self, graph: Graph) -> None:
        """Fold a graph, and then those nested in it."""
        nodes = list(filter(self.rewriter.has, graph.nodes))
        for node in nodes:
            self._classify(node)
        needed = self._needed_values(graph, nodes)
        for value, data in self._evaluate(needed):
            if (
                isinstance(data, np.ndarray)
                and data.dtype != object
                and self._may_replace(value, data.nbytes)
            ):
                self.rewriter.store(value, self._folder.add_if_large(data))
                self.may_reveal_more |= self._tells_more(value, data)
        for node in nodes:
            if node.category == "constant":
                self.rewriter.lower_constant(node)
            elif branch := self._taken_branch(node):
                self.rewriter.inline_branch(node, branch)
                self.may_reveal_more = True
            else:
                for subgraph in node.subgraphs:
                    self.fold(subgraph)

    def _tells_more(self, value: Value, data: NDArray[Any]) -> bool:
        """Whether shape inference learns something from a folded value."""
        if value in self._shapes:
            return False
        if self._types.of(value).shape != data.shape:
            return True
        sets_sizes = data.dtype.kind in "biu" or any(node.op in _MAY_BE_HUGE for node in value.consumers)
        return sets_sizes and data.ndim <= 1 and data.size <= _MAX_SETTING_SIZE

    def _taken_branch(self, node: Node) -> Graph | None:
        return self._types.taken_branches.get(node) if node.op == "If" else None

    def _is_constant(self, value: Value) -> bool:
        if value.is_stored:
            return value.graph.dialect.literal(value) is not None
        return value in self._shapes or value.producer in self._foldable

    def _classify(self, node: Node) -> None:
        if node.category in ("constant", *_NEVER_FOLDED) or node.subgraphs:
            return
        results = node.writes()
        if all(value in self._types.contents for value in results):
            for value in results:
                value_type = self._types.of(value)
                array = np.array(self._types.contents[value], numpy_dtype(value_type.dtype or ""))
                self._shapes[value] = array.reshape(value_type.shape or ())
            return
        if not all(map(self._is_constant, node.reads())) or not self._is_deterministic(node):
            return
        sizes = list(map(self._bytes_of, results))
        if None in sizes:
            if node.op not in _MAY_BE_HUGE:
                self._foldable.add(node)
        elif self._may_replace(results[0], sum(filter(None, sizes))):
            self._foldable.add(node)

    def _is_deterministic(self, node: Node) -> bool:
        """Not if it calls a function, which may draw numbers, or takes an attribute from its own caller."""
        if node.callee is not None or (node.op == "Dropout" and len(node.inputs) > 2):
            return False
        if node.graph is self._model.graph:
            return True
        return not any(isinstance(setting, AttributeReference) for setting in node.attributes.values())

    def _may_replace(self, value: Value, size: int) -> bool:
        """Whether storing so many bytes for a node's results keeps the file about as large as it is."""
        if size <= _ALLOWED_GROWTH or value.producer is None:
            return True
        # An operand that something else reads, such as a tied embedding, stays in the file.
        freed = [
            operand for operand in set(value.producer.reads()) if set(operand.consumers) == {value.producer}
        ]
        return size <= _ALLOWED_GROWTH + sum(self._bytes_of(operand) or 0 for operand in freed)

    def _bytes_of(self, value: Value) -> int | None:
        literal = value.graph.dialect.literal(value)
        value_type = literal.type if literal else self._types.of(value)
        sizes = [dim for dim in value_type.shape or () if isinstance(dim, int)]
        if value_type.shape is None or len(sizes) != len(value_type.shape):
            return None
        return packed_bytes(value_type.dtype or "", math.prod(sizes))

    def _needed_values(self, graph: Graph, nodes: Sequence[Node]) -> list[Value]:
        """The constant results that something reads which stays. A sequence cannot be stored."""
        needed = []
        for node in reversed(nodes):
            if node not in self._foldable and not any(value in self._shapes for value in node.writes()):
                continue
            results = [
                value for value in node.writes() if value in graph.outputs or self._is_read_by_others(value)
            ]
            if any(self._types.of(value).kind != "tensor" for value in results):
                self._foldable.discard(node)
            elif results:
                needed += node.writes()
        return needed[::-1]

    def _is_read_by_others(self, value: Value) -> bool:
        if value.capturing_nodes:
            return True
        return any(
            node not in self._foldable and node.writes()[:1] and node.writes()[0] not in self._shapes
            for node in value.consumers
        )

    def _evaluate(self, values: Sequence[Value]) -> Iterator[tuple[Value, Data]]:
        """The values' data, a batch at a time. What the runtime cannot compute is left out."""
        batch: list[Value] = []
        size = 0
        for value in values:
            if value in self._shapes:
                yield value, self._shapes[value]
                continue
            if size > _BATCH_BYTES and value.producer is not batch[-1].producer:
                yield from self._run(batch)
                batch, size = [], 0
            batch.append(value)
            size += self._bytes_of(value) or 0
        yield from self._run(batch)

    def _run(self, values: list[Value]) -> Iterator[tuple[Value, Data]]:
        nodes = list(dict.fromkeys(value.producer for value in values))
        try:
            results = self._runner.evaluate(values, self._shapes, keep=False)
        except FAILURES:
            for half in (nodes[: len(nodes) // 2], nodes[len(nodes) // 2 :]) if len(nodes) > 1 else ():
                yield from self._run([value for node in half if node for value in node.writes()])
            return
        for node in filter(None, nodes):  # a node goes only if all its results are stored
            if all(
                isinstance(results[value], np.ndarray) and results[value].dtype != object
                for value in node.writes()
            ):
                yield from ((value, results[value]) for value in node.writes())
