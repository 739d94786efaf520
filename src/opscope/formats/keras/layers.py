"""A Keras configuration as a graph with one node for each layer, however often it is called."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from opscope.base.errors import MALFORMED_ERRORS
from opscope.formats.graph_builder import Description, add_weight
from opscope.formats.keras.config import (
    Connections,
    TensorReference,
    format_key_attributes,
    has_layers,
    is_operation,
    layer_name,
    read_attributes,
    read_connections,
    read_input_type,
)
from opscope.formats.keras.dialect import KerasDialect, LayerCall
from opscope.formats.keras.shapes import infer_result_type
from opscope.formats.keras.weight_index import WeightIndex
from opscope.formats.op_categories import guess_category
from opscope.graph.categories import Category
from opscope.graph.model import Graph, Node, Value
from opscope.graph.types import fill_unknown

_ELEMENTWISE_CATEGORIES = ("activation", "conversion", "math")


class LayerBuilder:
    """Adds the layers of a model, and of the models nested in it, to graphs."""

    def __init__(self, dialect: KerasDialect, weights: WeightIndex) -> None:
        self._dialect = dialect
        self._weights = weights

    def fill(self, graph: Graph, model: Any, weight_group: str) -> None:
        """Fill an empty graph from a model's configuration. `weight_group` is its path in the HDF5 file."""
        config = model["config"]
        if not has_layers(config):  # a subclassed model is one node
            self._attach_weights(self._add_node(graph, model), model, weight_group)
            return

        layers = {layer_name(layer): layer for layer in config["layers"]}
        connections = read_connections(config, layers)
        nodes = {name: self._add_node(graph, layer) for name, layer in layers.items()}
        wiring = _Wiring(graph, nodes, connections)
        wiring.add_inputs(model, layers)
        wiring.connect()

        groups = self._weights.layer_groups(weight_group, config["layers"])
        for name, node in nodes.items():
            layer, group = layers[name], groups[name]
            first_results = wiring.first_results(name)
            call_count = len(first_results)
            if call_count > 1:
                _label_shared_layer(node, call_count)
            if has_layers(layer["config"]):
                self._add_nested_model(node, layer, group, call_count)
            else:
                operands = node.reads()  # before the weights join them
                self._attach_weights(node, layer, group)
                self._record_calls(node, layer, operands, first_results)

    def _add_node(self, graph: Graph, layer: Any) -> Node:
        class_name = str(layer["class_name"])
        config = layer["config"]
        category: Category
        if class_name == "InputLayer":
            category = "constant"
        elif has_layers(config):
            category = "call"
        else:
            category = guess_category(class_name)
        description = Description(read_attributes(config), format_key_attributes(config))
        return self._dialect.add_node(graph, layer_name(layer), class_name, category, description)

    def _add_nested_model(self, node: Node, model: Any, weight_group: str, call_count: int) -> None:
        """Give the node a subgraph. One that is called more than once runs repeatedly, as a loop's does."""
        node.category = "control" if call_count > 1 else "call"
        body = self._dialect.add_subgraph(node, "model")
        self.fill(body, model, weight_group)
        for value, body_output in zip(node.writes(), body.outputs * call_count):
            value.type = fill_unknown(value.type, body_output.type)

    def _attach_weights(self, node: Node, layer: Any, weight_group: str) -> None:
        # TimeDistributed has no weights but its layer's, which the model may also use by itself.
        owner = layer["config"].get("layer", layer) if node.op == "TimeDistributed" else layer
        weights = self._weights.claim(weight_group, node.name, owner["config"])
        node.inputs = [*node.inputs, *(add_weight(node.graph, weight) for weight in weights)]

    def _record_calls(
        self, node: Node, layer: Any, operands: list[Value], first_results: list[Value | None]
    ) -> None:
        """Tell the dialect how to infer the type of each call's first result, and infer it once."""
        is_raw_operation = re.search("Lambda|OpLayer", node.op) or is_operation(layer)
        if is_raw_operation and node.category not in _ELEMENTWISE_CATEGORIES:
            self._dialect.may_move_batch.add(node)
            return

        infer_type = partial(infer_result_type, node.op, layer["config"])
        operands_per_call = len(operands) // len(first_results)
        for call_index, result in enumerate(first_results):
            start = call_index * operands_per_call
            call_operands = operands[start : start + operands_per_call]
            if result is None or not call_operands:
                continue
            self._dialect.calls[result] = LayerCall(infer_type, call_operands)
            with suppress(*MALFORMED_ERRORS):  # a setting of a form that the rule does not know
                inferred = infer_type([operand.type for operand in call_operands])
                result.type = fill_unknown(result.type, inferred)


class _Wiring:
    """Connects the nodes of one model. A layer's result is made when something first refers to it."""

    def __init__(self, graph: Graph, nodes: Mapping[str, Node], connections: Connections) -> None:
        self._graph = graph
        self._nodes = nodes
        self._connections = connections
        self._referenced_calls = _count_referenced_calls(connections)
        self._values: dict[tuple[str, int, int], Value] = {}
        """By the layer's name, the call's index within this model, and the output's index."""

    def add_inputs(self, model: Any, layers: Mapping[str, Any]) -> None:
        """Give the graph its inputs."""
        for name, _, _ in self._connections.inputs:
            layer = layers[name]
            value = Value(name, self._graph, None, read_input_type(layer, model))
            self._graph.inputs.append(value)
            if layer["class_name"] == "InputLayer":
                self._values[name, 0, 0] = value
            else:  # a Sequential that starts without an InputLayer
                value.name = f"{name}_input"
                self._nodes[name].inputs = [value]

    def connect(self) -> None:
        """Give each node the operands of all its calls, and the graph its outputs."""
        for name, node in self._nodes.items():
            for operands in self._connections.calls[name]:
                for reference, declared_type in operands:
                    value = self._resolve(reference)
                    value.type = fill_unknown(value.type, declared_type)
                    node.inputs = [*node.inputs, value]
        self._graph.outputs = [self._resolve(reference) for reference in self._connections.outputs]

    def first_results(self, name: str) -> list[Value | None]:
        """The first result of each call of a layer, or None where nothing uses it."""
        return [self._values.get((name, call_index, 0)) for call_index in range(self._call_count(name))]

    def _call_count(self, name: str) -> int:
        """How often this model calls a layer. An InputLayer lists no call, but counts as one."""
        return max(1, len(self._connections.calls[name]))

    def _resolve(self, reference: TensorReference) -> Value:
        name, call_index, output_index = reference
        # A nested model counts its own definition as its first call, which is not listed.
        unlisted_calls = max(0, self._referenced_calls[name] - self._call_count(name))
        call_index = max(0, call_index - unlisted_calls)
        key = (name, call_index, output_index)
        if key not in self._values:
            value_name = name
            if call_index or output_index:
                value_name = f"{name}:{call_index}.{output_index}"
            node = self._nodes[name]
            self._values[key] = Value(value_name, self._graph, node)
            node.outputs = [*node.outputs, self._values[key]]
        return self._values[key]


def _count_referenced_calls(connections: Connections) -> Counter[str]:
    """How many calls each layer has, to judge by the highest index that a reference gives."""
    references = list(connections.outputs)
    for calls in connections.calls.values():
        for operands in calls:
            references += [reference for reference, _ in operands]
    counts: Counter[str] = Counter()
    for name, call_index, _ in references:
        counts[name] = max(counts[name], call_index + 1)
    return counts


def _label_shared_layer(node: Node, call_count: int) -> None:
    """Say in the node's attributes, and in its box, how often it is called."""
    description: Description = node.origin
    description.attributes = {**description.attributes, "calls": call_count}
    if description.key_attributes:
        description.key_attributes += ", "
    description.key_attributes += f"called {call_count} times"
