"""One model with some of its tensors computed by nodes of another."""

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


@dataclass(frozen=True, slots=True)
class Seam:
    """A tensor of the host and the donor's tensor for it."""

    host: Value
    donor: Value
    host_dtype: str | None
    donor_dtype: str | None
    coding: tuple[float, float] | None = None
    """Scale and zero point, if the host's tensor is integer codes."""


def splice(host: Model, donor: Model, results: list[Seam], sources: Mapping[Value, Seam]) -> Draft:
    """The donor computes `results`. It reads from the host those of its tensors that are in `sources`."""
    piece, kept, results = _both_cuts(host, results, sources)
    types = {value: value.type for value in (*kept.inputs, *kept.outputs, *kept.weights)}
    draft = draft_model(host, kept, types)
    seams = [sources[value] for value in piece.inputs]
    types = {value: value.type for value in piece.weights}
    types |= {seam.donor: ValueType(seam.donor_dtype) for seam in (*results, *seams)}
    graft = draft_model(donor, piece, types)
    _match_opset(graft, opset_of(draft.proto))
    graph = draft.proto.graph
    del graph.input[len(host.graph.inputs) : len(kept.inputs)]
    del graph.output[len(set(host.graph.outputs)) :]

    prefix = "restored/"
    while any(name.startswith(prefix) for name in draft.names.written.values()):
        prefix += "again/"
    direct = {
        graft.names.read[seam.donor]: draft.names.read[seam.host]
        for seam in (*results, *seams)
        if seam.host_dtype == seam.donor_dtype
    }
    rename_tensors(graft.proto.graph, lambda name: direct.get(name, prefix + name))
    for seam, leaves_host in (*((seam, True) for seam in seams), *((seam, False) for seam in results)):
        name = graft.names.read[seam.donor]
        graph.node.extend(
            _conversion(seam, draft.names.read[seam.host], direct.get(name, prefix + name), leaves_host)
        )
    _merge(draft, graft)
    _sort_nodes(graph)
    return draft


def _both_cuts(
    host: Model, results: list[Seam], sources: Mapping[Value, Seam]
) -> tuple[Cut, Cut, list[Seam]]:
    """The donor's cut and the host's, and those results that are still read."""
    replaced = {seam.host: seam for seam in results}
    outputs = list(dict.fromkeys(host.graph.outputs))
    while True:
        kept = cut_between(replaced, outputs)
        needed = [replaced[value] for value in kept.inputs if value in replaced]
        piece = cut_between(sources, [seam.donor for seam in needed])
        if lacking := [value.name for value in piece.inputs if value not in sources]:
            raise OpscopeError(
                f"the reference's nodes need its input '{lacking[0]}', which the candidate lacks"
            )
        more = [sources[value].host for value in piece.inputs if sources[value].host not in outputs]
        if not more:
            inputs = [*host.graph.inputs, *(seam.host for seam in needed)]
            return piece, Cut(kept.nodes, inputs, kept.outputs, kept.weights), needed
        outputs += more


def _conversion(seam: Seam, host: str, donor: str, leaves_host: bool) -> list[Proto]:
    source, target = (host, donor) if leaves_host else (donor, host)
    if source == target:
        return []
    if seam.coding and seam.host_dtype:
        scale, zero = f"{target}/scale", f"{target}/zero_point"
        return [
            scalar_node(seam.coding[0], scale),
            scalar_node(seam.coding[1], zero, seam.host_dtype),
            new_node("DequantizeLinear" if leaves_host else "QuantizeLinear", [source, scale, zero], target),
        ]
    dtype = seam.donor_dtype if leaves_host else seam.host_dtype
    if dtype is None or seam.host_dtype == seam.donor_dtype:
        return [new_node("Identity", [source], target)]
    return [cast_node(source, target, dtype)]


def _match_opset(graft: Draft, opset: int) -> None:
    own = opset_of(graft.proto)
    if own == opset:
        return
    import onnx
    import onnx.version_converter

    ops = {node.op_type for graph in graphs_of(graft.proto) for node in graph.node if not node.domain}
    try:
        versions = [
            [onnx.defs.get_schema(op, version).since_version for op in ops] for version in (own, opset)
        ]
    except onnx.defs.SchemaError:
        versions = [[own], [opset]]
    if versions[0] == versions[1]:
        return
    try:
        converted = onnx.version_converter.convert_version(to_model_proto(graft), opset)
    except Exception as error:  # its errors share no base class
        raise OpscopeError(
            f"the reference's nodes cannot go from opset {own} to the candidate's {opset}: {error}"
        ) from None
    graft.proto, graft.weights, graft.pinned = ModelProto.FromString(converted.SerializeToString()), [], set()


def _merge(draft: Draft, graft: Draft) -> None:
    model, piece = draft.proto, graft.proto
    for tensor in marked_tensors(piece) if graft.weights else ():
        tensor.external_data[-1].value = str(int(tensor.external_data[-1].value) + len(draft.weights))
    draft.pinned |= {index + len(draft.weights) for index in graft.pinned}
    draft.weights += graft.weights
    taken = {node.name for node in model.graph.node}
    for node in piece.graph.node:
        while node.name and node.name in taken:
            node.name += "/restored"
    for part in ("node", "initializer", "sparse_initializer"):
        getattr(model.graph, part).extend(getattr(piece.graph, part))
    present = {(function.domain, function.name, function.overload): function for function in model.functions}
    for function in piece.functions:
        twin = present.get((function.domain, function.name, function.overload))
        if twin is None:
            model.functions.append(function)
        elif twin != function:
            raise OpscopeError(
                f"the models define the function {function.name} differently, so one cannot hold both"
            )
    domains = {opset.domain for opset in model.opset_import} | {"", "ai.onnx"}
    model.opset_import.extend(opset for opset in piece.opset_import if opset.domain not in domains)
    model.ir_version = max(model.ir_version, piece.ir_version, 4)


def _sort_nodes(graph: Proto) -> None:
    """Into dependency order, and otherwise as they are."""
    nodes = list(graph.node)
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    needs = [
        {makers[name] for name in names_read(node) if name in makers} - {at} for at, node in enumerate(nodes)
    ]
    users: list[list[int]] = [[] for _ in nodes]
    for at, needed in enumerate(needs):
        for maker in needed:
            users[maker].append(at)
    ready = [at for at, needed in enumerate(needs) if not needed]
    ordered = type(graph)()
    while ready:
        at = heapq.heappop(ready)
        ordered.node.append(nodes[at])
        for user in users[at]:
            needs[user].discard(at)
            if not needs[user]:
                heapq.heappush(ready, user)
    if len(ordered.node) < len(nodes):
        raise OpscopeError("the two models are wired too differently to restore these segments")
    del graph.node[:]
    graph.node.extend(ordered.node)
