"""The tree of modules. Every node of the main graph and its nested graphs is in exactly one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from opscope.analysis.cuts import enclosing
from opscope.analysis.modules.scopes import Basis, Path, common_prefix, find_scopes
from opscope.analysis.modules.structure import READABLE_NODES, divide
from opscope.analysis.roles import Role, find_roles
from opscope.graph.model import Graph, Node

_DEEPEST = 100


@dataclass(slots=True, eq=False, repr=False)
class Module:
    name: str
    parent: Module | None = None
    nodes: list[Node] = field(default_factory=list)
    """Those directly inside, in dependency order."""
    children: list[Module] = field(default_factory=list)
    graph: Graph | None = None
    """Set where the module stands for a whole graph: the root, a branch or a loop's body."""
    invented: bool = False
    """Whether we made up the name."""

    @property
    def path(self) -> str:
        return "/".join(reversed([module.name for module in self.ancestry() if module.parent]))

    def ancestry(self) -> Iterator[Module]:
        module: Module | None = self
        while module is not None:
            yield module
            module = module.parent

    def walk(self) -> Iterator[Module]:
        """This module and all below it, parents first."""
        pending = [self]
        while pending:
            module = pending.pop()
            yield module
            pending += reversed(module.children)

    def add(self, name: str) -> Module:
        self.children.append(Module(name, self))
        return self.children[-1]


@dataclass(frozen=True, slots=True)
class Hierarchy:
    root: Module
    basis: Basis
    """What told the modules of the graph with the most nodes."""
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
            self._add(build_hierarchy(enclosing(node.graph)[-1]))
        return self._paths[node]

    def if_recorded(self, node: Node) -> str:
        """The same path if the exporter recorded a module apart from the node's name, and else nothing."""
        return self.of(node) if node.graph.dialect.scope(node) else ""

    def _add(self, hierarchy: Hierarchy) -> None:
        for module in hierarchy.root.walk():
            self._paths |= dict.fromkeys(module.nodes, module.path)


def build_hierarchy(main: Graph) -> Hierarchy:
    roles = find_roles(main)
    root = Module("", graph=main)
    bases: list[tuple[int, Basis]] = []
    pending: list[tuple[Module, Graph, Path]] = [(root, main, ())]
    while pending:
        top, graph, outer = pending.pop()
        paths, basis = find_scopes(graph, roles)
        bases.append((len(graph.nodes), basis))
        _place_by_scope(top, graph, paths, outer, roles)
        _divide_large(top, roles, even_if_small=not paths)
        for module in list(top.walk()):
            for node in module.nodes:
                if node.subgraphs:
                    for inner in node.subgraphs:
                        body = module.add(f"{node.label.rpartition('/')[2] or node.op}/{inner.name}")
                        body.graph = inner
                        pending.append((body, inner, paths.get(node, outer)))
    return Hierarchy(root, max(bases, key=lambda sized: sized[0])[1], roles)


def _place_by_scope(
    top: Module, graph: Graph, paths: dict[Node, Path], outer: Path, roles: dict[Node, Role]
) -> None:
    if not paths:
        top.nodes = list(graph.nodes)
        return
    modules: dict[Path, Module] = {(): top}
    homes: dict[Path, Module] = {}
    # Exporters hoist constants to the top of the file, so it is the other nodes that order the modules.
    for node in [*(node for node in graph.nodes if roles[node] is not Role.CONSTANT), *graph.nodes]:
        path = paths[node]
        if path not in homes:
            # A nested graph's names repeat the scope of the node that holds it.
            inner = path[len(common_prefix(path, outer)) :][:_DEEPEST]
            for depth in range(1, len(inner) + 1):
                if inner[:depth] not in modules:
                    modules[inner[:depth]] = modules[inner[: depth - 1]].add(inner[depth - 1])
            homes[path] = modules[inner]
    for node in graph.nodes:
        homes[paths[node]].nodes.append(node)


def _divide_large(top: Module, roles: dict[Node, Role], even_if_small: bool) -> None:
    pending = [(module, 0) for module in top.walk() if even_if_small or len(module.nodes) > READABLE_NODES]
    while pending:
        module, depth = pending.pop()
        computing = [node for node in module.nodes if roles[node] is Role.COMPUTE]
        homes: dict[Node, Module] = {}
        for name, members in divide(computing, even_if_small and module is top):
            child = module.add(name)
            child.invented = True
            homes |= dict.fromkeys(members, child)
            if depth < 12:
                pending.append((child, depth + 1))
        if not homes:
            continue
        # Constants and shape arithmetic go with the first node that uses them.
        for node in reversed(module.nodes):
            if roles[node] is not Role.COMPUTE:
                users = (homes[user] for value in node.writes() for user in value.consumers if user in homes)
                homes[node] = next(users, module)
        nodes, module.nodes = module.nodes, []
        for node in nodes:
            homes.get(node, module).nodes.append(node)
