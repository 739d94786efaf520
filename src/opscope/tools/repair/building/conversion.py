"""A float32 model in a 16-bit type. Its remedies name the nodes that stay in float32."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from opscope.graph.model import Model, Node, Value
from opscope.onnx_edit.mixed_precision import MixedPrecision
from opscope.onnx_edit.new_weights import WeightFolder
from opscope.tools.repair.building.builder import Builder, Built
from opscope.tools.repair.remedy import Remedy


class ConversionBuilder(Builder):
    """Converts the reference itself."""

    def __init__(self, model: Model, dtype: str, folder: WeightFolder) -> None:
        super().__init__(model, model)
        self.dtype = dtype
        self.precision = MixedPrecision(model, dtype, folder)

    def build(self, remedies: Sequence[Remedy]) -> Built:
        convertible = self.precision.convertible
        wide: set[Node] = set()
        changed = {}
        for remedy in remedies:
            nodes = (self.names.node[name] for name in remedy.reference_nodes)
            if new := [node for node in nodes if node in convertible and node not in wide]:
                changed[remedy] = new
                wide.update(new)
        if between := self._enclosed_moves(convertible - wide):
            reason = "they only move elements between float32 nodes, so 16 bits would need two casts"
            changed[Remedy("float32", reference_nodes=self.names.labels(between), reason=reason)] = between
        return Built(self.precision.convert(wide.union(between)), changed)

    def missing_in(self, remedy: Remedy) -> Iterator[tuple[str, str]]:
        for name in remedy.reference_nodes:
            if name not in self.names.node:
                yield "the model lacks the node", name

    def _enclosed_moves(self, narrow: set[Node]) -> list[Node]:
        """The 16-bit nodes that compute nothing, and that have only float32 nodes around them."""
        floats = self.precision.floats

        def neighbours(node: Node) -> Iterator[Node]:
            values: list[Value] = [value for value in (*node.reads(), *node.writes()) if value in floats]
            for value in values:
                others = value.consumers if value.producer is node else [value.producer]
                yield from (other for other in others if other in narrow and other.category != "shape")

        def only_moves(node: Node) -> bool:
            has_weight = any(value.weight is not None and value in floats for value in node.reads())
            return node.category in ("layout", "indexing", "conversion") and not has_weight

        moves = set(filter(only_moves, narrow))
        pending = [node for node in moves if not moves.issuperset(neighbours(node))]
        while pending:
            node = pending.pop()
            if node in moves:
                moves.remove(node)
                pending += neighbours(node)
        return sorted(moves, key=lambda node: node.id)
