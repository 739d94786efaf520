"""Building the scene of a model, or of a cut of it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal

from opscope.analysis.cuts import Cut, enclosing_nodes
from opscope.analysis.modules.folding import fold_siblings, run_name
from opscope.analysis.modules.hierarchy import Hierarchy, Module, build_hierarchy
from opscope.analysis.roles import Role
from opscope.analysis.scene.boxes import Box, Scene, Tier
from opscope.analysis.scene.tidying import tidy
from opscope.graph.model import Graph, Model, Node, Value
from opscope.graph.weights import Weight

_MOST_LOOSE_TERMINALS = 6


def build_scene(model: Model, cut: Cut | None = None) -> Scene:
    """Of the whole model, or of a cut of it."""
    builder = _Builder(cut)
    root = Box("group", "", None)
    builder.terminals(root, "input", cut.inputs if cut else [*model.graph.inputs, *model.graph.dangling])
    builder.enter(model.graph, root)
    builder.terminals(root, "output", cut.outputs if cut else model.graph.outputs)
    while builder.pending:
        builder.module(*builder.pending.popleft())
    tidy(root)
    boxes = root.walk()
    _add_control_edges(boxes)
    producers = {value: box for box in boxes if box.kind != "input" for value in box.writes}
    producers |= {value: box for box in boxes if box.kind == "input" for value in box.writes}
    # A call's results are those of its body, and the body's inputs are the call's operands.
    for alias in builder.aliases:
        if (source := producers.get(_original(alias, builder.aliases))) is not None:
            producers.setdefault(alias, source)
    return Scene(model, boxes, producers, builder.roles)


class _Builder:
    def __init__(self, cut: Cut | None) -> None:
        self.pending: deque[tuple[Module, Box]] = deque()
        self.roles: dict[Node, Role] = {}
        self.aliases: dict[Value, Value] = {}
        self.bodies: dict[Graph, Module] = {}
        self.always_shown: set[Node] = set()
        self.kept = None if cut is None else set(cut.nodes)
        self.around = (
            {holder for graph in {n.graph for n in cut.nodes} for holder in enclosing_nodes(graph)}
            if cut
            else set()
        )
        self.always_shown |= {value.producer for value in cut.outputs if value.producer} if cut else set()

    def terminals(self, parent: Box, kind: Literal["input", "output"], values: Sequence[Value]) -> None:
        families: dict[str, list[Value]] = {}
        for value in values:
            stem = re.split(r"\d", value.name)[0] if len(values) > _MOST_LOOSE_TERMINALS else value.name
            families.setdefault(stem, []).append(value)
        for stem, family in families.items():
            home = parent
            if len(family) > 2:
                home = parent.add(Box("group", stem.rstrip("._/") or f"{kind}s", parent, repeats=len(family)))
            for value in family:
                ends = ((), [value]) if kind == "input" else ([value], ())
                home.add(Box(kind, value.name, home, None, value.name, *ends))

    def enter(self, graph: Graph, box: Box) -> None:
        hierarchy = build_hierarchy(graph)
        self.roles |= hierarchy.roles
        self.bodies |= {module.graph: module for module in hierarchy.root.walk() if module.graph}
        self.always_shown |= _worth_showing(graph, hierarchy)
        self.pending.append((hierarchy.root, box))

    def module(self, module: Module, box: Box) -> None:
        filtered = self.kept is not None and (module.nodes[0].graph if module.nodes else None)
        whole = not filtered or box.call is not None or (box.node is not None and box.node.callee is not None)
        whole = whole or any(holder in (self.kept or ()) for holder in enclosing_nodes(module.nodes[0].graph))
        for node in module.nodes:
            if node in self.around:
                self.pending += [(self.bodies[graph], box) for graph in node.subgraphs]
            elif node.category != "constant" and (whole or node in (self.kept or ())):
                self._node(node, box)
        for run in fold_siblings([child for child in module.children if child.graph is None], self.roles):
            for chain in _chains(run):
                self._stack(chain, box, f"{module.path}/".lstrip("/") if len(chain) == len(run) else None)

    def _stack(self, chain: list[Module], parent: Box, prefix: str | None) -> None:
        """A tall stack opens into its first block and a stack of the rest. `prefix` makes its path."""
        name = run_name([member.name for member in chain])
        home = parent
        if len(chain) > 1:
            path = "" if prefix is None else prefix + name
            home = parent.add(Box("group", name, parent, name=path, repeats=len(chain)))
        is_tall = len(chain) > 3 and parent.repeats == 1
        for member in chain[:1] if is_tall else chain:
            self.pending.append((member, home.add(Box("group", member.name, home, name=member.path))))
        if is_tall:
            self._stack(chain[1:], home, None)

    def _node(self, node: Node, parent: Box) -> None:
        operands = [value for value in node.inputs if value is not None]
        body = node.graph.dialect.instance(node) if node.callee else None
        if body is not None and any(inner.category != "constant" for inner in body.nodes):
            self.aliases |= {formal: actual for formal, actual in zip(body.inputs, node.inputs) if actual}
            self.aliases |= {result: inner for result, inner in zip(node.outputs, body.outputs) if result}
            self.enter(body, parent.add(_group_for(node, parent)))
        elif node.category == "call" and len(node.subgraphs) == 1:  # its body is its own, and runs once
            body = node.subgraphs[0]
            self.aliases |= dict(zip(body.inputs, operands)) | dict(zip(node.writes(), body.outputs))
            self.pending.append((self.bodies[body], parent.add(_group_for(node, parent))))
        elif node.subgraphs:
            self._control(node, operands, parent.add(Box("group", node.op, parent, node, node.label)))
        else:
            role = self.roles[node]
            is_main = role is Role.COMPUTE or node in self.always_shown
            tier = Tier.MAIN if is_main else Tier.SHAPE if role is Role.SHAPE else Tier.CONSTANT
            parent.add(Box("node", node.op, parent, node, node.label, operands, node.writes(), tier))

    def _control(self, node: Node, operands: list[Value], group: Box) -> None:
        results = [value for graph in node.subgraphs for value in graph.outputs]
        formals = [value for graph in node.subgraphs for value in graph.inputs if value.weight is None]
        if len(formals) == len(node.inputs):  # each operand enters as the body's input at its place
            for formal, actual in zip(formals, node.inputs):
                group.add(
                    Box("port", formal.name, group, None, formal.name, [actual] if actual else [], [formal])
                )
        elif formals:
            group.add(Box("port", "start", group, None, "", operands, formals))
        deciding = [] if formals else operands
        group.add(Box("port", f"end of {node.op}", group, None, "", deciding + results, node.writes()))
        for graph in node.subgraphs:
            home = (
                group.add(Box("group", graph.name, group, caption="graph"))
                if len(node.subgraphs) > 1
                else group
            )
            self.pending.append((self.bodies[graph], home))


def _group_for(call: Node, parent: Box) -> Box:
    label = " · ".join(filter(None, (call.op, call.graph.dialect.key_attributes(call))))
    return Box("group", label, parent, call, call.label)


def _worth_showing(root: Graph, hierarchy: Hierarchy) -> set[Node]:
    """Nodes that depend on no input's values and still belong in the picture: those that make an
    output, and position embeddings with what follows from them."""
    shown: set[Node] = set()
    shape = Role.SHAPE
    for graph in root.walk():
        for node in graph.nodes:
            if hierarchy.roles[node] is shape and node.category != "shape":
                for value in node.inputs:
                    if value and (value.producer in shown or _is_table(value.weight)):
                        shown.add(node)
        shown |= {value.producer for value in graph.outputs if value.producer}
    return shown


def _is_table(weight: Weight | None) -> bool:
    """Stored positions and masks are not."""
    return weight is not None and len(weight.shape) > 1 and weight.dtype not in ("int64", "bool")


def _chains(run: list[Module]) -> Iterable[list[Module]]:
    """Twins stack only where each feeds the next. Others have something between them."""
    chain = run[:1]
    for before, after in pairwise(run):
        made = {node for part in before.walk() for node in part.nodes}
        reads = (value for part in after.walk() for node in part.nodes for value in node.inputs)
        if not any(value and value.producer in made and not value.is_stored for value in reads):
            yield chain
            chain = []
        chain.append(after)
    yield chain


def _add_control_edges(boxes: list[Box]) -> None:
    """An edge is drawn for a value, so a node that others wait for gets one of no type."""
    leaves = {box.node: box for box in boxes if box.node and box.kind == "node"}
    signals: dict[Node, Value] = {}
    for node, box in leaves.items():
        for earlier in (earlier for earlier in node.after if earlier in leaves):
            if earlier not in signals:
                signals[earlier] = Value("(runs before)", earlier.graph, earlier)
                leaves[earlier].writes = [*leaves[earlier].writes, signals[earlier]]
            box.reads = [*box.reads, signals[earlier]]


def _original(value: Value, aliases: dict[Value, Value]) -> Value:
    for _ in range(len(aliases)):
        if value not in aliases:
            break
        value = aliases[value]
    return value
