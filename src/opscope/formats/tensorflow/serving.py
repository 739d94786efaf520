"""The network behind a SavedModel's signature, with its calls unfolded and nothing of saving or restoring."""

from __future__ import annotations

import re
from collections.abc import Mapping

from opscope.formats.tensorflow import tensors
from opscope.formats.tensorflow.builder import CALLS, Builder, Scope
from opscope.formats.tensorflow.schema import Proto
from opscope.graph.model import Graph, Node, Value
from opscope.graph.types import ValueType, fill_unknown


def signature_graph(builder: Builder, graph_def: Proto, name: str, signature: Proto) -> Graph:
    graph = Graph(name, builder.dialect, None)
    scope = Scope(graph)
    for key, info in sorted(signature.inputs.items()):
        for label, tensor in _tensors(key, info):
            graph.inputs.append(
                scope.given.setdefault(tensor.removesuffix(":0"), Value(label, graph, None, _type(info)))
            )
    wanted = [
        (label, tensor, info)
        for key, info in sorted(signature.outputs.items())
        for label, tensor in _tensors(key, info)
    ]
    builder.fill(scope, _needed(graph_def, [tensor for _, tensor, _ in wanted], scope.given))
    results = [builder.value(scope, tensor) for _, tensor, _ in wanted]
    unfolder = _Unfolder(graph)
    for (label, _, info), value in zip(wanted, map(unfolder.standing_for, results)):
        if value not in graph.outputs and value not in graph.inputs:
            value.name, value.type = label, fill_unknown(_type(info), value.type)
        graph.outputs.append(value)
    return graph


def variable_keys(graph_def: Proto, functions: Mapping[str, Proto], restore_op: str) -> dict[str, str]:
    """Each top-level variable's key in a TF2 checkpoint, as the function that restores it tells."""
    call = next((node for node in graph_def.node if node.name == restore_op.partition(":")[0]), None)
    function = functions.get(call.attr["f"].func.name) if call is not None and call.op in CALLS else None
    if call is None or function is None:
        return {}
    variables = dict(zip((argument.name for argument in function.signature.input_arg), call.input))
    nodes = {node.name: node for node in function.node_def}

    def maker(reference: str) -> Proto | None:
        return nodes.get(reference.partition(":")[0])

    keys = {}
    for assign in (
        node for node in function.node_def if node.op == "AssignVariableOp" and len(node.input) > 1
    ):
        reference = assign.input[1]
        if (node := maker(reference)) is not None and node.op == "Identity" and node.input:
            node = maker(reference := node.input[0])
        listed = (
            maker(node.input[1])
            if node is not None and node.op == "RestoreV2" and len(node.input) > 1
            else None
        )
        names = listed.attr["value"].tensor.string_val if listed is not None else []
        place = reference.rpartition(":")[2]
        if assign.input[0] in variables and place.isdecimal() and int(place) < len(names):
            keys[variables[assign.input[0]]] = names[int(place)].decode(errors="replace")
    return keys


def _tensors(key: str, info: Proto) -> list[tuple[str, str]]:
    """A sparse or composite value is several tensors."""
    if info.HasField("coo_sparse"):
        parts = ("indices", "values", "dense_shape")
        return [(f"{key}.{part}", getattr(info.coo_sparse, f"{part}_tensor_name")) for part in parts]
    if info.HasField("composite_tensor"):
        return [(f"{key}.{at}", part.name) for at, part in enumerate(info.composite_tensor.components)]
    return [(key, info.name)]


def _type(info: Proto) -> ValueType:
    return (
        ValueType(tensors.dtype_name(info.dtype), tensors.shape_of(info.tensor_shape))
        if info.name
        else ValueType()
    )


def _needed(graph_def: Proto, wanted: list[str], fed: Mapping[str, Value]) -> list[Proto]:
    nodes = {node.name: node for node in graph_def.node}
    seen = set()
    while wanted:
        reference = wanted.pop().removesuffix(":0")
        name = reference.removeprefix("^").partition(":")[0]
        if reference not in fed and name not in seen and name in nodes:
            seen.add(name)
            wanted += nodes[name].input
    return [node for node in graph_def.node if node.name in seen]


class _Unfolder:
    """Lifts the bodies of calls into the graph."""

    def __init__(self, root: Graph) -> None:
        self._replaced: dict[Value, Value] = {}
        for graph in reversed(list(root.walk())):
            graph.nodes = [kept for node in graph.nodes for kept in self._unfolded(node)]
        for graph in root.walk():
            present = set(graph.nodes)
            graph.outputs = [self.standing_for(value) for value in graph.outputs]
            for node in graph.nodes:
                node.inputs = [value and self.standing_for(value) for value in node.inputs]
                node.after = [earlier for earlier in node.after if earlier in present]

    def standing_for(self, value: Value) -> Value:
        for _ in range(len(self._replaced)):
            if value not in self._replaced:
                break
            value = self._replaced[value]
        return value

    def _unfolded(self, call: Node) -> list[Node]:
        if call.op == "NoOp":
            return []
        if (
            call.op == "Identity"
            and re.fullmatch(r"Identity(_\d+)?", call.name)
            and call.reads()
            and call.writes()
        ):
            self._replaced[call.writes()[0]] = call.reads()[0]  # tf.function ends each result with one
            return []
        if call.category != "call" or not call.subgraphs:
            return [call]
        body, prefix = call.subgraphs[0], call.name[: call.name.rfind("/") + 1]
        self._replaced |= dict(zip(call.writes(), body.outputs))
        for value in [*body.values(), *body.outputs]:
            if value.graph is body:
                value.graph, value.name = call.graph, prefix + value.name
        for node in body.nodes:
            node.graph, node.name = call.graph, prefix + node.name
        call.graph.weights += body.weights
        call.graph.dangling += body.dangling
        return body.nodes
