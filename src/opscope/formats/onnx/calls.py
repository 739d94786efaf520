"""One copy of a function's body per call, since shapes and costs differ from call to call."""

from __future__ import annotations

from opscope.base.limits import DEEPEST_CALL, MOST_COPIED_NODES
from opscope.formats.onnx.attributes import graphs_in
from opscope.formats.onnx.builder import Builder
from opscope.formats.onnx.schema import Proto
from opscope.graph.model import Graph, Node


class Calls:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._instances: dict[Node, Graph | None] = {}
        self._enclosing: dict[Graph, tuple[Graph | None, ...]] = {}
        """For a copy: the functions that it is inside of, with None for each nested graph on the way."""
        self._copied_nodes = 0

    def instance(self, call: Node) -> Graph | None:
        """None for a recursive call, and past the limits."""
        if call not in self._instances:
            self._instances[call] = self._copy(call)
        return self._instances[call]

    def _copy(self, call: Node) -> Graph | None:
        root = call.graph
        nesting = 0
        while root.owner is not None:
            root, nesting = root.owner.graph, nesting + 1
        enclosing = self._enclosing.get(root, ()) + (None,) * nesting
        function = call.callee
        if function is None or function in enclosing:
            return None
        if len(enclosing) > DEEPEST_CALL or self._copied_nodes > MOST_COPIED_NODES:
            return None
        graph = Graph(function.name, function.dialect, _bound(function.origin, call.origin))
        before = self._builder.node_count
        self._builder.build(graph)
        self._copied_nodes += self._builder.node_count - before + 1
        self._enclosing[graph] = (*enclosing, function)
        return graph


def _bound(function: Proto, call: Proto) -> Proto:
    """The function with the call's attributes, or its own defaults, in place of references to them."""
    if not (function.attribute or function.attribute_proto):
        return function
    given = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    body = type(function)()
    body.CopyFrom(function)
    pending = list(body.node)
    while pending:
        attributes = pending.pop().attribute
        for position in reversed(range(len(attributes))):
            attribute = attributes[position]
            if not attribute.ref_attr_name:
                pending += [node for _, graph in graphs_in(attribute) for node in graph.node]
            elif attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            else:
                del attributes[position]
    return body
