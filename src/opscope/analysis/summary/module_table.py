"""The module tree with its figures, repeated blocks folded into one row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opscope.analysis.modules.folding import fold_siblings, run_name
from opscope.analysis.modules.hierarchy import Hierarchy, Module
from opscope.analysis.roles import Role
from opscope.analysis.shapes.costs import Cost, total_cost
from opscope.graph.model import Graph, Model, Node
from opscope.graph.quantity import Quantity
from opscope.graph.weights import Weight

_RANKS = {"layer": 0, "call": 0, "other": 0, "control": 0, "normalization": 1, "activation": 1, "pooling": 1}
"""How much an operator of each category tells about a module. Lower is more."""


@dataclass(frozen=True, slots=True)
class ModuleInfo:
    """A module with all that is inside it. The figures are totals over all repeats."""

    name: str
    repeats: int
    node_count: int
    parameters: int | None
    """With `weight_bytes`, None if the model's weights are unknown, as an engine's are."""
    weight_bytes: int | None
    macs: Quantity | None
    activation_bytes: Quantity | None
    main_operators: list[str]
    """Only for a module whose name we made up, as a hint of what it does."""
    children: list[ModuleInfo]


@dataclass(slots=True)
class _Tally:
    nodes: int
    parameters: int
    weight_bytes: int
    cost: Cost | None


def module_table(
    model: Model, hierarchy: Hierarchy, costs: dict[Node, Cost] | None, depth: int | None
) -> ModuleInfo:
    """The root's row. With `depth`, only that many levels below it."""
    tallies = _tally(model, hierarchy, costs)
    knows_weights = "weights" not in model.unknown

    def row(name: str, repeats: int, members: list[Module], levels: int | None) -> ModuleInfo:
        runs = child_runs(members, hierarchy.roles)
        # A module that only wraps another is one row with it: `encoder/layer.0-5`.
        while name and len(runs) == 1 and repeats == 1 and not any(member.nodes for member in members):
            inner, repeats, members = runs[0]
            name = f"{name}/{inner}"
            runs = child_runs(members, hierarchy.roles)
        below = None if levels is None else levels - 1
        parts = [tallies[member] for member in members]
        cost = None if costs is None else total_cost(part.cost for part in parts if part.cost)
        return ModuleInfo(
            name,
            repeats,
            sum(part.nodes for part in parts),
            sum(part.parameters for part in parts) if knows_weights else None,
            sum(part.weight_bytes for part in parts) if knows_weights else None,
            cost.macs if cost else None,
            cost.activation_bytes if cost else None,
            _main_operators(members[0], hierarchy.roles) if members[0].invented else [],
            [] if levels == 0 else [row(*run, below) for run in runs],
        )

    return row("", 1, [hierarchy.root], depth)


def weights_by_node(model: Model, roles: dict[Node, Role]) -> dict[Node | None, list[Weight]]:
    """Each weight once, with the first node that computes with it; with None if no node reads it."""
    owned: dict[Node | None, list[Weight]] = {}
    seen: set[Graph] = set()
    for graph in model.graph.walk():
        for value in graph.weights:
            if value.weight is not None:
                user = min(
                    value.consumers, key=lambda node: roles[node] is Role.CONSTANT, default=value.producer
                )
                owned.setdefault(user, []).append(value.weight)
        for node in graph.nodes if model.functions else ():
            if node.callee is not None:
                owned.setdefault(node, []).extend(_function_weights(node.callee, seen))
    for function in (function for function in model.functions if not function.is_listed_only):
        owned.setdefault(None, []).extend(_function_weights(function, seen))
    return owned


def _function_weights(function: Graph, seen: set[Graph]) -> Iterator[Weight]:
    pending = [function]
    while pending:
        if (root := pending.pop()) not in seen:
            seen.add(root)
            for graph in root.walk():
                yield from (value.weight for value in graph.weights if value.weight)
                pending += [node.callee for node in graph.nodes if node.callee]


def _tally(model: Model, hierarchy: Hierarchy, costs: dict[Node, Cost] | None) -> dict[Module, _Tally]:
    root = hierarchy.root
    owned = weights_by_node(model, hierarchy.roles)
    tallies: dict[Module, _Tally] = {}
    for module in reversed(list(root.walk())):
        weights = [weight for node in module.nodes if node in owned for weight in owned[node]]
        if module is root:
            weights += owned.get(None, [])
        tally = _Tally(len(module.nodes), sum(w.size for w in weights), sum(w.nbytes for w in weights), None)
        for child in module.children:
            tally.nodes += tallies[child].nodes
            tally.parameters += tallies[child].parameters
            tally.weight_bytes += tallies[child].weight_bytes
        if costs is not None:
            # A nested graph's cost is already in that of the node that holds it.
            inner = [tallies[child].cost or Cost() for child in module.children if child.graph is None]
            tally.cost = total_cost([*(costs[node] for node in module.nodes), *inner])
        tallies[module] = tally
    return tallies


def child_runs(members: Sequence[Module], roles: dict[Node, Role]) -> list[tuple[str, int, list[Module]]]:
    """The children of all the members, merged by name and then folded: name, repeats and modules."""
    namesakes: dict[str, list[Module]] = {}
    for member in members:
        for child in member.children:
            namesakes.setdefault(child.name, []).append(child)
    runs = []
    for run in fold_siblings([modules[0] for modules in namesakes.values()], roles):
        names = [module.name for module in run]
        runs.append((run_name(names), len(names), [module for name in names for module in namesakes[name]]))
    return runs


def _main_operators(module: Module, roles: dict[Node, Role]) -> list[str]:
    computing = [node for part in module.walk() for node in part.nodes if roles[node] is Role.COMPUTE]
    counts = Counter((_RANKS.get(node.category, 2), node.op) for node in computing)
    return [op for _, op in sorted(counts, key=lambda key: (key[0], -counts[key]))[:3]]
