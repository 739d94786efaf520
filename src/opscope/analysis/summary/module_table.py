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

_CATEGORY_RANKS = {
    "layer": 0,
    "call": 0,
    "other": 0,
    "control": 0,
    "normalization": 1,
    "activation": 1,
    "pooling": 1,
}
"""How well an operator of each category describes a module. Lower is better."""
_DEFAULT_RANK = 2
_MAX_MAIN_OPERATORS = 3


@dataclass(frozen=True, slots=True)
class ModuleInfo:
    """One row of a model's module tree: a module, or a run of repeated modules.

    The figures include all that is inside it, and are totals over all repeats.

    Attributes:
        name: Its name within its parent, such as `attention`, or `layer.0-5` for a run. The root's is empty.
        repeats: How many modules the row stands for, in each repeat of its parent.
        node_count: The number of nodes, with constants and those in nested graphs.
        parameters: The number of elements in its weights. A shared weight counts only where it is first
            used. None if the model's weights are unknown, as an engine's are.
        weight_bytes: The stored size of those weights, or None likewise.
        macs: The multiply-accumulates of one run. None unless shapes were inferred.
        activation_bytes: The sizes of the nodes' results, added up. None unless shapes were inferred.
        main_operators: Up to three operators that hint at what the module does. Empty unless opscope
            made up the name, such as `block.0`.
        children: The rows inside it, down to the depth that was asked for.
    """

    name: str
    repeats: int
    node_count: int
    parameters: int | None
    weight_bytes: int | None
    macs: Quantity | None
    activation_bytes: Quantity | None
    main_operators: list[str]
    children: list[ModuleInfo]


@dataclass(slots=True)
class _Totals:
    """The figures of one module, with all that is inside it."""

    node_count: int
    parameters: int
    weight_bytes: int


def module_table(
    model: Model, hierarchy: Hierarchy, costs: dict[Node, Cost] | None, depth: int | None
) -> ModuleInfo:
    """Build the root's row and those below it. With `depth`, only that many levels below it."""
    return _RowBuilder(model, hierarchy, costs).build("", 1, [hierarchy.root], depth)


def weights_by_node(model: Model, roles: dict[Node, Role]) -> dict[Node | None, list[Weight]]:
    """Assign each weight to the first node that computes with it, or to None if no node reads it."""
    weights: dict[Node | None, list[Weight]] = {}
    seen_functions: set[Graph] = set()
    for graph in model.graph.walk():
        for value in graph.weights:
            if value.weight is None:
                continue
            # The first consumer that is not constant, or else the first of all.
            owner = min(
                value.consumers, key=lambda node: roles[node] is Role.CONSTANT, default=value.producer
            )
            weights.setdefault(owner, []).append(value.weight)
        if model.functions:
            for node in graph.nodes:
                if node.callee is not None:
                    weights.setdefault(node, []).extend(_function_weights(node.callee, seen_functions))
    for function in model.functions:
        if not function.is_listed_only:
            weights.setdefault(None, []).extend(_function_weights(function, seen_functions))
    return weights


def child_runs(members: Sequence[Module], roles: dict[Node, Role]) -> list[tuple[str, int, list[Module]]]:
    """The children of all the members, merged by name and then folded into runs.

    Each run is its name, its number of repeats, and all its modules.
    """
    children_by_name: dict[str, list[Module]] = {}
    for member in members:
        for child in member.children:
            children_by_name.setdefault(child.name, []).append(child)
    representatives = [children[0] for children in children_by_name.values()]
    runs = []
    for run in fold_siblings(representatives, roles):
        names = [module.name for module in run]
        modules = [module for name in names for module in children_by_name[name]]
        runs.append((run_name(names), len(names), modules))
    return runs


class _RowBuilder:
    """Makes the rows of one hierarchy, from figures that are added up once for each module."""

    def __init__(self, model: Model, hierarchy: Hierarchy, costs: dict[Node, Cost] | None) -> None:
        self._roles = hierarchy.roles
        self._knows_weights = "weights" not in model.unknown
        self._totals = _totals_by_module(model, hierarchy)
        self._costs: dict[Module, Cost] | None = None
        if costs is not None:
            self._costs = _costs_by_module(hierarchy.root, costs)

    def build(self, name: str, repeats: int, members: list[Module], depth: int | None) -> ModuleInfo:
        """The row for a run of modules, with `depth` levels below it, or all if that is None."""
        runs = child_runs(members, self._roles)
        # A module that only wraps another is one row with it: `encoder/layer.0-5`.
        while name and len(runs) == 1 and repeats == 1 and not any(member.nodes for member in members):
            inner_name, repeats, members = runs[0]
            name = f"{name}/{inner_name}"
            runs = child_runs(members, self._roles)

        totals = [self._totals[member] for member in members]
        parameters = weight_bytes = macs = activation_bytes = None
        if self._knows_weights:
            parameters = sum(total.parameters for total in totals)
            weight_bytes = sum(total.weight_bytes for total in totals)
        if self._costs is not None:
            cost = total_cost(self._costs[member] for member in members)
            macs, activation_bytes = cost.macs, cost.activation_bytes
        main_operators = []
        if members[0].has_generated_name:
            main_operators = _main_operators(members[0], self._roles)
        children = []
        if depth != 0:
            child_depth = None if depth is None else depth - 1
            children = [self.build(*run, child_depth) for run in runs]
        return ModuleInfo(
            name=name,
            repeats=repeats,
            node_count=sum(total.node_count for total in totals),
            parameters=parameters,
            weight_bytes=weight_bytes,
            macs=macs,
            activation_bytes=activation_bytes,
            main_operators=main_operators,
            children=children,
        )


def _function_weights(function: Graph, seen: set[Graph]) -> Iterator[Weight]:
    """The weights of a function and of those that it calls. `seen` keeps any from counting twice."""
    pending = [function]
    while pending:
        body = pending.pop()
        if body in seen:
            continue
        seen.add(body)
        for graph in body.walk():
            yield from (value.weight for value in graph.weights if value.weight)
            pending += [node.callee for node in graph.nodes if node.callee]


def _totals_by_module(model: Model, hierarchy: Hierarchy) -> dict[Module, _Totals]:
    node_weights = weights_by_node(model, hierarchy.roles)
    totals: dict[Module, _Totals] = {}
    for module in reversed(list(hierarchy.root.walk())):  # children first
        weights = [weight for node in module.nodes if node in node_weights for weight in node_weights[node]]
        if module is hierarchy.root:
            weights += node_weights.get(None, [])
        total = _Totals(
            node_count=len(module.nodes),
            parameters=sum(weight.parameters for weight in weights),
            weight_bytes=sum(weight.nbytes for weight in weights),
        )
        for child in module.children:
            total.node_count += totals[child].node_count
            total.parameters += totals[child].parameters
            total.weight_bytes += totals[child].weight_bytes
        totals[module] = total
    return totals


def _costs_by_module(root: Module, node_costs: dict[Node, Cost]) -> dict[Module, Cost]:
    costs: dict[Module, Cost] = {}
    for module in reversed(list(root.walk())):  # children first
        parts = [node_costs[node] for node in module.nodes]
        # A nested graph's cost is already in that of the node that holds it.
        parts += [costs[child] for child in module.children if child.graph is None]
        costs[module] = total_cost(parts)
    return costs


def _main_operators(module: Module, roles: dict[Node, Role]) -> list[str]:
    """The operators that best describe a module: by their category's rank, and then the most frequent."""
    computing = [
        node for submodule in module.walk() for node in submodule.nodes if roles[node] is Role.COMPUTE
    ]
    counts = Counter((_CATEGORY_RANKS.get(node.category, _DEFAULT_RANK), node.op) for node in computing)
    by_frequency = [rank_and_op for rank_and_op, _ in counts.most_common()]
    by_rank = sorted(by_frequency, key=lambda rank_and_op: rank_and_op[0])
    return [op for _, op in by_rank[:_MAX_MAIN_OPERATORS]]
