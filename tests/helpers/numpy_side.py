"""A format and a runtime that are not ONNX: a neutral graph of numpy functions, as a `Side`."""

import numpy as np

from opscope.analysis.cuts import cut_between
from opscope.graph.linking import link
from opscope.graph.model import Dialect, Graph, Model, Node, Value
from opscope.graph.types import ValueType
from opscope.runtime.errors import RunError
from opscope.runtime.side import Side


def numpy_model(**nodes):
    """Each keyword is a node and its result, as in `a="sin x"`. The input is `x`, and the last is the output."""
    graph = Graph("main", Dialect(), None)
    values = {"x": Value("x", graph, type=ValueType("float32", (4, 8)))}
    graph.inputs.append(values["x"])
    for number, (name, call) in enumerate(nodes.items()):
        op, *operands = call.split()
        node = Node(
            number, name, op, "", "math", graph, None, inputs=[values[operand] for operand in operands]
        )
        values[name] = Value(name, graph, node)
        node.outputs = [values[name]]
        graph.nodes.append(node)
    graph.outputs.append(values[name])
    return Model("numpy", link(graph))


class NumpySide(Side):
    """Only what a subclass must have."""

    def __init__(self, model):
        super().__init__(model, "numpy")

    def run(self, outputs, inputs):
        results = self.step(cut_between(inputs, outputs), inputs)(inputs)
        return [results[value] for value in outputs]

    def step(self, cut, examples, adjustable=None):
        def compute(known, offsets=()):
            given, computed = {value: known[value] for value in cut.inputs}, {}
            for node in cut.nodes:
                try:
                    result = getattr(np, node.op)(*((computed | given)[value] for value in node.inputs))
                except ValueError as error:
                    raise RunError(str(error)) from None
                (value,) = node.outputs
                computed[value] = offsets[value].apply(result) if value in offsets else result
            return {value: (given | computed)[value] for value in cut.outputs}

        return compute
