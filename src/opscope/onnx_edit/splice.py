"""Building a model in which some tensors are computed by the nodes of another model.

The host is the model that is changed, and the donor is the one that the nodes come from. In `blame`'s
repair they are the candidate and the reference.
"""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from dataclasses import dataclass

from opscope.analysis.cuts import Cut, cut_between
from opscope.base.errors import OpscopeError
from opscope.formats.onnx.schema import ModelProto, Proto
from opscope.graph.model import Model, Value
from opscope.graph.types import ValueType
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.editing import (
    cast_node,
    graphs_of,
    names_read,
    new_node,
    opset_of,
    rename_tensors,
    scalar_node,
)
from opscope.onnx_edit.saving import marked_tensors, to_model_proto

_MIN_IR_VERSION = 4
"""Before this version every initializer had to be an input too, and the donor's are not made inputs."""


@dataclass(frozen=True, slots=True)
class Seam:
    """A tensor of the host and its counterpart in the donor, at which the two models can be joined."""

    host: Value
    donor: Value
    host_dtype: str | None
    donor_dtype: str | None
    coding: tuple[float, float] | None = None
    """The scale and zero point, if the host's tensor is quantized."""


def splice(host: Model, donor: Model, results: list[Seam], sources: Mapping[Value, Seam]) -> Draft:
    """Build the host model with some of its tensors computed by the donor's nodes.

    Args:
        host: The model to change.
        donor: The model to take nodes from.
        results: The tensors that the donor's nodes compute.
        sources: The tensors that those nodes can read from the host, by the donor's value.
    """
    host_cut, donor_cut, donor_outputs = _find_cuts(host, results, sources)
    donor_inputs = [sources[value] for value in donor_cut.inputs]

    host_types = {value: value.type for value in (*host_cut.inputs, *host_cut.outputs, *host_cut.weights)}
    host_draft = draft_model(host, host_cut, host_types)
    donor_types = {value: value.type for value in donor_cut.weights}
    donor_types |= {seam.donor: ValueType(seam.donor_dtype) for seam in (*donor_outputs, *donor_inputs)}
    donor_draft = draft_model(donor, donor_cut, donor_types)
    _convert_opset(donor_draft, opset_of(host_draft.proto))

    # The inputs and outputs that the host's cut has at the seams become inner tensors again.
    graph = host_draft.proto.graph
    del graph.input[len(host.graph.inputs) : len(host_cut.inputs)]
    del graph.output[len(set(host.graph.outputs)) :]

    _connect(host_draft, donor_draft, donor_inputs, donor_outputs)
    _merge_weights(host_draft, donor_draft)
    _merge_models(host_draft.proto, donor_draft.proto)
    _sort_nodes(graph)
    return host_draft


def _find_cuts(
    host: Model, results: list[Seam], sources: Mapping[Value, Seam]
) -> tuple[Cut, Cut, list[Seam]]:
    """The part of the host that stays, the part of the donor that is needed, and the results that are read.

    What the donor's part reads must be computed by the host's, which may then read more of `results`. So
    both grow until they suffice for each other.
    """
    replaced = {seam.host: seam for seam in results}
    outputs = list(dict.fromkeys(host.graph.outputs))
    while True:
        host_cut = cut_between(replaced, outputs)
        used_results = [replaced[value] for value in host_cut.inputs if value in replaced]
        donor_cut = cut_between(sources, [seam.donor for seam in used_results])
        for value in donor_cut.inputs:
            if value not in sources:
                raise OpscopeError(
                    f"the reference's nodes need its input '{value.name}', which the candidate lacks"
                )
        read_by_donor = [sources[value].host for value in donor_cut.inputs]
        missing_outputs = [value for value in read_by_donor if value not in outputs]
        if not missing_outputs:
            break
        outputs += missing_outputs
    inputs = [*host.graph.inputs, *(seam.host for seam in used_results)]
    return Cut(host_cut.nodes, inputs, host_cut.outputs, host_cut.weights), donor_cut, used_results


def _connect(host: Draft, donor: Draft, donor_inputs: list[Seam], donor_outputs: list[Seam]) -> None:
    """Rename the donor's tensors to fit in with the host's, and add conversions where the types differ."""
    prefix = "restored/"
    while any(name.startswith(prefix) for name in host.names.written.values()):
        prefix += "again/"
    # Where a seam needs no conversion, the donor's nodes use the host's tensor itself.
    shared_names = {
        donor.names.read[seam.donor]: host.names.read[seam.host]
        for seam in (*donor_outputs, *donor_inputs)
        if seam.host_dtype == seam.donor_dtype
    }

    def new_name(name: str) -> str:
        return shared_names.get(name, prefix + name)

    rename_tensors(donor.proto.graph, new_name)
    nodes = host.proto.graph.node
    for seam in donor_inputs:
        source, target = host.names.read[seam.host], new_name(donor.names.read[seam.donor])
        nodes.extend(_conversion_nodes(seam, source, target, "DequantizeLinear", seam.donor_dtype))
    for seam in donor_outputs:
        source, target = new_name(donor.names.read[seam.donor]), host.names.read[seam.host]
        nodes.extend(_conversion_nodes(seam, source, target, "QuantizeLinear", seam.host_dtype))


def _conversion_nodes(
    seam: Seam, source: str, target: str, quantization_op: str, target_dtype: str | None
) -> list[Proto]:
    """The nodes that take a tensor across a seam. `quantization_op` does so if the host's is quantized."""
    if source == target:
        return []
    if seam.coding and seam.host_dtype:
        scale, zero_point = seam.coding
        scale_name, zero_point_name = f"{target}/scale", f"{target}/zero_point"
        return [
            scalar_node(scale, scale_name),
            scalar_node(zero_point, zero_point_name, seam.host_dtype),
            new_node(quantization_op, [source, scale_name, zero_point_name], target),
        ]
    if target_dtype is None or seam.host_dtype == seam.donor_dtype:
        return [new_node("Identity", [source], target)]
    return [cast_node(source, target, target_dtype)]


def _convert_opset(donor: Draft, opset: int) -> None:
    """Convert the donor's nodes to the host's opset, unless they mean the same in both."""
    donor_opset = opset_of(donor.proto)
    if donor_opset == opset or _has_same_schemas(donor.proto, donor_opset, opset):
        return
    import onnx.version_converter

    try:
        converted = onnx.version_converter.convert_version(to_model_proto(donor), opset)
    except Exception as error:  # its errors share no base class
        raise OpscopeError(
            f"the reference's nodes cannot go from opset {donor_opset} to the candidate's {opset}: {error}"
        ) from None
    # The converted model has all its weights inline, and no marks.
    donor.proto = ModelProto.FromString(converted.SerializeToString())
    donor.weights = []
    donor.inline_only = set()


def _has_same_schemas(model: Proto, first_opset: int, second_opset: int) -> bool:
    """Whether each standard operator in the model has the same version in both opsets."""
    import onnx

    ops = {node.op_type for graph in graphs_of(model) for node in graph.node if not node.domain}

    def op_versions(opset: int) -> list[int]:
        return [onnx.defs.get_schema(op, opset).since_version for op in ops]

    try:
        return op_versions(first_opset) == op_versions(second_opset)
    except onnx.defs.SchemaError:
        return False


def _merge_weights(host: Draft, donor: Draft) -> None:
    """Append the donor's weights to the host's, and renumber the donor's marks to match."""
    offset = len(host.weights)
    if donor.weights:
        for tensor in marked_tensors(donor.proto):
            mark = tensor.external_data[-1]
            mark.value = str(int(mark.value) + offset)
    host.inline_only |= {index + offset for index in donor.inline_only}
    host.weights += donor.weights


def _merge_models(host: Proto, donor: Proto) -> None:
    """Add the donor's nodes, initializers, functions and opset imports to the host."""
    host_node_names = {node.name for node in host.graph.node}
    for node in donor.graph.node:
        while node.name and node.name in host_node_names:
            node.name += "/restored"
    host.graph.node.extend(donor.graph.node)
    host.graph.initializer.extend(donor.graph.initializer)
    host.graph.sparse_initializer.extend(donor.graph.sparse_initializer)

    host_functions = {_function_id(function): function for function in host.functions}
    for function in donor.functions:
        existing = host_functions.get(_function_id(function))
        if existing is None:
            host.functions.append(function)
        elif existing != function:
            raise OpscopeError(
                f"the models define the function {function.name} differently, so one cannot hold both"
            )

    host_domains = {opset.domain for opset in host.opset_import} | {"", "ai.onnx"}
    host.opset_import.extend(opset for opset in donor.opset_import if opset.domain not in host_domains)
    host.ir_version = max(host.ir_version, donor.ir_version, _MIN_IR_VERSION)


def _function_id(function: Proto) -> tuple[str, str, str]:
    return function.domain, function.name, function.overload


def _sort_nodes(graph: Proto) -> None:
    """Sort the nodes topologically, and keep their order where the dependencies allow."""
    nodes = list(graph.node)
    producer_of = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    waiting_for: list[set[int]] = []
    consumers: list[list[int]] = [[] for _ in nodes]
    for index, node in enumerate(nodes):
        producers = {producer_of[name] for name in names_read(node) if name in producer_of}
        producers.discard(index)  # its subgraphs may use the names of its own outputs
        waiting_for.append(producers)
        for producer in producers:
            consumers[producer].append(index)

    ready = [index for index, producers in enumerate(waiting_for) if not producers]
    sorted_graph = type(graph)()
    while ready:
        index = heapq.heappop(ready)
        sorted_graph.node.append(nodes[index])
        for consumer in consumers[index]:
            waiting_for[consumer].discard(index)
            if not waiting_for[consumer]:
                heapq.heappush(ready, consumer)
    if len(sorted_graph.node) < len(nodes):  # there is a cycle
        raise OpscopeError("the two models are wired too differently to restore these segments")
    del graph.node[:]
    graph.node.extend(sorted_graph.node)
