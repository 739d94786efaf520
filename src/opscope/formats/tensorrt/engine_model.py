"""What is known of an engine, as a Model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opscope.formats.tensorrt.engine import Engine
from opscope.formats.tensorrt.layer_graph import build_graph
from opscope.graph.model import Model, Node, Overlay

_HOW_TO_GET_MORE = (
    "only the header can be read. For the layers, inspect it where TensorRT can load it, "
    "or put beside it the file of: trtexec --loadEngine=NAME.engine --exportLayerInfo=NAME.layers.json"
)
_HOW_TO_GET_DETAIL = "only the layers' names are known. Build with --profilingVerbosity=detailed for more"


def engine_model(engine: Engine) -> Model:
    known, header = engine.known, engine.header
    graph = build_graph(known.layers or [], known.inputs or [], known.outputs or [], engine.files)
    model = Model(
        "tensorrt-engine", graph, producer=known.version, warnings=list(engine.notes), origin=engine
    )
    model.unknown = frozenset({"weights"})
    if known.inputs is None:
        model.unknown |= {"ends"}
    if known.layers is None:
        model.unknown |= {"nodes"}
        model.warnings += [_HOW_TO_GET_MORE] * (known.inputs is None)
    elif known.layers and not any(layer.outputs for layer in known.layers):
        model.warnings.append(_HOW_TO_GET_DETAIL)
    model.facts["source"] = known.source
    model.facts |= {"not_loaded": engine.not_loaded} if engine.not_loaded else {}
    if header is not None:
        model.metadata = header.metadata
        model.format_version = f"magic {header.magic}"
        if known.version is None and header.version:
            model.producer = f"TensorRT {header.version}, as observed in the undocumented header"
    model.facts |= {"layers": "the network's, from before TensorRT fused them"} if engine.is_unfused else {}
    model.facts |= {"bindings": ", ".join(known.bindings)} if known.bindings and known.inputs is None else {}
    model.facts["device_memory"] = known.device_memory
    ends = [*(known.inputs or ()), *(known.outputs or ())]
    if unusual := [tensor for tensor in ends if tensor.format not in (None, "LINEAR")]:
        model.tables["formats"] = [{"tensor": tensor.name, "format": tensor.format} for tensor in unusual]
    if known.profiles is not None:
        model.tables["profiles"] = [row._asdict() for row in known.profiles]
    _add_times(model, engine.times)
    return model


def _add_times(model: Model, times: list[tuple[str, float]]) -> None:
    """Layers may share a name. Each then takes the next time of that name."""
    waiting: dict[str, list[Node]] = {}
    for node in sorted(model.graph.nodes, key=lambda node: -node.id):
        waiting.setdefault(node.name, []).append(node)
    timed = [(waiting[name].pop() if waiting.get(name) else None, ms) for name, ms in times]
    if not timed:
        return
    if strays := sum(node is None for node, _ in timed):
        model.warnings.append(
            f"{strays:,} of the {len(timed):,} timed layers are not in the engine's description"
        )
    model.overlays.append(
        Overlay("Time (ms)", {node: ms for node, ms in timed if node}, note="The mean of trtexec's runs.")
    )
    total = sum(ms for _, ms in timed)
    model.facts["time"] = f"{total:.4g} ms in all layers"

    def totals(column: str, key_of: Callable[[Node], str]) -> list[dict[str, Any]]:
        groups: dict[str, list[float]] = {}
        for node, ms in timed:
            groups.setdefault(key_of(node) if node else "(not described)", []).append(ms)
        ranked = sorted(groups.items(), key=lambda group: -sum(group[1]))
        return [
            {
                column: key,
                "layers": len(group),
                "ms": sum(group),
                "percent": round(100 * sum(group) / (total or 1), 1),
            }
            for key, group in ranked
        ]

    if any(node.outputs for node in model.graph.nodes):
        model.tables["time_by_layer_type"] = totals("type", lambda node: node.op)
        model.tables["time_by_precision"] = totals(
            "precision", lambda node: str(node.attributes.get("precision", "unknown"))
        )
    slowest = sorted(times, key=lambda entry: -entry[1])[:5]
    model.tables["slowest_layers"] = [{"layer": name, "ms": ms} for name, ms in slowest]
