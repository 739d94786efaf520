"""What is in a model: the result behind `opscope inspect`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from opscope.analysis.cuts import graph_location
from opscope.analysis.modules.hierarchy import build_hierarchy
from opscope.analysis.shapes.costs import node_costs
from opscope.analysis.shapes.input_shapes import InputShapes, apply_input_shapes, shape_warnings
from opscope.analysis.summary.listing import (
    Lister,
    SavedTensor,
    apply_filters,
    tensor_info,
)
from opscope.analysis.summary.module_table import module_table
from opscope.base.errors import OpscopeError
from opscope.graph.model import Graph, Model, Types, Value
from opscope.graph.weights import Weight
from opscope.tools.inspect.result import (
    FunctionInfo,
    GraphInfo,
    ShapeCoverage,
    SizeFinding,
    Summary,
    WeightTotal,
)

SHOWABLE = ("layers", "attrs", "weights")


@dataclass(frozen=True, slots=True)
class Request:
    show: Sequence[str] = ()
    names: Sequence[str] = ()
    ops: Sequence[str] = ()
    max_values: int = 8
    depth: int | None = None
    shape_inference: bool = False
    input_shapes: InputShapes | None = None
    list_unbounded_dds: bool = False
    saved: Mapping[str, SavedTensor] = field(default_factory=dict)
    """What a run left in the tensors of these names."""


def summarize_model(model: Model, request: Request) -> Summary:
    if unknown := set(request.show) - set(SHOWABLE):
        raise OpscopeError(f"cannot show '{min(unknown)}'. Choose from: {', '.join(SHOWABLE)}")
    if request.max_values < 0 or (request.depth or 0) < 0:
        raise OpscopeError("the depth and the number of values cannot be negative")
    keep = apply_filters(model, request.names, request.ops)
    types, costs = Types(), None
    if request.shape_inference or request.input_shapes:
        types = model.dialect.infer_types(
            model, apply_input_shapes(model.graph.inputs, request.input_shapes or {})
        )
        costs = node_costs(model.graph, types)

    graphs = [graph for graph in model.graphs() if not graph.is_listed_only]
    weights = [value.weight for graph in graphs for value in graph.weights if value.weight]
    calls = Counter(node.callee for graph in graphs for node in graph.nodes) if model.functions else Counter()
    domains = {node.domain for graph in graphs for node in graph.nodes}
    hierarchy = build_hierarchy(model.graph)
    modules = module_table(model, hierarchy, costs, request.depth)
    summary = Summary(
        format=model.format,
        path=model.path,
        file_size=model.file_size,
        format_version=model.format_version,
        producer=model.producer,
        opsets=dict(model.opsets),
        unused_opsets=[name for name in model.opsets if name not in domains and name != model.default_domain],
        metadata=dict(model.metadata),
        facts=dict(model.facts),
        tables=dict(model.tables),
        inputs=[tensor_info(value, types) for value in model.graph.inputs],
        outputs=[tensor_info(value, types) for value in model.graph.outputs],
        node_count=len(model.graph.nodes),
        op_counts=_op_counts(model.graph),
        parameters=sum(weight.size for weight in weights),
        weight_bytes=sum(weight.nbytes for weight in weights),
        shared_weight_bytes=sum(
            v.weight.nbytes for g in graphs for v in g.weights if v.weight and len(v.consumers) > 1
        ),
        weights_by_dtype=_totals((weight.dtype, weight) for weight in weights),
        external_data=_totals((weight.location, weight) for weight in weights if weight.location is not None),
        functions=[
            FunctionInfo(f.name, len(f.nodes), _op_counts(f), calls[f], f.is_listed_only)
            for f in model.functions
        ],
        subgraphs=[GraphInfo(g.path, len(g.nodes), _op_counts(g)) for g in model.graph.walk() if g.owner],
        modules_from=hierarchy.basis,
        modules=modules,
        macs=modules.macs,
        activation_bytes=modules.activation_bytes,
        shapes=None if costs is None else _coverage(model, types),
        warnings=model.warnings
        + shape_warnings(model, request.input_shapes or {})
        + _conflict_warnings(types),
    )
    summary._infers_shapes = model.dialect.infers_shapes
    summary._depth = request.depth
    summary._max_values = request.max_values
    if "ends" in model.unknown:
        summary.inputs = summary.outputs = None
    if "nodes" in model.unknown:
        summary.node_count = summary.op_counts = None
    if "weights" in model.unknown:
        summary.parameters = summary.weight_bytes = None
    if costs is not None and request.show:
        costs |= {
            node: cost for function in model.functions for node, cost in node_costs(function, types).items()
        }
    lister = Lister(types, costs or {}, keep, "attrs" in request.show, request.max_values, request.saved)
    filtered = keep.nodes is not None
    if {"layers", "attrs"} & set(request.show) or ((filtered or request.saved) and not request.show):
        summary.graph = lister.graph(model.graph)
        bodies = [
            lister.graph(function, is_function=True)
            for function in model.functions
            if filtered or not function.is_listed_only
        ]
        summary.function_bodies = [body for body in bodies if body.layers or not filtered]
    if "weights" in request.show:
        summary.weights = [info for root in (model.graph, *model.functions) for info in lister.weights(root)]
    if request.list_unbounded_dds:
        summary.unbounded_dds, summary.bounded_dds = _data_dependent_sizes(model)
    return summary


def _op_counts(graph: Graph) -> dict[str, int]:
    return dict(Counter([node.op for node in graph.nodes]).most_common())


def _totals(keyed: Iterable[tuple[str, Weight]]) -> dict[str, WeightTotal]:
    groups: dict[str, list[Weight]] = {}
    for key, weight in keyed:
        groups.setdefault(key, []).append(weight)
    totals = {
        key: WeightTotal(len(group), sum(w.size for w in group), sum(w.nbytes for w in group))
        for key, group in groups.items()
    }
    return dict(sorted(totals.items(), key=lambda item: -item[1].bytes))


def _coverage(model: Model, types: Types) -> ShapeCoverage:
    def is_known(value: Value) -> bool:
        held = types.of(value)
        return not held.is_tensor or (held.shape is not None and None not in held.shape)

    running = [g for g in model.graph.walk() if g.owner is None or types.taken.get(g.owner, g) is g]
    nodes = [node for graph in running for node in graph.nodes if node.category != "constant"]
    computed = [value for node in nodes for value in node.writes() if types.of(value).is_tensor]
    lost_at: dict[str, list[str]] = {}
    for node in nodes:
        if not all(map(is_known, node.writes())) and all(map(is_known, node.reads())):
            lost_at.setdefault(node.op, []).append(node.label)
    return ShapeCoverage(len(computed), sum(map(is_known, computed)), lost_at)


def _conflict_warnings(types: Types) -> list[str]:
    found = [f"shape conflict at {node.op} '{node.label}': {why}" for node, why in types.conflicts[:3]]
    if len(types.conflicts) > 3:
        found.append(f"{len(types.conflicts) - 3:,} more shape conflicts")
    return found


def _data_dependent_sizes(model: Model) -> tuple[list[SizeFinding], list[SizeFinding]]:
    unbounded: list[SizeFinding] = []
    bounded: list[SizeFinding] = []
    for size in model.dialect.data_dependent_sizes(model):
        node = size.node
        outputs = [value.name for value in node.writes()]
        place = graph_location(node.graph, model.graph)
        finding = SizeFinding(size.cause.name, size.argument, node.label, node.op, place, outputs)
        (bounded if size.bounded else unbounded).append(finding)
    return unbounded, bounded
