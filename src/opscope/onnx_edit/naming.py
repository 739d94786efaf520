"""Names for a cut's values and nodes. They stay as they are unless ONNX or ONNX Runtime would refuse them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from opscope.analysis.cuts import Cut
from opscope.graph.model import Graph, Node, Value


class Names:
    """Clashes come from files that repeat a name, and from lifting a nested graph's nodes to the top."""

    def __init__(self, chosen: Mapping[Node, str] | None = None) -> None:
        """`chosen` are names that some nodes get in any case."""
        self._chosen = chosen or {}
        self.read: dict[Value, str] = {}
        self.written: dict[Value, str] = {}
        """Differs from `read` for a cut point whose producer is kept for its other results."""
        self.nodes: dict[Node, str] = {}
        self._reserved: set[str] = set()
        self._suffixes: dict[str, int] = {}

    def name_cut(self, cut: Cut) -> None:
        made = [value for node in cut.nodes for value in node.writes()]
        inner = [graph for node in cut.nodes for top in node.subgraphs for graph in top.walk()]
        self._reserved |= {value.name for value in (*cut.inputs, *cut.weights, *made)}
        self._reserved |= {value.name for graph in inner for value in graph.values()}
        used: set[str] = set()
        self._name_values([*cut.inputs, *cut.outputs, *cut.weights, *made], used)
        for value in set(cut.inputs).intersection(made):
            self.written[value] = self._fresh(value.name, used)
        self._name_nodes(cut.nodes, used)

    def name_function(self, function: Graph) -> None:
        self._reserved |= {value.name for graph in function.walk() for value in graph.values()}
        self._name_graph(function, set())

    def _name_graph(self, graph: Graph, around: set[str]) -> None:
        added = self._name_values(graph.values(), around)
        self._name_nodes(graph.nodes, around)
        around -= added  # a sibling graph may use the same names

    def _name_values(self, values: Iterable[Value], used: set[str]) -> set[str]:
        added = set()
        for value in values:
            if value not in self.read:
                name = self._fresh(value.name, used) if value.name in used else value.name
                self.read[value] = self.written[value] = name
                used.add(name)
                added.add(name)
        return added

    def _name_nodes(self, nodes: list[Node], values_around: set[str]) -> None:
        given = {node.name for node in nodes}
        seen: set[str] = set()
        for node in nodes:
            self.nodes[node] = self._fresh(node.name, given) if node.name and node.name in seen else node.name
            self.nodes[node] = self._chosen.get(node, self.nodes[node])
            seen.add(node.name)
            # The holder's own results are not yet defined inside it, and branches often share their names.
            own = {self.written[value] for value in node.writes()} if node.subgraphs else set()
            values_around -= own
            for graph in node.subgraphs:
                self._name_graph(graph, values_around)
            values_around |= own

    def _fresh(self, name: str, used: set[str]) -> str:
        while True:
            self._suffixes[name] = self._suffixes.get(name, 1) + 1
            fresh = f"{name}_{self._suffixes[name]}"
            if fresh not in used and fresh not in self._reserved:
                used.add(fresh)
                return fresh
