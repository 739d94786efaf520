"""Reading a live INetworkDefinition."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.base.errors import OpscopeError
from opscope.formats.tensorrt import bindings
from opscope.formats.tensorrt.dialect import LayerDialect
from opscope.formats.tensorrt.layer_graph import build_graph
from opscope.formats.tensorrt.records import LayerRecord, TensorRecord
from opscope.graph.dtypes import packed_bytes, shortest_float32
from opscope.graph.model import Model
from opscope.graph.weights import Weight

_CHUNK_ELEMENTS = 1 << 20
_AXES_MASK_BITS = 32
_OVERRIDING_INPUTS = {
    "SLICE": {"start": 1, "shape": 2, "stride": 3, "axes": 5},
    "SHUFFLE": {"reshape_dims": 1},
    "FILL": {"shape": 0, "alpha": 1, "beta": 2},
    "RESIZE": {"shape": 1, "scales": 1},
    "TOPK": {"k": 1},
}
"""By layer type, the attributes that mean nothing, and may not be read, once this input is set."""


class _LiveWeight(Weight):
    """A layer's weights, which stay in TensorRT's memory."""

    __slots__ = ("_array", "_owners")

    def __init__(self, name: str, weights: Any, shape: tuple[int, ...] | None, owners: object) -> None:
        # The bindings give an array, or an opaque `Weights` for a type that numpy lacks.
        self._array: NDArray[Any] | None = None
        if isinstance(weights, np.ndarray):
            self._array = weights
            dtype = weights.dtype.name
        else:
            dtype = bindings.dtype_name(weights.dtype)
        if shape is None or math.prod(shape) != weights.size:
            shape = (weights.size,)
        super().__init__(name, dtype, shape, packed_bytes(dtype, weights.size) or 0)
        self._owners = owners  # the array is a view of their memory

    def chunks(self) -> Iterator[NDArray[Any]]:
        if self._array is None:
            raise OpscopeError(f"TensorRT's bindings do not give out {self.dtype} values")
        flat = self._array.reshape(-1)
        for start in range(0, len(flat), _CHUNK_ELEMENTS):
            yield flat[start : start + _CHUNK_ELEMENTS].copy()


def is_network(live: object) -> bool:
    """Whether an object is an INetworkDefinition. This does not import TensorRT."""
    return type(live).__name__ == "INetworkDefinition"


def read_network(network: Any, owners: object, files: list[str]) -> Model:
    """Read a network into a model. `owners` are its builder and parser, which must outlive the weights."""
    inputs = network_inputs(network)
    layers = network_layers(network, owners)
    graph = build_graph(layers, inputs, network_outputs(network), LayerDialect(files))
    graph.name = network.name
    producer = bindings.version_of(bindings.module_of(network))
    model = Model("tensorrt-network", graph, producer=producer, origin=owners)
    if shape_inputs := [tensor.name for tensor in inputs if tensor.is_shape_tensor]:
        model.facts["shape_inputs"] = ", ".join(shape_inputs)
    _add_settings(model, network)
    return model


def _add_settings(model: Model, network: Any) -> None:
    """Add the formats that inputs and outputs may have, unless that is only linear, and the debug tensors."""
    formats = bindings.module_of(network).TensorFormat.__members__
    inputs = list(map(network.get_input, range(network.num_inputs)))
    rows = []
    for tensor in (*inputs, *map(network.get_output, range(network.num_outputs))):
        allowed = [name for name, member in formats.items() if tensor.allowed_formats >> int(member) & 1]
        if allowed not in ([], ["LINEAR"], list(formats)):
            rows.append({"tensor": tensor.name, "format": ", ".join(allowed)})
    if rows:
        model.tables["formats"] = rows
    if hasattr(network, "is_debug_tensor"):
        layers = map(network.get_layer, range(network.num_layers))
        results = [layer.get_output(index) for layer in layers for index in range(layer.num_outputs)]
        if names := [
            tensor.name for tensor in (*inputs, *results) if tensor and network.is_debug_tensor(tensor)
        ]:
            model.facts["debug_tensors"] = ", ".join(names)


def network_inputs(network: Any) -> list[TensorRecord]:
    """A network's inputs, with the names of their dimensions."""
    return [_read_tensor(network.get_input(index)) for index in range(network.num_inputs)]


def network_outputs(network: Any) -> list[TensorRecord]:
    """The tensors that a network marks as outputs."""
    return [_read_tensor(network.get_output(index)) for index in range(network.num_outputs)]


def network_layers(network: Any, owners: object) -> list[LayerRecord]:
    """A network's layers. Their weights keep `owners` alive."""
    trt = bindings.module_of(network)
    return [_read_layer(trt, network.get_layer(index), owners) for index in range(network.num_layers)]


@cache
def class_of(trt: bindings.Trt, layer_type: str) -> Any:
    """The class of a layer type, such as IMatrixMultiplyLayer for MATRIX_MULTIPLY. None if there is none."""
    stem = layer_type.lower().replace("_", "")
    if stem.startswith("conditional"):
        stem = f"if{stem}"  # IIfConditionalInputLayer for CONDITIONAL_INPUT
    for name in dir(trt):
        if name.lower() == f"i{stem}layer":
            return getattr(trt, name)
    return None


def _read_tensor(tensor: Any) -> TensorRecord:
    shape = bindings.dims_of(tensor.shape)
    symbols: tuple[str | None, ...] = ()
    if tensor.is_network_input and shape and hasattr(tensor, "get_dimension_name"):
        symbols = tuple(tensor.get_dimension_name(axis) for axis in range(len(shape)))
    dtype = bindings.dtype_name(tensor.dtype)
    return TensorRecord(tensor.name, shape, dtype, is_shape_tensor=tensor.is_shape_tensor, symbols=symbols)


def _read_layer(trt: bindings.Trt, layer: Any, owners: object) -> LayerRecord:
    # The base class is asked, as activation and pooling layers have a `type` of their own.
    layer_type = trt.ILayer.type.fget(layer).name
    inputs = [
        _read_tensor(tensor) if tensor else None for tensor in map(layer.get_input, range(layer.num_inputs))
    ]
    outputs = [_read_tensor(tensor) for tensor in map(layer.get_output, range(layer.num_outputs)) if tensor]
    metadata = getattr(layer, "metadata", "") or ""
    record = LayerRecord(layer.name, layer_type, inputs, outputs, metadata=metadata)
    # A layer comes as an ILayer, and shows its attributes only as its own class. Any other would crash.
    if layer_class := class_of(trt, layer_type):
        original_class = layer.__class__
        layer.__class__ = layer_class
        try:
            _read_properties(trt, layer, record, owners)
        finally:
            layer.__class__ = original_class
    if getattr(layer, "precision_is_set", False):
        record.attributes["precision"] = bindings.dtype_name(layer.precision)
    if outputs and all(tensor.is_shape_tensor for tensor in outputs):
        record.attributes["is_shape_tensor"] = True
    return record


def _read_properties(trt: bindings.Trt, layer: Any, record: LayerRecord, owners: object) -> None:
    """Add a layer's properties to its record, as weights and attributes."""
    overridden = set()
    for name, index in _OVERRIDING_INPUTS.get(record.type, {}).items():
        if index < len(record.inputs) and record.inputs[index] is not None:
            overridden.add(name)
    output_shape = record.outputs[0].shape if record.outputs else None

    for name in _own_properties(trt, layer.__class__):
        if name in overridden:
            continue
        try:
            value = getattr(layer, name)
        except (TypeError, ValueError, RuntimeError):  # such as a plugin's class with no bindings
            continue
        if isinstance(value, np.ndarray | trt.Weights):
            if record.type == "CONSTANT":
                record.weights.append(_LiveWeight(record.name, value, output_shape, owners))
            elif value.size:
                shape = _kernel_shape(layer, record, name, value.size)
                record.weights.append(_LiveWeight(f"{record.name}.{name}", value, shape, owners))
        elif isinstance(value, trt.Permutation):  # it has a fixed length, whatever the tensor's rank
            permuted_shape = output_shape
            if name == "first_transpose" and record.inputs[0]:
                permuted_shape = record.inputs[0].shape
            record.attributes[name] = list(value)[: len(permuted_shape or ())]
        elif name == "axes" and isinstance(value, int):  # one bit for each axis
            record.attributes[name] = [axis for axis in range(_AXES_MASK_BITS) if value >> axis & 1]
        elif name == "attention":
            record.attributes["decomposable"] = value.decomposable
        elif (attribute := _to_attribute(trt, value)) is not None:
            record.attributes[name] = attribute


@cache
def _own_properties(trt: bindings.Trt, layer_class: Any) -> list[str]:
    """The names of the properties that a class of layer does not inherit from ILayer."""
    names = []
    for name in dir(layer_class):
        member = getattr(layer_class, name)
        if isinstance(member, property) and member is not getattr(trt.ILayer, name, None):
            names.append(name)
    return names


def _kernel_shape(layer: Any, record: LayerRecord, name: str, size: int) -> tuple[int, ...] | None:
    """The shape of a convolution's kernel, which TensorRT stores flat. None for any other weights."""
    if name != "kernel" or record.type != "CONVOLUTION":
        return None
    window = tuple(layer.kernel_size_nd)
    input_channels = size // max(1, layer.num_output_maps * math.prod(window))
    return (layer.num_output_maps, input_channels, *window)


def _to_attribute(trt: bindings.Trt, value: Any) -> Any:
    """A property's value as plain data. An enum or a plugin gives its name, and any other object None."""
    if isinstance(value, trt.Dims):
        dims = bindings.dims_of(value)
        if dims is None:
            return None
        return list(dims)
    if isinstance(value, trt.DataType):
        return bindings.dtype_name(value)
    if isinstance(value, float):
        return shortest_float32(value)
    if isinstance(value, int | str | list):
        return value
    return getattr(value, "name", None) or getattr(value, "plugin_type", None)
