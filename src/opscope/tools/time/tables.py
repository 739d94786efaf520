"""From kernels to time per node, operator and module."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from opscope.analysis.modules.hierarchy import Hierarchy, Module, ModulePaths, build_hierarchy
from opscope.analysis.names import unique_labels
from opscope.analysis.shapes.costs import node_costs
from opscope.analysis.summary.listing import TensorInfo
from opscope.analysis.summary.module_table import child_runs
from opscope.graph.model import Model, Node, Overlay, Types
from opscope.render.result import Picture, PictureMaker
from opscope.tools.time.result import (
    KernelTime,
    Latency,
    Measured,
    ModuleTime,
    NodeTime,
    OperatorTime,
    Timing,
)


@dataclass(slots=True)
class _Charge:
    op: str
    ms: float = 0
    conversion_ms: float = 0
    fused: list[str] = field(default_factory=list)


def tabulate(
    model: Model,
    kernels: Sequence[Measured],
    types: Types,
    backend: str,
    inputs: list[TensorInfo],
    latency: Latency | None,
    warnings: list[str],
) -> Timing:
    kernels = sorted(kernels, key=lambda kernel: -kernel.ms)
    calls = {node: kernel.calls for kernel in kernels if not kernel.is_conversion for node in kernel.nodes}
    macs: dict[Node, int | None] = {}
    for node, cost in node_costs(model.graph, types).items():
        each = 0 if node.subgraphs else cost.macs.value
        macs[node] = each and round(each * (calls.get(node, 0) if node.graph.owner else 1))
    charges, remarks = _charge(kernels, macs)
    everything = list(macs)
    labels = dict(zip(everything, unique_labels(model, everything)))
    by_op: dict[str, list[Node]] = {}
    for node, charge in charges.items():
        by_op.setdefault(charge.op, []).append(node)
    operators = [
        OperatorTime(op, sum(charges[n].ms for n in nodes), len(nodes), _known(macs[n] for n in nodes))
        for op, nodes in by_op.items()
    ]
    ranked = sorted(charges, key=lambda node: -charges[node].ms)
    hierarchy = build_hierarchy(model.graph)
    modules = ModulePaths(hierarchy)
    timing = Timing(
        model.path,
        backend,
        inputs,
        latency,
        sum(kernel.ms for kernel in kernels),
        sum(kernel.ms for kernel in kernels if not kernel.nodes),
        sum(kernel.ms for kernel in kernels if kernel.is_conversion),
        [
            KernelTime(k.name, k.op, k.ms, k.calls, [labels[node] for node in k.nodes], k.is_conversion)
            for k in kernels
        ],
        [
            NodeTime(
                labels[n],
                n.op,
                c.ms,
                c.conversion_ms,
                macs[n],
                c.fused,
                modules.of(n),
                list(n.graph.dialect.source(n)),
            )
            for n, c in ((node, charges[node]) for node in ranked)
        ],
        sorted(operators, key=lambda row: -row.ms),
        _modules(hierarchy, charges, macs),
        warnings,
    )
    times = {node: charge.ms for node, charge in charges.items()}
    timing._picture = PictureMaker(partial(_picture, model, times, remarks))
    return timing


def _charge(
    kernels: Sequence[Measured], macs: Mapping[Node, int | None]
) -> tuple[dict[Node, _Charge], dict[Node, str]]:
    """A fused kernel's time goes to its nodes by their MACs; if none has any, to the main one."""
    charges: dict[Node, _Charge] = {}
    remarks: dict[Node, str] = {}
    for kernel in (kernel for kernel in kernels if kernel.nodes):
        weights = {node: count for node in kernel.nodes if (count := macs[node])} or {kernel.nodes[0]: 1}
        whole = sum(weights.values())
        for node, weight in weights.items():
            charge = charges.setdefault(node, _Charge(node.op))
            charge.ms += kernel.ms * weight / whole
            charge.conversion_ms += kernel.ms * weight / whole * kernel.is_conversion
        main = next(iter(weights))
        if len(kernel.nodes) > 1:
            charges[main].fused += [node.op for node in kernel.nodes if node not in weights]
            if main.category in ("math", "reduction", "logic") and kernel.op not in (main.op, "Layer"):
                # A ReduceMean says less than the LayerNormalization that it is in.
                charges[main].op = kernel.op
            remarks |= dict.fromkeys(
                kernel.nodes,
                f"One of {len(kernel.nodes)} nodes in a {kernel.op} kernel, timed with {main.label}.",
            )
    for node, charge in charges.items():
        if charge.conversion_ms:
            remarks[node] = (
                f"{remarks.get(node, '')} With {charge.conversion_ms:.3g} ms of layout conversion.".strip()
            )
    return charges, remarks


def _known(counts: Iterable[int | None]) -> int | None:
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))


def _modules(
    hierarchy: Hierarchy, charges: Mapping[Node, _Charge], macs: Mapping[Node, int | None]
) -> ModuleTime:
    totals: dict[Module, tuple[float, int | None]] = {}
    for module in reversed(list(hierarchy.root.walk())):
        timed = [(charges[node].ms, macs[node]) for node in module.nodes if node in charges]
        timed += [totals[child] for child in module.children]
        totals[module] = sum(ms for ms, _ in timed), _known(count for _, count in timed)

    def rows(members: list[Module]) -> list[ModuleTime]:
        found = []
        for name, repeats, run in child_runs(members, hierarchy.roles):
            row = ModuleTime(
                name, repeats, sum(totals[m][0] for m in run), _known(totals[m][1] for m in run), rows(run)
            )
            if (
                len(row.children) == 1
                and repeats == 1
                and not any(n in charges for m in run for n in m.nodes)
            ):
                only = row.children[0]
                row = ModuleTime(f"{name}/{only.name}", only.repeats, row.ms, row.macs, only.children)
            found += [row] * bool(row.ms)
        return found

    return ModuleTime("", 1, *totals[hierarchy.root], rows([hierarchy.root]))


def _picture(model: Model, times: Mapping[Node, float], remarks: Mapping[Node, str]) -> Picture:
    values = dict.fromkeys(remarks, 0.0) | dict(times)
    # In an overlay the value of an If or a Loop stands for all that is inside it.
    for graph in reversed(list(model.graph.walk())):
        if graph.owner is not None:
            values[graph.owner] = values.get(graph.owner, 0) + sum(
                values.get(node, 0) for node in graph.nodes
            )
    return Picture(model, [Overlay("Time, ms", values, remarks=remarks)], [])
