"""Finding tensors, nodes and modules by name, in a model whose nested graphs may reuse names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import TypeVar

from opscope.analysis.cuts import enclosing, enclosing_nodes
from opscope.analysis.modules.folding import fold_siblings, run_name
from opscope.analysis.modules.hierarchy import Module, build_hierarchy
from opscope.analysis.names import matching, resolve
from opscope.base.errors import OpscopeError, quoted
from opscope.graph.model import Graph, Model, Node, Value

Thing = TypeVar("Thing", Node, Value)


class Lookup:
    """A name means the one in `scope` or around it; else one in a nested graph, if just one has it."""

    def __init__(self, model: Model, scope: str | None = None) -> None:
        self.model = model
        self.graph = model.graph if scope is None else _find_graph(model, scope)
        self._values = cache(_values_by_name)
        self._nodes = cache(_nodes_by_name)

    def values(
        self, patterns: Iterable[str], also_inside: Callable[[Node], bool] | None = None
    ) -> list[Value]:
        """A glob selects only inputs and computed tensors, unless it matches nothing but constants.

        With `also_inside`, a glob also reaches into the graphs of all nodes that it accepts.
        """
        found: list[Value] = []
        for pattern in patterns:
            matched = self._everywhere(pattern, also_inside) if also_inside else []
            matched = matched or self._find(pattern, self._values, "tensor")
            found += [value for value in matched if not value.is_stored] or matched
        return list(dict.fromkeys(found))

    def nodes(self, patterns: Iterable[str]) -> list[Node]:
        found = [
            node
            for pattern in patterns
            for node in self._by_id(pattern) or self._find(pattern, self._nodes, "node")
        ]
        return list(dict.fromkeys(found))

    def module_nodes(self, patterns: Sequence[str]) -> list[Node]:
        """A module goes by its path, by the end of it, or by a folded name such as `layer.0-2`."""
        if not patterns:
            return []
        hierarchy = build_hierarchy(self.model.graph)
        paths: dict[str, list[Module]] = {}
        for parent in hierarchy.root.walk():
            prefix = f"{parent.path}/".lstrip("/")
            for run in [
                *([child] for child in parent.children),
                *fold_siblings(parent.children, hierarchy.roles),
            ]:
                paths[prefix + run_name([module.name for module in run])] = run
        chosen = [
            module for pattern in patterns for path in _find_paths(pattern, paths) for module in paths[path]
        ]
        return list(dict.fromkeys(node for module in chosen for part in module.walk() for node in part.nodes))

    def _everywhere(self, pattern: str, accepts: Callable[[Node], bool]) -> list[Value]:
        if any(pattern in self._values(graph) for graph in self.model.graph.walk()):
            return []
        indexes = [
            self._values(graph) for graph in self.graph.walk() if all(map(accepts, enclosing_nodes(graph)))
        ]
        return [index[name][0] for index in indexes for name in matching(pattern, index)]

    def _by_id(self, pattern: str) -> list[Node]:
        """`Conv#12` tells a node from others of its name."""
        op, mark, number = pattern.rpartition("#")
        if not (mark and number.isascii() and number.isdecimal()):
            return []
        node = self._numbered.get(number)
        return [node] if node is not None and op in ("", node.op) else []

    @cached_property
    def _numbered(self) -> dict[str, Node]:
        return {str(node.id): node for graph in self.model.graph.walk() for node in graph.nodes}

    def _find(self, pattern: str, index: Callable[[Graph], dict[str, list[Thing]]], noun: str) -> list[Thing]:
        if not pattern:
            raise OpscopeError(f"a {noun}'s name cannot be empty")

        def exact(graph: Graph) -> list[Thing]:
            return index(graph).get(pattern, [])

        def by_glob(graph: Graph) -> list[Thing]:
            return [thing for name in matching(pattern, index(graph)) for thing in index(graph)[name]]

        for search in (exact, by_glob):
            for graph in enclosing(self.graph):
                if found := search(graph):
                    return found
            inside = {graph: found for graph in self.graph.walk() if (found := search(graph))}
            if len(inside) == 1:
                return next(iter(inside.values()))
            if inside:
                choices = " or ".join(f"`scope='{graph.path}'`" for graph in list(inside)[:6])
                raise OpscopeError(
                    f"'{pattern}' is ambiguous: {len(inside)} nested graphs have it. Choose with {choices}"
                )
        for graph in self.model.graphs():
            if exact(graph):
                root = enclosing(graph)[-1]
                if root is self.model.graph:
                    raise OpscopeError(f"{noun} '{pattern}' is in another graph: use `scope='{graph.path}'`")
                raise OpscopeError(
                    f"{noun} '{pattern}' is inside function {root.name}. Name one at a call of it"
                )
        makers = [node for graph in self.model.graph.walk() for node in self._nodes(graph).get(pattern, ())]
        if makers:
            results = quoted(value.name for value in makers[0].writes())
            raise OpscopeError(f"'{pattern}' is a node, not a tensor. It makes {results}")
        resolve([pattern], {name: None for graph in self.model.graph.walk() for name in index(graph)}, noun)
        raise OpscopeError(f"no {noun} in '{self.graph.path}' matches '{pattern}'")


def _values_by_name(graph: Graph) -> dict[str, list[Value]]:
    return {value.name: [value] for value in graph.values()}


def _nodes_by_name(graph: Graph) -> dict[str, list[Node]]:
    nodes: dict[str, list[Node]] = {}
    for node in graph.nodes:
        nodes.setdefault(node.label, []).append(node)
    return nodes


def _find_graph(model: Model, scope: str) -> Graph:
    graphs = [graph for graph in model.graph.walk() if graph.owner is not None]
    if not graphs:
        raise OpscopeError(f"there is no scope '{scope}': the model has no nested graphs")
    found = [g for g in graphs if g.path == scope] or [g for g in graphs if g.path.endswith(f"/{scope}")]
    if not found:
        paths = resolve([scope], dict.fromkeys(graph.path for graph in graphs), "nested graph")
        found = [graph for graph in graphs if graph.path in paths]
    if len(found) > 1:
        raise OpscopeError(f"scope '{scope}' is ambiguous: it may be {quoted(graph.path for graph in found)}")
    return found[0]


def _find_paths(pattern: str, paths: dict[str, list[Module]]) -> list[str]:
    wanted = pattern.strip("/")
    if found := matching(wanted, paths):
        return found
    # torch users write a path with dots.
    dotted = f".{wanted.replace('/', '.')}"
    spelled = {path: f".{path.replace('/', '.')}" for path in paths}
    found = [path for path in paths if spelled[path] == dotted] or [
        p for p in paths if spelled[p].endswith(dotted)
    ]
    if len(found) > 1:
        raise OpscopeError(
            f"module '{pattern}' is ambiguous: it may be {quoted(found, 3)}. '*/{wanted}' takes all"
        )
    return found or resolve([wanted], paths, "module")
