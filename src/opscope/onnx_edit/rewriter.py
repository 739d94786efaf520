"""Changing a whole model node by node. The nodes are named by the neutral graph, which stays as it is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from opscope.analysis.cuts import Cut, cut_between
from opscope.formats.onnx.attributes import graphs_in
from opscope.formats.onnx.schema import Proto
from opscope.formats.onnx.tensors.weights import DenseWeight
from opscope.formats.onnx.types import CODES
from opscope.graph.model import Graph, Model, Node, Value
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.editing import (
    add_initializer,
    graphs_of,
    initializers_of,
    keep_only,
    names_read,
    new_node,
    opset_of,
    rename_tensors,
    set_nodes,
)

FIRST_IR_WITH_PLAIN_INITIALIZERS = 4
"""Before this version every initializer had to be an input too."""


def draft_whole(model: Model) -> Draft:
    """The model with all its inputs and outputs, and all that the outputs need."""
    graph = model.graph
    needed = cut_between((), graph.outputs)
    cut = Cut(needed.nodes, list(graph.inputs), needed.outputs, needed.weights)
    return draft_model(model, cut, {value: value.type for value in (*cut.inputs, *cut.outputs, *cut.weights)})


class Rewriter:
    """Collects changes to a draft, and applies them in `finish`. Functions' bodies cannot be changed."""

    def __init__(self, model: Model, draft: Draft) -> None:
        """`draft` is of the whole model. It may lack some of the model's nodes, and have others."""
        self.draft = draft
        self.opset = opset_of(draft.proto)
        self._nodes: dict[Node, Proto] = {}
        self._graphs: dict[Graph, Proto] = {}
        self._find_messages(model.graph, draft.proto.graph)
        self._taken = _tensor_names(draft.proto)
        self._before: dict[Node, list[Proto]] = {}
        self._after: dict[Node, list[Proto]] = {}
        self._removed: set[Node] = set()
        self._copies: set[str] = set()
        self._retyped: set[str] = set()
        self.changed: dict[Node, None] = {}
        """The nodes that have been changed or replaced, in that order."""
        self.dropped: set[Node] = set()
        """After `finish`, the model's nodes that the draft no longer has."""
        self._model = model

    def has(self, node: Node) -> bool:
        """Whether the node is in the draft, and has not been replaced."""
        return node in self._nodes and node not in self._removed

    def message(self, node: Node) -> Proto:
        """A node's NodeProto, to be read."""
        return self._nodes[node]

    def change(self, node: Node) -> Proto:
        """A node's NodeProto, to be changed in place."""
        self.changed[node] = None
        return self._nodes[node]

    def set_input(self, node: Node, position: int, name: str) -> None:
        """Let a node read another tensor, or one that it has omitted so far."""
        inputs = self.change(node).input
        inputs.extend([""] * (position + 1 - len(inputs)))
        inputs[position] = name

    def name_of(self, value: Value) -> str:
        """The name by which the draft's nodes read a value."""
        return self.draft.names.read[value]

    def new_name(self, wish: str) -> str:
        """A name for a new tensor: the wish itself, or that with a number."""
        name, number = wish, 1
        while name in self._taken:
            number += 1
            name = f"{wish}_{number}"
        self._taken.add(name)
        return name

    def add_weight(self, wish: str, content: NDArray[Any] | DenseWeight) -> str:
        """Add an initializer, and return its name. It is in the main graph, where every graph can read it."""
        name, proto = self.new_name(wish), self.draft.proto
        proto.ir_version = max(proto.ir_version, FIRST_IR_WITH_PLAIN_INITIALIZERS)
        if isinstance(content, DenseWeight):
            tensor = proto.graph.initializer.add(
                name=name, data_type=CODES[content.dtype], dims=content.shape
            )
            self.draft.mark(tensor, content)
        else:
            add_initializer(proto.graph, name, content)
        return name

    def new_node(self, op: str, inputs: Sequence[str], wish: str, **attributes: int) -> Proto:
        """A node with one new output, after which it is named. It still has to be inserted."""
        name = self.new_name(wish)
        node = new_node(op, inputs, name, **attributes)
        node.name = name
        return node

    def insert_before(self, node: Node, nodes: Iterable[Proto]) -> None:
        """Put new nodes right before a node, or before what replaces it."""
        self._before.setdefault(node, []).extend(nodes)

    def insert_after(self, node: Node, nodes: Iterable[Proto]) -> None:
        """Put new nodes right after a node, or in its place if it is replaced."""
        self._after.setdefault(node, []).extend(nodes)

    def replace(self, node: Node, nodes: Iterable[Proto]) -> None:
        """Put new nodes in a node's place. They must write those of its outputs that are read."""
        self.changed[node] = None
        self._removed.add(node)
        self.insert_after(node, nodes)

    def bypass(self, node: Node, source: str) -> None:
        """Remove a node. What has read its first output reads `source`."""
        output = self._nodes[node].output[0]
        self._copies.add(output)
        self.replace(node, [new_node("Identity", [source], output)])

    def forget_type(self, name: str) -> None:
        """Drop what the file declares of an inner tensor, as it has another type now."""
        self._retyped.add(name)

    def finish(self) -> Draft:
        """Apply the changes, and remove the nodes and weights that nothing reads any more."""
        by_graph: dict[Graph, dict[str, Node]] = {graph: {} for graph in self._graphs}
        for node, message in self._nodes.items():
            by_graph[node.graph][_first_output(message)] = node
        alive: set[Node] = set()
        # Setting a graph's nodes copies them with their subgraphs, so the inner graphs come first.
        for graph, proto in reversed(self._graphs.items()):
            alive |= self._finish_graph(proto, by_graph[graph])
        self.dropped = {node for graph in self._model.graph.walk() for node in graph.nodes} - alive
        return self.draft

    def _finish_graph(self, graph: Proto, nodes_by_output: dict[str, Node]) -> set[Node]:
        """Rewrite one graph. Returns those of the model's nodes that it still has."""
        entries: list[tuple[Node | None, Proto]] = []
        for message in graph.node:
            node = nodes_by_output.get(_first_output(message))
            if node is None:
                entries.append((None, message))
                continue
            entries += [(None, new) for new in self._before.get(node, ())]
            if node not in self._removed:
                entries.append((node, message))
            entries += [(None, new) for new in self._after.get(node, ())]

        needed = {info.name for info in graph.output}
        kept = []
        for node, message in reversed(entries):
            if not needed.isdisjoint(filter(None, message.output)):
                needed |= names_read(message)
                kept.append((node, message))
        messages, renamed = self._without_copies([message for _, message in reversed(kept)], graph)
        set_nodes(graph, messages)

        unused = {tensor.name for tensor in initializers_of(graph)} - needed
        keep_only(graph.initializer, lambda tensor: tensor.name not in unused)
        keep_only(graph.sparse_initializer, lambda tensor: tensor.values.name not in unused)
        if graph is self.draft.proto.graph:
            keep_only(graph.input, lambda info: info.name not in unused)
        stale = self._retyped | renamed.keys()
        keep_only(graph.value_info, lambda info: info.name in needed and info.name not in stale)
        if renamed:
            rename_tensors(graph, lambda name: renamed.get(name, name))
        return {node for node, _ in kept if node is not None}

    def _without_copies(self, nodes: list[Proto], graph: Proto) -> tuple[list[Proto], dict[str, str]]:
        """The nodes without the Identities of `bypass`, and the renaming that makes up for those."""
        outputs = {info.name for info in graph.output}
        renamable = {name for node in nodes for name in node.output} - outputs
        sources: dict[str, str] = {}
        output_names: dict[str, str] = {}
        kept = []
        for node in nodes:
            output = _first_output(node)
            if output not in self._copies:
                kept.append(node)
                continue
            source = sources.get(node.input[0], node.input[0])
            if output not in outputs:
                sources[output] = source
            elif source in renamable and source not in output_names:  # an output keeps its name
                output_names[source] = output
            else:
                kept.append(node)
        return kept, {
            name: output_names.get(source, source) for name, source in sources.items()
        } | output_names

    def _find_messages(self, graph: Graph, proto: Proto) -> None:
        self._graphs[graph] = proto
        names = self.draft.names
        by_output = {_first_output(message): message for message in proto.node}
        for node in graph.nodes:
            if node not in names.nodes or not node.writes():
                continue
            message = self._nodes[node] = by_output[names.written[node.writes()[0]]]
            if node.subgraphs:
                inner = {
                    role: inner for attribute in message.attribute for role, inner in graphs_in(attribute)
                }
                for subgraph in node.subgraphs:
                    self._find_messages(subgraph, inner[subgraph.name])


def _first_output(node: Proto) -> str:
    return next(filter(None, node.output), "")


def _tensor_names(model: Proto) -> set[str]:
    """The names in use for tensors, and for nodes, as new nodes are named after their outputs."""
    names: set[str] = set()
    for graph in graphs_of(model):
        names.update(name for node in graph.node for name in (node.name, *node.input, *node.output))
        names.update(tensor.name for tensor in initializers_of(graph))
    names.update(info.name for info in model.graph.input)
    return names
