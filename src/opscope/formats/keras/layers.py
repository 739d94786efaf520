"""A Keras configuration as a graph with one node for each layer, however often it is called."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any

from opscope.base.errors import MALFORMED
from opscope.formats.graph_builder import (
    Description,
    add_weight,
    guess_category,
    window_words,
)
from opscope.formats.keras.dialect import KerasDialect
from opscope.formats.keras.shapes import result_type
from opscope.graph.categories import Category
from opscope.graph.model import AttributeValue, Graph, Node, Value
from opscope.graph.types import ValueType, fill_unknown
from opscope.graph.weights import Weight

TensorReference = tuple[str, int, int]
"""A layer's name, which of its calls, and which result of that."""

_FOR_TRAINING = (
    "_initializer",
    "_regularizer",
    "_constraint",
    "name",
    "layers",
    "input_layers",
    "output_layers",
)


class LayerBuilder:
    def __init__(self, dialect: KerasDialect, weights: Mapping[str, Weight], is_archive: bool) -> None:
        self._dialect, self._weights, self._is_archive = dialect, dict(weights), is_archive
        self._paths = sorted(weights)

    def fill(self, graph: Graph, model: Any, folder: str) -> None:
        """`folder` is where the model's weights are in the HDF5 file."""
        config = model["config"]
        if "layers" not in config:
            self._attach(self._node(graph, model), folder)
            return
        layers = {_name(layer): layer for layer in config["layers"]}
        calls, inputs, outputs = _wiring(config, layers)
        nodes = {name: self._node(graph, layer) for name, layer in layers.items()}
        latest: Counter[str] = Counter()
        for name, call, _ in (
            *outputs,
            *(found for listed in calls.values() for one in listed for found, _ in one),
        ):
            latest[name] = max(latest[name], call + 1)
        values: dict[TensorReference, Value] = {}

        def value_of(reference: TensorReference) -> Value:
            name, call, place = reference
            # A nested model counts its own definition as its first call.
            key = (name, max(0, call - max(0, latest[name] - max(1, len(calls[name])))), place)
            if key not in values:
                values[key] = Value(f"{name}{f':{key[1]}.{place}' * any(key[1:])}", graph, nodes[name])
                nodes[name].outputs = [*nodes[name].outputs, values[key]]
            return values[key]

        for reference in inputs:
            layer = layers[reference[0]]
            is_input = layer["class_name"] == "InputLayer"
            value = Value(reference[0] + "_input" * (not is_input), graph, None, _input_type(layer, model))
            graph.inputs.append(value)
            if is_input:
                values[reference[0], 0, 0] = value
            else:  # a Sequential that starts without an InputLayer
                nodes[reference[0]].inputs = [value]
        for name, node in nodes.items():
            for reference, stated in (found for call in calls[name] for found in call):
                node.inputs = [*node.inputs, value_of(reference)]
                value_of(reference).type = fill_unknown(value_of(reference).type, stated)
        graph.outputs = [value_of(reference) for reference in outputs]
        for (name, node), own in zip(nodes.items(), self._folders(folder, layers)):
            results = [values.get((name, call, 0)) for call in range(max(1, len(calls[name])))]
            self._complete(node, layers[name], own, results)

    def _node(self, graph: Graph, layer: Any) -> Node:
        kind, config = str(layer["class_name"]), layer["config"]
        category: Category = (
            "constant" if kind == "InputLayer" else "call" if "layers" in config else guess_category(kind)
        )
        attributes = {
            key: _plain(key, held)
            for key, held in config.items()
            if not key.endswith(_FOR_TRAINING) and held is not None
        }
        described = Description(attributes, _key(config))
        return self._dialect.add_node(graph, _name(layer), kind, category, described)

    def _complete(self, node: Node, layer: Any, folder: str, results: list[Value | None]) -> None:
        """`results` has the first of each call, if that is used."""
        calls = len(results)
        if calls > 1:
            node.origin.attributes["calls"] = calls
            node.origin.key = ", ".join(filter(None, [node.origin.key, f"called {calls} times"]))
        operands = node.reads()
        if "layers" in layer["config"]:
            node.category = "control" if calls > 1 else "call"
            body = self._dialect.add_subgraph(node, "model")
            self.fill(body, layer, folder)
            for value, inner in zip(node.writes(), body.outputs * calls):
                value.type = fill_unknown(value.type, inner.type)
            return
        self._attach(node, folder)
        self._add_rules(node, layer, operands, results)

    def _add_rules(self, node: Node, layer: Any, operands: list[Value], results: list[Value | None]) -> None:
        is_raw = re.search("Lambda|OpLayer", node.op) or ".ops." in str(layer.get("module"))
        if is_raw and node.category not in ("activation", "conversion", "math"):
            self._dialect.moving_batch.add(node)
            return
        rule, each = partial(result_type, node.op, layer["config"]), len(operands) // len(results)
        for call, value in enumerate(results):
            if value is not None and (given := operands[call * each : (call + 1) * each]):
                self._dialect.rules[value] = rule, given
                with suppress(*MALFORMED):  # a setting of a form that the rule does not know
                    value.type = fill_unknown(value.type, rule([operand.type for operand in given]))

    def _folders(self, folder: str, layers: Mapping[str, Any]) -> Iterator[str]:
        """An archive goes by class and count, and an HDF5 file by name."""
        counts: Counter[str] = Counter()
        for name, layer in layers.items():
            if not self._is_archive:
                yield self._legacy_folder(folder, name)
                continue
            words = re.sub(
                r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", str(layer["class_name"]).rpartition(">")[2]
            )
            kind = "operation" if ".ops." in str(layer.get("module")) else words.lower()
            own = f"{kind}_{counts[kind]}" if counts[kind] else kind
            counts[kind] += 1
            choices = [
                f"{folder}/{holder}/{own}".lstrip("/")
                for holder in ("layers", "_layer_checkpoint_dependencies")
            ]
            yield next(filter(self._under, choices), choices[0])

    def _legacy_folder(self, folder: str, name: str) -> str:
        """Below a nested model, a weight's path may repeat the names of the models around it."""
        if self._under(f"{folder}/{name}") or "/" not in folder:
            return f"{folder}/{name}"
        deeper = (path.partition(f"/{name}/") for path in self._under(folder))
        return next((f"{start}/{name}" for start, found, _ in deeper if found), f"{folder}/{name}")

    def _under(self, folder: str) -> list[str]:
        if not folder:
            return [path for path in self._paths if not path.startswith("optimizer")]
        return self._paths[bisect_left(self._paths, f"{folder}/") : bisect_left(self._paths, f"{folder}0")]

    def _attach(self, node: Node, folder: str) -> None:
        weights = [self._weights.pop(path) for path in self._under(folder) if path in self._weights]
        for weight in weights:
            own = weight.name.removeprefix(folder).replace("vars/", "").strip("/")
            weight.name = f"{node.name}/{own}" if self._is_archive else own.removesuffix(":0")
        weights.sort(key=lambda weight: -len(weight.shape))
        node.inputs = [*node.inputs, *(add_weight(node.graph, weight) for weight in weights)]


def _name(layer: Any) -> str:
    return str(layer.get("name") or layer["config"].get("name") or layer["class_name"])


Calls = list[list[tuple[TensorReference, ValueType]]]


def _wiring(
    config: Any, layers: Mapping[str, Any]
) -> tuple[dict[str, Calls], list[TensorReference], list[TensorReference]]:
    """What each layer is called with, and the model's inputs and outputs."""
    if "output_layers" in config:
        calls = {
            name: [list(_references(call)) for call in layer.get("inbound_nodes", ())]
            for name, layer in layers.items()
        }
        inputs, outputs = (
            [found for found, _ in _references(config[key])] for key in ("input_layers", "output_layers")
        )
        return calls, inputs, outputs
    chain: list[TensorReference] = [(name, 0, 0) for name in layers]
    following: dict[str, Calls] = {name: [] for name in layers}
    for before, (name, _, _) in pairwise(chain):
        following[name] = [[(before, ValueType())]]
    return following, chain[:1], chain[-1:]


def _references(held: Any) -> Iterator[tuple[TensorReference, ValueType]]:
    """Keras 3 writes tensors with their types, and Keras 2 lists of a name and two numbers."""
    if isinstance(held, dict) and held.get("class_name") == "__keras_tensor__":
        name, call, place = held["config"]["keras_history"]
        yield (
            (str(name), int(call), int(place)),
            _type(held["config"].get("dtype"), held["config"].get("shape")),
        )
    elif isinstance(held, list) and [type(item) for item in held[:3]] == [str, int, int]:
        yield from [((held[0], held[1], held[2]), ValueType())] * (held[0] != "_CONSTANT_VALUE")
        yield from _references(held[3:])
    elif isinstance(held, dict | list):
        for item in held.values() if isinstance(held, dict) else held:
            yield from _references(item)


def _type(dtype: Any, shape: Any) -> ValueType:
    shape = shape.get("items") if isinstance(shape, dict) else shape  # a tuple, as Keras 2 marks it
    dims = (
        tuple(size if type(size) is int and size >= 0 else None for size in shape)
        if isinstance(shape, list)
        else None
    )
    return ValueType(dtype if isinstance(dtype, str) else None, dims)


def _input_type(layer: Any, model: Any) -> ValueType:
    config = layer["config"]
    shape = (
        config.get("batch_shape")
        or config.get("batch_input_shape")
        or model["config"].get("build_input_shape")
    )
    return _type(config.get("dtype"), shape)


def _plain(key: str, held: Any) -> AttributeValue:
    if key == "function" and not isinstance(held, str):
        return "(compiled Python code, which is not run)"
    if isinstance(held, dict):
        named = held.get("config", {}).get("name") if key == "dtype" else None
        return str(named or json.dumps(held))
    return [_plain(key, item) for item in held] if isinstance(held, list) else held


def _key(config: Any) -> str:
    words = window_words(config.get("pool_size"), config.get("strides"))
    activation = config.get("activation")
    return ", ".join(words + [activation] * (isinstance(activation, str) and activation != "linear"))
