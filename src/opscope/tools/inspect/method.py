"""Building the `Summary` of a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opscope.analysis.cuts import graph_location
from opscope.analysis.modules.from_weights import with_a_node_per_weight
from opscope.analysis.modules.hierarchy import build_hierarchy
from opscope.analysis.shapes.costs import Cost, node_costs
from opscope.analysis.shapes.input_shapes import InputShapes, apply_input_shapes, shape_warnings
from opscope.analysis.summary.listing import Filter, Lister, SavedTensor, apply_filters, tensor_info
from opscope.analysis.summary.module_table import module_table
from opscope.base.errors import OpscopeError
from opscope.graph.model import Graph, Model, Node, Types, Value
from opscope.graph.weights import Weight
from opscope.tools.inspect.result import (
    FunctionInfo,
    GraphInfo,
    ShapeCoverage,
    SizeFinding,
    Summary,
    WeightTotal,
)

_SHOW_CHOICES = ("layers", "attrs", "weights")
_MAX_CONFLICT_WARNINGS = 3


class SummaryOptions(NamedTuple):
    """The arguments of `summarize`, checked and in one form."""

    show: Sequence[str]
    names: Sequence[str]
    ops: Sequence[str]
    max_values: int
    depth: int | None
    shape_inference: bool
    input_shapes: InputShapes | None
    list_unbounded_dds: bool
    saved_tensors: Mapping[str, SavedTensor]
    """What a run left in the tensors of these names."""


def summarize_model(model: Model, options: SummaryOptions) -> Summary:
    """The model's totals, with the shapes, listings and findings that the options ask for."""
    if unknown := set(options.show) - set(_SHOW_CHOICES):
        raise OpscopeError(f"cannot show '{min(unknown)}'. Choose from: {', '.join(_SHOW_CHOICES)}")
    listing_filter = apply_filters(model, options.names, options.ops)

    input_shapes = options.input_shapes or {}
    types = Types()
    costs = None
    if options.shape_inference or input_shapes:
        types = model.dialect.infer_types(model, apply_input_shapes(model.graph.inputs, input_shapes))
        costs = node_costs(model.graph, types)

    summary = _summarize_totals(model, types, costs, options.depth)
    summary._infers_shapes = model.dialect.infers_shapes
    summary._depth = options.depth
    summary._max_values = options.max_values
    summary.warnings = model.warnings + shape_warnings(model, input_shapes) + _conflict_warnings(types)
    _clear_unknown_fields(summary, model)
    if costs is not None:
        summary.shapes = _shape_coverage(model, types)
        if options.show:  # the nodes of functions are listed with their costs too
            for function in model.functions:
                costs |= node_costs(function, types)

    lister = Lister(
        types, costs or {}, listing_filter, "attrs" in options.show, options.max_values, options.saved_tensors
    )
    _add_listings(summary, model, lister, listing_filter, options)
    if options.list_unbounded_dds:
        summary.unbounded_dds, summary.bounded_dds = _data_dependent_sizes(model)
    return summary


def _summarize_totals(
    model: Model, types: Types, costs: dict[Node, Cost] | None, depth: int | None
) -> Summary:
    """A summary with the fields that are given whatever the options."""
    graphs = [graph for graph in model.graphs() if not graph.is_listed_only]
    weights = [value.weight for graph in graphs for value in graph.weights if value.weight]
    used_domains = {node.domain for graph in graphs for node in graph.nodes}
    has_only_weights = "nodes" in model.unknown and bool(weights)
    with_nodes = with_a_node_per_weight(model) if has_only_weights else model
    hierarchy = build_hierarchy(with_nodes.graph)
    modules = module_table(with_nodes, hierarchy, None if has_only_weights else costs, depth)
    return Summary(
        format=model.format,
        path=model.path,
        file_size=model.file_size,
        format_version=model.format_version,
        producer=model.producer,
        opsets=dict(model.opsets),
        unused_opsets=[
            domain for domain in model.opsets if domain not in used_domains and domain != model.default_domain
        ],
        metadata=dict(model.metadata),
        facts=dict(model.facts),
        tables=dict(model.tables),
        inputs=[tensor_info(value, types) for value in model.graph.inputs],
        outputs=[tensor_info(value, types) for value in model.graph.outputs],
        node_count=len(model.graph.nodes),
        op_counts=_count_ops(model.graph),
        parameters=sum(weight.parameters for weight in weights),
        weight_bytes=sum(weight.nbytes for weight in weights),
        shared_weight_bytes=_shared_weight_bytes(graphs),
        weights_by_dtype=_weight_totals((weight.dtype, weight) for weight in weights),
        external_data=_weight_totals(
            (weight.location, weight) for weight in weights if weight.location is not None
        ),
        functions=_function_infos(model.functions, graphs),
        subgraphs=[
            GraphInfo(graph.path, len(graph.nodes), _count_ops(graph))
            for graph in model.graph.walk()
            if graph.owner
        ],
        modules_from="names" if has_only_weights else hierarchy.basis,
        modules=modules,
        macs=modules.macs,
        activation_bytes=modules.activation_bytes,
    )


def _clear_unknown_fields(summary: Summary, model: Model) -> None:
    """Set to None what the file does not reveal, so that it is not taken for empty."""
    if "inputs_and_outputs" in model.unknown:
        summary.inputs = summary.outputs = None
    if "nodes" in model.unknown:
        summary.node_count = summary.op_counts = None
    if "weights" in model.unknown:
        summary.parameters = summary.weight_bytes = None


def _add_listings(
    summary: Summary, model: Model, lister: Lister, listing_filter: Filter, options: SummaryOptions
) -> None:
    """List the layers and the weights one by one, where that is asked for."""
    is_filtered = listing_filter.nodes is not None
    if options.show:
        lists_layers = "layers" in options.show or "attrs" in options.show
    else:
        lists_layers = is_filtered or bool(options.saved_tensors)  # neither has any other use

    if lists_layers:
        summary.graph = lister.graph(model.graph)
        if is_filtered:
            bodies = [lister.graph(function, is_function=True) for function in model.functions]
            summary.function_bodies = [body for body in bodies if body.layers]
        else:
            functions = [function for function in model.functions if not function.is_listed_only]
            summary.function_bodies = [lister.graph(function, is_function=True) for function in functions]
    if "weights" in options.show:
        summary.weights = [info for root in (model.graph, *model.functions) for info in lister.weights(root)]


def _count_ops(graph: Graph) -> dict[str, int]:
    return dict(Counter([node.op for node in graph.nodes]).most_common())


def _function_infos(functions: list[Graph], calling_graphs: list[Graph]) -> list[FunctionInfo]:
    if not functions:
        return []  # spares a pass over all nodes
    calls = Counter(node.callee for graph in calling_graphs for node in graph.nodes)
    return [
        FunctionInfo(
            name=function.name,
            node_count=len(function.nodes),
            op_counts=_count_ops(function),
            calls=calls[function],
            spare=function.is_listed_only,
        )
        for function in functions
    ]


def _shared_weight_bytes(graphs: list[Graph]) -> int:
    total = 0
    for graph in graphs:
        for value in graph.weights:
            if value.weight and len(value.consumers) > 1:
                total += value.weight.nbytes
    return total


def _weight_totals(keyed_weights: Iterable[tuple[str, Weight]]) -> dict[str, WeightTotal]:
    """The total of the weights with each key, the largest first."""
    groups: dict[str, list[Weight]] = {}
    for key, weight in keyed_weights:
        groups.setdefault(key, []).append(weight)
    totals = {}
    for key, group in groups.items():
        totals[key] = WeightTotal(
            tensors=len(group),
            parameters=sum(weight.parameters for weight in group),
            bytes=sum(weight.nbytes for weight in group),
        )
    return dict(sorted(totals.items(), key=lambda item: -item[1].bytes))


def _shape_coverage(model: Model, types: Types) -> ShapeCoverage:
    """Count the known shapes, apart from constants' and those in a branch that is known not to run."""

    def has_known_shape(value: Value) -> bool:
        value_type = types.of(value)
        return not value_type.is_tensor or (value_type.shape is not None and None not in value_type.shape)

    nodes = []
    for graph in model.graph.walk():
        if graph.owner is None or types.taken_branches.get(graph.owner, graph) is graph:
            nodes += [node for node in graph.nodes if node.category != "constant"]
    tensors = [value for node in nodes for value in node.writes() if types.of(value).is_tensor]
    lost_at: dict[str, list[str]] = {}
    for node in nodes:
        if not all(map(has_known_shape, node.writes())) and all(map(has_known_shape, node.reads())):
            lost_at.setdefault(node.op, []).append(node.label)
    known = [tensor for tensor in tensors if has_known_shape(tensor)]
    return ShapeCoverage(tensors=len(tensors), known=len(known), lost_at=lost_at)


def _conflict_warnings(types: Types) -> list[str]:
    shown = types.conflicts[:_MAX_CONFLICT_WARNINGS]
    warnings = [f"shape conflict at {node.op} '{node.label}': {reason}" for node, reason in shown]
    if len(types.conflicts) > len(shown):
        warnings.append(f"{len(types.conflicts) - len(shown):,} more shape conflicts")
    return warnings


def _data_dependent_sizes(model: Model) -> tuple[list[SizeFinding], list[SizeFinding]]:
    """The sizes that depend on runtime data: the unbounded ones, and the bounded ones."""
    unbounded: list[SizeFinding] = []
    bounded: list[SizeFinding] = []
    for size in model.dialect.data_dependent_sizes(model):
        finding = SizeFinding(
            tensor=size.cause.name,
            argument=size.argument,
            node=size.node.label,
            op=size.node.op,
            graph=graph_location(size.node.graph, model.graph),
            outputs=[value.name for value in size.node.writes()],
        )
        if size.bounded:
            bounded.append(finding)
        else:
            unbounded.append(finding)
    return unbounded, bounded
