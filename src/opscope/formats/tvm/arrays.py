"""TVM's serialized tensors: in `.params` files, and as base64 in JSON."""

from __future__ import annotations

import base64
import struct

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.formats.lazy_weights import absent_weight, raw_weight
from opscope.graph.types import ValueType
from opscope.graph.weights import Weight

PARAMS_MAGIC = (0xF7E58D4F05049CB7).to_bytes(8, "little")
_TENSOR_MAGIC = 0xDD5E40F096B4A13F
_HEADER = struct.Struct("<QQiiiBBH")
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMED = {6: "bool", 10: "float8_e4m3fn", 11: "float8_e4m3fnuz", 12: "float8_e5m2", 17: "float4_e2m1fn"}


def read_params(source: Source) -> dict[str, Weight]:
    """A list of names, then as many tensors."""
    if source.read(0, 8) != PARAMS_MAGIC:
        raise OpscopeError(f"{source.name} is not a file of TVM parameters")
    names, at = [], 24
    for _ in range(_number(source, 16)):
        length = _number(source, at)
        names.append(source.read(at + 8, length).decode(errors="replace"))
        at += 8 + length
    weights, at = {}, at + 8
    for name in names:
        weights[name], at = _tensor(name, source, at)
    return weights


def from_base64(text: str) -> Weight:
    return _tensor("", Source.of_bytes(base64.b64decode(text), "a constant"), 0)[0]


def _number(source: Source, at: int) -> int:
    """A count or a length, so never more than the file has bytes."""
    number = int.from_bytes(source.read(at, 8), "little")
    if at + 8 > source.size or number > source.size:
        raise OpscopeError(f"{source.name} is truncated or damaged at byte {at:,}")
    return number


def _tensor(name: str, source: Source, at: int) -> tuple[Weight, int]:
    try:
        magic, _, _, _, rank, code, bits, lanes = _HEADER.unpack(source.read(at, _HEADER.size))
        if magic != _TENSOR_MAGIC or not 0 <= rank <= 64:
            raise struct.error
        shape = struct.unpack(f"<{rank}q", source.read(at + _HEADER.size, 8 * rank))
    except struct.error:
        raise OpscopeError(f"{source.name} is truncated or damaged at byte {at:,}") from None
    start = at + _HEADER.size + 8 * rank + 8
    length = _number(source, start - 8)
    dtype = "bool" if bits == 1 else _NAMED.get(code) or f"{_KINDS.get(code, 'unknown')}{bits}"
    return raw_weight(name, dtype, (*shape, *[lanes] * (lanes > 1)), source, start, length), start + length


def without_values(name: str, held: ValueType, why: str) -> Weight | None:
    sizes = [size for size in held.shape or () if isinstance(size, int)]
    is_known = held.is_tensor and held.shape is not None and len(sizes) == len(held.shape)
    return absent_weight(name, held.dtype, sizes, why) if is_known and held.dtype else None
