"""Building neutral graphs from GraphProto and FunctionProto messages."""

from __future__ import annotations

from collections import ChainMap, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain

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

_UnresolvedInput = tuple[Node, list[Value | None], int, str]
"""An input that nothing before its node defines: the node, its inputs, the index there, and the name."""

_Captures = dict[Node, dict[Value, None]]
"""For each node with subgraphs, the outer values that those read, as an ordered set."""


@dataclass(slots=True)
class SpecViolations:
    """What the file does against the specification. Each is read in the way that runtimes read it."""

    is_unsorted: bool = False
    node_on_cycle: Node | None = None
    redefined_names: list[str] = field(default_factory=list)


class Builder:
    """Builds all the graphs of one model, and numbers their nodes.

    In its methods, `local` has a graph's own values by name, and `outer` those of the graphs around it.
    The keys are names as protobuf gives them, so they are bytes where they are not valid UTF-8.
    """

    def __init__(self, dialect: Dialect, storage: Storage) -> None:
        self.violations = SpecViolations()
        self.node_count = 0
        self._dialect = dialect
        self._storage = storage
        self._functions: dict[FunctionKey, Graph] = {}
        self._type_cache: dict[bytes, ValueType] = {}

    def declare_function(self, proto: Proto, with_domain: bool) -> Graph:
        """Create an empty graph for a FunctionProto. Nodes that are built afterwards can call it.

        `with_domain` puts the domain into the graph's name, to tell it from a namesake in another domain.
        """
        name = text(proto.name)
        if with_domain:
            name = f"{text(proto.domain)}.{name}"
        if proto.overload:
            name += f":{text(proto.overload)}"
        function = Graph(name, self._dialect, proto)
        self._functions[text(proto.domain), text(proto.name), proto.overload] = function
        return function

    def build(self, root: Graph) -> None:
        """Fill a graph, and those nested in it, from its `origin`."""
        unsorted: set[Graph] = set()
        captures: _Captures = {}
        pending: deque[tuple[Graph, ChainMap[str, Value]]] = deque([(root, ChainMap())])
        while pending:
            graph, outer = pending.popleft()
            local: dict[str, Value] = {}
            self._add_weights_and_inputs(graph, local)
            owners, unresolved = self._add_nodes(graph, local, outer)
            is_sorted = _resolve_inputs(unresolved, graph, local)
            if not is_sorted:
                unsorted.add(graph)
            _add_outputs(graph, local, outer)
            self._apply_declared_types(graph, local)
            if graph.owner is not None:
                unsorted.update(_collect_captures(graph, captures))
            for node in owners:
                pending += [(subgraph, outer.new_child(local)) for subgraph in node.subgraphs]
        _apply_captures(captures)
        for graph in unsorted:
            self._sort_nodes(graph)

    def _add_weights_and_inputs(self, graph: Graph, local: dict[str, Value]) -> None:
        proto = graph.origin
        if is_function(proto):
            graph.inputs = [local.setdefault(name, Value(text(name), graph)) for name in proto.input]
            return
        weights: list[tuple[str, Weight]] = []
        for tensor in proto.initializer:
            weights.append((tensor.name, DenseWeight(tensor, self._storage)))
        for sparse in proto.sparse_initializer:
            weights.append((sparse.values.name, SparseWeight(sparse, self._storage)))
        for name, weight in weights:
            if name in local:
                self.violations.redefined_names.append(weight.name)
            local[name] = Value(weight.name, graph, None, weight.type, weight)
            graph.weights.append(local[name])
        for info in proto.input:
            if info.name not in local:
                local[info.name] = Value(text(info.name), graph, type=self._read_type(info.type))
            elif graph.owner is None:
                continue  # a weight listed as an input, as IR 3 requires; a body's inputs go by position
            graph.inputs.append(local[info.name])

    def _add_nodes(
        self, graph: Graph, local: dict[str, Value], outer: Mapping[str, Value]
    ) -> tuple[list[Node], list[_UnresolvedInput]]:
        """Add the nodes in the file's order. Returns those with subgraphs, and the inputs left unresolved.

        This loop is where the time of reading a model goes, so it calls as little as it can.
        """
        check_node_count(self.node_count + len(graph.origin.node))
        owners = []
        unresolved: list[_UnresolvedInput] = []
        nodes = graph.nodes
        functions = self._functions
        for node_id, proto in enumerate(graph.origin.node, self.node_count):
            name, op, domain = proto.name, proto.op_type, proto.domain
            category = CATEGORIES.get(op, "other") if domain in KNOWN_DOMAINS else "other"
            if category == "other" or type(name) is not str:  # a known operator and domain are not bytes
                name, op, domain = text(name), text(op), text(domain)
            node = Node(node_id, name, op, domain, category, graph, proto, len(nodes))
            nodes.append(node)
            if functions and (callee := functions.get((domain, op, proto.overload))):
                node.callee = callee
                node.category = "call"

            inputs: list[Value | None] = []
            for key in proto.input[:]:  # a slice is quicker to iterate than protobuf's container
                value = None
                if key:
                    value = local.get(key) or _find_outer_value(key, graph, outer)
                    if value is None:
                        unresolved.append((node, inputs, len(inputs), key))
                    else:
                        value.consumers.append(node)
                inputs.append(value)
            node.inputs = inputs

            outputs: list[Value | None] = []
            for key in proto.output[:]:
                value = None
                if key:
                    if key in local:
                        self.violations.redefined_names.append(text(key))
                    value = local[key] = Value(key if type(key) is str else text(key), graph, node)
                outputs.append(value)
            node.outputs = outputs

            if node.category == "constant":
                self._add_constant_weight(node)
            elif category == "other" or op not in WITHOUT_GRAPHS:
                nested = [entry for attribute in proto.attribute for entry in graphs_in(attribute)]
                if nested:
                    node.subgraphs = [Graph(role, self._dialect, origin, node) for role, origin in nested]
                    owners.append(node)
        self.node_count += len(nodes)
        return owners, unresolved

    def _add_constant_weight(self, node: Node) -> None:
        """List a Constant node's tensor among the graph's weights, if it counts as one."""
        attributes = node.origin.attribute
        if not attributes or not node.outputs:
            return
        value = node.outputs[0]
        if value is None:
            return
        # Nearly all have a single element: recognise those without making a Weight.
        attribute = attributes[0]
        tensor = attribute.t
        if tensor.data_type and not tensor.data_location:
            dims = tensor.dims[:]
            if not dims or (len(dims) == 1 and 0 <= dims[0] <= 1):
                return
        weight = constant_tensor(attribute, self._storage, value.name)
        if weight is not None and counts_as_weight(weight):
            value.weight = weight
            value.type = weight.type
            node.graph.weights.append(value)

    def _apply_declared_types(self, graph: Graph, local: Mapping[str, Value]) -> None:
        """Type values from the outputs and `value_info`. The first declaration with a shape wins."""
        proto = graph.origin
        declarations = proto.value_info
        if not is_function(proto):
            declarations = chain(proto.output, declarations)
        for info in declarations:
            value = local.get(info.name)
            if value is not None and value.type.shape is None:
                declared = self._read_type(info.type)
                if value.type is UNKNOWN or declared.shape is not None:
                    value.type = declared

    def _read_type(self, proto: Proto) -> ValueType:
        # A model has thousands of declarations and few different ones.
        key = proto.SerializeToString()
        if key not in self._type_cache:
            self._type_cache[key] = read_type(proto)
        return self._type_cache[key]

    def _sort_nodes(self, graph: Graph) -> None:
        """Put the nodes in dependency order, and record that they were not, or that there is a cycle."""
        graph.nodes, node_on_cycle = dependency_order(graph.nodes)
        for position, node in enumerate(graph.nodes):
            node.position = position
        if node_on_cycle is None:
            self.violations.is_unsorted = True
        elif self.violations.node_on_cycle is None:
            self.violations.node_on_cycle = node_on_cycle


def _resolve_inputs(unresolved: list[_UnresolvedInput], graph: Graph, local: dict[str, Value]) -> bool:
    """Connect each input to a later node's output or a dangling value. Returns whether all are dangling."""
    is_sorted = True
    for node, inputs, index, key in unresolved:
        value = local.get(key) or _add_dangling_value(key, graph, local)
        inputs[index] = value
        value.consumers.append(node)
        if value.producer is not None:
            is_sorted = False
    return is_sorted


def _add_outputs(graph: Graph, local: dict[str, Value], outer: Mapping[str, Value]) -> None:
    proto = graph.origin
    keys = proto.output
    if not is_function(proto):
        keys = [info.name for info in proto.output]
    for key in keys:
        value = local.get(key) or _find_outer_value(key, graph, outer)
        if value is None:
            value = _add_dangling_value(key, graph, local)
        graph.outputs.append(value)


def _find_outer_value(key: str, graph: Graph, outer: Mapping[str, Value]) -> Value | None:
    if graph.owner is None:
        return None
    value = outer.get(key)
    # A branch may name its result like the result of the node that owns it.
    if value is None or value.producer is graph.owner:
        return None
    return value


def _add_dangling_value(key: str, graph: Graph, local: dict[str, Value]) -> Value:
    value = local[key] = Value(text(key), graph)
    graph.dangling.append(value)
    return value


def _collect_captures(graph: Graph, captures: _Captures) -> set[Graph]:
    """Record each outer value that a nested graph reads as a capture of the nodes around that graph.

    Returns the outer graphs in which a value is captured before the node that produces it.
    """
    unsorted = set()
    used_values = [value for node in graph.nodes for value in node.inputs] + graph.outputs
    for value in used_values:
        if value is None:
            continue
        scope = graph
        while value.graph is not scope and scope.owner is not None:
            owner = scope.owner
            captures.setdefault(owner, {})[value] = None
            scope = owner.graph
            if value.graph is scope and value.producer is not None and value.producer.id >= owner.id:
                unsorted.add(scope)
    return unsorted


def _apply_captures(captures: _Captures) -> None:
    """Set `Node.captures` and `Value.capturing_nodes`."""
    for node, values in captures.items():
        node.captures = list(values)
        for value in values:
            if value.graph is node.graph:
                value.capturing_nodes = [*value.capturing_nodes, node]
