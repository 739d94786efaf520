"""Building the scene of a model, or of a cut of it."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Sequence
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

_MAX_UNGROUPED_TENSORS = 6
"""With more inputs or outputs than this, those whose names agree up to the first digit are grouped."""
_MIN_TENSORS_IN_GROUP = 3
_MIN_TALL_STACK = 4
_TIER_BY_ROLE = {Role.COMPUTE: Tier.MAIN, Role.SHAPE: Tier.SHAPE, Role.CONSTANT: Tier.CONSTANT}


def build_scene(model: Model, cut: Cut | None = None) -> Scene:
    """Build the scene of the whole model, or of a cut of it."""
    builder = _SceneBuilder(cut)
    root = builder.build(model.graph)
    tidy(root)
    boxes = root.walk()
    _add_control_edges(boxes)
    return Scene(model, boxes, _find_producers(boxes, builder.aliases), builder.roles, builder.aliases)


class _SceneBuilder:
    """Makes the boxes for a graph's modules and nodes, level by level."""

    def __init__(self, cut: Cut | None) -> None:
        self.roles: dict[Node, Role] = {}
        self.aliases: dict[Value, Value] = {}
        self._cut = cut
        self._pending: deque[tuple[Module, Box]] = deque()
        """Each module whose contents are still to be added, with the box that they go into."""
        self._module_by_graph: dict[Graph, Module] = {}
        self._always_shown: set[Node] = set()
        self._cut_nodes: set[Node] = set()
        self._nodes_around_cut: set[Node] = set()
        if cut is not None:
            self._always_shown = {value.producer for value in cut.outputs if value.producer}
            self._cut_nodes = set(cut.nodes)
            for graph in {node.graph for node in cut.nodes}:
                self._nodes_around_cut.update(enclosing_nodes(graph))

    def build(self, main: Graph) -> Box:
        """Make all the boxes, and return the root."""
        if self._cut is None:
            inputs, outputs = [*main.inputs, *main.dangling], main.outputs
        else:
            inputs, outputs = self._cut.inputs, self._cut.outputs
        root = Box("group", "", parent=None)
        _add_inputs_or_outputs("input", inputs, root)
        self._queue_graph(main, root)
        _add_inputs_or_outputs("output", outputs, root)
        while self._pending:
            module, box = self._pending.popleft()
            self._add_module_contents(module, box)
        return root

    def _queue_graph(self, graph: Graph, box: Box) -> None:
        """Find the modules of the main graph or of a function's body, and queue them to go into `box`."""
        hierarchy = build_hierarchy(graph)
        self.roles |= hierarchy.roles
        self._module_by_graph |= {module.graph: module for module in hierarchy.root.walk() if module.graph}
        self._always_shown |= _find_always_shown(graph, hierarchy)
        self._pending.append((hierarchy.root, box))

    def _queue_subgraph(self, graph: Graph, box: Box) -> None:
        self._pending.append((self._module_by_graph[graph], box))

    def _add_module_contents(self, module: Module, box: Box) -> None:
        keeps_all = self._keeps_all_nodes(module, box)
        for node in module.nodes:
            if node in self._nodes_around_cut:  # it is not in the cut, so it gets no box of its own
                for graph in node.subgraphs:
                    self._queue_subgraph(graph, box)
            elif node.category != "constant" and (keeps_all or node in self._cut_nodes):
                self._add_node(node, box)
        children = [child for child in module.children if child.graph is None]
        for run in fold_siblings(children, self.roles):
            for chain in _split_into_chains(run):
                path_prefix = None  # only a whole run has a path that selects it
                if len(chain) == len(run):
                    path_prefix = f"{module.path}/".lstrip("/")
                self._add_stack(chain, box, path_prefix)

    def _keeps_all_nodes(self, module: Module, box: Box) -> bool:
        """Whether the module's nodes are all shown: there is no cut, or they are inside one of its nodes."""
        if self._cut is None or not module.nodes:
            return True
        if box.call is not None or (box.node is not None and box.node.callee is not None):
            return True
        return not self._cut_nodes.isdisjoint(enclosing_nodes(module.nodes[0].graph))

    def _add_stack(self, chain: list[Module], parent: Box, path_prefix: str | None) -> None:
        """Add a group for each module, inside one stack if there are several.

        A tall stack opens into its first block and a stack of the rest.
        """
        if len(chain) == 1:
            self._add_module(chain[0], parent)
            return
        label = run_name([module.name for module in chain])
        stack = parent.add(Box("group", label, parent, repeats=len(chain)))
        if path_prefix is not None:
            stack.name = path_prefix + label
        if len(chain) >= _MIN_TALL_STACK and parent.repeats == 1:
            self._add_module(chain[0], stack)
            self._add_stack(chain[1:], stack, path_prefix=None)
        else:
            for module in chain:
                self._add_module(module, stack)

    def _add_module(self, module: Module, parent: Box) -> None:
        group = parent.add(Box("group", module.name, parent, name=module.path))
        self._pending.append((module, group))

    def _add_node(self, node: Node, parent: Box) -> None:
        operands = [value for value in node.inputs if value is not None]
        body = None
        if node.callee is not None:
            body = node.graph.dialect.instance(node)
        if body is not None and any(inner.category != "constant" for inner in body.nodes):
            self._add_function_call(node, body, parent)
        elif node.category == "call" and len(node.subgraphs) == 1:
            self._add_inline_call(node, operands, parent)
        elif node.subgraphs:
            self._add_control_flow(node, operands, parent)
        else:
            tier = _TIER_BY_ROLE[self.roles[node]]
            if node in self._always_shown:
                tier = Tier.MAIN
            parent.add(Box("node", node.op, parent, node, node.label, operands, node.writes(), tier))

    def _add_function_call(self, call: Node, body: Graph, parent: Box) -> None:
        """Add a group that holds `body`, this call's own copy of the function."""
        self.aliases |= {formal: actual for formal, actual in zip(body.inputs, call.inputs) if actual}
        self.aliases |= {result: inner for result, inner in zip(call.outputs, body.outputs) if result}
        self._queue_graph(body, _add_call_group(call, parent))

    def _add_inline_call(self, call: Node, operands: list[Value], parent: Box) -> None:
        """Add a group for a call whose body is its own subgraph, which runs once."""
        body = call.subgraphs[0]
        self.aliases.update(zip(body.inputs, operands))
        self.aliases.update(zip(call.writes(), body.outputs))
        self._queue_subgraph(body, _add_call_group(call, parent))

    def _add_control_flow(self, node: Node, operands: list[Value], parent: Box) -> None:
        """Add a group for a node such as an If or a Loop, with its ports and its subgraphs."""
        group = parent.add(Box("group", node.op, parent, node=node, name=node.label))
        _add_ports(node, operands, group)
        if len(node.subgraphs) == 1:
            self._queue_subgraph(node.subgraphs[0], group)
            return
        for graph in node.subgraphs:
            self._queue_subgraph(graph, group.add(Box("group", graph.name, group, caption="graph")))


def _add_inputs_or_outputs(kind: Literal["input", "output"], values: Sequence[Value], root: Box) -> None:
    """Add a box for each value. Among many, those such as `past.0` and `past.1` share a group."""
    families: dict[str, list[Value]] = {}
    for value in values:
        stem = value.name
        if len(values) > _MAX_UNGROUPED_TENSORS:
            stem = re.split(r"\d", value.name)[0]
        families.setdefault(stem, []).append(value)
    for stem, family in families.items():
        parent = root
        if len(family) >= _MIN_TENSORS_IN_GROUP:
            label = stem.rstrip("._/") or f"{kind}s"
            parent = root.add(Box("group", label, root, repeats=len(family)))
        for value in family:
            box = parent.add(Box(kind, value.name, parent, name=value.name))
            if kind == "input":
                box.writes = [value]
            else:
                box.reads = [value]


def _add_call_group(call: Node, parent: Box) -> Box:
    label = " · ".join(filter(None, (call.op, call.graph.dialect.key_attributes(call))))
    return parent.add(Box("group", label, parent, node=call, name=call.label))


def _add_ports(node: Node, operands: list[Value], group: Box) -> None:
    """Add the boxes through which values enter and leave a node's subgraphs."""
    body_inputs = [value for graph in node.subgraphs for value in graph.inputs if value.weight is None]
    if len(body_inputs) == len(node.inputs):  # each operand enters as the body's input at its position
        for formal, actual in zip(body_inputs, node.inputs):
            port = group.add(Box("port", formal.name, group, name=formal.name, writes=[formal]))
            if actual is not None:
                port.reads = [actual]
    elif body_inputs:
        group.add(Box("port", "start", group, reads=operands, writes=body_inputs))
    end_reads = [value for graph in node.subgraphs for value in graph.outputs]
    if not body_inputs:  # the operands only decide which result is taken, as an If's condition does
        end_reads = operands + end_reads
    group.add(Box("port", f"end of {node.op}", group, reads=end_reads, writes=node.writes()))


def _find_always_shown(root: Graph, hierarchy: Hierarchy) -> set[Node]:
    """The nodes that belong in the picture even if they depend on no input's values.

    These are the nodes that make an output, and position embeddings with what follows from them.
    """
    shown: set[Node] = set()
    shape = Role.SHAPE  # looking up an enum member is slow
    for graph in root.walk():
        for node in graph.nodes:
            if hierarchy.roles[node] is shape and node.category != "shape":
                for value in node.inputs:
                    if value and (value.producer in shown or _is_embedding_table(value.weight)):
                        shown.add(node)
        shown |= {value.producer for value in graph.outputs if value.producer}
    return shown


def _is_embedding_table(weight: Weight | None) -> bool:
    """Whether the weight has two or more axes, and holds neither positions nor a mask."""
    return weight is not None and len(weight.shape) > 1 and weight.dtype not in ("int64", "bool")


def _split_into_chains(run: list[Module]) -> Iterator[list[Module]]:
    """Split a run of repeats where one does not feed the next. Something else lies between those."""
    chain = [run[0]]
    for previous, module in pairwise(run):
        if not _feeds(previous, module):
            yield chain
            chain = []
        chain.append(module)
    yield chain


def _feeds(source: Module, target: Module) -> bool:
    """Whether a node in `target` reads a value that one in `source` computes."""
    source_nodes = {node for module in source.walk() for node in module.nodes}
    inputs = (value for module in target.walk() for node in module.nodes for value in node.inputs)
    return any(value and value.producer in source_nodes and not value.is_stored for value in inputs)


def _add_control_edges(boxes: list[Box]) -> None:
    """Connect each node to those that must run before it.

    An edge is drawn for a value, so a node that others wait for gets one more output, of no type.
    """
    box_by_node = {box.node: box for box in boxes if box.node and box.kind == "node"}
    control_values: dict[Node, Value] = {}
    for node, box in box_by_node.items():
        for earlier in node.control_inputs:
            earlier_box = box_by_node.get(earlier)
            if earlier_box is None:
                continue
            if earlier not in control_values:
                control_values[earlier] = Value("(runs before)", earlier.graph, producer=earlier)
                earlier_box.writes = [*earlier_box.writes, control_values[earlier]]
            box.reads = [*box.reads, control_values[earlier]]


def _find_producers(boxes: list[Box], aliases: dict[Value, Value]) -> dict[Value, Box]:
    """The box that writes each value. An input's box wins over a node that also computes the value."""
    producers = {value: box for box in boxes if box.kind != "input" for value in box.writes}
    producers |= {value: box for box in boxes if box.kind == "input" for value in box.writes}
    for alias in aliases:
        producer = producers.get(_resolve_alias(alias, aliases))
        if producer is not None:
            producers.setdefault(alias, producer)
    return producers


def _resolve_alias(value: Value, aliases: dict[Value, Value]) -> Value:
    for _ in range(len(aliases)):  # bounded, as a malformed model's aliases may form a cycle
        if value not in aliases:
            break
        value = aliases[value]
    return value
