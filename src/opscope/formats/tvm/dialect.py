"""The dialect of a Relay or Relax module. It builds a graph for each function, and copies for calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from opscope.base.limits import MAX_CALL_DEPTH, MAX_COPIED_NODES, NODES_PER_CALL
from opscope.formats.graph_builder import DescribedDialect, Description, link_graph
from opscope.formats.tvm.expressions import Module
from opscope.formats.tvm.lowering import FunctionLowering
from opscope.graph.model import Graph, Node
from opscope.graph.weights import Weight


class TvmDialect(DescribedDialect):
    """The graphs of a module's functions.

    The `origin` of a copy that `instance` makes is its call stack: the names of the functions around it.
    """

    def __init__(self, module: Module, files: Iterable[str | None]) -> None:
        super().__init__(files)
        self._module = module
        # The graphs exist before they are filled, so that a call can refer to any of them.
        self._function_graphs = {name: Graph(name, self, ()) for name in module.functions}
        self._instances: dict[Node, Graph | None] = {}
        self._copied_nodes = 0

    def is_branch(self, node: Node) -> bool:
        return node.op in ("If", "Match") and node.category == "control"

    def default_attributes(self, function: Graph) -> Mapping[str, Any]:
        attributes = self._module.functions[function.name].attributes
        return {name: value for name, value in attributes.items() if name != "text"}

    def instance(self, call: Node) -> Graph | None:
        """A copy of the callee for this call alone. None for a recursive call, and past the limits."""
        if call in self._instances or call.callee is None:
            return self._instances.get(call)
        self._instances[call] = None

        caller = call.graph
        while caller.owner is not None:
            caller = caller.owner.graph
        call_stack = (*caller.origin, caller.name)
        is_past_limits = len(call_stack) >= MAX_CALL_DEPTH or self._copied_nodes >= MAX_COPIED_NODES
        if call.callee.name in call_stack or is_past_limits:
            return None

        copy = self._fill(Graph(call.callee.name, self, call_stack), {})
        self._instances[call] = copy
        self._copied_nodes += sum(len(graph.nodes) for graph in copy.walk()) + NODES_PER_CALL
        return copy

    def build_main_graph(self, name: str, parameters: Mapping[str, Weight]) -> Graph:
        """Build the graph of the entry function. The variables that `parameters` names become weights."""
        graph = self._fill(self._function_graphs[name], parameters, is_main=True)
        graph.is_listed_only = False
        return graph

    def build_function(self, name: str) -> Graph:
        """Build the graph of one of the other functions."""
        return self._fill(self._function_graphs[name], {})

    def _fill(self, graph: Graph, parameters: Mapping[str, Weight], is_main: bool = False) -> Graph:
        """Fill an empty graph from the function of the same name."""
        function = self._module.functions[graph.name]
        if function.kind == "prim_func":
            description = Description(source=function.attributes["text"])
            self.add_node(graph, graph.name, "PrimFunc", "other", description)
            graph.is_listed_only = True  # each call shows the text
        else:
            lowering = FunctionLowering(self, self._module, self._function_graphs, graph)
            lowering.run(function, parameters, is_main=is_main)
        return link_graph(graph)
