"""From kernels to time per node, operator and module."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from opscope.analysis.modules.hierarchy import Hierarchy, Module, ModulePaths, build_hierarchy
from opscope.analysis.names import unique_labels
from opscope.analysis.shapes.costs import node_costs
from opscope.analysis.summary.listing import TensorInfo
from opscope.analysis.summary.module_table import child_runs
from opscope.graph.model import Model, Node, Overlay, Types
from opscope.render.result import Picture, PictureMaker
from opscope.tools.time.kernel import ProfiledKernel
from opscope.tools.time.result import KernelTime, Latency, ModuleTime, NodeTime, OperatorTime, Timing
from opscope.tools.time.trt_profile import UNKNOWN_LAYER_TYPE

_Macs = Mapping[Node, int | None]
"""Each node's multiply-accumulates in one run of the model. None where they are not known."""


@dataclass(slots=True)
class _Charge:
    """The kernels' time that goes to one original node."""

    op: str
    """The operator that it is listed under."""
    ms: float = 0.0
    conversion_ms: float = 0.0
    fused: list[str] = field(default_factory=list)
    """The operators of the nodes that are timed with it, and get no time of their own."""


def build_timing(
    model: Model,
    kernels: Sequence[ProfiledKernel],
    types: Types,
    *,
    backend: str,
    inputs: list[TensorInfo],
    latency: Latency | None,
    warnings: list[str],
) -> Timing:
    """Charge the kernels' time to their nodes, and add it up by operator and by module."""
    kernels = sorted(kernels, key=lambda kernel: -kernel.ms)
    macs = _count_macs(model, kernels, types)
    charges, remarks = _charge_nodes(kernels, macs)
    all_nodes = list(macs)
    labels = dict(zip(all_nodes, unique_labels(model, all_nodes)))
    hierarchy = build_hierarchy(model.graph)
    timing = Timing(
        path=model.path,
        backend=backend,
        inputs=inputs,
        latency=latency,
        total_ms=sum(kernel.ms for kernel in kernels),
        unattributed_ms=sum(kernel.ms for kernel in kernels if not kernel.nodes),
        conversion_ms=sum(kernel.ms for kernel in kernels if kernel.is_conversion),
        kernels=[_kernel_time(kernel, labels) for kernel in kernels],
        nodes=_node_times(charges, macs, labels, hierarchy),
        operators=_operator_times(charges, macs),
        modules=_module_times(charges, macs, hierarchy),
        warnings=warnings,
    )
    ms_by_node = {node: charge.ms for node, charge in charges.items()}
    timing._picture = PictureMaker(partial(_make_picture, model, ms_by_node, remarks, inputs))
    return timing


def _count_macs(model: Model, kernels: Sequence[ProfiledKernel], types: Types) -> _Macs:
    """Count each node's own MACs. One in a nested graph counts as often as the profile shows it to run."""
    calls = {node: kernel.calls for kernel in kernels if not kernel.is_conversion for node in kernel.nodes}
    macs: dict[Node, int | None] = {}
    for node, cost in node_costs(model.graph, types).items():
        if node.subgraphs:
            macs[node] = 0  # they are counted with the nodes of its subgraphs
            continue
        count = cost.macs.value
        if count and node.graph.owner is not None:
            count = round(count * calls.get(node, 0))
        macs[node] = count
    return macs


def _charge_nodes(
    kernels: Sequence[ProfiledKernel], macs: _Macs
) -> tuple[dict[Node, _Charge], dict[Node, str]]:
    """Share out each kernel's time: by its nodes' MACs or, if none has any, all to the main one.

    Returns the charges, and what the viewer says of the nodes that are fused or have conversions.
    """
    charges: dict[Node, _Charge] = {}
    remarks: dict[Node, str] = {}
    for kernel in kernels:
        if not kernel.nodes:
            continue
        shares = _time_shares(kernel, macs)
        total_shares = sum(shares.values())
        for node, share in shares.items():
            ms = kernel.ms * share / total_shares
            charge = charges.setdefault(node, _Charge(node.op))
            charge.ms += ms
            if kernel.is_conversion:
                charge.conversion_ms += ms

        if len(kernel.nodes) > 1:
            main = next(iter(shares))
            charges[main].fused += [node.op for node in kernel.nodes if node not in shares]
            # A ReduceMean says less than the LayerNormalization that it is in.
            is_minor_op = main.category in ("math", "reduction", "logic")
            if is_minor_op and kernel.op not in (main.op, UNKNOWN_LAYER_TYPE):
                charges[main].op = kernel.op
            remark = f"One of {len(kernel.nodes)} nodes in a {kernel.op} kernel, timed with {main.label}."
            remarks |= dict.fromkeys(kernel.nodes, remark)

    for node, charge in charges.items():
        if charge.conversion_ms:
            remark = f"With {charge.conversion_ms:.3g} ms of layout conversion."
            remarks[node] = f"{remarks.get(node, '')} {remark}".strip()
    return charges, remarks


def _time_shares(kernel: ProfiledKernel, macs: _Macs) -> dict[Node, int]:
    """The nodes that get a part of the kernel's time, each with its relative share."""
    shares = {}
    for node in kernel.nodes:
        if count := macs[node]:
            shares[node] = count
    return shares or {kernel.nodes[0]: 1}


def _kernel_time(kernel: ProfiledKernel, labels: Mapping[Node, str]) -> KernelTime:
    return KernelTime(
        name=kernel.name,
        op=kernel.op,
        ms=kernel.ms,
        calls=kernel.calls,
        nodes=[labels[node] for node in kernel.nodes],
        conversion=kernel.is_conversion,
    )


def _node_times(
    charges: Mapping[Node, _Charge], macs: _Macs, labels: Mapping[Node, str], hierarchy: Hierarchy
) -> list[NodeTime]:
    module_paths = ModulePaths(hierarchy)
    rows = []
    for node, charge in charges.items():
        rows.append(
            NodeTime(
                node=labels[node],
                op=node.op,
                ms=charge.ms,
                conversion_ms=charge.conversion_ms,
                macs=macs[node],
                fused=charge.fused,
                module=module_paths.of(node),
                source=list(node.graph.dialect.source(node)),
            )
        )
    return sorted(rows, key=lambda row: -row.ms)


def _operator_times(charges: Mapping[Node, _Charge], macs: _Macs) -> list[OperatorTime]:
    nodes_by_op: dict[str, list[Node]] = {}
    for node, charge in charges.items():
        nodes_by_op.setdefault(charge.op, []).append(node)
    rows = []
    for op, nodes in nodes_by_op.items():
        ms = sum(charges[node].ms for node in nodes)
        rows.append(OperatorTime(op, ms, count=len(nodes), macs=_sum_if_known(macs[node] for node in nodes)))
    return sorted(rows, key=lambda row: -row.ms)


def _module_times(charges: Mapping[Node, _Charge], macs: _Macs, hierarchy: Hierarchy) -> ModuleTime:
    """The module tree, with repeated blocks folded into one row and without modules that take no time."""
    module_ms: dict[Module, float] = {}
    module_macs: dict[Module, int | None] = {}
    for module in reversed(list(hierarchy.root.walk())):  # children before their parents
        nodes = [node for node in module.nodes if node in charges]
        module_ms[module] = sum(
            [charges[node].ms for node in nodes] + [module_ms[child] for child in module.children]
        )
        module_macs[module] = _sum_if_known(
            [macs[node] for node in nodes] + [module_macs[child] for child in module.children]
        )

    def child_rows(parents: list[Module]) -> list[ModuleTime]:
        rows = []
        for name, repeats, modules in child_runs(parents, hierarchy.roles):
            row = ModuleTime(
                name=name,
                repeats=repeats,
                ms=sum(module_ms[module] for module in modules),
                macs=_sum_if_known(module_macs[module] for module in modules),
                children=child_rows(modules),
            )
            # A module that only wraps another is one row with it: `encoder/layer.0-5`.
            has_timed_nodes = any(node in charges for module in modules for node in module.nodes)
            if len(row.children) == 1 and repeats == 1 and not has_timed_nodes:
                child = row.children[0]
                row = replace(child, name=f"{name}/{child.name}", ms=row.ms, macs=row.macs)
            if row.ms:
                rows.append(row)
        return rows

    root = hierarchy.root
    return ModuleTime(
        name="", repeats=1, ms=module_ms[root], macs=module_macs[root], children=child_rows([root])
    )


def _sum_if_known(counts: Iterable[int | None]) -> int | None:
    """The sum, or None if any count is None."""
    total = 0
    for count in counts:
        if count is None:
            return None
        total += count
    return total


def _make_picture(
    model: Model, ms_by_node: Mapping[Node, float], remarks: Mapping[Node, str], inputs: Sequence[TensorInfo]
) -> Picture:
    """The times as an overlay on the graph. A node that is timed with another shows as 0."""
    values = dict.fromkeys(remarks, 0.0) | dict(ms_by_node)
    # In an overlay the value of an If or a Loop stands for all that is inside it.
    for graph in reversed(list(model.graph.walk())):
        if graph.owner is not None:
            inner_ms = sum(values.get(node, 0) for node in graph.nodes)
            values[graph.owner] = values.get(graph.owner, 0) + inner_ms
    tensors = {value.name for value in model.graph.inputs if value.type.is_tensor}
    shapes = {info.name: info.shape for info in inputs if info.name in tensors and info.shape is not None}
    return Picture(model, [Overlay("Time, ms", values, unit="ms", remarks=remarks)], [], input_shapes=shapes)
