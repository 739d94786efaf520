"""The inputs that a profile has to cover, from a network or, without TensorRT, from an ONNX model."""

from __future__ import annotations

from opscope.base.errors import OpscopeError
from opscope.formats.registry import read_model
from opscope.formats.tensorrt.network import is_network, network_inputs
from opscope.formats.tensorrt.records import TensorRecord
from opscope.graph.dtypes import is_integer
from opscope.graph.model import Model, Value
from opscope.graph.model_like import ModelLike
from opscope.runtime.tensorrt.parsing import ParserOptions, to_live_network

_OPS_SIZED_AT_RUN_TIME = ("Compress", "Loop", "NonMaxSuppression", "NonZero", "StringNormalizer", "Unique")
"""TensorRT learns the sizes of their results as it runs, so what they read is no shape tensor."""
_OPS_WITHOUT_DATA_INPUT = ("ConstantOfShape", "Range")
"""All their inputs decide the result's size. Other operators take data first, and sizes after it."""


def read_inputs(network: ModelLike) -> list[TensorRecord]:
    """The inputs of a TensorRT network, or of anything that `load` takes, as TensorRT sees them."""
    if is_network(network):
        return network_inputs(network)
    model = read_model(network)
    if model.format == "tensorrt-network":
        return network_inputs(to_live_network(model, ParserOptions()).network)
    shape_tensors = _find_shape_tensors(model)
    records = []
    for value in model.graph.inputs:
        shape = value.type.shape
        if shape is None:
            raise OpscopeError(f"input '{value.name}' needs to be a tensor of known rank for TensorRT")
        record = TensorRecord(
            name=value.name,
            shape=tuple(dim if isinstance(dim, int) else -1 for dim in shape),
            dtype=value.type.dtype,
            is_shape_tensor=value in shape_tensors,
            symbols=tuple(dim if isinstance(dim, str) else None for dim in shape),
        )
        records.append(record)
    return records


def _find_shape_tensors(model: Model) -> set[Value]:
    """The inputs that are integer scalars or vectors, and whose values end up as sizes."""
    pending = _size_operands(model)
    seen = set(pending)
    while pending:
        node = pending.pop().producer
        if node is None or node.category == "shape":  # a Shape node does not read its input's values
            continue
        for value in node.reads():
            if value not in seen:
                seen.add(value)
                pending.append(value)
    shape_tensors = set()
    for value in model.graph.inputs:
        if value in seen and is_integer(value.type.dtype) and len(value.type.shape or ()) <= 1:
            shape_tensors.add(value)
    return shape_tensors


def _size_operands(model: Model) -> list[Value]:
    """The operands whose values TensorRT needs before a run, to work out the size of a result."""
    operands = []
    for size in model.dialect.data_dependent_sizes(model):
        if size.node.op in _OPS_WITHOUT_DATA_INPUT:
            operands += size.node.reads()
        elif size.node.op not in _OPS_SIZED_AT_RUN_TIME:
            operands += size.node.reads()[1:]
    return operands
