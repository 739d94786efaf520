"""Layers as a neutral graph, and what they mean."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from opscope.formats.graph_builder import guess_category, is_setting
from opscope.formats.tensorrt.records import LayerRecord, TensorRecord
from opscope.graph.categories import Category
from opscope.graph.linking import link
from opscope.graph.model import AttributeValue, Dialect, Graph, Model, Node, Types, Value
from opscope.graph.quantity import NOT_KNOWN, ZERO, Quantity, product
from opscope.graph.types import ValueType, format_shape
from opscope.graph.weights import Weight

_CONTROL = re.compile("condition|loop|recurrence|iterator|trip_limit|jmp")
_KEY_ATTRIBUTES = (
    "op",
    "type",
    "operation",
    "to_type",
    "precision",
    "Activation",
    "PluginType",
    "PoolingType",
)


def build_graph(
    layers: Sequence[LayerRecord],
    inputs: Sequence[TensorRecord],
    outputs: Sequence[TensorRecord],
    files: list[str],
) -> Graph:
    graph = Graph("", LayerDialect(files), None)
    values = {tensor.name: Value(tensor.name, graph, None, value_type(tensor)) for tensor in inputs}
    graph.inputs = list(values.values())
    graph.nodes = [
        Node(number, layer.name, layer.type, "", _category(layer.type), graph, layer)
        for number, layer in enumerate(layers)
    ]
    reads = []
    for node, layer in zip(graph.nodes, layers):
        # An engine lets several layers write parts of one tensor. Each then carries on from the one before.
        shared = [values[tensor.name] for tensor in layer.outputs if tensor.name in values]
        reads.append(([tensor and values.get(tensor.name) for tensor in layer.inputs], shared))
        node.outputs = [Value(tensor.name, graph, node, value_type(tensor)) for tensor in layer.outputs]
        values |= {value.name: value for value in node.writes()}
    for node, layer, (early, shared) in zip(graph.nodes, layers, reads):
        operands = [
            value or (tensor and values.get(tensor.name)) for value, tensor in zip(early, layer.inputs)
        ]
        given = [value for value, tensor in zip(operands, layer.inputs) if value or not tensor]
        node.inputs = [
            *given,
            *(value for value in shared if value not in given),
            *_attach_weights(node, layer),
        ]
    for tensor in outputs:
        if tensor.name not in values:
            values[tensor.name] = Value(tensor.name, graph, None, value_type(tensor))
        graph.outputs.append(values[tensor.name])
    if not any(layer.outputs for layer in layers):  # only the order of execution is known
        for earlier, node in pairwise(graph.nodes):
            node.after = [earlier]
    return link(graph)


def value_type(tensor: TensorRecord) -> ValueType:
    if tensor.shape is None:
        return ValueType(tensor.dtype)
    symbols = (*tensor.symbols, *[None] * len(tensor.shape))
    return ValueType(
        tensor.dtype, tuple(size if size >= 0 else name or None for size, name in zip(tensor.shape, symbols))
    )


def onnx_origins(metadata: str) -> list[list[str]]:
    """For each ONNX node that a layer comes from: its name, then the branches and nodes around it."""
    found = (
        re.fullmatch(r"\[ONNX Layer: (.*)\]", part.strip(), re.DOTALL)
        for part in re.split("[\x1e\x1f]", metadata)
    )
    return [match[1].split(" | ") for match in found if match]


class LayerDialect(Dialect):
    def __init__(self, files: list[str]) -> None:
        self._files = files

    def files(self) -> list[str]:
        return self._files

    def attributes(self, node: Node) -> Mapping[str, AttributeValue]:
        attributes: dict[str, AttributeValue] = node.origin.attributes
        return attributes

    def key_attributes(self, node: Node) -> str:
        stated = (node.origin.attributes.get(name) for name in _KEY_ATTRIBUTES)
        words = [text.lower() for text in stated if isinstance(text, str) and text != "NONE"]
        if node.category == "other":  # its type says little, and its name more
            words.append(re.sub(r"^__myl_|_myl\d+_\d+$|^.*/(?=[^/]+/)", "", node.name))
        return ", ".join(words)

    def literal(self, value: Value) -> Weight | None:
        node = value.producer
        is_constant = node is not None and node.category == "constant" and bool(node.origin.weights)
        return node.origin.weights[0] if node is not None and is_constant else value.weight

    def source(self, node: Node) -> Sequence[str]:
        origins = onnx_origins(node.origin.metadata)
        return [" in ".join([f"ONNX node {origin[0]}", *origin[1:]]) for origin in origins]

    def scope(self, node: Node) -> tuple[str, ...] | None:
        """That of the first ONNX node. Without metadata, a fused layer's name lists its parts."""
        origins = onnx_origins(node.origin.metadata)
        name, *around = (
            origins[0] if origins else [next(iter(re.findall(r"(?:^|[ (\[])(/[^ ,)\]]+)", node.name)), "")]
        )
        if not name:
            return None
        # `then (then_branch)` is called by its role, and `n_next (If)` by its name.
        enclosing_nodes = [
            re.sub(r".* \((\w+_branch|body)\)$|^(.*) \(\w+\)$", r"\1\2", step) for step in reversed(around)
        ]
        path = [
            part for step in enclosing_nodes or [name.rpartition("/")[0]] for part in step.split("/") if part
        ]
        return tuple(part for part, after in zip(path, [*path[1:], ""]) if not after.startswith(f"{part}."))

    def refused_shapes(self, model: Model, inputs: Mapping[Value, ValueType]) -> list[str]:
        """An engine runs under one profile at a time, so one must hold for all inputs."""
        # A shape tensor's own shape is fixed, and its rows bound its values.
        given = {value.name: held.shape for value, held in inputs.items() if held.shape != value.type.shape}
        rows = model.tables.get("profiles", [])
        breaches: dict[int, str] = {}
        for row in rows:
            shape = given.get(row["input"]) or ()
            sizes = zip(row["min"], shape, row["max"])
            if any(isinstance(size, int) and not low <= size <= high for low, size, high in sizes):
                breaches.setdefault(
                    row["profile"],
                    f"profile {row['profile']} takes '{row['input']}' from {format_shape(row['min'])} "
                    f"to {format_shape(row['max'])}, not {format_shape(shape)}",
                )
        if not breaches or any(row["profile"] not in breaches for row in rows):
            return []
        return ["the engine cannot run these shapes: " + "; ".join(breaches.values())]

    def macs(self, node: Node, types: Types) -> Quantity:
        if node.category not in ("layer", "other"):
            return ZERO
        attributes = node.origin.attributes
        result = types.of(node.writes()[0]).shape if node.writes() else None
        if node.op == "CONVOLUTION" and node.inputs[0] and (shape := types.of(node.inputs[0]).shape):
            window = product([*shape[1:2], *attributes.get("kernel_size_nd", [None])])
            return (product(result) * window).scaled(1, attributes.get("num_groups") or 1)
        if node.op == "MATRIX_MULTIPLY" and node.inputs[0] and (shape := types.of(node.inputs[0]).shape):
            return product(result) * product(
                [shape[-2 if attributes.get("op0") == "TRANSPOSE" and shape[1:] else -1]]
            )
        counted = re.search(r"\d+", str(attributes.get("Weights")).rpartition("[")[2])
        maps = attributes.get("OutMaps")
        if attributes.get("ParameterType") == "Convolution" and counted and isinstance(maps, int) and maps:
            return product(result).scaled(int(counted[0]), maps)
        return NOT_KNOWN


def _category(layer_type: str) -> Category:
    plain = layer_type.lower()
    if plain in ("constant", "shape"):
        return "constant" if plain == "constant" else "shape"
    return "control" if _CONTROL.search(plain) else guess_category(plain)


def _attach_weights(node: Node, layer: LayerRecord) -> list[Value]:
    """A constant's result is its weight. Other layers get theirs as further operands."""
    if node.category == "constant":
        for value, weight in zip(node.writes(), layer.weights):
            if not is_setting(weight):
                value.weight = weight
                node.graph.weights.append(value)
        return []
    operands = [Value(weight.name, node.graph, None, weight.type, weight) for weight in layer.weights]
    node.graph.weights += operands
    return operands
