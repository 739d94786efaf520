"""What ONNX's operators mean, as the analyses ask for it. The heavy parts are imported on demand."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence

from opscope.base.errors import OpscopeError
from opscope.formats.onnx import provenance
from opscope.formats.onnx.attributes import SELF_CONTAINED, TENSOR, constant_tensor, read_attribute
from opscope.formats.onnx.builder import Builder
from opscope.formats.onnx.calls import FunctionInstances
from opscope.formats.onnx.operators.key_attributes import key_attributes
from opscope.formats.onnx.operators.quantized import float_form
from opscope.formats.onnx.schema import text
from opscope.formats.onnx.tensors.weights import Storage
from opscope.formats.registry import format_of
from opscope.graph.model import (
    AttributeValue,
    DataDependentSize,
    Dialect,
    Flaw,
    FloatForm,
    Graph,
    Model,
    Node,
    Types,
    Value,
)
from opscope.graph.quantity import Quantity
from opscope.graph.types import ValueType
from opscope.graph.weights import Weight


class OnnxDialect(Dialect):
    """The dialect of one ONNX model. Each node's `origin` is its NodeProto."""

    is_runnable = True
    infers_shapes = True

    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.opsets: Mapping[str, int] = {}
        self.builder = Builder(self, storage)
        self._instances = FunctionInstances(self.builder)

    def attributes(self, node: Node) -> Mapping[str, AttributeValue]:
        subgraphs = {graph.name: graph for graph in node.subgraphs}
        return {
            text(attribute.name): read_attribute(attribute, self.storage, subgraphs)
            for attribute in node.origin.attribute
        }

    def signature(self, node: Node) -> Hashable:
        if node.subgraphs:
            return None
        parts = []
        for attribute in node.origin.attribute:
            # The message of a large tensor only tells where its values are.
            if attribute.type in SELF_CONTAINED or (
                attribute.type == TENSOR and not attribute.t.external_data
            ):
                parts.append(attribute.SerializeToString())
            else:
                return None
        return tuple(parts)

    def roles(self, node: Node) -> tuple[Sequence[str], Sequence[str]]:
        from opscope.formats.onnx.operators.roles import roles_of

        return roles_of(node, self.opsets)

    def files(self) -> list[str]:
        sources = [self.storage.source, *(file.source for file in self.storage.external.files.values())]
        return [source.path for source in sources if source is not None and source.path is not None]

    def key_attributes(self, node: Node) -> str:
        return key_attributes(node.origin)

    def default_attributes(self, function: Graph) -> Mapping[str, AttributeValue]:
        proto = function.origin
        defaults: dict[str, AttributeValue] = dict.fromkeys(map(text, proto.attribute))
        for attribute in proto.attribute_proto:
            defaults[text(attribute.name)] = read_attribute(attribute, self.storage, {})
        return defaults

    def literal(self, value: Value) -> Weight | None:
        if value.weight is not None:
            return value.weight
        node = value.producer
        if node is not None and node.category == "constant" and node.origin.attribute:
            return constant_tensor(node.origin.attribute[0], self.storage, value.name)
        return None

    def float_form(self, node: Node) -> FloatForm:
        return float_form(node)

    def scope(self, node: Node) -> tuple[str, ...] | None:
        return provenance.module_path(node.origin)

    def source(self, node: Node) -> Sequence[str]:
        return provenance.source_lines(node.origin)

    def instance(self, call: Node) -> Graph | None:
        return self._instances.instance(call)

    def infer_types(
        self, model: Model, fixed: Mapping[Value, ValueType], only: Container[Node] | None = None
    ) -> Types:
        from opscope.formats.onnx.shapes.inference import infer_types

        return infer_types(model, fixed, only)

    def overridable_weights(self, graph: Graph) -> list[Value]:
        input_names = {text(info.name) for info in graph.origin.input}
        return [value for value in graph.weights if value.producer is None and value.name in input_names]

    def table_size(self, indices: Value) -> int | None:
        from opscope.formats.onnx.operators.input_hints import table_size

        return table_size(indices)

    def required_size(self, value: Value, axis: int) -> int | None:
        from opscope.formats.onnx.operators.input_hints import required_size

        return required_size(value, axis)

    def macs(self, node: Node, types: Types) -> Quantity:
        from opscope.formats.onnx.operators.macs import count_macs

        return count_macs(node, types)

    def is_branch(self, node: Node) -> bool:
        return node.op == "If" and node.category == "control"

    def data_dependent_sizes(self, model: Model) -> list[DataDependentSize]:
        from opscope.formats.onnx.shapes.dynamic_sizes import find_data_dependent_sizes

        return find_data_dependent_sizes(model)

    def flaws(self, model: Model, types: Types) -> Iterable[Flaw]:
        from opscope.formats.onnx.validity import find_flaws

        return find_flaws(model, types)


def require_onnx(model: Model) -> Storage:
    """Refuse a model of another format, with advice. Returns where the ONNX model's tensors are stored."""
    if not isinstance(model.dialect, OnnxDialect):
        advice = format_of(model.format).conversion_advice
        article = "an" if model.format[0] in "aeiou" else "a"
        raise OpscopeError(f"this needs an ONNX model, not {article} {model.format} one. {advice}")
    return model.dialect.storage
