"""Converting types and attributes to and from onnx-ir, whose objects onnx-shape-inference works on."""

from __future__ import annotations

import logging

import onnx
import onnx_ir as ir

from opscope.formats.onnx.attributes import value_field
from opscope.formats.onnx.schema import Proto, text
from opscope.formats.onnx.types import CODES, dtype_name
from opscope.graph.types import Dim, ValueType

_MAX_EXPRESSION_LENGTH = 160
"""A symbolic size that is longer counts as unknown. Each node can double an expression's length."""
_CONTAINER_TYPES = {"sequence": ir.SequenceType, "optional": ir.OptionalType}
_IR_DTYPES = frozenset(ir.DataType)


def to_ir_attribute(proto: Proto) -> ir.Attr:
    """Convert an AttributeProto. Integers, the most common, skip onnx-ir's slower deserializer."""
    name = text(proto.name)
    match value_field(proto):
        case "i":
            return ir.AttrInt64(name, proto.i)
        case "ints":
            return ir.AttrInt64s(name, proto.ints[:])
    # Read alone, a nested graph that captures values would be logged as invalid.
    logger = logging.getLogger("onnx_ir.serde")
    was_disabled = logger.disabled
    logger.disabled = True
    try:
        return ir.serde.deserialize_attribute(onnx.AttributeProto.FromString(proto.SerializeToString()))
    finally:
        logger.disabled = was_disabled


def to_ir_type(value_type: ValueType) -> ir.TypeProtocol | None:
    """Convert a type, without its shape. None if it is unknown or onnx-ir has no such type."""
    if value_type.is_tensor:
        code = CODES.get(value_type.dtype or "")
        if code in _IR_DTYPES:
            return ir.TensorType(ir.DataType(code))
    elif value_type.kind in _CONTAINER_TYPES:
        element_type = to_ir_type(value_type.parts[0])
        if element_type is not None:
            container: ir.TypeProtocol = _CONTAINER_TYPES[value_type.kind](element_type)
            return container
    return None


def type_of_ir_value(ir_value: ir.Value) -> ValueType:
    """The neutral type of an onnx-ir value. Tensors inside a container have no shape."""
    ir_type = ir_value.type
    if ir_type is not None and not isinstance(ir_type, ir.TensorType):
        return _from_ir_type(ir_type)
    shape = None
    if ir_value.shape is not None:
        shape = tuple(map(_from_ir_dim, ir_value.shape.dims))
    if ir_type is None:
        return ValueType(None, shape)
    return ValueType(dtype_name(ir_type.dtype), shape)


def _from_ir_type(ir_type: ir.TypeProtocol | ir.DataType) -> ValueType:
    if isinstance(ir_type, ir.SequenceType):
        return ValueType(kind="sequence", parts=(_from_ir_type(ir_type.elem_type),))
    if isinstance(ir_type, ir.OptionalType):
        return ValueType(kind="optional", parts=(_from_ir_type(ir_type.elem_type),))
    if isinstance(ir_type, ir.DataType):
        return ValueType(dtype_name(ir_type))
    return ValueType(dtype_name(ir_type.dtype or 0))


def _from_ir_dim(dim: int | ir.SymbolicDim) -> Dim:
    size = dim.value if isinstance(dim, ir.SymbolicDim) else int(dim)
    if isinstance(size, str) and size.removeprefix("-").isdecimal():
        size = int(size)
    if isinstance(size, str) and len(size) > _MAX_EXPRESSION_LENGTH:
        return None
    if isinstance(size, int) and size < 0:
        return None
    return size
