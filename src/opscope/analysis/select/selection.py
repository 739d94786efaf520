"""From what a user selects (tensors, nodes, modules, a neighbourhood) to a cut."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from opscope.analysis.cuts import Cut, cut_between, enclosing, enclosing_nodes, in_order
from opscope.analysis.roles import Role, find_roles
from opscope.analysis.select.lookup import Lookup
from opscope.base.errors import OpscopeError
from opscope.graph.model import Model, Node, Value


@dataclass(frozen=True, slots=True)
class Selection:
    """Names or globs. Nodes, modules and neighbourhoods add up; inputs and outputs then trim them."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    nodes: Sequence[str] = ()
    modules: Sequence[str] = ()
    around: Sequence[str] = ()
    hops: int = 1
    scope: str | None = None


@dataclass(frozen=True, slots=True)
class Selected:
    cut: Cut
    extra_inputs: list[Value]
    """Needed besides the cut points that the user gave."""
    unused_inputs: list[Value]
    """Cut points that the user named and that nothing reads. They are inputs all the same."""


def select(model: Model, selection: Selection) -> Selected:
    lookup = Lookup(model, selection.scope)
    stops = lookup.values(selection.inputs)
    outputs = lookup.values(selection.outputs)
    within = None
    if selection.nodes or selection.modules or selection.around:
        roles = find_roles(model.graph)
        chosen = {*lookup.nodes(selection.nodes), *lookup.module_nodes(selection.modules)}
        chosen |= _neighbourhood(lookup.nodes(selection.around), selection.hops, roles)
        chosen = {node for node in chosen if chosen.isdisjoint(enclosing_nodes(node.graph))}
        for value in outputs:
            if value.producer is not None and value.producer not in chosen:
                raise OpscopeError(f"output '{value.name}' is not made by any of the selected nodes")
        outputs = outputs or _results(chosen, roles)
        # Constants come along, or they would turn into inputs. So does shared shape arithmetic, or a
        # layer would have inputs such as [batch, sequence, 9, 64], for which only one value works.
        along = Role.SHAPE if selection.modules else Role.CONSTANT
        within = chosen | {node for node, role in roles.items() if role <= along}
    elif not outputs:
        outputs = max(
            [lookup.graph, *(value.graph for value in stops)], key=lambda g: len(enclosing(g))
        ).outputs
    if not outputs:
        raise OpscopeError("the selection has no outputs")
    cut = cut_between(set(stops), outputs, within)

    needed = set(cut.inputs)
    visible = {graph for value in outputs for graph in enclosing(value.graph)}
    for value in stops:
        if value.graph not in visible:
            raise OpscopeError(
                f"input '{value.name}' is inside '{value.graph.path}', so the outputs must be too"
            )
    given = [value for value in stops if value in needed or value.name in selection.inputs]
    declared = {value: place for graph in visible for place, value in enumerate(graph.inputs)}
    needed_besides = needed.difference(given)
    others = [value for value in cut.inputs if value in needed_besides]
    others.sort(key=lambda value: (value.graph.owner is not None, declared.get(value, len(declared))))
    return Selected(
        Cut(cut.nodes, given + others, cut.outputs, cut.weights),
        others if stops else [],
        [value for value in given if value not in needed],
    )


def _results(chosen: set[Node], roles: dict[Node, Role]) -> list[Value]:
    """What the rest of the model takes from the chosen nodes, and the results that lead nowhere."""
    graph_outputs = {value for graph in {node.graph for node in chosen} for value in graph.outputs}
    results = []
    for node in in_order(chosen):
        users = {value: list(_users(value)) for value in node.writes()}
        if roles[node] is Role.CONSTANT and any(user in chosen for found in users.values() for user in found):
            continue  # others can have their own copy
        leaving = [v for v, found in users.items() if v in graph_outputs or not chosen.issuperset(found)]
        results += leaving if leaving or any(users.values()) else list(users)
    return results


def _users(value: Value) -> Iterator[Node]:
    """The nodes of the value's own graph that read it, directly or from a nested graph."""
    yield from (node for node in value.consumers if node.graph is value.graph)
    yield from value.capturing_nodes


def _neighbourhood(centres: list[Node], hops: int, roles: dict[Node, Role]) -> set[Node]:
    """So many steps upstream and downstream. Constants are no step."""

    def upstream(node: Node) -> Iterable[Node]:
        return (value.producer for value in node.reads() if value.producer and value.graph is node.graph)

    def downstream(node: Node) -> Iterable[Node]:
        return (user for value in node.writes() for user in _users(value))

    def reach(step: Callable[[Node], Iterable[Node]]) -> set[Node]:
        reached, frontier = set(centres), set(centres)
        for _ in range(hops):
            frontier = {
                near for node in frontier for near in step(node) if roles[near] is not Role.CONSTANT
            } - reached
            if not frontier:
                break
            reached |= frontier
        return reached

    return reach(upstream) | reach(downstream)
