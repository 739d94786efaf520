"""The graph behind a SavedModel's signature, with its calls inlined and no nodes that save or restore."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from opscope.formats.tensorflow import tensors
from opscope.formats.tensorflow.builder import Builder, Scope
from opscope.formats.tensorflow.schema import Proto
from opscope.graph.model import Graph, Node, Value
from opscope.graph.types import ValueType, fill_unknown


class _SignatureTensor(NamedTuple):
    """An input or output of a signature."""

    name: str
    """What the signature calls it."""
    reference: str
    """What the GraphDef calls it."""
    type: ValueType


def build_signature_graph(builder: Builder, nodes: Sequence[Proto], name: str, signature: Proto) -> Graph:
    """Build the graph that computes a SignatureDef's outputs from its inputs, by top-level nodes."""
    graph = Graph(name, builder.dialect, None)
    scope = Scope(graph)
    for tensor in _signature_tensors(signature.inputs):
        value = Value(tensor.name, graph, None, tensor.type)
        graph.inputs.append(scope.bound_values.setdefault(tensor.reference.removesuffix(":0"), value))

    outputs = _signature_tensors(signature.outputs)
    references = [tensor.reference for tensor in outputs]
    builder.add_nodes(scope, _needed_nodes(nodes, references, scope.bound_values))
    results = [builder.resolve(scope, reference) for reference in references]
    replacements = _inline_calls(graph)

    for tensor, result in zip(outputs, results):
        value = _final_replacement(result, replacements)
        if value not in graph.outputs and value not in graph.inputs:
            value.name = tensor.name
            value.type = fill_unknown(tensor.type, value.type)
        graph.outputs.append(value)
    return graph


def _signature_tensors(infos: Mapping[str, Proto]) -> list[_SignatureTensor]:
    """A signature's inputs or outputs, in order of name. A sparse or composite one is several tensors."""
    flattened = []
    for key, info in sorted(infos.items()):
        value_type = _declared_type(info)
        if info.HasField("coo_sparse"):
            for part in ("indices", "values", "dense_shape"):
                reference = getattr(info.coo_sparse, f"{part}_tensor_name")
                flattened.append(_SignatureTensor(f"{key}.{part}", reference, value_type))
        elif info.HasField("composite_tensor"):
            for index, component in enumerate(info.composite_tensor.components):
                flattened.append(_SignatureTensor(f"{key}.{index}", component.name, value_type))
        else:
            flattened.append(_SignatureTensor(key, info.name, value_type))
    return flattened


def _declared_type(info: Proto) -> ValueType:
    """The type in a TensorInfo. Unknown for a sparse or composite one, as it is not that of the parts."""
    if not info.name:
        return ValueType()
    return ValueType(tensors.dtype_name(info.dtype), tensors.shape_of(info.tensor_shape))


def _needed_nodes(all_nodes: Sequence[Proto], outputs: list[str], inputs: Container[str]) -> list[Proto]:
    """The nodes that the outputs depend on once the inputs are fed, in the file's order."""
    nodes = {node.name: node for node in all_nodes}
    seen = set()
    pending = list(outputs)
    while pending:
        reference = pending.pop().removesuffix(":0")
        name = reference.removeprefix("^").partition(":")[0]
        if reference not in inputs and name not in seen and name in nodes:
            seen.add(name)
            pending += nodes[name].input
    return [node for node in all_nodes if node.name in seen]


def _inline_calls(root: Graph) -> dict[Value, Value]:
    """Replace each call by its body, at any depth. Returns what took the place of each removed value."""
    replacements: dict[Value, Value] = {}
    for graph in reversed(list(root.walk())):  # inner graphs first
        nodes = []
        for node in graph.nodes:
            nodes += _inline_node(node, replacements)
        graph.nodes = nodes
    for graph in root.walk():
        kept_nodes = set(graph.nodes)
        graph.outputs = [_final_replacement(value, replacements) for value in graph.outputs]
        for node in graph.nodes:
            node.inputs = [value and _final_replacement(value, replacements) for value in node.inputs]
            node.control_inputs = [
                predecessor for predecessor in node.control_inputs if predecessor in kept_nodes
            ]
    return replacements


def _final_replacement(value: Value, replacements: Mapping[Value, Value]) -> Value:
    """Follow a chain of replacements to its end."""
    for _ in range(len(replacements)):  # bounded, as a damaged file can have a cycle
        if value not in replacements:
            break
        value = replacements[value]
    return value


def _inline_node(node: Node, replacements: dict[Value, Value]) -> list[Node]:
    """The nodes that take a node's place: none, itself, or a call's body. Adds to `replacements`."""
    if node.op == "NoOp":
        return []
    # tf.function passes each result through an Identity of such a name.
    is_result_copy = node.op == "Identity" and re.fullmatch(r"Identity(_\d+)?", node.name)
    if is_result_copy and node.reads() and node.writes():
        replacements[node.writes()[0]] = node.reads()[0]
        return []
    if node.category != "call" or not node.subgraphs:
        return [node]
    body = node.subgraphs[0]
    replacements.update(zip(node.writes(), body.outputs))
    _move_to_caller(body, node)
    return body.nodes


def _move_to_caller(body: Graph, call: Node) -> None:
    """Hand a body's values and nodes to the graph of the call, and put them in the call's name scope."""
    name_scope = call.name[: call.name.rfind("/") + 1]
    for value in [*body.values(), *body.outputs]:
        if value.graph is body:
            value.graph = call.graph
            value.name = name_scope + value.name
    for node in body.nodes:
        node.graph = call.graph
        node.name = name_scope + node.name
    call.graph.weights += body.weights
    call.graph.dangling += body.dangling
