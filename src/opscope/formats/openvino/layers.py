"""OpenVINO's layers and edges as neutral graphs. Consts, Parameters and Results are no nodes there."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

from opscope.base.source import Source
from opscope.formats.graph_builder import (
    DescribedDialect,
    Description,
    add_weight,
    fixed_product,
    is_small_literal,
    window_labels,
)
from opscope.formats.lazy_weights import missing_weight, raw_weight, repeat_of
from opscope.formats.op_categories import guess_category
from opscope.graph.categories import Category
from opscope.graph.model import AttributeValue, Graph, Node, Value
from opscope.graph.types import ValueType
from opscope.graph.weights import Weight

_OPS = {"ReLU": "Relu", "PReLU": "PRelu", "SoftMax": "Softmax"}
"""Those that the file spells otherwise than the operator set does."""
_CATEGORIES: dict[str, Category] = {
    **dict.fromkeys(("Clamp", "HSigmoid", "HSwish", "Mish", "PRelu", "SoftPlus"), "activation"),
    **dict.fromkeys(("Convert", "ConvertLike"), "conversion"),
    **dict.fromkeys(("Assign", "ReadValue"), "control"),
    **dict.fromkeys(("MVN", "RMS"), "normalization"),
    "Interpolate": "pooling",
    "ShapeOf": "shape",
}
"""Those that their names do not tell."""
_DTYPES = {
    **{
        f"{letter}{bits}": f"{kind}{bits}"
        for letter, kind in (("u", "uint"), ("i", "int"))
        for bits in (2, 4, 8, 16, 32, 64)
    },
    **{f"{letters}{bits}": f"float{bits}" for letters in ("f", "fp") for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "boolean": "bool",
    "f4e2m1": "float4_e2m1fn",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "unspecified": None,
    "dynamic": None,
}
_NAME = re.compile(r"(?:\\,|[^,])+")
"""In a list of names, where a comma inside one is escaped."""

_Port = tuple[str, str]
"""A layer's id, and a port's."""


class OpenVinoDialect(DescribedDialect):
    """Knows that an If runs one branch."""

    def is_branch(self, node: Node) -> bool:
        return node.op == "If"


class LayerReader:
    """Reads all the graphs of one model."""

    def __init__(
        self, dialect: OpenVinoDialect, weights: Source | None, weights_name: str, version: int
    ) -> None:
        self._dialect = dialect
        self._weights = weights
        self._weights_name = weights_name
        self._version = version
        self._by_range: dict[tuple[int, int], Weight] = {}
        self.other_names = dialect.aliases
        self.state: dict[str, dict[str, str]] = {}
        self.warnings: list[str] = []

    def fill(self, graph: Graph, net: Element, outer: Mapping[str, Value]) -> None:
        """Read a `net` or a body. `outer` has the values that some Parameters stand for, by their ids."""
        layers = net.findall("layers/layer")
        values: dict[_Port, Value] = {}
        nodes: dict[Element, Node] = {}
        for layer in layers:
            kind, layer_id = layer.attrib["type"], layer.attrib["id"]
            if kind not in ("Const", "Parameter", "Result"):
                nodes[layer] = self._add_node(graph, layer)
                self._dialect.handles[nodes[layer]] = layer.get("name", "")
            for position, port in enumerate(layer.iterfind("output/port")):
                value = outer.get(layer_id) or self._new_value(graph, layer, port, nodes.get(layer))
                values[layer_id, port.attrib["id"]] = value
                self._dialect.handles.setdefault(value, (layer.get("name", ""), position))
        sources = {
            (edge.attrib["to-layer"], edge.attrib["to-port"]): values[
                edge.attrib["from-layer"], edge.attrib["from-port"]
            ]
            for edge in net.iterfind("edges/edge")
        }
        for layer in layers:
            inputs = {
                port.attrib["id"]: sources[layer.attrib["id"], port.attrib["id"]]
                for port in layer.iterfind("input/port")
            }
            if layer.attrib["type"] == "Result":
                graph.outputs += inputs.values()
                self._name_output(graph, layer)
            elif layer in nodes:
                self._connect(nodes[layer], layer, inputs)

    def _add_node(self, graph: Graph, layer: Element) -> Node:
        op = _OPS.get(layer.attrib["type"], layer.attrib["type"])
        attributes = {name: _attribute(text) for name, text in _data_of(layer).items()}
        labels = window_labels(attributes.get("kernel"), attributes.get("strides"))
        if op == "FakeQuantize":
            labels.append(f"{attributes.get('levels')} levels")
        elif op == "Convert":
            labels.append(f"to {_dtype(str(attributes.get('destination_type')))}")
        if "version" in layer.attrib:
            attributes["version"] = layer.attrib["version"]
        category = _CATEGORIES.get(op) or guess_category(op)
        description = Description(attributes, " ".join(labels))
        return self._dialect.add_node(graph, layer.get("name", ""), op, category, description)

    def _new_value(self, graph: Graph, layer: Element, port: Element, node: Node | None) -> Value:
        names = sorted(name.replace("\\,", ",") for name in _NAME.findall(port.get("names", "")))
        layer_name = layer.get("name", "")
        if node is not None and node.outputs:
            layer_name += f".{len(node.outputs)}"
        if layer.attrib["type"] == "Const":
            return add_weight(graph, self._weight(layer, port))
        if self._version == 10 or not names:  # version 10 calls tensors after their layers
            names.insert(0, layer_name)
        dtype = _dtype(_data_of(layer).get("element_type") if node is None else port.get("precision"))
        value = Value(names[0], graph, node, ValueType(dtype, _shape(layer, port)))
        self.other_names[value] = [name for name in names[1:] if name != names[0]]
        if node is None:
            graph.inputs.append(value)
            return value
        node.outputs = [*node.outputs, value]
        if others := self.other_names[value]:
            node.origin.source = [*node.origin.source, f"{value.name} is also called {', '.join(others)}"]
        return value

    def _name_output(self, graph: Graph, result: Element) -> None:
        """A Result may state which of a tensor's names the model's output has."""
        names = sorted(name.replace("\\,", ",") for name in _NAME.findall(result.get("output_names", "")))
        value = graph.outputs[-1]
        if names and graph.owner is None and value.producer is not None and graph.outputs.count(value) == 1:
            others = dict.fromkeys([value.name, *self.other_names[value], *names])
            value.name = names[0]
            self.other_names[value] = [name for name in others if name != value.name]

    def _weight(self, layer: Element, port: Element) -> Weight:
        data, name = _data_of(layer), layer.get("name", "")
        start, length = int(data["offset"]), int(data["size"])
        dtype, shape = (
            _dtype(data["element_type"]) or "unknown",
            [int(dim.text or "") for dim in port.iterfind("dim")],
        )
        if start < 0 or length < 0:
            raise ValueError(f"'{name}' has a negative offset or size")
        if self._weights is None or start + length > self._weights.size:
            problem = "is missing" if self._weights is None else "is cut short"
            why = f"{self._weights_name} {problem}, so weights have no values"
            self.warnings[:] = [why]
            weight = missing_weight(name, dtype, shape, why)
        else:
            weight = raw_weight(name, dtype, shape, self._weights, start, length)
        weight.nbytes = weight.nbytes or length  # for a type that cannot be decoded
        weight.location = self._weights_name
        if is_small_literal(weight):
            weight.stands_for = 0
        first = self._by_range.setdefault((start, length), weight)
        return weight if first is weight else repeat_of(weight, counts_parameters=True)

    def _connect(self, node: Node, layer: Element, inputs: Mapping[str, Value]) -> None:
        node.inputs = operands = list(inputs.values())
        node.origin.macs_per_element = _macs_per_element(node, operands)
        if node.op == "ReadValue" and node.outputs:
            variable = _data_of(layer).get("variable_id", "")
            self.state[variable] = {
                "variable": variable,
                "type": str(node.writes()[0].type),
                "read_by": node.name,
            }
        for body in (child for child in layer if child.tag.endswith("body")):
            node.category, outer = "control", {}
            if node.op == "If":  # its branches read the operands themselves
                for entry in layer.iterfind(f"{body.tag.removesuffix('body')}port_map/input"):
                    outer[entry.attrib["internal_layer_id"]] = operands[int(entry.attrib["external_port_id"])]
            self.fill(self._dialect.add_subgraph(node, body.tag), body, outer)


def _data_of(layer: Element) -> Mapping[str, str]:
    data = layer.find("data")
    return {} if data is None else data.attrib


def _dtype(name: str | None) -> str | None:
    return None if name is None else _DTYPES.get(name.lower(), name.lower())


def _shape(layer: Element, port: Element) -> tuple[int | None, ...] | None:
    if layer.attrib["type"] == "Parameter" and _data_of(layer).get("shape") == "...":
        return None
    sizes = [int(dim.text or "") for dim in port.iterfind("dim")]
    return tuple(size if size >= 0 else None for size in sizes)


def _attribute(text: str) -> AttributeValue:
    """A number, a list of numbers, or else the text."""
    for kind in (int, float):
        try:
            numbers = [kind(part) for part in text.split(",")]
        except ValueError:
            continue
        return numbers if "," in text else numbers[0]
    return text


def _macs_per_element(node: Node, operands: Sequence[Value]) -> int | None:
    """The length of each dot product."""
    shapes = [value.type.shape or () for value in operands]
    if len(shapes) < 2:
        return None
    if node.op in ("Convolution", "GroupConvolution"):
        sizes = shapes[1][1 if node.op == "Convolution" else 2 :]
    elif node.op == "MatMul":
        is_transposed = node.attributes.get("transpose_b") == "true" or len(shapes[1]) == 1
        sizes = shapes[1][-1:] if is_transposed else shapes[1][-2:-1]
    else:
        return None
    return fixed_product(sizes)
