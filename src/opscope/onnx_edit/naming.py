"""Names for a cut's values and nodes. They stay as they are unless ONNX or ONNX Runtime would refuse them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from opscope.analysis.cuts import Cut
from opscope.graph.model import Graph, Node, Value


class Names:
    """The name that each value and node has in a draft.

    A name that clashes gets a suffix: `x_2`. Clashes come from files that repeat a name, and from lifting a
    nested graph's nodes into the main graph.
    """

    def __init__(
        self, chosen: Mapping[Node, str] | None = None, renamed: Mapping[Value, str] | None = None
    ) -> None:
        """`chosen` overrides the names of some nodes, and `renamed` those of some values."""
        self.read: dict[Value, str] = {}
        """The name by which nodes read each value."""
        self.written: dict[Value, str] = {}
        """The name that each value's producer writes.

        It differs from `read` for an input of the cut whose producer is kept for its other outputs.
        """
        self.nodes: dict[Node, str] = {}
        self._node_overrides = chosen or {}
        self._value_overrides = renamed or {}
        self._original_names: set[str] = set()
        self._last_suffixes: dict[str, int] = {}

    def name_cut(self, cut: Cut) -> None:
        """Name the cut's values and nodes, and those of the graphs nested in them."""
        computed = [value for node in cut.nodes for value in node.writes()]
        self._original_names.update(value.name for value in (*cut.inputs, *cut.weights, *computed))
        for node in cut.nodes:
            for subgraph in node.subgraphs:
                self._reserve_names(subgraph)
        scope: set[str] = set()
        self._name_values([*cut.inputs, *cut.outputs, *cut.weights, *computed], scope)
        for value in set(cut.inputs).intersection(computed):
            self.written[value] = self._add_suffix(value.name, scope)
        self._name_nodes(cut.nodes, scope)

    def name_function(self, function: Graph) -> None:
        """Name the values and nodes of a function's body, which is a scope of its own."""
        self._reserve_names(function)
        self._name_graph(function, set())

    def _reserve_names(self, root: Graph) -> None:
        """Keep new names from clashing with the values of this graph and of those nested in it."""
        self._original_names.update(value.name for graph in root.walk() for value in graph.values())

    def _name_graph(self, graph: Graph, scope: set[str]) -> None:
        added = self._name_values(graph.values(), scope)
        self._name_nodes(graph.nodes, scope)
        scope -= added  # a sibling graph may use the same names

    def _name_values(self, values: Iterable[Value], scope: set[str]) -> set[str]:
        """Name the values that have no name yet. Their names are added to `scope`, and returned."""
        added = set()
        for value in values:
            if value in self.read:
                continue
            name = self._value_overrides.get(value, value.name)
            if name in scope:
                name = self._add_suffix(name, scope)
            self.read[value] = self.written[value] = name
            scope.add(name)
            added.add(name)
        return added

    def _name_nodes(self, nodes: list[Node], scope: set[str]) -> None:
        """Name the nodes of one graph, and all inside them. `scope` has the names of the visible values."""
        taken = {node.name for node in nodes}
        seen: set[str] = set()
        for node in nodes:
            name = node.name
            if name and name in seen:
                name = self._add_suffix(name, taken)
            self.nodes[node] = self._node_overrides.get(node, name)
            seen.add(node.name)
            if node.subgraphs:
                self._name_subgraphs(node, scope)

    def _name_subgraphs(self, node: Node, scope: set[str]) -> None:
        # A node's outputs are not yet defined inside it, and its branches often use the same names.
        output_names = {self.written[value] for value in node.writes()}
        scope -= output_names
        for subgraph in node.subgraphs:
            self._name_graph(subgraph, scope)
        scope |= output_names

    def _add_suffix(self, name: str, taken: set[str]) -> str:
        """The next free one of `name_2`, `name_3` and so on. It is added to `taken`."""
        while True:
            self._last_suffixes[name] = self._last_suffixes.get(name, 1) + 1
            unique = f"{name}_{self._last_suffixes[name]}"
            if unique not in taken and unique not in self._original_names:
                taken.add(unique)
                return unique
