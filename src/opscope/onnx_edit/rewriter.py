"""Changing a whole model node by node. The nodes are named by the neutral graph, which stays as it is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from numpy.typing import NDArray

from opscope.analysis.cuts import Cut, cut_between, enclosing_graphs
from opscope.formats.onnx.attributes import TENSOR, graphs_in
from opscope.formats.onnx.schema import Proto
from opscope.formats.onnx.tensors.weights import DenseWeight, SparseWeight
from opscope.formats.onnx.types import CODES, write_type
from opscope.graph.model import Graph, Model, Node, Value
from opscope.graph.types import ValueType
from opscope.onnx_edit.draft import Draft, draft_model
from opscope.onnx_edit.editing import (
    fill_tensor,
    graphs_of,
    initializers_of,
    keep_only,
    names_read,
    new_node,
    opset_of,
    output_names,
    rename_tensors,
    set_nodes,
)

Content = NDArray[Any] | DenseWeight

FIRST_IR_WITH_PLAIN_INITIALIZERS = 4
"""Before this version every initializer had to be an input too."""


def draft_whole(model: Model) -> Draft:
    """The model with all its inputs and outputs, and all that the outputs need."""
    graph = model.graph
    needed = cut_between((), graph.outputs)
    cut = Cut(needed.nodes, list(graph.inputs), needed.outputs, needed.weights)
    return draft_model(model, cut, {value: value.type for value in (*cut.inputs, *cut.outputs, *cut.weights)})


class Rewriter:
    """Collects changes to a draft, and applies them in `finish`."""

    def __init__(self, model: Model, draft: Draft) -> None:
        """`draft` is of the whole model. It may lack some of the model's nodes, and have others."""
        self.draft = draft
        self.opset = opset_of(draft.proto)
        self._nodes: dict[Node, Proto] = {}
        self._graphs: dict[Graph, Proto] = {}
        self._find_messages(model.graph, draft.proto.graph)
        functions = {(proto.domain, proto.name, proto.overload): proto for proto in draft.proto.functions}
        for function in model.functions:
            origin = function.origin
            if (proto := functions.get((origin.domain, origin.name, origin.overload))) is not None:
                self._find_messages(function, proto)
        self._taken = _tensor_names(draft.proto)
        self._before: dict[Node, list[Proto]] = {}
        self._after: dict[Node, list[Proto]] = {}
        self._removed: set[Node] = set()
        self._copies: set[str] = set()
        self._retyped: set[str] = set()
        self._inlined: set[object] = set()
        """The names of the tensors, and with their graph those of the nodes, that branches have brought."""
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

    def add_weight(self, wish: str, content: Content) -> str:
        """Add an initializer, and return its name. It is in the main graph, where every graph can read it."""
        name = self.new_name(wish)
        self._fill(self._new_initializer(self._model.graph, name), content)
        return name

    def add_constant(self, reader: Node, wish: str, content: Content) -> str:
        """Like `add_weight`, also for a node in a function, which sees no initializers."""
        if not self._is_in_function(reader.graph):
            return self.add_weight(wish, content)
        name = self.new_name(wish)
        self.insert_before(reader, [self._constant_node(name, content)])
        return name

    def store(self, value: Value, content: Content) -> None:
        """Make a tensor a constant, or give a stored one other values. Its name stays.

        Its node is removed, so its other outputs must be stored too.
        """
        name, node = self.name_of(value), value.producer
        if node is None:
            graph = self._graphs[value.graph]
            keep_only(graph.initializer, lambda tensor: tensor.name != name)
            keep_only(graph.sparse_initializer, lambda tensor: tensor.values.name != name)
            self._fill(graph.initializer.add(name=name), content)
            for info in graph.input:
                if info.name == name:
                    info.ClearField("type")
                    write_type(ValueType(value.type.dtype, tuple(content.shape)), info.type)
        elif self._is_in_function(node.graph) or value in node.graph.outputs:
            self.replace(node, [self._constant_node(name, content)])
        else:
            self.replace(node, [])
            self._fill(self._new_initializer(node.graph, name), content)
        self.forget_type(name)

    def lower_constant(self, node: Node) -> None:
        """Turn a Constant node into an initializer, where it can be one."""
        message, value = self._nodes[node], node.writes()[0]
        stored = value.graph.dialect.literal(value)
        if stored is None or self._is_in_function(node.graph) or value in node.graph.outputs:
            return
        if message.attribute[0].type == TENSOR:
            tensor = self._new_initializer(node.graph, "")
            tensor.CopyFrom(message.attribute[0].t)
            tensor.name = self.name_of(value)
            self.replace(node, [])
        elif stored.dtype != "string" and not isinstance(stored, SparseWeight):
            self.store(value, stored.numpy())

    def inline_branch(self, node: Node, branch: Graph) -> None:
        """Put the nodes of one of an If's branches in its place. Nothing in it may be changed as well."""
        body = type(self._graphs[branch])()
        body.CopyFrom(self._graphs[branch])
        if self._is_in_function(node.graph) and initializers_of(body):
            return
        own = [
            *(name for inner in body.node for name in inner.output),
            *(tensor.name for tensor in initializers_of(body)),
        ]
        # The other branch, or a later node, may have the same names.
        outside = {
            value.name for graph in self._model.graphs() if graph is not branch for value in graph.values()
        }
        new_names = {
            name: self.new_name(name) for name in own if name and (name in outside or name in self._inlined)
        }
        self._inlined.update(own)
        rename_tensors(body, lambda name: new_names.get(name, name))
        node_names = {other.name for other in node.graph.nodes}
        for inner in body.node:
            if inner.name and (inner.name in node_names or (node.graph, inner.name) in self._inlined):
                inner.name = self.new_name(inner.name)
            self._inlined.add((node.graph, inner.name))
        for tensor in body.initializer:
            self._new_initializer(node.graph, "").CopyFrom(tensor)
        if body.sparse_initializer:
            self._graphs[node.graph].sparse_initializer.extend(body.sparse_initializer)
        results = [
            (source, name) for source, name in zip(output_names(body), self._nodes[node].output) if name
        ]
        self._copies.update(name for _, name in results)
        self.replace(node, [*body.node, *(new_node("Identity", [source], name) for source, name in results)])

    def _is_in_function(self, graph: Graph) -> bool:
        return enclosing_graphs(graph)[-1] is not self._model.graph

    def _new_initializer(self, graph: Graph, name: str) -> Proto:
        proto = self.draft.proto
        if proto.ir_version < FIRST_IR_WITH_PLAIN_INITIALIZERS:
            proto.ir_version = FIRST_IR_WITH_PLAIN_INITIALIZERS
            # As inputs they could now be overridden, and no runtime would treat them as constants.
            weights = {tensor.name for tensor in proto.graph.initializer}
            keep_only(proto.graph.input, lambda info: info.name not in weights)
        return self._graphs[graph].initializer.add(name=name)

    def _constant_node(self, name: str, content: Content) -> Proto:
        node = new_node("Constant", [], name)
        index = self._fill(node.attribute.add(name="value", type=TENSOR).t, content)
        if index is not None:
            self.draft.inline_only.add(index)
        return node

    def _fill(self, tensor: Proto, content: Content) -> int | None:
        """Put content into an empty TensorProto. Returns a weight's index in the draft."""
        if not isinstance(content, DenseWeight):
            fill_tensor(tensor, content)
            return None
        tensor.data_type = CODES[content.dtype]
        tensor.dims.extend(content.shape)
        return self.draft.mark(tensor, content)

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

    def finish(self, keep_unread: bool = False) -> Draft:
        """Apply the changes, and remove the nodes and weights that nothing reads.

        With `keep_unread`, those stay that nothing read before either.
        """
        by_graph: dict[Graph, dict[str, Node]] = {graph: {} for graph in self._graphs}
        for node, message in self._nodes.items():
            by_graph[node.graph][_first_output(message)] = node
        alive: set[Node] = set()
        # Setting a graph's nodes copies them with their subgraphs, so the inner graphs come first.
        for graph, proto in reversed(self._graphs.items()):
            unread = self._unread_names(graph) if keep_unread else set()
            alive |= self._finish_graph(proto, by_graph[graph], unread)
        self.dropped = {node for graph in self._model.graph.walk() for node in graph.nodes} - alive
        return self.draft

    def _unread_names(self, graph: Graph) -> set[str]:
        """The unused weights, and the results of the nodes that are the last of a dead part."""
        unread = {value for value in graph.values() if not value.consumers and not value.capturing_nodes}
        ends = [
            value for value in unread if value.producer is None or unread.issuperset(value.producer.writes())
        ]
        return {self.draft.names.written[value] for value in ends if value in self.draft.names.written}

    def _finish_graph(
        self, graph: Proto, nodes_by_output: dict[str, Node], also_needed: set[str]
    ) -> set[Node]:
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

        needed = {*output_names(graph), *also_needed}
        kept = []
        for node, message in reversed(entries):
            if not needed.isdisjoint(filter(None, message.output)):
                needed |= names_read(message)
                kept.append((node, message))
        messages, renamed = self._without_copies([message for _, message in reversed(kept)], graph)
        set_nodes(graph, messages)

        unused = {tensor.name for tensor in initializers_of(graph)} - needed
        if unused:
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
        outputs = set(output_names(graph))
        renamable = {name for node in nodes for name in node.output} - outputs
        sources: dict[str, str] = {}
        as_outputs: dict[str, str] = {}
        kept = []
        for node in nodes:
            output = _first_output(node)
            if output not in self._copies:
                kept.append(node)
                continue
            source = sources.get(node.input[0], node.input[0])
            if output not in outputs:
                sources[output] = source
            elif source in renamable and source not in as_outputs:  # an output keeps its name
                as_outputs[source] = output
            else:
                kept.append(node)
        return kept, {name: as_outputs.get(source, source) for name, source in sources.items()} | as_outputs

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
