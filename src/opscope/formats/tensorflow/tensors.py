"""TensorFlow's types, shapes, constants and attributes."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from opscope.base.errors import OpscopeError
from opscope.base.limits import check_expansion
from opscope.base.source import Source
from opscope.formats import wire
from opscope.formats.lazy_weights import LazyWeight, raw_weight
from opscope.formats.tensorflow.schema import Proto
from opscope.graph.dtypes import shortest_float32
from opscope.graph.model import AttributeReference, AttributeValue
from opscope.graph.types import Shape
from opscope.graph.weights import Weight

if TYPE_CHECKING:
    from numpy.typing import NDArray

_DTYPE_NAMES = """- float32 float64 int32 uint8 int16 int8 string complex64 int64 bool int8 uint8 int32
    bfloat16 int16 uint16 uint16 complex128 float16 resource variant uint32 uint64 float8_e5m2 float8_e4m3fn
    float8_e4m3fnuz - float8_e5m2fnuz int4 uint4 int2 uint2 float4_e2m1fn"""
"""In the order of the DataType enum, with `-` for no name. A quantized type is named as its integer type."""
_DTYPES = {code: name for code, name in enumerate(_DTYPE_NAMES.split()) if name != "-"}
_REF_TYPE_OFFSET = 100
"""Added to a type's code for a mutable tensor."""
_TYPED_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "complex64": "scomplex_val",
    "complex128": "dcomplex_val",
    "float16": "half_val",
    "bfloat16": "half_val",
    "int64": "int64_val",
    "bool": "bool_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
}
"""The field of a TensorProto that lists numbers of each type. The other types use `int_val`."""

# Field numbers in a TensorProto.
_TENSOR_CONTENT = 4
_FLOAT_VAL = 5
_DOUBLE_VAL = 6

_MAX_INLINE_BYTES = 1024
_POINTER_MARK = os.urandom(12)
"""Starts a `tensor_content` that only points to the real one in the file. Random, so no file can forge it."""
_POINTER = struct.Struct("<QQ")
"""What follows the mark: an offset and a length."""
_CHUNK_ELEMENTS = 1 << 18


def dtype_name(code: int) -> str | None:
    """The name of a DataType, or None if it has none."""
    return _DTYPES.get(code % _REF_TYPE_OFFSET)


def shape_of(proto: Proto) -> Shape | None:
    """The shape in a TensorShapeProto, or None if its rank is unknown."""
    if proto.unknown_rank:
        return None
    return tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def strip_payload(reader: wire.Reader, start: int, end: int) -> bytes:
    """Copy the TensorProto in a byte range, with a pointer in place of its raw content or packed floats."""
    payloads = []
    for number, _, field_start, body_start, field_end in reader.fields(start, end):
        is_payload = number in (_TENSOR_CONTENT, _FLOAT_VAL, _DOUBLE_VAL)
        if is_payload and field_end - body_start > _MAX_INLINE_BYTES:
            payloads.append((field_start, body_start, field_end))
    if len(payloads) != 1:
        return reader.read(start, end)
    field_start, body_start, field_end = payloads[0]
    pointer = _POINTER_MARK + _POINTER.pack(body_start, field_end - body_start)
    other_fields = reader.read(start, field_start) + reader.read(field_end, end)
    return other_fields + wire.delimited(_TENSOR_CONTENT, pointer)


def constant_weight(name: str, proto: Proto, source: Source) -> Weight:
    """A TensorProto as a weight, whose elements are decoded when they are asked for."""
    dtype = dtype_name(proto.dtype) or "unknown"
    shape = [dim.size for dim in proto.tensor_shape.dim]

    def fetch() -> Iterator[NDArray[Any]]:
        return _pad_elements(weight, _read_elements(proto, dtype, source))

    weight = LazyWeight(name, dtype, shape, fetch)
    if dtype == "string":
        weight.nbytes = sum(map(len, proto.string_val))
    content = proto.tensor_content
    if content.startswith(_POINTER_MARK):
        offset, length = _POINTER.unpack(content[len(_POINTER_MARK) :])
        if length == weight.nbytes:
            return raw_weight(name, dtype, shape, source, offset, length)
    return weight


def _read_elements(proto: Proto, dtype: str, source: Source) -> NDArray[Any]:
    """The elements that a TensorProto stores, which may be fewer than its shape has."""
    import numpy as np

    from opscope.graph.dtypes import numpy_dtype

    element_type = numpy_dtype(dtype)
    if dtype == "string":
        return np.array([item.decode("utf-8", "backslashreplace") for item in proto.string_val], object)

    if content := proto.tensor_content or proto.float8_val:
        if content.startswith(_POINTER_MARK):
            offset, length = _POINTER.unpack(content[len(_POINTER_MARK) :])
            content = source.read(offset, length)
        return np.frombuffer(content, element_type, len(content) // element_type.itemsize)

    field = _TYPED_FIELDS.get(dtype, "int_val")
    numbers = list(getattr(proto, field))
    if field == "half_val":  # each integer holds the bits of one float
        return np.array(numbers, np.int64).astype(np.uint16).view(element_type)
    if element_type.kind == "c":  # real and imaginary parts alternate
        whole_pairs = numbers[: len(numbers) // 2 * 2]
        return np.array(whole_pairs, f"f{element_type.itemsize // 2}").view(element_type)
    if field == "int_val":
        return np.array(numbers, np.int64).astype(element_type)
    return np.array(numbers, element_type)


def _pad_elements(weight: Weight, elements: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield the stored elements, then repeat the last until the shape is full. With none, all are zero."""
    import numpy as np

    if len(elements) > weight.size:
        raise OpscopeError(f"'{weight.name}' holds {len(elements):,} values, too many for {weight.type}")
    check_expansion(f"the constant '{weight.name}'", elements.nbytes, weight.size * elements.itemsize)
    yield elements
    if len(elements):
        padding = elements[-1:]
    elif weight.dtype == "string":
        padding = np.array([""], elements.dtype)
    else:
        padding = np.array([0], elements.dtype)
    for start in range(len(elements), weight.size, _CHUNK_ELEMENTS):
        yield np.repeat(padding, min(_CHUNK_ELEMENTS, weight.size - start))


class Attributes(Mapping[str, AttributeValue]):
    """A NodeDef's attributes, decoded when they are asked for.

    Those whose name starts with `_` are internal to TensorFlow, and are not listed.
    """

    __slots__ = ("_node", "_source")

    def __init__(self, node: Proto, source: Source) -> None:
        self._node = node
        self._source = source

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(name for name in self._node.attr if not name.startswith("_")))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, name: str) -> AttributeValue:
        if name not in self._node.attr:
            raise KeyError(name)
        attribute = self._node.attr[name]
        kind = attribute.WhichOneof("value")
        if kind is None:
            return None
        if kind != "list":
            return self._decode(kind, getattr(attribute, kind))
        fields = attribute.list.ListFields()
        return [self._decode(field.name, item) for field, items in fields for item in items]

    def _decode(self, kind: str, item: Any) -> AttributeValue:
        """Decode an attribute or one item of a list. `kind` is the name of its field in AttrValue."""
        match kind:
            case "i":
                return int(item)
            case "s":
                return str(item.decode("utf-8", "backslashreplace"))
            case "f":
                return shortest_float32(item)
            case "type":
                return dtype_name(item)
            case "shape":
                if item.unknown_rank:
                    return None
                return [dim.size for dim in item.dim]
            case "tensor":
                return constant_weight(self._node.name, item, self._source)
            case "func":
                return str(item.name)
            case "placeholder":
                return AttributeReference(item)
        return bool(item)
