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
_INT32_FIELD = ("int32_data", skeleton.INT32_DATA)
_TYPED_FIELDS = {
    **dict.fromkeys(("float32", "complex64"), ("float_data", skeleton.FLOAT_DATA)),
    **dict.fromkeys(("float64", "complex128"), ("double_data", skeleton.DOUBLE_DATA)),
    **dict.fromkeys(("uint32", "uint64"), ("uint64_data", skeleton.UINT64_DATA)),
    "int64": ("int64_data", skeleton.INT64_DATA),
    "string": ("string_data", skeleton.STRING_DATA),
}


@dataclass(slots=True)
class Storage:
    """The places that one model's tensors point to."""

    external: ExternalFiles
    source: Source | None = None
    payloads: list[skeleton.Payload] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class ByteRange:
    source: Source
    start: int
    length: int


class DenseWeight(Weight):
    __slots__ = ("_length", "_offset", "payload", "proto", "storage")

    def __init__(self, proto: Proto, storage: Storage, name: str | None = None) -> None:
        name = text(proto.name) if name is None else name
        shape = checked_shape(proto.dims, name)
        dtype = dtype_name(proto.data_type) or "undefined"
        nbytes = packed_bytes(dtype, math.prod(shape))
        super().__init__(name, dtype, shape, nbytes or 0)
        self.proto = proto
        self.storage = storage
        self.payload: skeleton.Payload = []
        """Where the model file has the data fields that were left out of `proto`."""
        self._offset, self._length = 0, nbytes
        entries = {entry.key: entry.value for entry in proto.external_data}
        if skeleton.MARK in entries:
            self.payload = storage.payloads[int(entries[skeleton.MARK])]
        if proto.data_location == EXTERNAL:
            self._locate(entries)
        elif nbytes is None:
            held = len(proto.raw_data) + sum(map(len, proto.string_data))
            self.nbytes = held + sum(span.content_bytes for span in self.payload)

    def _locate(self, entries: dict[str, str]) -> None:
        self.location = text(entries.get("location", ""))
        try:
            self._offset = int(entries.get("offset") or 0)
            # Some writers put 0 for "not stated".
            self._length = int(entries.get("length") or 0) or self._length
        except ValueError:
            self._offset = -1
        if self._offset < 0 or (self._length or 0) < 0:
            raise OpscopeError(f"tensor '{self.name}' has an invalid external data offset or length")
        self.nbytes = self.nbytes or self._length or 0
        file = self.storage.external.find(self.location)
        file.needed_bytes = max(file.needed_bytes, self._offset + self.nbytes)

    def byte_range(self) -> ByteRange | None:
        """Where the values lie in a file exactly as `raw_data` would hold them, if they do."""
        if self.location is not None:
            file = self.storage.external.find(self.location)
            if file.source is None:
                raise OpscopeError(f"external data '{self.location}' {file.problem}")
            if self._offset + self.nbytes > file.source.size or (self._length or 0) < self.nbytes:
                raise OpscopeError(f"external data '{self.location}' is too short for '{self.name}'")
            return ByteRange(file.source, self._offset, self.nbytes)
        spans = self._spans(skeleton.RAW_DATA)[-1:]  # protobuf keeps the last
        if not spans and self.dtype in ("float32", "float64", "complex64", "complex128"):
            spans = self._spans(_TYPED_FIELDS[self.dtype][1])
        if len(spans) != 1 or not spans[0].packed or self.storage.source is None or self.dtype == "string":
            return None
        return ByteRange(self.storage.source, spans[0].start, spans[0].content_bytes)

    def chunks(self) -> Iterator[NDArray[Any]]:
        numpy_dtype(self.dtype)  # refuses a type that we do not know
        size = self.size
        padding = 3 if BITS.get(self.dtype, 8) < 8 else 0
        seen = 0
        for chunk in self._decoded():
            if seen + len(chunk) > size + padding:
                raise OpscopeError(f"'{self.name}' holds more than the {size:,} elements of its shape")
            yield chunk[: max(0, size - seen)]
            seen += len(chunk)
        if seen < size:
            raise OpscopeError(f"'{self.name}' holds {seen:,} of the {size:,} elements of its shape")

    def _decoded(self) -> Iterator[NDArray[Any]]:
        from opscope.formats.onnx.tensors import decoding
        from opscope.formats.packing import from_raw

        if self.dtype == "string" and self.location is not None:
            raise OpscopeError(f"'{self.name}' has its strings in external data, which ONNX does not define")
        if (place := self.byte_range()) is not None:
            for raw in place.source.chunks(place.start, place.length):
                yield from_raw(raw, self.dtype)
        elif self.dtype != "string" and (raw := self.proto.raw_data):
            for start in range(0, len(raw), CHUNK_BYTES):
                yield from_raw(raw[start : start + CHUNK_BYTES], self.dtype)
        else:
            field_name, number = _TYPED_FIELDS.get(self.dtype, _INT32_FIELD)
            yield from decoding.from_fields([self.proto], field_name, self.dtype)
            if self.storage.source is not None:
                pieces = decoding.parse_pieces(self.storage.source, self._spans(number))
                yield from decoding.from_fields(pieces, field_name, self.dtype)

    def _spans(self, number: int) -> list[skeleton.Span]:
        return [span for span in self.payload if span.number == number and span.end > span.start]


class SparseWeight(Weight):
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

        dense_bytes = min(count, self.size) * numpy_dtype(self.dtype).itemsize
        check_expansion(f"the sparse tensor '{self.name}'", self.nbytes, dense_bytes)
        dense = np.full(min(count, self.size), "" if self.dtype == "string" else 0, numpy_dtype(self.dtype))
        if self.stored_size:
            places = self._flat_indices()
            wanted = places < count
            dense[places[wanted]] = self.values.numpy().ravel()[wanted]
        return dense

    def _flat_indices(self) -> NDArray[Any]:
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
    """A Constant node's `value_floats` and the like."""

    __slots__ = ("_items",)

    def __init__(self, name: str, dtype: str, content: Any) -> None:
        items, shape = (content, (len(content),)) if isinstance(content, list) else ([content], ())
        nbytes = packed_bytes(dtype, len(items))
        super().__init__(name, dtype, shape, sum(map(len, items)) if nbytes is None else nbytes)
        self._items = items

    def chunks(self) -> Iterator[NDArray[Any]]:
        import numpy as np

        yield np.array(self._items, numpy_dtype(self.dtype))
