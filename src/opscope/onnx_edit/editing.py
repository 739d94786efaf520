"""Small functions that walk, build and change the protobuf messages of an ONNX model."""

from __future__ import annotations

import struct
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

from opscope.formats.onnx.attributes import INT, TENSOR, graphs_in
from opscope.formats.onnx.schema import ModelProto, Proto, is_function, plain_domain, text
from opscope.formats.onnx.types import CODES, read_type, write_type
from opscope.graph.dtypes import dtype_of
from opscope.graph.types import Shape

if TYPE_CHECKING:
    from numpy.typing import NDArray

FIRST_OPSET_WITH_WHERE = 9

_NodeProto = type(ModelProto().graph.node.add())
_STRUCT_FORMATS = {
    "float32": "<f",
    "float64": "<d",
    "int8": "b",
    "uint8": "B",
    "int16": "<h",
    "uint16": "<H",
}


def graphs_of(model: Proto) -> Iterator[Proto]:
    """The main graph, the functions, and all that is nested in them."""
    return _walk_graphs([model.graph, *model.functions])


def _walk_graphs(pending: list[Proto]) -> Iterator[Proto]:
    """These graphs and all that are nested in them. It empties the list."""
    while pending:
        graph = pending.pop()
        for node in graph.node:
            for attribute in node.attribute:
                for _, subgraph in graphs_in(attribute):
                    pending.append(subgraph)
        yield graph


def initializers_of(graph: Proto) -> list[Proto]:
    """A graph's initializers. A sparse one is represented by its `values`, which carries the name."""
    if is_function(graph):
        return []
    return [*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)]


def output_names(graph: Proto) -> list[str]:
    """The names that a graph or a function returns."""
    return list(graph.output) if is_function(graph) else [info.name for info in graph.output]


def opset_of(model: Proto) -> int:
    """The version of the standard operator set that the model imports, or 0 if it imports none."""
    for opset in model.opset_import:
        if not plain_domain(opset.domain):
            return int(opset.version)
    return 0


def names_read(node: Proto) -> set[str]:
    """The names of the node's inputs, and of all that its subgraphs read, their own tensors included."""
    names = set(node.input)
    subgraphs = [graph for attribute in node.attribute for _, graph in graphs_in(attribute)]
    for graph in _walk_graphs(subgraphs):
        names.update(name for inner_node in graph.node for name in inner_node.input)
        names.update(output.name for output in graph.output)
    return names


def set_nodes(graph: Proto, nodes: Iterable[Proto]) -> None:
    """Replace a graph's nodes with copies of these, which may be among them."""
    copies = type(graph)()
    copies.node.extend(nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


def keep_only(field: Any, is_kept: Callable[[Proto], bool]) -> None:
    """Remove the other messages from a repeated field."""
    for index in reversed(range(len(field))):
        if not is_kept(field[index]):
            del field[index]


def new_node(op: str, inputs: Sequence[str], output: str, **attributes: int) -> Proto:
    """An unnamed node with one output."""
    node = _NodeProto(op_type=op, input=inputs, output=[output])
    for name, number in attributes.items():
        node.attribute.add(name=name, type=INT, i=number)
    return node


def cast_node(source: str, output: str, dtype: str) -> Proto:
    """A Cast node."""
    return new_node("Cast", [source], output, to=CODES[dtype])


def scalar_node(number: float, output: str, dtype: str = "float32") -> Proto:
    """A Constant node whose value is a scalar."""
    node = new_node("Constant", [], output)
    tensor = node.attribute.add(name="value", type=TENSOR).t
    tensor.raw_data = struct.pack(_STRUCT_FORMATS[dtype], number)
    tensor.data_type = CODES[dtype]
    return node


def add_initializer(graph: Proto, name: str, array: NDArray[Any]) -> None:
    """Add an array to the graph as an initializer."""
    fill_tensor(graph.initializer.add(name=name), array)


def fill_tensor(tensor: Proto, array: NDArray[Any]) -> None:
    """Put an array into an empty TensorProto. Its elements must be whole bytes."""
    tensor.data_type, tensor.raw_data = CODES[dtype_of(array)], array.tobytes()
    tensor.dims.extend(array.shape)


def copy_message(source: Proto, target: Proto) -> None:
    """Copy a whole message. Unlike `CopyFrom`, it works between descriptor pools."""
    target.SetInParent()
    target.MergeFromString(source.SerializeToString())


def copy_fields(source: Proto, target: Proto, skip: Container[str]) -> None:
    """Copy a message field by field, also between descriptor pools.

    The fields in `skip` are not even read, since reading a large one would copy it.
    """
    for descriptor in source.DESCRIPTOR.fields:
        name = descriptor.name
        if name in skip or not hasattr(target, name):
            continue
        content = getattr(source, name)
        is_repeated = not descriptor.has_presence
        is_message = descriptor.message_type is not None
        if is_repeated and is_message:
            for item in content:
                copy_message(item, getattr(target, name).add())
        elif is_repeated:
            getattr(target, name).extend(content)
        elif not source.HasField(name):
            continue
        elif is_message:
            copy_message(content, getattr(target, name))
        elif descriptor.type == descriptor.TYPE_STRING:
            setattr(target, name, text(content))
        else:
            setattr(target, name, content)


def insert_nodes_after(
    graph: Proto, names: Container[str], make_nodes: Callable[[str, str], list[Proto]], tag: str
) -> None:
    """Insert nodes between each of the named tensors and its consumers.

    The node output or initializer gets a new name that contains `tag`. `make_nodes(new_name, name)` returns
    the nodes that lead from there to the old name. The names of their own tensors must start with the new
    name, which keeps them unique.
    """
    counter = count()

    def tagged(name: str) -> str:
        return f"{name}/opscope.{tag}{next(counter)}"

    def insert(nodes: list[Proto], position: int) -> None:
        for node in reversed(nodes):
            graph.node.insert(position, node)

    for position in reversed(range(len(graph.node))):
        outputs = graph.node[position].output
        for index, name in enumerate(list(outputs)):
            if name and name in names:
                outputs[index] = tagged(name)
                insert(make_nodes(outputs[index], name), position + 1)

    initializers = initializers_of(graph)
    if not initializers:
        return
    inputs_by_name = {info.name: info for info in graph.input}
    for tensor in initializers:
        name = tensor.name
        if name in names:
            tensor.name = tagged(name)
            if name in inputs_by_name:
                inputs_by_name[name].name = tensor.name
            insert(make_nodes(tensor.name, name), 0)


def rename_tensors(graph: Proto, name_for: Callable[[str], str]) -> None:
    """Rename every tensor in the graph and in all that is nested in it."""
    for inner in _walk_graphs([graph]):
        ends = [*inner.input, *inner.output]
        if is_function(inner):
            inner.input[:], inner.output[:], ends = (
                list(map(name_for, inner.input)),
                list(map(name_for, inner.output)),
                [],
            )
        for item in (*ends, *inner.value_info, *initializers_of(inner)):
            item.name = name_for(item.name)
        for node in inner.node:
            # An empty name stands for an omitted input or output.
            node.input[:] = [name_for(name) if name else "" for name in node.input]
            node.output[:] = [name_for(name) if name else "" for name in node.output]


def set_output_shapes(graph: Proto, outputs: Mapping[str, Shape | None]) -> None:
    """Set the declared shapes of the named outputs, and drop the declarations of all inner tensors."""
    del graph.value_info[:]
    for info in graph.output:
        if info.name in outputs:
            value_type = replace(read_type(info.type), shape=outputs[info.name])
            info.ClearField("type")
            write_type(value_type, info.type)
