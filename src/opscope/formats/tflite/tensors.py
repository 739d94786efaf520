"""A TFLite tensor's type, its stored values, and its quantization."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from opscope.base.errors import OpscopeError
from opscope.base.limits import check_expansion
from opscope.base.source import Source
from opscope.formats.damage import damage_reported, read_limited, require_range
from opscope.formats.graph_builder import is_small_literal
from opscope.formats.lazy_weights import LazyWeight, missing_weight, raw_weight, repeat_of
from opscope.formats.tflite.flatbuffer import Table, enum_name
from opscope.graph.dtypes import numpy_dtype, packed_bytes, shortest_float32
from opscope.graph.model import AttributeValue
from opscope.graph.types import ValueType
from opscope.graph.weights import Weight

if TYPE_CHECKING:
    from numpy.typing import NDArray

KIND = "a TensorFlow Lite model"
_INDEX_DTYPES = {"Int32Vector": "int32", "Uint16Vector": "uint16", "Uint8Vector": "uint8"}


def dtype_name(code: int) -> str:
    """The element type of a `TensorType`."""
    return enum_name("TensorType", code).lower()


def type_of(tensor: Table) -> ValueType:
    """A tensor's type. Its signature has -1 where a size is open."""
    dtype = dtype_name(tensor["type"])
    if dtype in ("resource", "variant"):
        return ValueType(dtype, kind="opaque")
    sizes = tensor["shape_signature"] or tensor["shape"]
    return ValueType(dtype, tuple(size if size >= 0 else None for size in sizes))


def buffer_range(source: Source, buffer: Table) -> tuple[int, int]:
    """Where a buffer's bytes are: inside the FlatBuffer or, in a file of over 2 GB, behind it."""
    start, length = (buffer["offset"], buffer["size"]) if buffer["offset"] > 1 else buffer.range_of("data")
    require_range(source, start, length, "a buffer")
    return start, length


class _Level(NamedTuple):
    """One level of a sparse tensor's tree: all `size` children of each parent, or else some."""

    size: int
    segments: Weight | None
    indices: Weight | None


class Tensors:
    """Makes the weights of one model. A buffer that several tensors share counts once."""

    def __init__(self, source: Source, buffers: Sequence[Table]) -> None:
        self._source = source
        self._buffers = buffers
        self._counted: set[tuple[int, int]] = set()

    def weight(self, tensor: Table, name: str, counts: bool = True) -> Weight | None:
        """A tensor's stored values. None if it has none."""
        dtype, shape = dtype_name(tensor["type"]), tensor["shape"]
        if tensor["external_buffer"]:
            return missing_weight(name, dtype, shape, f"the values of '{name}' are in another file")
        start, length = (
            buffer_range(self._source, self._buffers[tensor["buffer"]]) if self._buffers else (0, 0)
        )
        if not length:
            return None
        if sparsity := tensor["sparsity"]:
            weight = self._sparse(name, dtype, shape, sparsity, start, length)
        elif dtype == "string":
            weight = LazyWeight(name, dtype, shape, lambda: self._strings(start, length, math.prod(shape)))
            weight.nbytes = length
        else:
            weight = raw_weight(name, dtype, shape, self._source, start, min(length, _bytes_of(dtype, shape)))
        is_bias = tensor["quantization"] is not None and tensor["quantization"].range_of("scale")[1] > 0
        if is_small_literal(weight) and not is_bias:
            weight.stands_for = 0
        if not counts:
            return weight
        if (start, length) in self._counted:
            return repeat_of(weight)
        self._counted.add((start, length))
        return weight

    def quantization(self, tensor: Table, siblings: Sequence[Table]) -> dict[str, AttributeValue]:
        """A tensor's scale and zero point: numbers, or tensors for each channel or block."""
        parameters = tensor["quantization"]
        if parameters is None:
            return {}
        if enum_name("QuantizationDetails", parameters["details_type"]) == "BlockwiseQuantization":
            blocks = parameters.as_table("details", "BlockwiseQuantization")
            found: dict[str, AttributeValue] = {"block_size": blocks["block_size"] or blocks["block_shape"]}
            for name, index in (("scale", blocks["scales"]), ("zero_point", blocks["zero_points"])):
                if index >= 0:
                    found[name] = self.weight(siblings[index], name, counts=False)
            return found
        found = {}
        for name, dtype in (("scale", "float32"), ("zero_point", "int64")):
            start, count = parameters.range_of(name)
            if count == 1:
                (number,) = parameters[name]
                found[name] = shortest_float32(number) if name == "scale" else number
            elif count:
                require_range(self._source, start, _bytes_of(dtype, [count]), f"a {name}")
                found[name] = raw_weight(name, dtype, [count], self._source, start, _bytes_of(dtype, [count]))
                found["axis"] = parameters["quantized_dimension"]
        return found if "scale" in found else {}

    def _strings(self, start: int, length: int, count: int) -> Iterator[NDArray[Any]]:
        """Their count, where each starts and the last ends, and then their bytes."""
        import numpy as np

        content = read_limited(self._source, start, length, "a tensor of strings")
        with damage_reported(self._source, KIND):
            offsets = np.frombuffer(content, "<i4", count + 1, 4).tolist()
        if offsets != sorted(offsets):
            raise OpscopeError(f"{self._source.name} is damaged: its strings overlap")
        yield np.array([content[at:end].decode(errors="replace") for at, end in pairwise(offsets)], object)

    def _sparse(
        self, name: str, dtype: str, shape: list[int], sparsity: Table, start: int, length: int
    ) -> Weight:
        """A weight that is made dense when it is read."""
        order, block_map = sparsity["traversal_order"], sparsity["block_map"]
        levels = [
            _Level(
                level["dense_size"],
                self._indices(level, "array_segments"),
                self._indices(level, "array_indices"),
            )
            for level in sparsity["dim_metadata"]
        ]

        def fetch() -> Iterator[NDArray[Any]]:
            import numpy as np

            from opscope.formats.packing import from_raw

            check_expansion(f"'{name}'", length, 8 * len(levels) * weight.size)
            with damage_reported(self._source, KIND):
                values = from_raw(self._source.read(start, length), dtype)
                coordinates = _coordinates(levels, len(values))
                index = [coordinates[order.index(axis)] for axis in range(len(shape))]
                for block, axis in enumerate(block_map):
                    level = order.index(len(shape) + block)
                    index[axis] = index[axis] * levels[level].size + coordinates[level]
                dense = np.zeros(shape, numpy_dtype(dtype))
                dense[tuple(index)] = values[: len(index[0])]
            yield dense.ravel()

        weight = LazyWeight(name, dtype, shape, fetch)
        weight.nbytes = length
        return weight

    def _indices(self, level: Table, field: str) -> Weight | None:
        kind = enum_name("SparseIndexVector", level[f"{field}_type"])
        vector = level.as_table(field, kind)
        if vector is None or enum_name("DimensionType", level["format"]) == "DENSE":
            return None
        start, count = vector.range_of("values")
        return raw_weight(
            field, _INDEX_DTYPES[kind], [count], self._source, start, _bytes_of(_INDEX_DTYPES[kind], [count])
        )


def zeros(name: str, tensor: Table) -> Weight:
    """The start of a variable, or an empty tensor. It is not stored, and holds no parameters."""

    def fetch() -> Iterator[NDArray[Any]]:
        import numpy as np

        check_expansion(f"'{name}'", 0, 8 * weight.size)
        yield np.zeros(weight.size, numpy_dtype(weight.dtype))

    weight = LazyWeight(name, dtype_name(tensor["type"]), tensor["shape"], fetch)
    return repeat_of(weight)


def _bytes_of(dtype: str, shape: Sequence[int]) -> int:
    return packed_bytes(dtype, math.prod(shape)) or 0


def _coordinates(levels: Sequence[_Level], value_count: int) -> list[NDArray[Any]]:
    """For each level, where each stored value is along it."""
    import numpy as np

    coordinates: list[NDArray[Any]] = []
    count = 1
    for size, segments, indices in levels:
        if segments is None or indices is None:
            check_expansion("a sparse tensor", value_count, 8 * len(levels) * count * size)
            children, own = np.full(count, size), np.tile(np.arange(size), count)
        else:
            children, own = np.diff(segments.numpy().astype(np.int64)), indices.numpy().astype(np.int64)
            if children.sum() != len(own):
                raise ValueError("a sparse tensor's segments do not fit its indices")
        coordinates = [*(np.repeat(earlier, children) for earlier in coordinates), own]
        count = len(own)
    return coordinates
