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
from opscope.formats.lazy_weights import FetchedWeight, raw_weight
from opscope.formats.tensorflow.schema import Proto
from opscope.graph.dtypes import shortest_float32
from opscope.graph.model import AttributeReference, AttributeValue
from opscope.graph.types import Shape
from opscope.graph.weights import Weight

if TYPE_CHECKING:
    from numpy.typing import NDArray

_NAMES = """- float32 float64 int32 uint8 int16 int8 string complex64 int64 bool int8 uint8 int32 bfloat16
    int16 uint16 uint16 complex128 float16 resource variant uint32 uint64 float8_e5m2 float8_e4m3fn
    float8_e4m3fnuz - float8_e5m2fnuz int4 uint4 int2 uint2 float4_e2m1fn"""
_DTYPES = {code: name for code, name in enumerate(_NAMES.split()) if name != "-"}
_REFERENCE = 100
"""Added to a type's code for a mutable tensor."""
_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "complex64": "scomplex_val",
    "complex128": "dcomplex_val",
    **dict.fromkeys(("float16", "bfloat16"), "half_val"),
    **{name: f"{name}_val" for name in ("string", "int64", "bool", "uint32", "uint64")},
}
_CONTENT, _FLOATS, _DOUBLES = 4, 5, 6
_MARK = os.urandom(12)
"""Starts a `tensor_content` that only tells where the real one lies. Random, so no file can forge it."""
_RANGE = struct.Struct("<QQ")
_CHUNK = 1 << 18


def dtype_name(code: int) -> str | None:
    return _DTYPES.get(code % _REFERENCE)


def shape_of(proto: Proto) -> Shape | None:
    return None if proto.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in proto.dim)


def without_payload(reader: wire.Reader, start: int, end: int) -> bytes:
    """A large TensorProto with a mark in place of its raw or packed floats."""
    payloads = [
        f for f in reader.fields(start, end) if f[0] in (_CONTENT, _FLOATS, _DOUBLES) and f[4] - f[3] > 1024
    ]
    if len(payloads) != 1:
        return reader.read(start, end)
    _, _, field_start, body, field_end = payloads[0]
    mark = wire.delimited(_CONTENT, _MARK + _RANGE.pack(body, field_end - body))
    return reader.read(start, field_start) + reader.read(field_end, end) + mark


def constant(name: str, proto: Proto, source: Source) -> Weight:
    dtype, shape = dtype_name(proto.dtype) or "unknown", [dim.size for dim in proto.tensor_shape.dim]
    content = proto.tensor_content
    weight = FetchedWeight(name, dtype, shape, lambda: _padded(weight, _listed(proto, dtype, source)))
    if dtype == "string":
        weight.nbytes = sum(map(len, proto.string_val))
    if content.startswith(_MARK) and (place := _RANGE.unpack(content[len(_MARK) :]))[1] == weight.nbytes:
        return raw_weight(name, dtype, shape, source, *place)
    return weight


def _listed(proto: Proto, dtype: str, source: Source) -> NDArray[Any]:
    import numpy as np

    from opscope.graph.dtypes import numpy_dtype

    target, content = numpy_dtype(dtype), proto.tensor_content or proto.float8_val
    if dtype == "string":
        return np.array([item.decode("utf-8", "backslashreplace") for item in proto.string_val], object)
    if content:
        content = source.read(*_RANGE.unpack(content[len(_MARK) :])) if content.startswith(_MARK) else content
        return np.frombuffer(content, target, len(content) // target.itemsize)
    field = _FIELDS.get(dtype, "int_val")
    listed = list(getattr(proto, field))
    if field == "half_val":
        return np.array(listed, np.int64).astype(np.uint16).view(target)
    if target.kind == "c":
        return np.array(listed[: len(listed) // 2 * 2], f"f{target.itemsize // 2}").view(target)
    return np.array(listed, np.int64).astype(target) if field == "int_val" else np.array(listed, target)


def _padded(weight: Weight, listed: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """The last element stands for all that follow, and none for zeros."""
    import numpy as np

    if len(listed) > weight.size:
        raise OpscopeError(f"'{weight.name}' holds {len(listed):,} values, too many for {weight.type}")
    check_expansion(f"the constant '{weight.name}'", listed.nbytes, weight.size * listed.itemsize)
    yield listed
    last = listed[-1:] if len(listed) else np.array(["" if weight.dtype == "string" else 0], listed.dtype)
    for done in range(len(listed), weight.size, _CHUNK):
        yield np.repeat(last, min(_CHUNK, weight.size - done))


class Attributes(Mapping[str, AttributeValue]):
    """A node's attributes, decoded when asked for. Those that start with `_` are TensorFlow's own notes."""

    __slots__ = ("_node", "_source")

    def __init__(self, node: Proto, source: Source) -> None:
        self._node, self._source = node, source

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(name for name in self._node.attr if not name.startswith("_")))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, name: str) -> AttributeValue:
        if name not in self._node.attr:
            raise KeyError(name)
        held = self._node.attr[name]
        kind = held.WhichOneof("value")
        if kind != "list":
            return kind and self._decoded(kind, getattr(held, kind))
        return [self._decoded(part.name, item) for part, items in held.list.ListFields() for item in items]

    def _decoded(self, kind: str, held: Any) -> AttributeValue:
        match kind:
            case "s":
                return str(held.decode("utf-8", "backslashreplace"))
            case "f":
                return shortest_float32(held)
            case "type":
                return dtype_name(held)
            case "shape":
                return None if held.unknown_rank else [dim.size for dim in held.dim]
            case "tensor":
                return constant(self._node.name, held, self._source)
            case "func":
                return str(held.name)
            case "placeholder":
                return AttributeReference(held)
        return int(held) if kind == "i" else bool(held)
