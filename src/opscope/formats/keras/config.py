"""What the JSON configuration of a Keras model says: its layers' names, attributes and connections.

A `layer`, like a model, is a dict with a `class_name` and a `config`.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from itertools import count, pairwise
from typing import Any, NamedTuple

from opscope.formats.graph_builder import window_labels
from opscope.graph.model import AttributeValue
from opscope.graph.types import UNKNOWN, ValueType

_TRAINING_SUFFIXES = ("_initializer", "_regularizer", "_constraint")
_WIRING_KEYS = ("layers", "input_layers", "output_layers")


class TensorReference(NamedTuple):
    """A tensor, as a result of a call of a layer."""

    layer_name: str
    call_index: int
    output_index: int


Operand = tuple[TensorReference, ValueType]
"""A tensor that a layer is called with, and the type that the file declares for it."""


class Connections(NamedTuple):
    """How the layers of one model are wired."""

    calls: dict[str, list[list[Operand]]]
    """The operands of each call, by the layer's name."""
    inputs: list[TensorReference]
    outputs: list[TensorReference]


def layer_name(layer: Any) -> str:
    """The layer's name, or its class if it has none."""
    return str(layer.get("name") or layer["config"].get("name") or layer["class_name"])


def has_layers(config: Any) -> bool:
    """Whether it is a model's, with its layers. A custom layer may have any setting by that name."""
    layers = config.get("layers")
    if not isinstance(layers, list) or not all(isinstance(layer, dict) for layer in layers):
        return False
    return all("class_name" in layer and "config" in layer for layer in layers)


def is_operation(layer: Any) -> bool:
    """Whether it is a function of `keras.ops` that was applied to tensors, and no real layer."""
    return ".ops." in str(layer.get("module"))


def read_connections(config: Any, layers: Mapping[str, Any]) -> Connections:
    """Read the wiring of a functional or Sequential model, whose `layers` are given by name."""
    if "output_layers" not in config:
        return _connect_in_sequence([layer_name(layer) for layer in config["layers"]])
    calls = {
        name: [list(_find_operands(call)) for call in layer.get("inbound_nodes", ())]
        for name, layer in layers.items()
    }
    inputs = [reference for reference, _ in _find_operands(config["input_layers"])]
    outputs = [reference for reference, _ in _find_operands(config["output_layers"])]
    return Connections(calls, inputs, outputs)


def read_input_type(layer: Any, model: Any) -> ValueType:
    """The type of the input that an InputLayer, or the first layer of a Sequential, stands for."""
    config = layer["config"]
    shape = (
        config.get("batch_shape")
        or config.get("batch_input_shape")
        or model["config"].get("build_input_shape")
    )
    return _tensor_type(config.get("dtype"), shape)


def read_attributes(config: Any) -> dict[str, AttributeValue]:
    """A layer's settings as its node's attributes: all but those for its name, wiring and training."""
    hidden = ("name", *(_WIRING_KEYS if has_layers(config) else ()))
    return {
        key: _attribute_value(key, setting)
        for key, setting in config.items()
        if key not in hidden and not key.endswith(_TRAINING_SUFFIXES) and setting is not None
    }


def format_key_attributes(config: Any) -> str:
    """One short line for a layer's box, such as `stride 2×2, relu`."""
    words = window_labels(config.get("pool_size"), config.get("strides"))
    activation = config.get("activation")
    if isinstance(activation, str) and activation != "linear":
        words.append(activation)
    return ", ".join(words)


def _connect_in_sequence(names: list[str]) -> Connections:
    """One layer may stand in several places."""
    call_numbers = {name: count() for name in names}
    results = [TensorReference(name, next(call_numbers[name]), 0) for name in names]
    calls: dict[str, list[list[Operand]]] = {name: [] for name in names}
    for previous, current in pairwise(results):
        calls[current.layer_name].append([(previous, UNKNOWN)])
    return Connections(calls, inputs=results[:1], outputs=results[-1:])


def _find_operands(arguments: Any) -> Iterator[Operand]:
    """Find the tensors anywhere in nested lists and dicts.

    Keras 3 writes a tensor as a dict with its type, and Keras 2 as a list of a name and two numbers.
    """
    if isinstance(arguments, dict) and arguments.get("class_name") == "__keras_tensor__":
        tensor = arguments["config"]
        name, call_index, output_index = tensor["keras_history"]
        reference = TensorReference(str(name), int(call_index), int(output_index))
        yield reference, _tensor_type(tensor.get("dtype"), tensor.get("shape"))
    elif isinstance(arguments, dict):
        for item in arguments.values():
            yield from _find_operands(item)
    elif isinstance(arguments, list) and [type(item) for item in arguments[:3]] == [str, int, int]:
        if arguments[0] != "_CONSTANT_VALUE":
            yield TensorReference(*arguments[:3]), UNKNOWN
        yield from _find_operands(arguments[3:])  # the keyword arguments
    elif isinstance(arguments, list):
        for item in arguments:
            yield from _find_operands(item)


def _tensor_type(dtype: Any, shape: Any) -> ValueType:
    if not isinstance(dtype, str):
        dtype = None
    if isinstance(shape, dict):  # a tuple, as Keras 2 marks it
        shape = shape.get("items")
    if not isinstance(shape, list):
        return ValueType(dtype)
    return ValueType(dtype, tuple(size if type(size) is int and size >= 0 else None for size in shape))


def _attribute_value(key: str, setting: Any) -> AttributeValue:
    """A setting as an attribute. A dict becomes its JSON, or its name if it is a dtype policy."""
    if key == "function" and not isinstance(setting, str):
        return "(compiled Python code, which is not run)"
    if isinstance(setting, dict):
        policy_name = None
        if key == "dtype":
            policy_name = setting.get("config", {}).get("name")
        return str(policy_name or json.dumps(setting))
    if isinstance(setting, list):
        return [_attribute_value(key, item) for item in setting]
    scalar: AttributeValue = setting
    return scalar
