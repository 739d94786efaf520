"""One copy of a function's body per call, since shapes and costs differ from call to call."""

from __future__ import annotations

from opscope.base.limits import MAX_CALL_DEPTH, MAX_COPIED_NODES, NODES_PER_CALL
from opscope.formats.onnx.attributes import graphs_in
from opscope.formats.onnx.builder import Builder
from opscope.formats.onnx.schema import Proto
from opscope.graph.calls import Expansions
from opscope.graph.model import Graph, Node


class FunctionInstances:
    """Builds and caches the copy of a function's body that belongs to each call."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._instances: dict[Node, Graph | None] = {}
        self._call_stacks: dict[Graph, tuple[Graph | None, ...]] = {}
        """For a copy: the functions that it is inside of, with None for each nested graph on the way."""
        self._copied_nodes = 0
        self._expansions = Expansions()

    def instance(self, call: Node) -> Graph | None:
        """The body for this call. None for a recursive call, and past the limits on depth and size."""
        if call not in self._instances:
            self._instances[call] = self._instantiate(call)
        return self._instances[call]

    def _instantiate(self, call: Node) -> Graph | None:
        call_stack = self._call_stack(call)
        function = call.callee
        if function is None or function in call_stack:
            return None
        if (
            len(call_stack) > MAX_CALL_DEPTH
            or self._copied_nodes + self._expansions.of_call(function) > MAX_COPIED_NODES
        ):
            return None
        body = Graph(function.name, function.dialect, _bind_attributes(function.origin, call.origin))
        count_before = self._builder.node_count
        self._builder.build(body)
        self._copied_nodes += self._builder.node_count - count_before + NODES_PER_CALL
        self._call_stacks[body] = (*call_stack, function)
        return body

    def _call_stack(self, node: Node) -> tuple[Graph | None, ...]:
        """The functions that a node is inside of, with None for each nested graph on the way."""
        root = node.graph
        nesting = 0
        while root.owner is not None:
            root = root.owner.graph
            nesting += 1
        return self._call_stacks.get(root, ()) + (None,) * nesting


def _bind_attributes(function: Proto, call: Proto) -> Proto:
    """The function with the call's attributes, or its own defaults, in place of references to them."""
    if not (function.attribute or function.attribute_proto):
        return function
    arguments = {attribute.name: attribute for attribute in (*function.attribute_proto, *call.attribute)}
    body = type(function)()
    body.CopyFrom(function)
    pending = list(body.node)
    while pending:
        attributes = pending.pop().attribute
        for index in reversed(range(len(attributes))):
            attribute = attributes[index]
            if not attribute.ref_attr_name:
                pending += [node for _, graph in graphs_in(attribute) for node in graph.node]
            elif attribute.ref_attr_name in arguments:
                name = attribute.name
                attribute.CopyFrom(arguments[attribute.ref_attr_name])
                attribute.name = name
            else:
                del attributes[index]
    return body
