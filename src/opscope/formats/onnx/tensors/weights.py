"""ONNX tensors as lazy weights, wherever their values are: in the message, the file or a side file."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from opscope.base.errors import OpscopeError
from opscope.base.limits import check_expansion, checked_shape
from opscope.base.source import CHUNK_BYTES, Source
from opscope.formats.onnx.schema import Proto, text
from opscope.formats.onnx.tensors import skeleton
from opscope.formats.onnx.tensors.external import ExternalFiles
from opscope.formats.onnx.types import dtype_name
from opscope.graph.dtypes import BITS, numpy_dtype, packed_bytes
from opscope.graph.weights import Weight

if TYPE_CHECKING:
    from numpy.typing import NDArray

EXTERNAL = 1
"""The `TensorProto.data_location` of a tensor in external data."""

_FLOAT_FIELD = ("float_data", skeleton.FLOAT_DATA)
_DOUBLE_FIELD = ("double_data", skeleton.DOUBLE_DATA)
_UINT64_FIELD = ("uint64_data", skeleton.UINT64_DATA)
_INT32_FIELD = ("int32_data", skeleton.INT32_DATA)
_TYPED_FIELDS = {
    "float32": _FLOAT_FIELD,
    "complex64": _FLOAT_FIELD,
    "float64": _DOUBLE_FIELD,
    "complex128": _DOUBLE_FIELD,
    "uint32": _UINT64_FIELD,
    "uint64": _UINT64_FIELD,
    "int64": ("int64_data", skeleton.INT64_DATA),
    "string": ("string_data", skeleton.STRING_DATA),
}
"""The name and number of the field that holds each type, if `raw_data` does not. The rest use int32's."""


@dataclass(slots=True)
class Storage:
    """The files that hold the values of one model's tensors."""

    external: ExternalFiles
    source: Source | None = None
    """The model file. None for a ModelProto in memory."""
    payloads: list[skeleton.Payload] = field(default_factory=list)
    """Where the large tensors' values are in `source`."""


@dataclass(frozen=True, slots=True)
class ByteRange:
    """A part of a file."""

    source: Source
    start: int
    length: int


class DenseWeight(Weight):
    """A TensorProto. `name` overrides the tensor's own, for the tensor of a Constant node."""

    __slots__ = ("_external_length", "_external_offset", "payload", "proto", "storage")

    def __init__(self, proto: Proto, storage: Storage, name: str | None = None) -> None:
        if name is None:
            name = text(proto.name)
        shape = checked_shape(proto.dims, name)
        dtype = dtype_name(proto.data_type) or "undefined"
        nbytes = packed_bytes(dtype, math.prod(shape))
        super().__init__(name, dtype, shape, nbytes or 0)
        self.proto = proto
        self.storage = storage
        self.payload: skeleton.Payload = []
        """Where the model file has the data fields that were left out of `proto`."""
        self._external_offset = 0
        self._external_length = self.nbytes
        entries = {entry.key: entry.value for entry in proto.external_data}
        if skeleton.MARK in entries:
            self.payload = storage.payloads[int(entries[skeleton.MARK])]
        if proto.data_location == EXTERNAL:
            self._locate_external_data(entries)
        elif nbytes is None:  # strings, or a type that we do not know
            inline_bytes = len(proto.raw_data) + sum(map(len, proto.string_data))
            self.nbytes = inline_bytes + sum(span.content_bytes for span in self.payload)

    def _locate_external_data(self, entries: dict[str, str]) -> None:
        """Read the `external_data` entries, and note how long their file has to be."""
        self.location = text(entries.get("location", ""))
        try:
            offset = int(entries.get("offset") or 0)
            length = int(entries.get("length") or 0)
            is_valid = offset >= 0 and length >= 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise OpscopeError(f"tensor '{self.name}' has an invalid external data offset or length")
        self._external_offset = offset
        if length:  # some writers put 0 for "not stated"
            self._external_length = length
        if not self.nbytes:
            self.nbytes = length
        file = self.storage.external.find(self.location)
        file.needed_bytes = max(file.needed_bytes, offset + self.nbytes)

    def byte_range(self) -> ByteRange | None:
        """Where the values lie in a file exactly as `raw_data` would hold them, if they do."""
        if self.location is not None:
            return self._external_range(self.location)
        if self.storage.source is None or self.dtype == "string":
            return None
        spans = self._spans(skeleton.RAW_DATA)[-1:]  # protobuf keeps the last
        if not spans and self.dtype in ("float32", "float64", "complex64", "complex128"):
            _, number = _TYPED_FIELDS[self.dtype]  # packed floats are laid out as raw ones are
            spans = self._spans(number)
        if len(spans) != 1 or not spans[0].packed:
            return None
        return ByteRange(self.storage.source, spans[0].start, spans[0].content_bytes)

    def _external_range(self, location: str) -> ByteRange:
        file = self.storage.external.find(location)
        if file.source is None:
            raise OpscopeError(f"external data '{location}' {file.problem}")
        if self._external_offset + self.nbytes > file.source.size or self._external_length < self.nbytes:
            raise OpscopeError(f"external data '{location}' is too short for '{self.name}'")
        return ByteRange(file.source, self._external_offset, self.nbytes)

    def chunks(self) -> Iterator[NDArray[Any]]:
        numpy_dtype(self.dtype)  # refuses a type that we do not know
        size = self.size
        max_count = size
        if BITS.get(self.dtype, 8) < 8:
            max_count += 3  # the padding in a packed type's last byte
        count = 0
        for chunk in self._decode_chunks():
            if count + len(chunk) > max_count:
                raise OpscopeError(f"'{self.name}' holds more than the {size:,} elements of its shape")
            yield chunk[: max(0, size - count)]
            count += len(chunk)
        if count < size:
            raise OpscopeError(f"'{self.name}' holds {count:,} of the {size:,} elements of its shape")

    def _decode_chunks(self) -> Iterator[NDArray[Any]]:
        """All the stored elements, with any padding, and whether or not their number fits the shape."""
        from opscope.formats.onnx.tensors import decoding
        from opscope.formats.packing import from_raw

        if self.dtype == "string" and self.location is not None:
            raise OpscopeError(f"'{self.name}' has its strings in external data, which ONNX does not define")
        byte_range = self.byte_range()
        if byte_range is not None:
            for raw in byte_range.source.chunks(byte_range.start, byte_range.length):
                yield from_raw(raw, self.dtype)
        elif self.dtype != "string" and (raw := self.proto.raw_data):
            for start in range(0, len(raw), CHUNK_BYTES):
                yield from_raw(raw[start : start + CHUNK_BYTES], self.dtype)
        else:
            field_name, number = _TYPED_FIELDS.get(self.dtype, _INT32_FIELD)
            yield from decoding.decode_typed_field([self.proto], field_name, self.dtype)
            if self.storage.source is not None:
                pieces = decoding.parse_spans(self.storage.source, self._spans(number))
                yield from decoding.decode_typed_field(pieces, field_name, self.dtype)

    def _spans(self, number: int) -> list[skeleton.Span]:
        """The payload's spans of one field, without empty ones."""
        return [span for span in self.payload if span.number == number and span.end > span.start]


class SparseWeight(Weight):
    """A SparseTensorProto. `chunks` gives only its stored values; `head` and `numpy` make it dense."""

    __slots__ = ("indices", "proto", "values")

    def __init__(self, proto: Proto, storage: Storage, name: str | None = None) -> None:
        self.proto = proto
        self.values = DenseWeight(proto.values, storage, name)
        name = self.values.name
        self.indices = DenseWeight(proto.indices, storage, f"{name} (indices)")
        stored_bytes = self.values.nbytes + self.indices.nbytes
        super().__init__(name, self.values.dtype, checked_shape(proto.dims, name), stored_bytes)
        self.location = self.values.location

    @property
    def stored_size(self) -> int:
        return self.values.size

    def chunks(self) -> Iterator[NDArray[Any]]:
        return self.values.chunks()

    def parts(self) -> tuple[Weight, ...]:
        return self.values, self.indices

    def head(self, count: int) -> NDArray[Any]:
        import numpy as np

        length = min(count, self.size)
        array_dtype = numpy_dtype(self.dtype)
        check_expansion(f"the sparse tensor '{self.name}'", self.nbytes, length * array_dtype.itemsize)
        default = "" if self.dtype == "string" else 0
        dense = np.full(length, default, array_dtype)
        if self.stored_size:
            indices = self._flat_indices()
            in_head = indices < count
            dense[indices[in_head]] = self.values.numpy().ravel()[in_head]
        return dense

    def _flat_indices(self) -> NDArray[Any]:
        """Each stored value's index in the flattened tensor, checked against the shape."""
        import numpy as np

        indices = self.indices.numpy()
        try:
            if indices.ndim == 2:  # a row of coordinates for each value
                flat = np.asarray(np.ravel_multi_index(tuple(indices.T), self.shape))
            else:
                flat = np.asarray(np.ravel_multi_index((indices.ravel(),), (self.size,)))
        except (TypeError, ValueError):
            raise OpscopeError(f"sparse tensor '{self.name}' has indices outside its shape") from None
        if len(flat) != self.stored_size:
            raise OpscopeError(f"sparse tensor '{self.name}' has not one index for each value")
        return flat


class ListWeight(Weight):
    """A Constant node's `value_float`, `value_ints` and the like: a Python scalar, or a list of them."""

    __slots__ = ("_items",)

    def __init__(self, name: str, dtype: str, content: Any) -> None:
        shape: tuple[int, ...]
        if isinstance(content, list):
            items = content
            shape = (len(content),)
        else:
            items = [content]
            shape = ()
        nbytes = packed_bytes(dtype, len(items))
        if nbytes is None:  # strings
            nbytes = sum(map(len, items))
        super().__init__(name, dtype, shape, nbytes)
        self._items = items

    def chunks(self) -> Iterator[NDArray[Any]]:
        import numpy as np

        yield np.array(self._items, numpy_dtype(self.dtype))
