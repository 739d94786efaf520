"""Small tools for changing a draft's messages."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

from opscope.formats.onnx.attributes import INT, TENSOR, graphs_in
from opscope.formats.onnx.schema import ModelProto, Proto, is_function, plain_domain
from opscope.formats.onnx.types import CODES, read_type, write_type
from opscope.graph.dtypes import dtype_of
from opscope.graph.types import Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

FIRST_OPSET_WITH_WHERE = 9
_NodeProto = type(ModelProto().graph.node.add())


def graphs_of(model: Proto) -> Iterator[Proto]:
    """The main graph, the functions, and all that is nested in them."""
    return _nested([model.graph, *model.functions])


def _nested(pending: list[Proto]) -> Iterator[Proto]:
    while pending:
        graph = pending.pop()
        pending += [g for node in graph.node for item in node.attribute for _, g in graphs_in(item)]
        yield graph


def weights_of(graph: Proto) -> list[Proto]:
    """The tensors that carry the weights' names."""
    if is_function(graph):
        return []
    return [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]


def opset_of(model: Proto) -> int:
    return next((int(opset.version) for opset in model.opset_import if not plain_domain(opset.domain)), 0)


def new_node(op: str, inputs: Sequence[str], output: str) -> Proto:
    return _NodeProto(op_type=op, input=inputs, output=[output])


def cast_node(source: str, output: str, dtype: str) -> Proto:
    node = new_node("Cast", [source], output)
    node.attribute.add(name="to", type=INT, i=CODES[dtype])
    return node


def scalar_node(number: float, output: str, dtype: str = "float32") -> Proto:
    node = new_node("Constant", [], output)
    tensor = node.attribute.add(name="value", type=TENSOR).t
    layout = {"float32": "<f", "float64": "<d", "int8": "b", "uint8": "B", "int16": "<h", "uint16": "<H"}[
        dtype
    ]
    tensor.data_type, tensor.raw_data = CODES[dtype], struct.pack(layout, number)
    return node


def array_to_tensor(array: NDArray[Any], name: str, tensor: Proto) -> None:
    """For types of whole bytes."""
    tensor.name, tensor.data_type = name, CODES[dtype_of(array)]
    tensor.dims.extend(array.shape)
    tensor.raw_data = array.tobytes()


Steps = Callable[[str, str], list[Proto]]
"""The nodes that lead from one name to another. Their own tensors' names start with the first."""


def pass_through(graph: Proto, steps_for: Callable[[str], Steps | None], tag: str) -> None:
    """Sends weights and nodes' results through further nodes, whose result takes over the name."""
    numbers = count()

    def renamed(name: str) -> str:
        return f"{name}/opscope.{tag}{next(numbers)}"

    for place in reversed(range(len(graph.node))):
        outputs = graph.node[place].output
        for at, name in enumerate(list(outputs)):
            if name and (steps := steps_for(name)):
                outputs[at] = renamed(name)
                for node in reversed(steps(outputs[at], name)):
                    graph.node.insert(place + 1, node)
    weights = weights_of(graph)
    listed = {info.name: info for info in graph.input} if weights else {}
    for tensor in weights:
        if steps := steps_for(name := tensor.name):
            tensor.name = renamed(name)
            if name in listed:
                listed[name].name = tensor.name
            for node in reversed(steps(tensor.name, name)):
                graph.node.insert(0, node)


def rename_tensors(graph: Proto, name_for: Callable[[str], str]) -> None:
    """In the graph and all that is nested in it."""
    for inner in _nested([graph]):
        for item in (*inner.input, *inner.output, *inner.value_info, *weights_of(inner)):
            item.name = name_for(item.name)
        for node in inner.node:
            node.input[:] = [name and name_for(name) for name in node.input]
            node.output[:] = [name and name_for(name) for name in node.output]


def names_read(node: Proto) -> set[str]:
    """With all that its nested graphs read, their own tensors too."""
    inside = list(_nested([graph for item in node.attribute for _, graph in graphs_in(item)]))
    names = {name for graph in inside for inner in graph.node for name in inner.input}
    return names | set(node.input) | {info.name for graph in inside for info in graph.output}


def restate_shapes(graph: Proto, outputs: Mapping[str, Shape | None]) -> None:
    """Gives outputs other shapes, and forgets those of the inner tensors."""
    del graph.value_info[:]
    for info in (info for info in graph.output if info.name in outputs):
        held = replace(read_type(info.type), shape=outputs[info.name])
        info.ClearField("type")
        write_type(held, info.type)
