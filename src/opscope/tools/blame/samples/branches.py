"""Which branches of a model the samples have taken."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from opscope.analysis.cuts import cut_between
from opscope.analysis.roles import Role
from opscope.base.errors import OpscopeError
from opscope.graph.model import Graph, Node, Value
from opscope.runtime.data import KnownValues
from opscope.runtime.side import Side


class Branches:
    """The branches that a model's outputs depend on, also inside loops, functions and other branches."""

    def __init__(self, side: Side, outputs: Sequence[Value]) -> None:
        self._side = side
        self.labels: dict[Graph, str] = {}
        """What a report calls each branch: `If_3/then_branch`."""
        self.not_taken: set[Graph] = set()
        self._inside: dict[Node, set[Graph]] = {}
        """For each node with a body, the branches that are nested in that body."""
        self._has_branches: dict[Graph, bool] = {}
        self._seen: set[Hashable] = set()
        self._main_nodes: list[Node] = []
        if any(self._is_branch(node) for graph in side.model.graphs() for node in graph.nodes):
            self._main_nodes = [
                node for node in cut_between((), outputs).nodes if node.subgraphs or node.callee
            ]
            self.not_taken = self._collect(self._main_nodes, "", ())

    def record(self, inputs: KnownValues) -> bool:
        """Note the branches that a sample takes. Returns whether any is new."""
        taken = self.new_in(inputs)
        self.not_taken -= taken
        self._seen.add(_sizes_and_flags(inputs))
        return bool(taken)

    def new_in(self, inputs: KnownValues) -> set[Graph]:
        """The branches that a sample would be the first to take."""
        taken: set[Graph] = set()
        if not self.not_taken or (self._follow_from_sizes() and _sizes_and_flags(inputs) in self._seen):
            return taken
        with suppress(OpscopeError):  # a failure is for the verdict to report
            self._follow(self._main_nodes, inputs, taken)
        return taken

    def open_conditions(self) -> list[Value]:
        """The conditions of the branches that have not been taken."""
        owners = (branch.owner for branch in self.labels if branch in self.not_taken)
        return list(dict.fromkeys(owner.inputs[0] for owner in owners if owner and owner.inputs[0]))

    def _collect(self, nodes: Iterable[Node], prefix: str, callers: tuple[Graph, ...]) -> set[Graph]:
        """Find and label the branches of these nodes, at any depth."""
        found: set[Graph] = set()
        for node in nodes:
            inside: set[Graph] = set()
            if node.callee and node.callee not in callers and self._holds_branches(node.callee):
                instance = node.graph.dialect.instance(node)
                inner_nodes = instance.nodes if instance else []
                inside = self._collect(inner_nodes, f"{prefix}{node.label}/", (*callers, node.callee))
            for body in node.subgraphs:
                if self._is_branch(node) and self._condition_role(node) is not Role.CONSTANT:
                    self.labels[body] = f"{prefix}{node.label}/{body.name}"
                    found.add(body)
                inside |= self._collect(body.nodes, prefix, callers)
            if node.subgraphs or inside:
                self._inside[node] = inside
            found |= inside
        return found

    def _holds_branches(self, function: Graph) -> bool:
        if function not in self._has_branches:
            self._has_branches[function] = False  # in case it calls itself
            nodes = [node for graph in function.walk() for node in graph.nodes]
            self._has_branches[function] = any(
                self._is_branch(node) or (node.callee and self._holds_branches(node.callee)) for node in nodes
            )
        return self._has_branches[function]

    def _follow(self, nodes: Iterable[Node], known: KnownValues, taken: set[Graph]) -> None:
        """Add the branches that these nodes take. Only what can show a new one is computed."""
        remaining = self.not_taken - taken
        nodes = [node for node in nodes if node in self._inside and self._side.can_enter(node)]
        to_enter = [node for node in nodes if not remaining.isdisjoint(self._inside[node])]
        to_decide = [node for node in nodes if not remaining.isdisjoint(node.subgraphs)]
        wanted = [value for node in to_decide for value in node.inputs if value]
        wanted += [value for node in to_enter for value in node.reads() if not value.is_stored]
        if not to_decide and not to_enter:
            return
        known = {**known, **self._side.evaluate(wanted, known)}
        for node in to_decide:
            if (branch := self._side.taken_branch(node, known)) in remaining:
                taken.add(branch)
        for node in to_enter:
            for body, body_inputs in self._side.body_runs(node, known):
                self._follow(body.nodes, body_inputs, taken)
                if self._inside[node] & self.not_taken <= taken:
                    break

    def _follow_from_sizes(self) -> bool:
        """Whether the inputs' sizes and flags alone decide all the branches that are left."""
        owners = {branch.owner for branch in self.not_taken}
        return all(owner and self._condition_role(owner) is Role.SHAPE for owner in owners)

    def _condition_role(self, node: Node) -> Role:
        condition = node.inputs[0] if node.inputs else None
        if condition is None or condition.is_stored:
            return Role.CONSTANT
        if condition.producer is None:
            return Role.COMPUTE
        return self._side.roles.get(condition.producer, Role.COMPUTE)

    def _is_branch(self, node: Node) -> bool:
        return bool(node.subgraphs) and node.graph.dialect.is_branch(node)


def _sizes_and_flags(inputs: KnownValues) -> Hashable:
    """The inputs' shapes, with the values of those that have one element."""
    arrays = [data for data in inputs.values() if isinstance(data, np.ndarray)]
    return tuple((data.shape, data.tobytes() if data.size == 1 else None) for data in arrays)
