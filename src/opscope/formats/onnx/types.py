"""ONNX's element types and TypeProto, as neutral types."""

from __future__ import annotations

from opscope.formats.onnx.schema import Proto, text
from opscope.graph.types import UNKNOWN, Dim, Kind, ValueType

DTYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "string",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
    16: "bfloat16",
    17: "float8_e4m3fn",
    18: "float8_e4m3fnuz",
    19: "float8_e5m2",
    20: "float8_e5m2fnuz",
    21: "uint4",
    22: "int4",
    23: "float4_e2m1fn",
    24: "float8_e8m0fnu",
    25: "uint2",
    26: "int2",
    27: "float6_e2m3fn",
    28: "float6_e3m2fn",
}
"""The neutral name of each `TensorProto.DataType`."""
CODES = {name: code for code, name in DTYPES.items()}
"""The `TensorProto.DataType` of each neutral name."""


def dtype_name(code: int) -> str | None:
    """The neutral name of a `TensorProto.DataType`, or None for "undefined".

    A type from a newer ONNX than we know keeps its number: `type29`.
    """
    if not code:
        return None
    return DTYPES.get(code) or f"type{code}"


def read_type(proto: Proto) -> ValueType:
    """Convert a TypeProto."""
    match proto.WhichOneof("value"):
        case "tensor_type":
            return _read_tensor_type(proto.tensor_type, "tensor")
        case "sparse_tensor_type":
            return _read_tensor_type(proto.sparse_tensor_type, "sparse_tensor")
        case "sequence_type":
            return ValueType(kind="sequence", parts=(read_type(proto.sequence_type.elem_type),))
        case "optional_type":
            return ValueType(kind="optional", parts=(read_type(proto.optional_type.elem_type),))
        case "map_type":
            value_type = read_type(proto.map_type.value_type)
            return ValueType(dtype_name(proto.map_type.key_type), kind="map", parts=(value_type,))
        case "opaque_type":
            names = (proto.opaque_type.domain, proto.opaque_type.name)
            return ValueType(".".join(text(name) for name in names if name), kind="opaque")
    return UNKNOWN


def write_type(value_type: ValueType, proto: Proto) -> None:
    """Fill an empty TypeProto."""
    if value_type.is_tensor:
        if value_type == UNKNOWN:
            return
        tensor = getattr(proto, f"{value_type.kind}_type")
        tensor.elem_type = CODES.get(value_type.dtype or "", 0)
        if value_type.shape is not None:
            tensor.shape.SetInParent()
            for dim in value_type.shape:
                if isinstance(dim, int):
                    tensor.shape.dim.add(dim_value=dim)
                else:
                    tensor.shape.dim.add(dim_param=dim)  # None leaves it unset
    elif value_type.kind == "map":
        proto.map_type.key_type = CODES.get(value_type.dtype or "", 0)
        write_type(value_type.parts[0], proto.map_type.value_type)
    elif value_type.kind == "opaque":
        domain, _, name = (value_type.dtype or "").rpartition(".")
        proto.opaque_type.domain = domain
        proto.opaque_type.name = name
    else:
        container = getattr(proto, f"{value_type.kind}_type")
        container.SetInParent()
        write_type(value_type.parts[0], container.elem_type)


def _read_tensor_type(tensor: Proto, kind: Kind) -> ValueType:
    shape = None
    if tensor.HasField("shape"):
        shape = tuple(map(_read_dim, tensor.shape.dim))
    return ValueType(dtype_name(tensor.elem_type), shape, kind)


def _read_dim(dim: Proto) -> Dim:
    # Exporters also write "unknown" as -1, "-1", "?" or "None".
    if dim.HasField("dim_value"):
        size: int = dim.dim_value
        return size if size >= 0 else None
    symbol = text(dim.dim_param)
    if symbol in ("", "?", "-1", "None"):
        return None
    return symbol
