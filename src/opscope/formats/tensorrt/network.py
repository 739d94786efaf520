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
from opscope.formats.tensorrt.layer_graph import build_graph
from opscope.formats.tensorrt.records import LayerRecord, TensorRecord
from opscope.graph.dtypes import packed_bytes, shortest_float32
from opscope.graph.model import Model
from opscope.graph.weights import Weight

_CHUNK = 1 << 20
_ALSO_AN_INPUT = {
    "SLICE": {"start": 1, "shape": 2, "stride": 3, "axes": 5},
    "SHUFFLE": {"reshape_dims": 1},
    "FILL": {"shape": 0, "alpha": 1, "beta": 2},
    "RESIZE": {"shape": 1, "scales": 1},
    "TOPK": {"k": 1},
}
"""Attributes that mean nothing, and may not be asked for, once the input at this place is set."""


class _LiveWeight(Weight):
    __slots__ = ("_array", "_owners")

    def __init__(self, name: str, held: Any, shape: tuple[int, ...] | None, owners: object) -> None:
        is_array = isinstance(held, np.ndarray)
        dtype = held.dtype.name if is_array else bindings.dtype_name(held.dtype)
        shape = shape if shape is not None and math.prod(shape) == held.size else (held.size,)
        super().__init__(name, dtype, shape, packed_bytes(dtype, held.size) or 0)
        self._array = held if is_array else None
        self._owners = owners  # the array is a view of their memory

    def chunks(self) -> Iterator[NDArray[Any]]:
        if self._array is None:
            raise OpscopeError(f"TensorRT's bindings do not give out {self.dtype} values")
        flat = self._array.reshape(-1)
        yield from (flat[start : start + _CHUNK].copy() for start in range(0, len(flat), _CHUNK))


def is_network(live: object) -> bool:
    return type(live).__name__ == "INetworkDefinition"


def network_inputs(network: Any) -> list[TensorRecord]:
    return [_tensor(network.get_input(index)) for index in range(network.num_inputs)]


def network_outputs(network: Any) -> list[TensorRecord]:
    return [_tensor(network.get_output(index)) for index in range(network.num_outputs)]


def network_layers(network: Any, owners: object) -> list[LayerRecord]:
    trt = bindings.module_of(network)
    return [_layer(trt, network.get_layer(index), owners) for index in range(network.num_layers)]


@cache
def class_of(trt: bindings.Trt, layer_type: str) -> Any:
    """IMatrixMultiplyLayer for MATRIX_MULTIPLY. None if the bindings have no such class."""
    plain = layer_type.lower().replace("_", "")
    wanted = f"i{'if' * plain.startswith('conditional')}{plain}layer"
    return next((getattr(trt, name) for name in dir(trt) if name.lower() == wanted), None)


def read_network(network: Any, owners: object, files: list[str]) -> Model:
    """`owners` are the builder and the parser, which must outlive the weights."""
    inputs = network_inputs(network)
    graph = build_graph(network_layers(network, owners), inputs, network_outputs(network), files)
    graph.name = network.name
    model = Model("tensorrt-network", graph, producer=bindings.version_of(bindings.module_of(network)))
    model.origin = owners
    if shape_inputs := [tensor.name for tensor in inputs if tensor.is_shape_tensor]:
        model.facts["shape_inputs"] = ", ".join(shape_inputs)
    return model


def _tensor(tensor: Any) -> TensorRecord:
    shape = bindings.dims_of(tensor.shape)
    named = tensor.is_network_input and hasattr(tensor, "get_dimension_name")
    symbols = tuple(tensor.get_dimension_name(axis) for axis in range(len(shape or ()))) if named else ()
    return TensorRecord(
        tensor.name, shape, bindings.dtype_name(tensor.dtype), None, tensor.is_shape_tensor, symbols
    )


def _layer(trt: bindings.Trt, layer: Any, owners: object) -> LayerRecord:
    # Asked of the base class, as activation and pooling layers have a `type` of their own.
    kind = trt.ILayer.type.fget(layer).name
    inputs = [tensor and _tensor(tensor) for tensor in map(layer.get_input, range(layer.num_inputs))]
    outputs = [_tensor(tensor) for tensor in map(layer.get_output, range(layer.num_outputs)) if tensor]
    record = LayerRecord(layer.name, kind, inputs, outputs, metadata=getattr(layer, "metadata", "") or "")
    # A layer comes as ILayer. Any class but its own would crash the process.
    if own := class_of(trt, kind):
        given, layer.__class__ = layer.__class__, own
        try:
            _read_attributes(trt, layer, record, owners)
        finally:
            layer.__class__ = given
    if outputs and all(tensor.is_shape_tensor for tensor in outputs):
        record.attributes["is_shape_tensor"] = True
    return record


def _read_attributes(trt: bindings.Trt, layer: Any, record: LayerRecord, owners: object) -> None:
    result = record.outputs[0].shape if record.outputs else None
    overridden = {
        name
        for name, place in _ALSO_AN_INPUT.get(record.type, {}).items()
        if any(record.inputs[place : place + 1])
    }
    for name in _own_properties(trt, layer.__class__):
        if name in overridden:
            continue
        try:
            held = getattr(layer, name)
        except (TypeError, ValueError, RuntimeError):  # such as a plugin's class with no bindings
            continue
        if isinstance(held, np.ndarray | trt.Weights):
            label = record.name if record.type == "CONSTANT" else f"{record.name}.{name}"
            shape = result if record.type == "CONSTANT" else _kernel_shape(layer, record, name, held.size)
            record.weights += [_LiveWeight(label, held, shape, owners)] * bool(
                held.size or record.type == "CONSTANT"
            )
        elif isinstance(held, trt.Permutation):
            source = record.inputs[0].shape if name == "first_transpose" and record.inputs[0] else result
            record.attributes[name] = list(held)[: len(source or ())]
        elif name == "axes" and isinstance(held, int):  # one bit for each
            record.attributes[name] = [axis for axis in range(32) if held >> axis & 1]
        elif (plain := _plain(trt, held)) is not None:
            record.attributes[name] = plain


@cache
def _own_properties(trt: bindings.Trt, layer_class: Any) -> list[str]:
    members = {name: getattr(layer_class, name) for name in dir(layer_class)}
    return [
        name
        for name, member in members.items()
        if isinstance(member, property) and member is not getattr(trt.ILayer, name, None)
    ]


def _kernel_shape(layer: Any, record: LayerRecord, name: str, size: int) -> tuple[int, ...] | None:
    if name != "kernel" or record.type != "CONVOLUTION":
        return None
    window = tuple(layer.kernel_size_nd)
    return (layer.num_output_maps, size // max(1, layer.num_output_maps * math.prod(window)), *window)


def _plain(trt: bindings.Trt, held: Any) -> Any:
    if isinstance(held, trt.Dims):
        dims = bindings.dims_of(held)
        return None if dims is None else list(dims)
    if isinstance(held, trt.DataType):
        return bindings.dtype_name(held)
    if isinstance(held, float):
        return shortest_float32(held)
    if isinstance(held, int | str | list):
        return held
    return getattr(held, "name", None) or getattr(held, "plugin_type", None)
