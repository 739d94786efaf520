"""From what a user selects (tensors, nodes, modules, a neighbourhood) to a cut."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from opscope.analysis.cuts import Cut, cut_between, enclosing_graphs, enclosing_nodes, sort_nodes
from opscope.analysis.roles import Role, find_roles
from opscope.analysis.select.lookup import Lookup
from opscope.base.errors import OpscopeError
from opscope.graph.model import Model, Node, Value


@dataclass(frozen=True, slots=True)
class Selection:
    """The part of a model that a user asks for, by names or globs.

    Nodes, modules and neighbourhoods add up; inputs and outputs then trim them.
    """

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    nodes: Sequence[str] = ()
    modules: Sequence[str] = ()
    around: Sequence[str] = ()
    """Nodes to take together with those within `hops` of them."""
    hops: int = 1
    scope: str | None = None
    """The nested graph in which names are looked for first."""
    drop_unused_inputs: bool = False


@dataclass(frozen=True, slots=True)
class Selected:
    """The cut for a `Selection`, and how its inputs differ from those that the user named."""

    cut: Cut
    extra_inputs: list[Value]
    """The inputs that the cut needs besides those that the user named. Empty if the user named none."""
    unused_inputs: list[Value]
    """Cut points that the user named and that nothing reads. They are inputs all the same."""


def select(model: Model, selection: Selection) -> Selected:
    """Find the cut that a selection describes."""
    lookup = Lookup(model, selection.scope)
    stops = lookup.values(selection.inputs)
    outputs = lookup.values(selection.outputs)
    within = None
    if selection.nodes or selection.modules or selection.around:
        roles = find_roles(model.graph)
        nodes = _select_nodes(selection, lookup, roles)
        for value in outputs:
            if value.producer is not None and value.producer not in nodes:
                raise OpscopeError(f"output '{value.name}' is not made by any of the selected nodes")
        outputs = outputs or _outputs_of(nodes, roles)
        within = nodes | _supporting_nodes(selection, roles)
    elif not outputs:
        graphs = [lookup.graph, *(value.graph for value in stops)]
        innermost = max(graphs, key=lambda graph: len(enclosing_graphs(graph)))
        outputs = innermost.outputs
    if not outputs:
        raise OpscopeError("the selection has no outputs")
    cut = cut_between(set(stops), outputs, within)
    return _arrange_inputs(cut, stops, selection)


def _select_nodes(selection: Selection, lookup: Lookup, roles: dict[Node, Role]) -> set[Node]:
    """The nodes that the selection names, without those that are nested in another of them."""
    nodes = {*lookup.nodes(selection.nodes), *lookup.module_nodes(selection.modules)}
    centres = lookup.nodes(selection.around)
    nodes |= _nodes_within_hops(centres, selection.hops, _producers, roles)
    nodes |= _nodes_within_hops(centres, selection.hops, _consumers, roles)
    return {node for node in nodes if nodes.isdisjoint(enclosing_nodes(node.graph))}


def _supporting_nodes(selection: Selection, roles: dict[Node, Role]) -> set[Node]:
    """The nodes that a cut may take along though they are not selected.

    Constants come along, or they would turn into inputs. For modules so does shared shape arithmetic, or a
    layer would have inputs such as [batch, sequence, 9, 64], for which only one value works.
    """
    max_role = Role.CONSTANT
    if selection.modules:
        max_role = Role.SHAPE
    return {node for node, role in roles.items() if role <= max_role}


def _arrange_inputs(cut: Cut, stops: list[Value], selection: Selection) -> Selected:
    """Put the inputs that the user named first, and the others in the order that the model declares them."""
    visible_graphs = {graph for value in cut.outputs for graph in enclosing_graphs(value.graph)}
    for value in stops:
        if value.graph not in visible_graphs:
            raise OpscopeError(
                f"input '{value.name}' is inside '{value.graph.path}', so the outputs must be too"
            )
    needed = set(cut.inputs)
    # A tensor that a glob matches is an input only if it is needed.
    always = () if selection.drop_unused_inputs else selection.inputs
    named = [value for value in stops if value in needed or value.name in always]
    unnamed = needed.difference(named)
    others = [value for value in cut.inputs if value in unnamed]
    positions = {value: position for graph in visible_graphs for position, value in enumerate(graph.inputs)}
    others.sort(key=lambda value: (value.graph.owner is not None, positions.get(value, len(positions))))
    return Selected(
        cut=replace(cut, inputs=named + others),
        extra_inputs=others if stops else [],
        unused_inputs=[value for value in named if value not in needed],
    )


def _outputs_of(nodes: set[Node], roles: dict[Node, Role]) -> list[Value]:
    """The values that the rest of the model takes from these nodes, and the results that lead nowhere."""
    graphs = {node.graph for node in nodes}
    graph_outputs = {value for graph in graphs for value in graph.outputs}
    outputs = []
    for node in sort_nodes(nodes):
        consumers = _consumers(node)
        if roles[node] is Role.CONSTANT and not nodes.isdisjoint(consumers):
            continue  # the other consumers can have their own copy
        leaving = [
            value
            for value in node.writes()
            if value in graph_outputs or not nodes.issuperset(_consumers_of_value(value))
        ]
        if leaving:
            outputs += leaving
        elif not consumers:
            outputs += node.writes()
    return outputs


def _consumers_of_value(value: Value) -> list[Node]:
    """The nodes of the value's own graph that read it, directly or from a nested graph."""
    direct = [node for node in value.consumers if node.graph is value.graph]
    return [*direct, *value.capturing_nodes]


def _consumers(node: Node) -> list[Node]:
    """The nodes of the same graph that read one of this node's results."""
    return [consumer for value in node.writes() for consumer in _consumers_of_value(value)]


def _producers(node: Node) -> list[Node]:
    """The nodes of the same graph whose results this node reads."""
    return [value.producer for value in node.reads() if value.producer and value.graph is node.graph]


def _nodes_within_hops(
    centres: list[Node], hops: int, neighbours: Callable[[Node], Iterable[Node]], roles: dict[Node, Role]
) -> set[Node]:
    """The centres, and the nodes up to `hops` steps from them in one direction. Constants are left out."""
    reached = set(centres)
    frontier = set(centres)
    for _ in range(hops):
        adjacent = {neighbour for node in frontier for neighbour in neighbours(node)}
        frontier = {node for node in adjacent - reached if roles[node] is not Role.CONSTANT}
        if not frontier:
            break
        reached |= frontier
    return reached
