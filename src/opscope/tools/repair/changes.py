"""The remedies that were applied, in words and by their nodes' names."""

from __future__ import annotations

import math
from collections.abc import Iterator

from opscope.analysis.modules.hierarchy import ModulePaths
from opscope.graph.model import Node
from opscope.render import numbers
from opscope.render.origins import with_module
from opscope.tools.repair.building.builder import Builder
from opscope.tools.repair.method import Outcome
from opscope.tools.repair.remedy import Remedy
from opscope.tools.repair.result import RepairChange

_AUXILIARY = ("constant", "conversion")
_WHAT_IS_DONE = {
    "float_activation": "not quantized",
    "range": "a new range",
    "per_channel": "the reference's weight, with a scale for each channel",
    "more_bits": "the reference's weight, in 8 bits",
    "uint8_weights": "the same numbers as uint8",
    "restore": "taken from the reference",
    "float32": "float32",
}


def describe_changes(outcome: Outcome) -> list[RepairChange]:
    """Every change, in the order of the plan."""
    builder, modules = outcome.job.builder, ModulePaths()
    changes = []
    for remedy, nodes in outcome.changed.items():
        changed = list(
            builder.names.labels(sorted(nodes, key=lambda node: (node.category in _AUXILIARY, node.id)))
        )
        if remedy.kind != "restore" or len(remedy.outputs) == 1:  # the one that it is about comes first
            changed.sort(key=lambda name: name not in remedy.nodes)
        changes.append(
            RepairChange(
                remedy.kind,
                changed,
                list(remedy.reference_nodes),
                _description(remedy),
                _place=_place(remedy, changed, builder, modules),
            )
        )
    return changes


def quantizer_nodes(outcome: Outcome) -> list[str]:
    """The reference's nodes that the changes are about, as ONNX Runtime's tools name them."""
    builder, candidate = outcome.job.builder, outcome.job.request.candidate
    if candidate and not candidate.is_widened and not any(map(_is_quantized, candidate.model.graph.nodes)):
        return []

    def names() -> Iterator[str]:
        for remedy in outcome.changed:
            is_dynamic = any(
                builder.names.node[name].op == "MatMulInteger"
                for name in remedy.nodes
                if name in builder.names.node
            )
            for node in filter(None, map(builder.reference_names.node.get, remedy.reference_nodes)):
                # The dynamic quantizer splits a Gemm, and renames it, before it looks at the names.
                yield f"{node.name}_MatMul" if is_dynamic and node.op == "Gemm" else node.name

    return [name for name in dict.fromkeys(names()) if name]


def _is_quantized(node: Node) -> bool:
    return node.category == "quantization" or node.op in ("GatherBlockQuantized", "MatMulBnb4", "MatMulNBits")


def _description(remedy: Remedy) -> str:
    text = _WHAT_IS_DONE[remedy.kind]
    if remedy.kind == "range" and remedy.bounds:
        text += f", {remedy.bounds[0]:.3g} to {remedy.bounds[1]:.3g}"
    elif remedy.bounds:
        text += f", with its {'Relu' if remedy.bounds == (0, math.inf) else 'Clip'} back"
    return f"{text}: {remedy.reason}" if remedy.reason else text


def _place(remedy: Remedy, changed: list[str], builder: Builder, modules: ModulePaths) -> str:
    """The node that a reader knows best, and how many others are changed with it."""
    if remedy.kind == "uint8_weights":
        return f"the int8 weights, at {numbers.plural(len(changed), 'node')}"
    is_about_activation = remedy.kind in ("float_activation", "range")
    name = remedy.nodes[0] if is_about_activation else changed[0]
    node = builder.names.node[name]
    original = builder.reference_names.node.get(remedy.reference_nodes[0]) if remedy.reference_nodes else None
    place = with_module(name, modules.if_recorded(original or node))
    if is_about_activation:
        if node.op == "QuantizeLinear" and node.inputs[0]:
            return with_module(node.inputs[0].name, modules.if_recorded(original or node))
        return f"the {'input' if node.op.endswith('Integer') else 'result'} of {place}"
    if remedy.kind in ("restore", "float32") and len(changed) > 1:
        return f"{place} and {numbers.plural(len(changed) - 1, 'more node')}"
    return place
