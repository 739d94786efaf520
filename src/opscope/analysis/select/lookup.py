"""Finding tensors, nodes and modules by name, in a model whose nested graphs may reuse names."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import NoReturn, TypeVar

from opscope.analysis.cuts import enclosing_graphs, enclosing_nodes
from opscope.analysis.modules.folding import fold_siblings, run_name
from opscope.analysis.modules.hierarchy import Module, build_hierarchy
from opscope.analysis.names import matching, resolve
from opscope.base.errors import OpscopeError, quote_names
from opscope.graph.model import Graph, Model, Node, Value

_Item = TypeVar("_Item", Node, Value)
_NameIndex = Callable[[Graph], dict[str, list[_Item]]]
"""Gives a graph's nodes, or its values, by name."""

_MAX_SCOPES_SUGGESTED = 6


class Lookup:
    """Finds a model's tensors, nodes and modules by name or glob.

    A name is looked for in `graph`, which `scope` chooses, and in the graphs around it. Failing that it
    means the one in a nested graph, if just one of those has it.
    """

    def __init__(self, model: Model, scope: str | None = None) -> None:
        self.model = model
        self.graph = model.graph
        if scope is not None:
            self.graph = _find_graph(model, scope)
        self._values_by_name = cache(_values_by_name)
        self._nodes_by_name = cache(_nodes_by_name)

    def values(
        self, patterns: Iterable[str], also_inside: Callable[[Node], bool] | None = None
    ) -> list[Value]:
        """The tensors that the patterns select, each once.

        A glob selects only inputs and computed tensors, unless it matches nothing but constants.
        With `also_inside`, a glob also reaches into the graphs of all nodes that it accepts.
        """
        selected: list[Value] = []
        for pattern in patterns:
            matches = []
            if also_inside:
                matches = self._glob_in_nested_graphs(pattern, also_inside)
            if not matches:
                matches = self._find(pattern, self._values_by_name, "tensor")
            selected += [value for value in matches if not value.is_stored] or matches
        return list(dict.fromkeys(selected))

    def nodes(self, patterns: Iterable[str]) -> list[Node]:
        """The nodes that the patterns select, each once. A pattern may also be an id, as in `Conv#12`."""
        selected: list[Node] = []
        for pattern in patterns:
            node = self._find_by_id(pattern)
            if node is not None:
                selected.append(node)
            else:
                selected += self._find(pattern, self._nodes_by_name, "node")
        return list(dict.fromkeys(selected))

    def module_nodes(self, patterns: Sequence[str]) -> list[Node]:
        """The nodes of the modules that the patterns select, each once.

        A module goes by its path, by the end of it, or by a folded name such as `layer.0-2`.
        """
        if not patterns:
            return []
        modules_by_path = _modules_by_path(self.model.graph)
        modules: list[Module] = []
        for pattern in patterns:
            for path in _find_module_paths(pattern, modules_by_path):
                modules += modules_by_path[path]
        nodes = (node for module in modules for submodule in module.walk() for node in submodule.nodes)
        return list(dict.fromkeys(nodes))

    def _glob_in_nested_graphs(self, pattern: str, can_enter: Callable[[Node], bool]) -> list[Value]:
        """The values that a glob matches in `graph` and those nested in it. Nothing for an exact name."""
        if any(pattern in self._values_by_name(graph) for graph in self.model.graph.walk()):
            return []
        matches = []
        for graph in self.graph.walk():
            if all(map(can_enter, enclosing_nodes(graph))):
                by_name = self._values_by_name(graph)
                matches += [value for name in matching(pattern, by_name) for value in by_name[name]]
        return matches

    def _find_by_id(self, pattern: str) -> Node | None:
        """The node that `Conv#12` or `#12` names. An id tells a node from others of its name."""
        op, hash_sign, node_id = pattern.rpartition("#")
        if not (hash_sign and node_id.isascii() and node_id.isdecimal()):
            return None
        node = self._nodes_by_id.get(node_id)
        if node is None or op not in ("", node.op):
            return None
        return node

    @cached_property
    def _nodes_by_id(self) -> dict[str, Node]:
        return {str(node.id): node for graph in self.model.graph.walk() for node in graph.nodes}

    def _find(self, pattern: str, index: _NameIndex[_Item], noun: str) -> list[_Item]:
        """The nodes or values that have this name, or else those that match it as a glob. Never empty."""
        if not pattern:
            raise OpscopeError(f"a {noun}'s name cannot be empty")

        def by_name(graph: Graph) -> list[_Item]:
            return index(graph).get(pattern, [])

        def by_glob(graph: Graph) -> list[_Item]:
            return [item for name in matching(pattern, index(graph)) for item in index(graph)[name]]

        matches = self._search_graphs(pattern, by_name) or self._search_graphs(pattern, by_glob)
        if not matches:
            self._raise_not_found(pattern, index, noun)
        return matches

    def _search_graphs(self, pattern: str, search: Callable[[Graph], list[_Item]]) -> list[_Item]:
        """The matches in the nearest graph outwards that has any, or else in a single nested graph."""
        for graph in enclosing_graphs(self.graph):
            matches = search(graph)
            if matches:
                return matches
        matches_by_graph = {graph: search(graph) for graph in self.graph.walk()}
        graphs = [graph for graph, matches in matches_by_graph.items() if matches]
        if not graphs:
            return []
        if len(graphs) > 1:
            choices = " or ".join(f"`scope='{graph.path}'`" for graph in graphs[:_MAX_SCOPES_SUGGESTED])
            raise OpscopeError(
                f"'{pattern}' is ambiguous: {len(graphs)} nested graphs have it. Choose with {choices}"
            )
        return matches_by_graph[graphs[0]]

    def _raise_not_found(self, pattern: str, index: _NameIndex[_Item], noun: str) -> NoReturn:
        """Raise the error that best explains why a pattern selects nothing."""
        main = self.model.graph
        for graph in self.model.graphs():
            if pattern not in index(graph):
                continue
            root = enclosing_graphs(graph)[-1]
            if root is main:
                raise OpscopeError(f"{noun} '{pattern}' is in another graph: use `scope='{graph.path}'`")
            raise OpscopeError(f"{noun} '{pattern}' is inside function {root.name}. Name one at a call of it")
        nodes = [node for graph in main.walk() for node in self._nodes_by_name(graph).get(pattern, ())]
        if nodes:
            outputs = quote_names(value.name for value in nodes[0].writes())
            raise OpscopeError(f"'{pattern}' is a node, not a tensor. It makes {outputs}")
        all_names = {name: None for graph in main.walk() for name in index(graph)}
        resolve([pattern], all_names, noun)  # raises, with a suggestion, if no other graph has a match either
        raise OpscopeError(f"no {noun} in '{self.graph.path}' matches '{pattern}'")


def _values_by_name(graph: Graph) -> dict[str, list[Value]]:
    return {value.name: [value] for value in graph.values()}


def _nodes_by_name(graph: Graph) -> dict[str, list[Node]]:
    nodes: dict[str, list[Node]] = {}
    for node in graph.nodes:
        nodes.setdefault(node.label, []).append(node)
    return nodes


def _find_graph(model: Model, scope: str) -> Graph:
    """The nested graph that `scope` names: by its path, by the end of it, or by a glob."""
    graphs = [graph for graph in model.graph.walk() if graph.owner is not None]
    if not graphs:
        raise OpscopeError(f"there is no scope '{scope}': the model has no nested graphs")
    matches = [graph for graph in graphs if graph.path == scope]
    if not matches:
        matches = [graph for graph in graphs if graph.path.endswith(f"/{scope}")]
    if not matches:
        paths = resolve([scope], dict.fromkeys(graph.path for graph in graphs), "nested graph")
        matches = [graph for graph in graphs if graph.path in paths]
    if len(matches) > 1:
        choices = quote_names(graph.path for graph in matches)
        raise OpscopeError(f"scope '{scope}' is ambiguous: it may be {choices}")
    return matches[0]


def _modules_by_path(main: Graph) -> dict[str, list[Module]]:
    """Each module by its path, and each run of repeated modules by its folded path."""
    hierarchy = build_hierarchy(main)
    modules: dict[str, list[Module]] = {}
    for parent in hierarchy.root.walk():
        prefix = f"{parent.path}/".lstrip("/")
        for child in parent.children:
            modules[prefix + child.name] = [child]
        for run in fold_siblings(parent.children, hierarchy.roles):
            modules[prefix + run_name([module.name for module in run])] = run
    return modules


def _find_module_paths(pattern: str, paths: dict[str, list[Module]]) -> list[str]:
    """The paths that a pattern selects: as a path or a glob, or else as a dotted path or the end of one."""
    pattern_path = pattern.strip("/")
    matches = matching(pattern_path, paths)
    if matches:
        return matches
    dotted_pattern = _with_dots(pattern_path)
    dotted_paths = {path: _with_dots(path) for path in paths}
    matches = [path for path, dotted in dotted_paths.items() if dotted == dotted_pattern]
    if not matches:
        matches = [path for path, dotted in dotted_paths.items() if dotted.endswith(dotted_pattern)]
    if len(matches) > 1:
        raise OpscopeError(
            f"module '{pattern}' is ambiguous: it may be {quote_names(matches, 3)}. "
            f"'*/{pattern_path}' takes all"
        )
    return matches or resolve([pattern_path], paths, "module")  # which raises, with a suggestion


def _with_dots(path: str) -> str:
    """A path as torch users write it. It also starts with a dot, so that only whole names match its end."""
    return "." + path.replace("/", ".")
