"""Building a model in which some tensors are computed by the nodes of another model.

The candidate is the model that is changed, and the reference is the one that the nodes come from.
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
    set_nodes,
)
from opscope.onnx_edit.rewriter import FIRST_IR_WITH_PLAIN_INITIALIZERS
from opscope.onnx_edit.saving import marked_tensors, to_model_proto


@dataclass(frozen=True, slots=True)
class TensorPair:
    """A tensor of the candidate and its counterpart in the reference, where the two can be joined."""

    candidate: Value
    reference: Value
    candidate_dtype: str | None
    reference_dtype: str | None
    quantization: tuple[float, float] | None = None
    """The scale and zero point, if the candidate's tensor is quantized."""


def splice(
    candidate: Model, reference: Model, results: list[TensorPair], sources: Mapping[Value, TensorPair]
) -> Draft:
    """Build the candidate model with some of its tensors computed by the reference's nodes.

    Args:
        candidate: The model to change.
        reference: The model to take nodes from.
        results: The tensors that the reference's nodes compute.
        sources: The tensors that those nodes can read from the candidate, by the reference's value.
    """
    candidate_cut, reference_cut, reference_outputs = _find_cuts(candidate, results, sources)
    reference_inputs = [sources[value] for value in reference_cut.inputs]

    candidate_types = {
        value: value.type for value in (*candidate_cut.inputs, *candidate_cut.outputs, *candidate_cut.weights)
    }
    candidate_draft = draft_model(candidate, candidate_cut, candidate_types)
    reference_types = {value: value.type for value in reference_cut.weights}
    reference_types |= {
        pair.reference: ValueType(pair.reference_dtype) for pair in (*reference_outputs, *reference_inputs)
    }
    reference_draft = draft_model(reference, reference_cut, reference_types)
    _convert_opset(reference_draft, opset_of(candidate_draft.proto))

    # The inputs and outputs that the candidate's cut has at the joins become inner tensors again.
    graph = candidate_draft.proto.graph
    del graph.input[len(candidate.graph.inputs) : len(candidate_cut.inputs)]
    del graph.output[len(set(candidate.graph.outputs)) :]

    _connect(candidate_draft, reference_draft, reference_inputs, reference_outputs)
    _merge_weights(candidate_draft, reference_draft)
    _merge_models(candidate_draft.proto, reference_draft.proto)
    _sort_nodes(graph)
    return candidate_draft


def _find_cuts(
    candidate: Model, results: list[TensorPair], sources: Mapping[Value, TensorPair]
) -> tuple[Cut, Cut, list[TensorPair]]:
    """The candidate's part that stays, the reference's part that is needed, and the results that are read.

    What the reference's part reads must be computed by the candidate's, which may then read more of
    `results`. So both grow until they suffice for each other.
    """
    replaced = {pair.candidate: pair for pair in results}
    outputs = list(dict.fromkeys(candidate.graph.outputs))
    while True:
        candidate_cut = cut_between(replaced, outputs)
        used_results = [replaced[value] for value in candidate_cut.inputs if value in replaced]
        reference_cut = cut_between(sources, [pair.reference for pair in used_results])
        for value in reference_cut.inputs:
            if value not in sources:
                raise OpscopeError(
                    f"the reference's nodes need its input '{value.name}', which the candidate lacks"
                )
        read_by_reference = [sources[value].candidate for value in reference_cut.inputs]
        missing_outputs = [value for value in read_by_reference if value not in outputs]
        if not missing_outputs:
            break
        outputs += missing_outputs
    inputs = [*candidate.graph.inputs, *(pair.candidate for pair in used_results)]
    return (
        Cut(candidate_cut.nodes, inputs, candidate_cut.outputs, candidate_cut.weights),
        reference_cut,
        used_results,
    )


def _connect(
    candidate: Draft,
    reference: Draft,
    reference_inputs: list[TensorPair],
    reference_outputs: list[TensorPair],
) -> None:
    """Rename the reference's tensors to fit the candidate's, and add conversions where types differ."""
    prefix = "restored/"
    while any(name.startswith(prefix) for name in candidate.names.written.values()):
        prefix += "again/"
    # Where a pair needs no conversion, the reference's nodes use the candidate's tensor itself.
    shared_names = {
        reference.names.read[pair.reference]: candidate.names.read[pair.candidate]
        for pair in (*reference_outputs, *reference_inputs)
        if pair.candidate_dtype == pair.reference_dtype
    }

    def new_name(name: str) -> str:
        return shared_names.get(name, prefix + name)

    rename_tensors(reference.proto.graph, new_name)
    nodes = candidate.proto.graph.node
    for pair in reference_inputs:
        source, target = candidate.names.read[pair.candidate], new_name(reference.names.read[pair.reference])
        nodes.extend(_conversion_nodes(pair, source, target, "DequantizeLinear", pair.reference_dtype))
    for pair in reference_outputs:
        source, target = new_name(reference.names.read[pair.reference]), candidate.names.read[pair.candidate]
        nodes.extend(_conversion_nodes(pair, source, target, "QuantizeLinear", pair.candidate_dtype))


def _conversion_nodes(
    pair: TensorPair, source: str, target: str, quantization_op: str, target_dtype: str | None
) -> list[Proto]:
    """The nodes that convert one tensor of a pair to the other. `quantization_op` is for integer codes."""
    if source == target:
        return []
    if pair.quantization and pair.candidate_dtype:
        scale, zero_point = pair.quantization
        scale_name, zero_point_name = f"{target}/scale", f"{target}/zero_point"
        return [
            scalar_node(scale, scale_name),
            scalar_node(zero_point, zero_point_name, pair.candidate_dtype),
            new_node(quantization_op, [source, scale_name, zero_point_name], target),
        ]
    if target_dtype is None or pair.candidate_dtype == pair.reference_dtype:
        return [new_node("Identity", [source], target)]
    return [cast_node(source, target, target_dtype)]


def _convert_opset(reference: Draft, opset: int) -> None:
    """Convert the reference's nodes to the candidate's opset, unless they mean the same in both."""
    reference_opset = opset_of(reference.proto)
    if reference_opset == opset or _has_same_schemas(reference.proto, reference_opset, opset):
        return
    import onnx.version_converter

    try:
        converted = onnx.version_converter.convert_version(to_model_proto(reference), opset)
    except Exception as error:  # its errors share no base class
        raise OpscopeError(
            f"the reference's nodes cannot go from opset {reference_opset} "
            f"to the candidate's {opset}: {error}"
        ) from None
    # The converted model has all its weights inline, and no marks.
    reference.proto = ModelProto.FromString(converted.SerializeToString())
    reference.weights = []
    reference.inline_only = set()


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


def _merge_weights(candidate: Draft, reference: Draft) -> None:
    """Append the reference's weights to the candidate's, and renumber the reference's marks to match."""
    offset = len(candidate.weights)
    if reference.weights:
        for tensor in marked_tensors(reference.proto):
            mark = tensor.external_data[-1]
            mark.value = str(int(mark.value) + offset)
    candidate.inline_only |= {index + offset for index in reference.inline_only}
    candidate.weights += reference.weights


def _merge_models(candidate: Proto, reference: Proto) -> None:
    """Add the reference's nodes, initializers, functions and opset imports to the candidate."""
    candidate_node_names = {node.name for node in candidate.graph.node}
    for node in reference.graph.node:
        while node.name and node.name in candidate_node_names:
            node.name += "/restored"
    candidate.graph.node.extend(reference.graph.node)
    candidate.graph.initializer.extend(reference.graph.initializer)
    candidate.graph.sparse_initializer.extend(reference.graph.sparse_initializer)

    candidate_functions = {_function_id(function): function for function in candidate.functions}
    for function in reference.functions:
        existing = candidate_functions.get(_function_id(function))
        if existing is None:
            candidate.functions.append(function)
        elif existing != function:
            raise OpscopeError(
                f"the models define the function {function.name} differently, so one cannot hold both"
            )

    candidate_domains = {opset.domain for opset in candidate.opset_import} | {"", "ai.onnx"}
    candidate.opset_import.extend(
        opset for opset in reference.opset_import if opset.domain not in candidate_domains
    )
    candidate.ir_version = max(candidate.ir_version, reference.ir_version, FIRST_IR_WITH_PLAIN_INITIALIZERS)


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
    in_order = []
    while ready:
        index = heapq.heappop(ready)
        in_order.append(nodes[index])
        for consumer in consumers[index]:
            waiting_for[consumer].discard(index)
            if not waiting_for[consumer]:
                heapq.heappush(ready, consumer)
    if len(in_order) < len(nodes):  # there is a cycle
        raise OpscopeError("the two models are wired too differently to restore these segments")
    set_nodes(graph, in_order)
