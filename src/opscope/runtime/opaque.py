"""A model of which only the inputs and outputs are known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opscope.graph.linking import link
from opscope.graph.model import Dialect, Graph, Model, Node, Value
from opscope.graph.types import ValueType


class _OpaqueDialect(Dialect):
    """Knows of each input what another model knows of its namesake."""

    def __init__(self, partner: Model | None, files: Sequence[str]) -> None:
        self._partners = {value.name: value for value in partner.graph.inputs} if partner else {}
        self._files = list(files)

    def files(self) -> list[str]:
        return self._files

    def table_size(self, indices: Value) -> int | None:
        partner = self._partners.get(indices.name)
        return partner.graph.dialect.table_size(partner) if partner else None

    def required_size(self, value: Value, axis: int) -> int | None:
        partner = self._partners.get(value.name)
        return partner.graph.dialect.required_size(partner, axis) if partner else None


def opaque_model(
    name: str,
    inputs: Mapping[str, ValueType],
    outputs: Mapping[str, ValueType],
    partner: Model | None = None,
    files: Sequence[str] = (),
) -> Model:
    """A model with one node, from all inputs to all outputs. It is compared with `partner`."""
    graph = Graph(name, _OpaqueDialect(partner, files), None)
    graph.inputs = [Value(name, graph, type=value_type) for name, value_type in inputs.items()]
    node = Node(0, name, "Model", "", "other", graph, None, inputs=list(graph.inputs))
    graph.outputs = [Value(name, graph, node, value_type) for name, value_type in outputs.items()]
    node.outputs = list(graph.outputs)
    graph.nodes.append(node)
    return Model("opaque", link(graph), path=name)
