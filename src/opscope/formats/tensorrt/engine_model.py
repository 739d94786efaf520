"""What is known of an engine, as a Model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opscope.formats.tensorrt.dialect import LayerDialect
from opscope.formats.tensorrt.engine import Engine
from opscope.formats.tensorrt.layer_graph import build_graph
from opscope.formats.tensorrt.records import EngineRecord
from opscope.graph.model import Graph, Model, Node, Overlay

_HEADER_ONLY_WARNING = (
    "only the header can be read. For the layers, inspect it where TensorRT can load it, "
    "or put beside it the file of: trtexec --loadEngine=NAME.engine --exportLayerInfo=NAME.layers.json"
)
_NAMES_ONLY_WARNING = "only the layers' names are known. Build with --profilingVerbosity=detailed for more"
_MAX_SLOWEST_LAYERS = 5

_NodeTimes = list[tuple[Node | None, float]]
"""Each timed layer's node, or None if the graph lacks it, and its time in milliseconds."""


def engine_model(engine: Engine) -> Model:
    """Build a model whose nodes are the engine's layers, with its other facts and its times."""
    record = engine.record
    dialect = LayerDialect(engine.files)
    graph = build_graph(record.layers or [], record.inputs or [], record.outputs or [], dialect)
    model = Model(
        "tensorrt-engine", graph, producer=record.version, warnings=list(engine.warnings), origin=engine
    )
    _mark_unknown(model, record)
    if (header := engine.header) is not None:
        model.metadata = header.metadata
        model.format_version = f"magic {header.magic}"
        if record.version is None and header.version:
            model.producer = f"{header.product} {header.version}, as observed in the undocumented header"
    _add_facts(model, engine)
    _add_tables(model, record)
    if engine.times:
        _add_times(model, engine.times)
    return model


def _mark_unknown(model: Model, record: EngineRecord) -> None:
    """Record what no source reveals, with a warning that says how to get it."""
    model.unknown = frozenset({"weights"})
    if record.inputs is None:
        model.unknown |= {"inputs_and_outputs"}
    if record.layers is None:
        model.unknown |= {"nodes"}
        if record.inputs is None:
            model.warnings.append(_HEADER_ONLY_WARNING)
    elif record.layers and not any(layer.outputs for layer in record.layers):
        model.warnings.append(_NAMES_ONLY_WARNING)


def _add_facts(model: Model, engine: Engine) -> None:
    record = engine.record
    model.facts["source"] = record.source
    if engine.load_error:
        model.facts["not_loaded"] = engine.load_error
    if engine.is_unfused:
        model.facts["layers"] = "the network's, from before TensorRT fused them"
    if record.bindings and record.inputs is None:
        model.facts["bindings"] = ", ".join(record.bindings)
    model.facts["device_memory"] = record.device_memory


def _add_tables(model: Model, record: EngineRecord) -> None:
    """Add tables of the inputs and outputs that are not in linear format, and of the profiles."""
    inputs_and_outputs = [*(record.inputs or ()), *(record.outputs or ())]
    if nonlinear := [tensor for tensor in inputs_and_outputs if tensor.format not in (None, "LINEAR")]:
        model.tables["formats"] = [{"tensor": tensor.name, "format": tensor.format} for tensor in nonlinear]
    if record.profiles is not None:
        model.tables["profiles"] = [row._asdict() for row in record.profiles]


def _add_times(model: Model, times: list[tuple[str, float]]) -> None:
    """Add the layers' times as an overlay, a total and tables."""
    node_times = _match_times(model.graph, times)
    if unmatched := [ms for node, ms in node_times if node is None]:
        model.warnings.append(
            f"{len(unmatched):,} of the {len(times):,} timed layers are not in the engine's description"
        )
    ms_by_node = {node: ms for node, ms in node_times if node is not None}
    model.overlays.append(Overlay("Time (ms)", ms_by_node, unit="ms", note="The mean of trtexec's runs."))
    total_ms = sum(ms for _, ms in times)
    model.facts["time"] = f"{total_ms:.4g} ms in all layers"

    has_layer_details = any(node.outputs for node in model.graph.nodes)
    if has_layer_details:
        model.tables["time_by_layer_type"] = _group_times(node_times, total_ms, "type", lambda node: node.op)
        model.tables["time_by_precision"] = _group_times(node_times, total_ms, "precision", _precision)
    slowest = sorted(times, key=lambda entry: -entry[1])[:_MAX_SLOWEST_LAYERS]
    model.tables["slowest_layers"] = [{"layer": name, "ms": ms} for name, ms in slowest]


def _match_times(graph: Graph, times: list[tuple[str, float]]) -> _NodeTimes:
    """Find each time's node. Layers may share a name, and each then takes the next time of that name."""
    untimed_nodes: dict[str, list[Node]] = {}
    for node in sorted(graph.nodes, key=lambda node: -node.id):  # so that `pop` gives the first
        untimed_nodes.setdefault(node.name, []).append(node)
    node_times: _NodeTimes = []
    for name, ms in times:
        if nodes := untimed_nodes.get(name):
            node_times.append((nodes.pop(), ms))
        else:
            node_times.append((None, ms))
    return node_times


def _group_times(
    node_times: _NodeTimes, total_ms: float, column: str, group_of: Callable[[Node], str]
) -> list[dict[str, Any]]:
    """A table with a row for each group of nodes, slowest first. `column` heads the groups' names."""
    times_by_group: dict[str, list[float]] = {}
    for node, ms in node_times:
        group = "(not described)" if node is None else group_of(node)
        times_by_group.setdefault(group, []).append(ms)
    rows: list[dict[str, Any]] = []
    for group, times in times_by_group.items():
        percent = round(100 * sum(times) / (total_ms or 1), 1)
        rows.append({column: group, "layers": len(times), "ms": sum(times), "percent": percent})
    return sorted(rows, key=lambda row: -row["ms"])


def _precision(node: Node) -> str:
    return str(node.attributes.get("precision", "unknown"))
