"""The ONNX model for a cut, made by copying the original messages. Large tensors stay where they are."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from opscope.analysis.cuts import Cut, enclosing
from opscope.formats.onnx.attributes import SELF_CONTAINED, graphs_in, value_field
from opscope.formats.onnx.dialect import onnx_storage
from opscope.formats.onnx.schema import ModelProto, Proto, is_function, plain_domain, text
from opscope.formats.onnx.tensors.skeleton import MARK
from opscope.formats.onnx.tensors.weights import DenseWeight, SparseWeight
from opscope.formats.onnx.types import read_type, write_type
from opscope.graph.model import Graph, Model, Node, Value
from opscope.graph.types import ValueType
from opscope.onnx_edit.naming import Names

SMALLEST_EXTERNAL = 1024
"""Smaller tensors stay inline: shape inference, in onnx and in runtimes, needs their values at hand."""

DATA_FIELDS = (
    "raw_data",
    "float_data",
    "int32_data",
    "string_data",
    "int64_data",
    "double_data",
    "uint64_data",
)
_PLACE_FIELDS = (*DATA_FIELDS, "external_data", "data_location")
_TENSOR_ATTRIBUTES = ("t", "tensors", "sparse_tensor", "sparse_tensors")


@dataclass(slots=True)
class Draft:
    """A model in which each large or external tensor is a mark that numbers one of `weights`."""

    proto: Proto
    names: Names
    weights: list[DenseWeight] = field(default_factory=list)
    pinned: set[int] = field(default_factory=set)
    """Weights that must be written inline, as tools do not look for external data there."""


def draft_model(
    model: Model,
    cut: Cut,
    types: Mapping[Value, ValueType],
    describe_inner: bool = True,
    names: Names | None = None,
) -> Draft:
    """`types` are the cut's inputs' and outputs'. `describe_inner` keeps the file's types for the rest."""
    draft = Draft(ModelProto(), names or Names())
    draft.names.name_cut(cut)
    copier = _Copier(model, draft, describe_inner)
    _copy_fields(model.origin, draft.proto, ("graph", "opset_import", "functions", "training_info"))
    copier.main_graph(cut, types)
    needed: set[Graph] = set()
    while copier.called - needed:
        for function in [f for f in model.functions if f in copier.called and f not in needed]:
            needed.add(function)
            copier.called |= {n.callee for graph in function.walk() for n in graph.nodes if n.callee}
    for function in model.functions:
        if function in needed:
            draft.names.name_function(function)
            copier.function(function)
    copier.opsets()
    return draft


def _copy_fields(source: Proto, target: Proto, skipped: Container[str]) -> None:
    """Works between messages of different pools. A skipped field is never touched, so never copied."""
    for descriptor in source.DESCRIPTOR.fields:
        name = descriptor.name
        if name in skipped or not hasattr(target, name):
            continue
        held = getattr(source, name)
        if not descriptor.has_presence:
            if descriptor.message_type is None:
                getattr(target, name).extend(held)
            else:
                for item in held:
                    _copy(item, getattr(target, name).add())
        elif source.HasField(name) and descriptor.message_type is not None:
            _copy(held, getattr(target, name))
        elif source.HasField(name):
            setattr(target, name, text(held) if descriptor.type == descriptor.TYPE_STRING else held)


def _copy(source: Proto, target: Proto) -> None:
    target.SetInParent()
    target.MergeFromString(source.SerializeToString())


class _Copier:
    def __init__(self, model: Model, draft: Draft, describe_inner: bool) -> None:
        self.model = model
        self.draft = draft
        self.names = draft.names
        self.describe_inner = describe_inner
        self.called: set[Graph] = set()
        self.domains: set[str] = set()
        self._declared: dict[Graph, dict[str, Proto]] = {}

    def main_graph(self, cut: Cut, types: Mapping[Value, ValueType]) -> None:
        origin, target = self.model.graph.origin, self.draft.proto.graph
        parts = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
        _copy_fields(origin, target, (*parts, "quantization_annotation"))
        target.name = target.name or "main"
        for value in cut.inputs:
            self._describe(value, types[value], target.input.add())
        # IR 3 lists every weight as an input. Later, one that is listed may be overridden.
        listed = {text(info.name) for info in origin.input}
        for value in cut.weights:
            self._weight(value, target)
            if 0 < self.model.origin.ir_version < 4 or (value.graph.owner is None and value.name in listed):
                self._describe(value, value.type, target.input.add())
        for value in cut.outputs:
            self._describe(value, types[value], target.output.add())
        self._nodes(cut.nodes, target, {*cut.inputs, *cut.outputs})
        kept = {value.name for value in self.names.read if value.graph.owner is None}
        for annotation in origin.quantization_annotation:
            if annotation.tensor_name in kept:
                _copy(annotation, target.quantization_annotation.add())

    def function(self, function: Graph) -> None:
        target = self.draft.proto.functions.add()
        _copy_fields(function.origin, target, ("node", "output", "attribute_proto", "value_info"))
        for attribute in function.origin.attribute_proto:
            self._attribute(attribute, target.attribute_proto.add(), {}, pin=True)
        target.output.extend(self.names.read[value] for value in function.outputs)
        self._nodes(function.nodes, target, ())
        self.domains |= {text(opset.domain) for opset in function.origin.opset_import}

    def opsets(self) -> None:
        wanted = {plain_domain(domain) for domain in self.domains}
        for opset in self.model.origin.opset_import:
            domain = plain_domain(opset.domain)
            if domain in wanted or not domain:
                _copy(opset, self.draft.proto.opset_import.add())
        # ONNX Runtime accepts its own operators without an import, and the checker does not.
        for domain in sorted(wanted - {opset.domain for opset in self.model.origin.opset_import} - {""}):
            if not any(
                domain == opset.domain for f in self.model.functions for opset in f.origin.opset_import
            ):
                self.draft.proto.opset_import.add(domain=domain, version=1)
        if not self.draft.proto.opset_import and self.model.origin.opset_import:
            _copy(self.model.origin.opset_import[0], self.draft.proto.opset_import.add())

    def _nested_graph(self, graph: Graph, target: Proto) -> None:
        parts = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
        _copy_fields(graph.origin, target, parts)
        for values, infos, into in (
            (graph.inputs, graph.origin.input, target.input),
            (graph.outputs, graph.origin.output, target.output),
        ):
            for value, info in zip(values, infos):
                self._copy_info(info, self.names.read[value], into.add())
        if not self.describe_inner:  # a Loop's counter and condition keep their types in any case
            fixed = graph.owner is not None and graph.owner.op == "Loop"
            for info in (*target.input[2 * fixed :], *target.output[fixed:]):
                info.ClearField("type")
        for value in graph.weights:
            if value.producer is None:
                self._weight(value, target)
        self._nodes(graph.nodes, target, set(graph.outputs))

    def _nodes(self, nodes: Iterable[Node], target: Proto, boundary: Container[Value]) -> None:
        for node in nodes:
            self._node(node, target.node.add())
            for value in node.writes() if self.describe_inner else ():
                if value not in boundary and (info := self._declaration(value)) is not None:
                    self._copy_info(info, self.names.written[value], target.value_info.add())

    def _node(self, node: Node, target: Proto) -> None:
        origin = node.origin
        if all(attribute.type in SELF_CONTAINED for attribute in origin.attribute):
            _copy(origin, target)
        else:
            _copy_fields(origin, target, ("attribute", "input", "output"))
            subgraphs = {graph.name: graph for graph in node.subgraphs}
            in_function = enclosing(node.graph)[-1] is not self.model.graph
            for attribute in origin.attribute:
                self._attribute(
                    attribute, target.attribute.add(), subgraphs, in_function or node.op != "Constant"
                )
        target.input[:] = [self.names.read[value] if value else "" for value in node.inputs]
        target.output[:] = [self.names.written[value] if value else "" for value in node.outputs]
        if self.names.nodes[node] != node.name:
            target.name = self.names.nodes[node]
        self.domains.add(node.domain)
        if node.callee is not None:
            self.called.add(node.callee)

    def _attribute(self, source: Proto, target: Proto, subgraphs: Mapping[str, Graph], pin: bool) -> None:
        name = None if source.ref_attr_name else value_field(source)
        if name not in _TENSOR_ATTRIBUTES and not (name in ("g", "graphs") and subgraphs):
            _copy(source, target)
            return
        _copy_fields(source, target, (name,))
        if name in ("g", "graphs"):
            for role, _ in graphs_in(source):
                self._nested_graph(subgraphs[role], target.g if name == "g" else target.graphs.add())
            return
        storage = onnx_storage(self.model)
        for held, into in _pairs(source, target, name):
            if name.startswith("sparse"):
                self._sparse(SparseWeight(held, storage), into)
            else:
                self._tensor(DenseWeight(held, storage), into, pin)

    def _weight(self, value: Value, graph: Proto) -> None:
        if isinstance(value.weight, SparseWeight):
            self._sparse(value.weight, graph.sparse_initializer.add())
            graph.sparse_initializer[-1].values.name = self.names.read[value]
        elif isinstance(value.weight, DenseWeight):
            self._tensor(value.weight, graph.initializer.add(), pin=False)
            graph.initializer[-1].name = self.names.read[value]

    def _sparse(self, weight: SparseWeight, target: Proto) -> None:
        target.dims.extend(weight.proto.dims)
        self._tensor(weight.values, target.values, pin=True)
        if weight.proto.HasField("indices"):
            self._tensor(weight.indices, target.indices, pin=True)

    def _tensor(self, weight: DenseWeight, target: Proto, pin: bool) -> None:
        if weight.location is None and not weight.payload and weight.nbytes < SMALLEST_EXTERNAL:
            _copy(weight.proto, target)
            return
        _copy_fields(weight.proto, target, _PLACE_FIELDS)
        if pin:
            self.draft.pinned.add(len(self.draft.weights))
        target.external_data.add(key=MARK, value=str(len(self.draft.weights)))
        self.draft.weights.append(weight)

    def _declaration(self, value: Value) -> Proto | None:
        graph = value.graph
        if graph not in self._declared:
            origin = graph.origin
            ends = [] if is_function(origin) else [*origin.output, *origin.input]
            self._declared[graph] = {info.name: info for info in (*origin.value_info, *ends)}
        return self._declared[graph].get(value.name)

    def _describe(self, value: Value, held: ValueType, target: Proto) -> None:
        target.name = self.names.read[value]
        if (info := self._declaration(value)) is not None:
            self._copy_info(info, target.name, target)
        if read_type(target.type) != held:
            target.ClearField("type")
            write_type(held, target.type)

    def _copy_info(self, info: Proto, name: str, target: Proto) -> None:
        _copy(info, target)
        target.name = name
        for dim in target.type.tensor_type.shape.dim:
            if dim.dim_value < 0:  # other tools would compute with it
                dim.ClearField("dim_value")


def _pairs(source: Proto, target: Proto, name: str) -> Iterator[tuple[Proto, Proto]]:
    if name.endswith("s"):
        yield from ((held, getattr(target, name).add()) for held in getattr(source, name))
    else:
        yield getattr(source, name), getattr(target, name)
