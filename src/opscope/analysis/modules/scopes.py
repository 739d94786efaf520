"""The path of modules that each node belongs to, from the exporter's metadata or from names."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import reduce
from typing import Literal

from opscope.analysis.roles import Role
from opscope.graph.model import Graph, Node

Path = tuple[str, ...]
Basis = Literal["metadata", "names", "structure"]

_SAMPLE = 200
_DOTTED = re.compile(r"[A-Za-z_]\w*(\.\w+)+")


def find_scopes(graph: Graph, roles: dict[Node, Role]) -> tuple[dict[Node, Path], Basis]:
    """A path for every node, or for none if nothing in the file tells one."""
    computing = [node for node in graph.nodes if roles[node] is Role.COMPUTE] or graph.nodes
    sample = computing[:: len(computing) // _SAMPLE + 1]
    ways: list[tuple[Basis, Callable[[Node], Path | None]]] = [
        ("metadata", graph.dialect.scope),
        ("names", _Splitter().by_name),
        ("names", _Splitter().by_result),
        ("names", _by_dots),
    ]
    for basis, way in ways:
        found = [path for path in map(way, sample) if path is not None]
        if 3 * len(found) >= len(sample) and _tells_apart(found, sample):
            paths = {node: path for node in graph.nodes if (path := way(node)) is not None}
            # A scope of constants alone, such as that of a layer's variables, is no module.
            tops = {path[:1] for node, path in paths.items() if node.category != "constant"}
            paths = {node: path for node, path in paths.items() if path[:1] in tops}
            if len(paths) < len(graph.nodes):
                _adopt_strays(graph, paths, roles)
            return paths, basis
    return {}, "structure"


def common_prefix(first: Path, second: Path) -> Path:
    if first is second:
        return first
    length = 0
    for mine, theirs in zip(first, second):
        if mine != theirs:
            break
        length += 1
    return first[:length]


class _Splitter:
    """Splits at slashes. Neighbours share a scope, so each different one is split once."""

    def __init__(self) -> None:
        self._paths: dict[str, Path] = {}

    def by_name(self, node: Node) -> Path | None:
        return self._split(node.name)

    def by_result(self, node: Node) -> Path | None:
        return self._split(node.outputs[0].name) if node.outputs and node.outputs[0] else None

    def _split(self, name: str) -> Path | None:
        if ";" in name:  # converters join the names of fused nodes
            name = name.partition(";")[0]
        scope, slash, _ = name.rpartition("/")
        if not slash:
            return None
        path = self._paths.get(scope)
        if path is None:
            path = self._paths[scope] = _shorten(scope.split("/"))
        return path


def _shorten(parts: list[str]) -> Path:
    """torch names the members of a Sequential after it: `layer1/layer1.0` is `layer1.0` once."""
    named = [part for part in parts if part][:64]
    return tuple(part for part, after in zip(named, [*named[1:], ""]) if not after.startswith(f"{part}."))


def _by_dots(node: Node) -> Path | None:
    """`layers.0.attention.matmul`, but not a mere numbering such as `Conv.12` or `p2o.Conv.12`."""
    if not _DOTTED.fullmatch(node.name):
        return None
    return tuple(re.findall(r"[^.]+(?:\.\d+\b)*", node.name)[:-1][:64]) or None


def _tells_apart(paths: list[Path], sample: list[Node]) -> bool:
    """One scope around everything says nothing."""
    return len(set(paths)) > 1 or (bool(paths) and any(node.subgraphs for node in sample))


def _adopt_strays(graph: Graph, paths: dict[Node, Path], roles: dict[Node, Role]) -> None:
    """Optimizers add nodes with no scope. Each joins the nodes that use it, or else those that feed it."""
    strays = [node for node in graph.nodes if node not in paths]
    for node in reversed(strays):
        users = [paths[user] for value in node.writes() for user in value.consumers if user in paths]
        if not users:
            continue
        if roles[node] is Role.CONSTANT:  # like a shared weight, it belongs to the first that uses it
            paths[node] = users[0]
            continue
        shared = reduce(common_prefix, users)
        feeders = [
            value.producer
            for value in node.reads()
            if value.producer and roles[value.producer] is Role.COMPUTE
        ]
        if any(value.weight and len(value.weight.shape) > 1 for value in node.reads()):
            # A fused layer: its parameters must not pass for those of the layer that follows.
            paths[node] = (*(shared[:-1] if feeders else ()), node.op)
        elif shared in users or not any(feeder in paths for feeder in feeders):
            paths[node] = shared
    for node in strays:
        if node not in paths:
            found = [paths[value.producer] for value in node.reads() if value.producer in paths]
            paths[node] = max(found, key=len, default=())
