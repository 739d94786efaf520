"""Building the ONNX model for a cut by copying the original's messages. Large tensors stay in their files."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from opscope.analysis.cuts import Cut, enclosing_graphs
from opscope.base.errors import OpscopeError
from opscope.formats.onnx.attributes import SELF_CONTAINED, TENSOR, graphs_in, value_field
from opscope.formats.onnx.dialect import require_onnx
from opscope.formats.onnx.schema import ModelProto, Proto, is_function, plain_domain, text
from opscope.formats.onnx.tensors.skeleton import MARK
from opscope.formats.onnx.tensors.weights import DenseWeight, SparseWeight
from opscope.formats.onnx.types import read_type, write_type
from opscope.graph.model import Graph, Model, Node, Value
from opscope.graph.types import UNKNOWN, ValueType
from opscope.onnx_edit.editing import copy_fields, copy_message
from opscope.onnx_edit.naming import Names

MIN_EXTERNAL_BYTES = 1024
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
"""The fields of a TensorProto that can hold its elements."""

_STORAGE_FIELDS = (*DATA_FIELDS, "external_data", "data_location")
_GRAPH_CONTENT_FIELDS = ("node", "initializer", "sparse_initializer", "input", "output", "value_info")
_TENSOR_ATTRIBUTE_FIELDS = ("t", "tensors", "sparse_tensor", "sparse_tensors")


@dataclass(slots=True)
class Draft:
    """An ONNX model whose large weights are not yet filled in.

    Each large or external tensor in `proto` has a mark in place of its data: an `external_data` entry with
    the key `MARK`, whose value is an index into `weights`.
    """

    proto: Proto
    names: Names
    weights: list[DenseWeight] = field(default_factory=list)
    inline_only: set[int] = field(default_factory=set)
    """The indices of the weights that are in places where tools do not look for external data."""

    def mark(self, tensor: Proto, weight: DenseWeight) -> int:
        """Let a TensorProto without data stand for a weight. Returns the weight's index."""
        tensor.external_data.add(key=MARK, value=str(len(self.weights)))
        self.weights.append(weight)
        return len(self.weights) - 1


def draft_model(
    model: Model,
    cut: Cut,
    types: Mapping[Value, ValueType],
    keep_value_info: bool = True,
    names: Names | None = None,
) -> Draft:
    """Build the model that consists of a cut, with the functions and opsets that it needs.

    Args:
        model: The model that the cut is from.
        cut: The nodes, inputs, outputs and weights to keep.
        types: The types of the cut's inputs and outputs.
        keep_value_info: Keep the types that the file declares for the other tensors.
        names: The object that names the values and nodes, if some nodes are to have certain names.
    """
    draft = Draft(ModelProto(), names or Names())
    draft.names.name_cut(cut)
    copy_fields(model.origin, draft.proto, skip=("graph", "opset_import", "functions", "training_info"))
    copier = _Copier(model, draft, keep_value_info)
    copier.copy_main_graph(cut, types)
    for function in _reachable_functions(model, copier.called_functions):
        draft.names.name_function(function)
        copier.copy_function(function)
    copier.copy_opset_imports()
    return draft


def draft_everything(model: Model, names: Names | None = None) -> Draft:
    """A draft of the whole model. It keeps dead nodes and unused weights, as the file has those too."""
    graph = model.graph
    weights = [value for value in graph.weights if value.producer is None]
    cut = Cut(graph.nodes, [*graph.inputs], list(dict.fromkeys(graph.outputs)), weights)
    if undefined := [value for inner in model.graphs() for value in inner.dangling]:
        raise OpscopeError(f"the model reads '{undefined[0].name}', which nothing defines")
    types = {value: value.type for value in (*cut.inputs, *cut.outputs, *weights)}
    return draft_model(model, cut, types, names=names)


def _reachable_functions(model: Model, called: set[Graph]) -> list[Graph]:
    """The called functions and all that they call in turn, in the model's order."""
    reachable: set[Graph] = set()
    pending = list(called)
    while pending:
        function = pending.pop()
        if function not in reachable:
            reachable.add(function)
            pending += [node.callee for graph in function.walk() for node in graph.nodes if node.callee]
    return [function for function in model.functions if function in reachable]


class _Copier:
    """Copies graphs from a model into a draft, and notes the functions and domains that their nodes use."""

    def __init__(self, model: Model, draft: Draft, keep_value_info: bool) -> None:
        self.called_functions: set[Graph] = set()
        self._model = model
        self._draft = draft
        self._names = draft.names
        self._describe_inner = keep_value_info
        self._domains: set[str] = set()
        self._value_infos: dict[Graph, dict[str, Proto]] = {}

    def copy_main_graph(self, cut: Cut, types: Mapping[Value, ValueType]) -> None:
        """Make the cut the draft's main graph. `types` are those of its inputs and outputs."""
        origin = self._model.graph.origin
        target = self._draft.proto.graph
        copy_fields(origin, target, skip=(*_GRAPH_CONTENT_FIELDS, "quantization_annotation"))
        target.name = target.name or "main"
        for value in cut.inputs:
            self._declare(value, types[value], target.input.add())

        # Up to IR 3, every weight is also an input. In later versions, one that is may be overridden.
        weights_are_inputs = 0 < self._model.origin.ir_version < 4
        input_names = {text(info.name) for info in origin.input}
        for value in cut.weights:
            self._copy_initializer(value, target)
            if weights_are_inputs or (value.graph.owner is None and value.name in input_names):
                self._declare(value, value.type, target.input.add())

        for value in cut.outputs:
            self._declare(value, types[value], target.output.add())
        self._copy_nodes(cut.nodes, target, already_declared={*cut.inputs, *cut.outputs})
        kept_names = {
            value.name: name for value, name in self._names.read.items() if value.graph.owner is None
        }
        for annotation in origin.quantization_annotation:
            if annotation.tensor_name in kept_names:
                copy_message(annotation, target.quantization_annotation.add())
                target.quantization_annotation[-1].tensor_name = kept_names[annotation.tensor_name]

    def copy_function(self, function: Graph) -> None:
        """Add one of the model's functions to the draft."""
        target = self._draft.proto.functions.add()
        copy_fields(
            function.origin, target, skip=("node", "input", "output", "attribute_proto", "value_info")
        )
        target.input.extend(self._names.read[value] for value in function.inputs)
        for attribute in function.origin.attribute_proto:
            self._copy_attribute(attribute, target.attribute_proto.add(), subgraphs={}, inline_only=True)
        target.output.extend(self._names.read[value] for value in function.outputs)
        self._copy_nodes(function.nodes, target, already_declared=())
        self._domains.update(text(opset.domain) for opset in function.origin.opset_import)

    def copy_opset_imports(self) -> None:
        """Import the standard operator set, and the others that the copied nodes use."""
        original_imports = self._model.origin.opset_import
        imports = self._draft.proto.opset_import
        used_domains = {plain_domain(domain) for domain in self._domains}
        for opset in original_imports:
            domain = plain_domain(opset.domain)
            if not domain or domain in used_domains:
                copy_message(opset, imports.add())

        # ONNX Runtime accepts its own operators without an import, and the checker does not.
        missing_domains = used_domains - {opset.domain for opset in original_imports} - {""}
        for domain in sorted(missing_domains):
            if not self._is_imported_by_a_function(domain):
                imports.add(domain=domain, version=1)
        if not imports and original_imports:
            copy_message(original_imports[0], imports.add())

    def _is_imported_by_a_function(self, domain: str) -> bool:
        functions = self._model.functions
        return any(opset.domain == domain for function in functions for opset in function.origin.opset_import)

    def _copy_subgraph(self, graph: Graph, target: Proto) -> None:
        copy_fields(graph.origin, target, skip=_GRAPH_CONTENT_FIELDS)
        for value, info in zip(graph.inputs, graph.origin.input):
            _copy_value_info(info, self._names.read[value], target.input.add())
        for value, info in zip(graph.outputs, graph.origin.output):
            _copy_value_info(info, self._names.read[value], target.output.add())
        if not self._describe_inner:
            _clear_subgraph_types(graph, target)
        for value in graph.weights:
            if value.producer is None:
                self._copy_initializer(value, target)
        self._copy_nodes(graph.nodes, target, already_declared=set(graph.outputs))

    def _copy_nodes(self, nodes: Iterable[Node], target: Proto, already_declared: Container[Value]) -> None:
        """Copy nodes into a graph or function, with the `value_info` of their outputs."""
        for node in nodes:
            self._copy_node(node, target.node.add())
            if not self._describe_inner:
                continue
            for value in node.writes():
                if value in already_declared:
                    continue
                info = self._find_value_info(value)
                if info is not None:
                    _copy_value_info(info, self._names.written[value], target.value_info.add())

    def _copy_node(self, node: Node, target: Proto) -> None:
        origin = node.origin
        if all(map(_is_self_contained, origin.attribute)):
            copy_message(origin, target)
        else:
            copy_fields(origin, target, skip=("attribute", "input", "output"))
            subgraphs = {graph.name: graph for graph in node.subgraphs}
            in_function = enclosing_graphs(node.graph)[-1] is not self._model.graph
            inline_only = in_function or node.op != "Constant"
            for attribute in origin.attribute:
                self._copy_attribute(attribute, target.attribute.add(), subgraphs, inline_only)
        target.input[:] = [self._names.read[value] if value else "" for value in node.inputs]
        target.output[:] = [self._names.written[value] if value else "" for value in node.outputs]
        if self._names.nodes[node] != node.name:
            target.name = self._names.nodes[node]
        self._domains.add(node.domain)
        if node.callee is not None:
            self.called_functions.add(node.callee)

    def _copy_attribute(
        self, source: Proto, target: Proto, subgraphs: Mapping[str, Graph], inline_only: bool
    ) -> None:
        """Copy an attribute. `subgraphs` are those of its node, by their role, such as `then_branch`."""
        if source.ref_attr_name:
            copy_message(source, target)
            return
        field_name = value_field(source)
        if field_name in ("g", "graphs") and subgraphs:
            copy_fields(source, target, skip=(field_name,))
            for role, _ in graphs_in(source):
                target_graph = target.g if field_name == "g" else target.graphs.add()
                self._copy_subgraph(subgraphs[role], target_graph)
        elif field_name in _TENSOR_ATTRIBUTE_FIELDS:
            copy_fields(source, target, skip=(field_name,))
            storage = require_onnx(self._model)
            for tensor, target_tensor in _pair_tensors(source, target, field_name):
                if field_name.startswith("sparse"):
                    self._copy_sparse_tensor(SparseWeight(tensor, storage), target_tensor)
                else:
                    self._copy_tensor(DenseWeight(tensor, storage), target_tensor, inline_only)
        else:
            copy_message(source, target)

    def _copy_initializer(self, value: Value, graph: Proto) -> None:
        if isinstance(value.weight, SparseWeight):
            sparse_tensor = graph.sparse_initializer.add()
            self._copy_sparse_tensor(value.weight, sparse_tensor)
            sparse_tensor.values.name = self._names.read[value]
        elif isinstance(value.weight, DenseWeight):
            tensor = graph.initializer.add()
            self._copy_tensor(value.weight, tensor, inline_only=False)
            tensor.name = self._names.read[value]

    def _copy_sparse_tensor(self, weight: SparseWeight, target: Proto) -> None:
        target.dims.extend(weight.proto.dims)
        self._copy_tensor(weight.values, target.values, inline_only=True)
        if weight.proto.HasField("indices"):
            self._copy_tensor(weight.indices, target.indices, inline_only=True)

    def _copy_tensor(self, weight: DenseWeight, target: Proto, inline_only: bool) -> None:
        """Copy a small tensor whole. A large or external one gets a mark in place of its data."""
        if weight.location is None and not weight.payload and weight.nbytes < MIN_EXTERNAL_BYTES:
            copy_message(weight.proto, target)
            return
        copy_fields(weight.proto, target, skip=_STORAGE_FIELDS)
        index = self._draft.mark(target, weight)
        if inline_only:
            self._draft.inline_only.add(index)

    def _declare(self, value: Value, value_type: ValueType, target: Proto) -> None:
        """Fill in the ValueInfoProto of an input or output, keeping what else the file says of the value."""
        target.name = self._names.read[value]
        info = self._find_value_info(value)
        if info is not None:
            _copy_value_info(info, target.name, target)
        if (info is not None or value_type is not UNKNOWN) and read_type(target.type) != value_type:
            target.ClearField("type")
            write_type(value_type, target.type)

    def _find_value_info(self, value: Value) -> Proto | None:
        """The ValueInfoProto with which the value's own graph declares it, if there is one."""
        graph = value.graph
        if graph not in self._value_infos:
            infos = list(graph.origin.value_info)
            if not is_function(graph.origin):
                infos += [*graph.origin.output, *graph.origin.input]
            self._value_infos[graph] = {info.name: info for info in infos}
        return self._value_infos[graph].get(value.name)


def _is_self_contained(attribute: Proto) -> bool:
    """Whether it can be copied as it is. A tensor can if it is sure to be too small for a mark."""
    if attribute.type == TENSOR:
        return not attribute.t.external_data and attribute.ByteSize() < MIN_EXTERNAL_BYTES // 8
    return attribute.type in SELF_CONTAINED


def _copy_value_info(info: Proto, name: str, target: Proto) -> None:
    """Copy a ValueInfoProto under another name. Negative sizes become unknown ones."""
    copy_message(info, target)
    target.name = name
    for dim in target.type.tensor_type.shape.dim:
        if dim.dim_value < 0:  # other tools would compute with it
            dim.ClearField("dim_value")


def _clear_subgraph_types(graph: Graph, target: Proto) -> None:
    """Drop the types of a subgraph's inputs and outputs, except for a Loop's counter and condition."""
    if graph.owner is not None and graph.owner.op == "Loop":
        infos = [*target.input[2:], *target.output[1:]]
    else:
        infos = [*target.input, *target.output]
    for info in infos:
        info.ClearField("type")


def _pair_tensors(source: Proto, target: Proto, field_name: str) -> Iterator[tuple[Proto, Proto]]:
    """Each tensor in a field of the attribute `source`, with the message in `target` that is to take it."""
    if field_name in ("tensors", "sparse_tensors"):
        for tensor in getattr(source, field_name):
            yield tensor, getattr(target, field_name).add()
    else:
        yield getattr(source, field_name), getattr(target, field_name)
