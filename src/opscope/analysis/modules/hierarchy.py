"""The tree of modules. Every node of the main graph and its nested graphs is in exactly one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from opscope.analysis.cuts import enclosing_graphs
from opscope.analysis.modules.scopes import Basis, find_scopes
from opscope.analysis.modules.structure import MAX_UNDIVIDED_NODES, divide
from opscope.analysis.roles import Role, find_roles
from opscope.graph.model import Graph, Node
from opscope.graph.scopes import Scope, common_prefix

_MAX_SCOPE_DEPTH = 100
_MAX_DIVISION_DEPTH = 12
"""How many times in a row the parts of a divided module are divided again."""


@dataclass(slots=True, eq=False, repr=False)
class Module:
    """A named group of nodes, such as a layer of the original program, with the groups inside it."""

    name: str
    parent: Module | None = None
    nodes: list[Node] = field(default_factory=list)
    """The nodes directly inside it, in dependency order."""
    children: list[Module] = field(default_factory=list)
    graph: Graph | None = None
    """Set where the module stands for a whole graph: the root, a branch or a loop's body."""
    has_generated_name: bool = False
    """Whether the name, such as `block.0`, comes from the graph's structure and not from the file."""

    @property
    def path(self) -> str:
        """The names from the root down to this module: `encoder/layer.0`. Empty for the root."""
        names = []
        module = self
        while module.parent is not None:
            names.append(module.name)
            module = module.parent
        return "/".join(reversed(names))

    def walk(self) -> Iterator[Module]:
        """This module and all below it, parents first."""
        pending = [self]
        while pending:
            module = pending.pop()
            yield module
            pending += reversed(module.children)

    def add_child(self, name: str) -> Module:
        """Add an empty module inside this one, and return it."""
        child = Module(name, parent=self)
        self.children.append(child)
        return child


class Hierarchy(NamedTuple):
    """A graph's tree of modules, and the roles of its nodes."""

    root: Module
    basis: Basis
    """Where the modules come from. Nested graphs may differ, so this is of the one with the most nodes."""
    roles: dict[Node, Role]


class ModulePaths:
    """Each node's module, as `inspect` shows it and `extract` takes it. Hierarchies are built on demand."""

    def __init__(self, built: Hierarchy | None = None) -> None:
        self._paths: dict[Node, str] = {}
        if built is not None:
            self._add(built)

    def of(self, node: Node) -> str:
        """The path of the node's module, in the main graph or in the function that holds the node."""
        if node not in self._paths:
            outermost = enclosing_graphs(node.graph)[-1]
            self._add(build_hierarchy(outermost))
        return self._paths[node]

    def if_recorded(self, node: Node) -> str:
        """The path of the node's module, or "" unless the exporter recorded it apart from the node's name."""
        if not node.graph.dialect.scope(node):
            return ""
        return self.of(node)

    def _add(self, hierarchy: Hierarchy) -> None:
        for module in hierarchy.root.walk():
            self._paths |= dict.fromkeys(module.nodes, module.path)


def build_hierarchy(main: Graph) -> Hierarchy:
    """Sort the nodes of a graph, and of all that is nested in it, into a tree of modules."""
    roles = find_roles(main)
    root = Module("", graph=main)
    bases: dict[Graph, Basis] = {}
    # Each graph, with the module that stands for it and the scope of the node that holds it.
    pending: list[tuple[Graph, Module, Scope]] = [(main, root, ())]
    while pending:
        graph, top, outer_scope = pending.pop()
        scopes, basis = find_scopes(graph, roles)
        bases[graph] = basis
        if scopes:
            _group_by_scope(top, graph, scopes, outer_scope, roles)
        else:
            top.nodes = list(graph.nodes)
        _group_by_structure(top, roles, even_if_small=not scopes)
        for module in list(top.walk()):
            for node in module.nodes:
                if not node.subgraphs:
                    continue
                short_name = node.label.rpartition("/")[2] or node.op
                for subgraph in node.subgraphs:
                    body = module.add_child(f"{short_name}/{subgraph.name}")
                    body.graph = subgraph
                    pending.append((subgraph, body, scopes.get(node, outer_scope)))
    largest = max(bases, key=lambda graph: len(graph.nodes))
    return Hierarchy(root, bases[largest], roles)


def _group_by_scope(
    top: Module, graph: Graph, scopes: dict[Node, Scope], outer_scope: Scope, roles: dict[Node, Role]
) -> None:
    """Make a module below `top` for each scope, and put the graph's nodes in them."""
    module_by_path: dict[Scope, Module] = {(): top}  # by the path from `top`
    module_by_scope: dict[Scope, Module] = {}
    # Exporters hoist constants to the top of the file, so it is the other nodes that order the modules.
    non_constants = [node for node in graph.nodes if roles[node] is not Role.CONSTANT]
    for node in non_constants + graph.nodes:
        scope = scopes[node]
        if scope in module_by_scope:
            continue
        # A nested graph's names repeat the scope of the node that holds it.
        repeated = len(common_prefix(scope, outer_scope))
        path = scope[repeated : repeated + _MAX_SCOPE_DEPTH]
        module = top
        for depth, name in enumerate(path, start=1):
            if path[:depth] not in module_by_path:
                module_by_path[path[:depth]] = module.add_child(name)
            module = module_by_path[path[:depth]]
        module_by_scope[scope] = module
    for node in graph.nodes:
        module_by_scope[scopes[node]].nodes.append(node)


def _group_by_structure(top: Module, roles: dict[Node, Role], even_if_small: bool) -> None:
    """Divide each module that holds too many nodes directly. `even_if_small` also divides a small `top`."""
    pending = [
        (module, 0) for module in top.walk() if even_if_small or len(module.nodes) > MAX_UNDIVIDED_NODES
    ]
    while pending:
        module, depth = pending.pop()
        computing = [node for node in module.nodes if roles[node] is Role.COMPUTE]
        destinations: dict[Node, Module] = {}
        for name, members in divide(computing, even_if_small=even_if_small and module is top):
            child = module.add_child(name)
            child.has_generated_name = True
            destinations |= dict.fromkeys(members, child)
            if depth < _MAX_DIVISION_DEPTH:
                pending.append((child, depth + 1))
        if destinations:
            _move_nodes(module, destinations, roles)


def _move_nodes(module: Module, destinations: dict[Node, Module], roles: dict[Node, Role]) -> None:
    """Move a module's computing nodes to their destinations. Those that have none stay.

    Constants and shape arithmetic go with the first node that uses them.
    """
    for node in reversed(module.nodes):
        if roles[node] is not Role.COMPUTE:
            consumers = (consumer for value in node.writes() for consumer in value.consumers)
            choices = (destinations[consumer] for consumer in consumers if consumer in destinations)
            destinations[node] = next(choices, module)
    nodes = module.nodes
    module.nodes = []
    for node in nodes:
        destinations.get(node, module).nodes.append(node)
