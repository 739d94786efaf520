"""The path of modules that each node belongs to, from the exporter's metadata or from names."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import reduce
from typing import Literal

from opscope.analysis.roles import Role
from opscope.graph.model import Graph, Node
from opscope.graph.scopes import Scope, common_prefix, drop_repeated_names

Basis = Literal["metadata", "names", "structure"]
"""Where the modules come from."""
_ScopeReader = Callable[[Node], Scope | None]

_SAMPLE_SIZE = 200
"""At most this many nodes decide which way of reading scopes suits a graph."""
_MAX_NAME_PARTS = 64
_DOTTED_NAME = re.compile(r"[A-Za-z_]\w*(\.\w+)+")
_DOTTED_PART = re.compile(r"[^.]+(?:\.\d+\b)*")
"""One part of a dotted name, with the numbers that follow it: `layers.0`."""


def find_scopes(graph: Graph, roles: dict[Node, Role]) -> tuple[dict[Node, Scope], Basis]:
    """Find a scope for every node of a graph, or for none if nothing in the file gives them."""
    computing = [node for node in graph.nodes if roles[node] is Role.COMPUTE] or graph.nodes
    sample = computing[:: len(computing) // _SAMPLE_SIZE + 1]
    readers: list[tuple[Basis, _ScopeReader]] = [
        ("metadata", graph.dialect.scope),
        ("names", _SlashSplitter().from_node_name),
        ("names", _SlashSplitter().from_output_name),
        ("names", _from_dotted_name),
    ]
    for basis, read_scope in readers:
        if _is_informative(read_scope, sample):
            return _read_scopes(graph, read_scope, roles), basis
    return {}, "structure"


class _SlashSplitter:
    """Reads scopes from names such as `/encoder/layer.0/MatMul`.

    Many nodes share a scope, so each different one is split only once.
    """

    def __init__(self) -> None:
        self._scopes: dict[str, Scope] = {}

    def from_node_name(self, node: Node) -> Scope | None:
        """The scope in the node's own name."""
        return self._split(node.name)

    def from_output_name(self, node: Node) -> Scope | None:
        """The scope in the name of the node's first output."""
        if not node.outputs or node.outputs[0] is None:
            return None
        return self._split(node.outputs[0].name)

    def _split(self, name: str) -> Scope | None:
        if ";" in name:  # converters join the names of fused nodes
            name = name.partition(";")[0]
        prefix, slash, _ = name.rpartition("/")
        if not slash:
            return None
        scope = self._scopes.get(prefix)
        if scope is None:
            names = [part for part in prefix.split("/") if part]
            scope = self._scopes[prefix] = drop_repeated_names(names[:_MAX_NAME_PARTS])
        return scope


def _from_dotted_name(node: Node) -> Scope | None:
    """The scope in a name such as `layers.0.attention.matmul`.

    A mere numbering such as `Conv.12` has none, and `p2o.Conv.12` only the one that all nodes share.
    """
    if not _DOTTED_NAME.fullmatch(node.name):
        return None
    module_names = _DOTTED_PART.findall(node.name)[:-1]
    return tuple(module_names[:_MAX_NAME_PARTS]) or None


def _is_informative(read_scope: _ScopeReader, sample: list[Node]) -> bool:
    """Whether a third or more of the nodes have a scope, and those scopes tell nodes apart."""
    scopes = [scope for scope in map(read_scope, sample) if scope is not None]
    if not scopes or 3 * len(scopes) < len(sample):
        return False
    # One scope around everything says nothing, unless nested graphs may hold others.
    return len(set(scopes)) > 1 or any(node.subgraphs for node in sample)


def _read_scopes(graph: Graph, read_scope: _ScopeReader, roles: dict[Node, Role]) -> dict[Node, Scope]:
    """Read each node's scope. A node that has none gets one from its neighbours."""
    scopes = {}
    for node in graph.nodes:
        scope = read_scope(node)
        if scope is not None:
            scopes[node] = scope
    # A scope of constants alone, such as that of a layer's variables, is no module.
    top_levels = {scope[:1] for node, scope in scopes.items() if node.category != "constant"}
    scopes = {node: scope for node, scope in scopes.items() if scope[:1] in top_levels}
    if len(scopes) < len(graph.nodes):
        _fill_missing_scopes(graph, scopes, roles)
    return scopes


def _fill_missing_scopes(graph: Graph, scopes: dict[Node, Scope], roles: dict[Node, Role]) -> None:
    """Give each node with no scope that of its consumers, or else of its producers.

    Optimizers add such nodes.
    """
    unscoped = [node for node in graph.nodes if node not in scopes]
    for node in reversed(unscoped):
        consumer_scopes = [
            scopes[consumer] for value in node.writes() for consumer in value.consumers if consumer in scopes
        ]
        if not consumer_scopes:
            continue
        if roles[node] is Role.CONSTANT:  # like a shared weight, it belongs to the first that uses it
            scopes[node] = consumer_scopes[0]
            continue
        shared = reduce(common_prefix, consumer_scopes)
        inputs = node.reads()
        producers = [
            value.producer for value in inputs if value.producer and roles[value.producer] is Role.COMPUTE
        ]
        if any(value.weight and len(value.weight.shape) > 1 for value in inputs):
            # A fused layer gets a module of its own, or its parameters would pass for the next layer's.
            if producers:
                scopes[node] = (*shared[:-1], node.op)
            else:
                scopes[node] = (node.op,)
        elif shared in consumer_scopes or not any(producer in scopes for producer in producers):
            scopes[node] = shared
    for node in unscoped:
        if node not in scopes:
            producer_scopes = [scopes[value.producer] for value in node.reads() if value.producer in scopes]
            scopes[node] = max(producer_scopes, key=len, default=())
