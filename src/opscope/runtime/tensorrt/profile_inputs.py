"""The inputs that a profile has to cover, from a network or, without TensorRT, from an ONNX model."""

from __future__ import annotations

from opscope.base.errors import OpscopeError
from opscope.formats.registry import read_model
from opscope.formats.tensorrt.network import is_network, network_inputs
from opscope.formats.tensorrt.records import TensorRecord
from opscope.graph.dtypes import is_integer
from opscope.graph.model import Model, Value
from opscope.runtime.tensorrt.parsing import ParserOptions, network_of

_SIZED_BY_VALUES = ("Compress", "Loop", "NonMaxSuppression", "NonZero", "StringNormalizer", "Unique")
"""TensorRT learns these sizes as it runs, so what they read is no shape tensor."""


def inputs_of(network: object) -> list[TensorRecord]:
    if is_network(network):
        return network_inputs(network)
    model = read_model(network)
    if model.format == "tensorrt-network":
        return network_inputs(network_of(model, ParserOptions()).network)
    shape_tensors = _shape_tensors(model)
    records = []
    for value in model.graph.inputs:
        if (shape := value.type.shape) is None:
            raise OpscopeError(f"input '{value.name}' needs to be a tensor of known rank for TensorRT")
        sizes = tuple(size if isinstance(size, int) else -1 for size in shape)
        symbols = tuple(size if isinstance(size, str) else None for size in shape)
        records.append(
            TensorRecord(value.name, sizes, value.type.dtype, None, value in shape_tensors, symbols)
        )
    return records


def _shape_tensors(model: Model) -> set[Value]:
    """Integer scalars and vectors whose values end up as sizes."""
    sizes = model.dialect.data_dependent_sizes(model)
    pending = [
        value
        for size in sizes
        if size.node.op not in _SIZED_BY_VALUES
        for value in (
            size.node.reads() if size.node.op in ("ConstantOfShape", "Range") else size.node.reads()[1:]
        )
    ]
    seen = set(pending)
    while pending:
        node = pending.pop().producer
        fresh = (
            [value for value in node.reads() if value not in seen]
            if node and node.category != "shape"
            else []
        )
        seen.update(fresh)
        pending += fresh
    return {
        v
        for v in model.graph.inputs
        if v in seen and is_integer(v.type.dtype) and len(v.type.shape or ()) <= 1
    }
