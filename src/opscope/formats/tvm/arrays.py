"""TVM's serialized tensors: in `.params` files, and as base64 in JSON."""

from __future__ import annotations

import base64
import struct

from opscope.base.errors import OpscopeError
from opscope.base.source import Source
from opscope.formats.lazy_weights import missing_weight, raw_weight
from opscope.graph.types import ValueType
from opscope.graph.weights import Weight

PARAMS_MAGIC = (0xF7E58D4F05049CB7).to_bytes(8, "little")
_NAME_COUNT_OFFSET = 16  # after the magic number and a reserved word
_TENSOR_MAGIC = 0xDD5E40F096B4A13F
_TENSOR_HEADER = struct.Struct("<QQiiiBBH")
"""Magic number, reserved word, device type, device id, rank, and DLPack's type code, bits and lanes."""
_MAX_RANK = 64

_DTYPE_PREFIXES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
"""DLPack's type codes that come in several widths."""
_FIXED_DTYPES = {
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    17: "float4_e2m1fn",
}


def read_params(source: Source) -> dict[str, Weight]:
    """Read a `.params` file, which has a list of names and then as many tensors."""
    if source.read(0, 8) != PARAMS_MAGIC:
        raise OpscopeError(f"{source.name} is not a file of TVM parameters")

    names = []
    offset = _NAME_COUNT_OFFSET + 8
    for _ in range(_read_length(source, _NAME_COUNT_OFFSET)):
        length = _read_length(source, offset)
        names.append(source.read(offset + 8, length).decode(errors="replace"))
        offset += 8 + length

    offset += 8  # the number of tensors
    weights = {}
    for name in names:
        weights[name], offset = _read_tensor(name, source, offset)
    return weights


def weight_from_base64(text: str) -> Weight:
    """Decode a constant of a module's JSON. It has no name yet."""
    weight, _ = _read_tensor("", Source.of_bytes(base64.b64decode(text), "a constant"), 0)
    return weight


def weight_without_values(name: str, value_type: ValueType, reason: str) -> Weight | None:
    """A weight of which only the type is known. None if even that is not wholly known.

    `reason` is the error message for whoever asks for its values.
    """
    if not value_type.is_tensor or value_type.shape is None or not value_type.dtype:
        return None
    sizes = [size for size in value_type.shape if isinstance(size, int)]
    if len(sizes) != len(value_type.shape):
        return None
    return missing_weight(name, value_type.dtype, sizes, reason)


def _read_length(source: Source, offset: int) -> int:
    """Read a 64-bit count or length. In a sound file it is never more than the file has bytes."""
    length = int.from_bytes(source.read(offset, 8), "little")
    if offset + 8 > source.size or length > source.size:
        raise _damage_error(source, offset)
    return length


def _read_tensor(name: str, source: Source, offset: int) -> tuple[Weight, int]:
    """Read a tensor's header. Returns the weight, and the offset of what follows its data."""
    shape_offset = offset + _TENSOR_HEADER.size
    try:
        header = _TENSOR_HEADER.unpack(source.read(offset, _TENSOR_HEADER.size))
        magic, _, _, _, rank, type_code, bits, lanes = header
        if magic != _TENSOR_MAGIC or not 0 <= rank <= _MAX_RANK:
            raise _damage_error(source, offset)
        shape = struct.unpack(f"<{rank}q", source.read(shape_offset, 8 * rank))
    except struct.error:
        raise _damage_error(source, offset) from None
    if lanes > 1:
        shape = (*shape, lanes)

    length_offset = shape_offset + 8 * rank
    length = _read_length(source, length_offset)
    data_offset = length_offset + 8
    weight = raw_weight(name, _dlpack_dtype(type_code, bits), shape, source, data_offset, length)
    return weight, data_offset + length


def _dlpack_dtype(type_code: int, bits: int) -> str:
    if bits == 1:
        return "bool"
    if type_code in _FIXED_DTYPES:
        return _FIXED_DTYPES[type_code]
    return f"{_DTYPE_PREFIXES.get(type_code, 'unknown')}{bits}"


def _damage_error(source: Source, offset: int) -> OpscopeError:
    return OpscopeError(f"{source.name} is truncated or damaged at byte {offset:,}")
