"""Building neutral graphs from GraphProto and FunctionProto messages."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field

from opscope.base.limits import check_node_count
from opscope.formats.onnx.attributes import constant_tensor, counts_as_weight, graphs_in
from opscope.formats.onnx.operators.categories import CATEGORIES, KNOWN_DOMAINS, WITHOUT_GRAPHS
from opscope.formats.onnx.schema import Proto, is_function, text
from opscope.formats.onnx.tensors.weights import DenseWeight, SparseWeight, Storage
from opscope.formats.onnx.types import read_type
from opscope.graph.model import Dialect, Graph, Node, Value
from opscope.graph.order import dependency_order
from opscope.graph.types import UNKNOWN, ValueType
from opscope.graph.weights import Weight

FunctionKey = tuple[str, str, str]
"""Domain, name and overload."""


@dataclass(slots=True)
class Oddities:
    """What the file does against the specification. Each is read in the way that runtimes read it."""

    unsorted: bool = False
    on_cycle: Node | None = None
    redefined: list[str] = field(default_factory=list)


class Builder:
    def __init__(self, dialect: Dialect, storage: Storage) -> None:
        self.dialect = dialect
        self.storage = storage
        self.functions: dict[FunctionKey, Graph] = {}
        self.oddities = Oddities()
        self.node_count = 0
        self._types: dict[bytes, ValueType] = {}

    def build(self, root: Graph) -> None:
        """Fills a graph, and those nested in it, from its `origin`."""
        to_sort: set[Graph] = set()
        captures: dict[Node, dict[Value, None]] = {}
        pending: deque[tuple[Graph, ChainMap[str, Value]]] = deque([(root, ChainMap())])
        while pending:
            graph, outer = pending.popleft()
            local: dict[str, Value] = {}
            self._define_sources(graph, local)
            enclosing_nodes, in_order = self._add_nodes(graph, local, outer)
            self._finish(graph, local, outer)
            if not in_order:
                to_sort.add(graph)
            if graph.owner is not None:
                to_sort.update(_note_captures(graph, captures))
            for node in enclosing_nodes:
                pending += [(inner, outer.new_child(local)) for inner in node.subgraphs]
        for node, values in captures.items():
            node.captures = list(values)
            for value in values:
                if value.graph is node.graph:
                    value.capturing_nodes = [*value.capturing_nodes, node]
        for graph in to_sort:
            graph.nodes, on_cycle = dependency_order(graph.nodes)
            for place, node in enumerate(graph.nodes):
                node.position = place
            self.oddities.unsorted |= on_cycle is None
            self.oddities.on_cycle = self.oddities.on_cycle or on_cycle

    def _define_sources(self, graph: Graph, local: dict[str, Value]) -> None:
        proto = graph.origin
        if is_function(proto):
            graph.inputs = [local.setdefault(name, Value(text(name), graph)) for name in proto.input]
            return
        weights: list[tuple[str, Weight]] = [
            (t.name, DenseWeight(t, self.storage)) for t in proto.initializer
        ]
        weights += [(t.values.name, SparseWeight(t, self.storage)) for t in proto.sparse_initializer]
        for name, weight in weights:
            if name in local:
                self.oddities.redefined.append(weight.name)
            local[name] = Value(weight.name, graph, None, weight.type, weight)
            graph.weights.append(local[name])
        for info in proto.input:
            if info.name not in local:
                local[info.name] = Value(text(info.name), graph, None, self._read_type(info.type))
            elif graph.owner is None:
                continue  # a weight listed as an input, as IR 3 requires; a body's inputs go by position
            graph.inputs.append(local[info.name])

    def _add_nodes(
        self, graph: Graph, local: dict[str, Value], outer: Mapping[str, Value]
    ) -> tuple[list[Node], bool]:
        """Returns the nodes that hold graphs, and whether every value was defined before its use.

        This loop is where the time of reading a model goes.
        """
        check_node_count(self.node_count + len(graph.origin.node))
        enclosing_nodes = []
        late: list[tuple[Node, list[Value | None], int, str]] = []
        nodes = graph.nodes
        functions = self.functions
        for number, proto in enumerate(graph.origin.node, self.node_count):
            name, op, domain = proto.name, proto.op_type, proto.domain
            category = CATEGORIES.get(op, "other") if domain in KNOWN_DOMAINS else "other"
            if category == "other" or type(name) is not str:
                name, op, domain = text(name), text(op), text(domain)
            node = Node(number, name, op, domain, category, graph, proto, len(nodes))
            nodes.append(node)
            if functions and (callee := functions.get((domain, op, proto.overload))):
                node.callee, node.category = callee, "call"

            inputs: list[Value | None] = []
            for key in proto.input[:]:
                value = local.get(key) if key else None
                if value is None and key and (value := _from_outside(key, graph, outer)) is None:
                    late.append((node, inputs, len(inputs), key))
                if value is not None:
                    value.consumers.append(node)
                inputs.append(value)
            node.inputs = inputs

            outputs: list[Value | None] = []
            for key in proto.output[:]:
                value = None
                if key:
                    if key in local:
                        self.oddities.redefined.append(text(key))
                    value = local[key] = Value(key if type(key) is str else text(key), graph, node)
                outputs.append(value)
            node.outputs = outputs

            if node.category == "constant":
                self._read_constant(node)
            elif category == "other" or op not in WITHOUT_GRAPHS:
                roles = [role for attribute in proto.attribute for role in graphs_in(attribute)]
                if roles:
                    node.subgraphs = [Graph(role, self.dialect, inner, node) for role, inner in roles]
                    enclosing_nodes.append(node)
        self.node_count += len(nodes)

        in_order = True
        for node, inputs, position, key in late:
            value = inputs[position] = local.get(key) or _dangle(key, graph, local)
            value.consumers.append(node)
            in_order &= value.producer is None
        return enclosing_nodes, in_order

    def _read_constant(self, node: Node) -> None:
        attributes = node.origin.attribute
        value = node.outputs[0] if node.outputs else None
        if value is None or not attributes:
            return
        # Nearly all are one number or a short list of sizes: tell those without making an object.
        attribute = attributes[0]
        tensor = attribute.t
        code = tensor.data_type
        if code and not tensor.data_location:
            dims = tensor.dims[:]
            if not dims or (len(dims) == 1 and 0 <= dims[0] <= 1):
                return
        weight = constant_tensor(attribute, self.storage, value.name)
        if weight is not None and counts_as_weight(weight):
            value.weight, value.type = weight, weight.type
            node.graph.weights.append(value)

    def _finish(self, graph: Graph, local: dict[str, Value], outer: Mapping[str, Value]) -> None:
        proto = graph.origin
        in_function = is_function(proto)
        for key in proto.output if in_function else [info.name for info in proto.output]:
            value = local.get(key) or _from_outside(key, graph, outer) or _dangle(key, graph, local)
            graph.outputs.append(value)
        for infos in [proto.value_info] if in_function else [proto.output, proto.value_info]:
            for info in infos:
                described = local.get(info.name)
                if described is not None and described.type.shape is None:
                    declared = self._read_type(info.type)
                    if described.type is UNKNOWN or declared.shape is not None:
                        described.type = declared

    def _read_type(self, proto: Proto) -> ValueType:
        # A model has thousands of declarations and few different ones.
        key = proto.SerializeToString()
        if key not in self._types:
            self._types[key] = read_type(proto)
        return self._types[key]


def _from_outside(key: str, graph: Graph, outer: Mapping[str, Value]) -> Value | None:
    value = outer.get(key) if graph.owner is not None else None
    # A branch may name its result like the result of the node that holds it.
    return None if value is None or value.producer is graph.owner else value


def _dangle(key: str, graph: Graph, local: MutableMapping[str, Value]) -> Value:
    local[key] = Value(text(key), graph)
    graph.dangling.append(local[key])
    return local[key]


def _note_captures(graph: Graph, captures: dict[Node, dict[Value, None]]) -> set[Graph]:
    """Charges each outer value that a nested graph reads to the nodes around it.

    Returns the graphs in which that shows a value being used before it is made.
    """
    unsorted = set()
    read = [value for node in graph.nodes for value in node.inputs] + graph.outputs
    for value in read:
        inner = graph
        while value is not None and value.graph is not inner and inner.owner is not None:
            holder = inner.owner
            captures.setdefault(holder, {})[value] = None
            inner = holder.graph
            if value.graph is inner and value.producer is not None and value.producer.id >= holder.id:
                unsorted.add(inner)
    return unsorted
