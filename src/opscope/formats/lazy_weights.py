"""Weights whose values a function fetches when they are asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from opscope.base.errors import OpscopeError
from opscope.base.limits import checked_shape
from opscope.base.source import Source
from opscope.formats.damage import require_range
from opscope.graph.dtypes import BITS, packed_bytes
from opscope.graph.weights import Weight

if TYPE_CHECKING:
    from numpy.typing import NDArray


class LazyWeight(Weight):
    """A weight that calls `fetch` for its elements each time they are read. That gives flat arrays."""

    __slots__ = ("_fetch",)

    def __init__(
        self, name: str, dtype: str, shape: Iterable[int], fetch: Callable[[], Iterable[NDArray[Any]]]
    ) -> None:
        dims = checked_shape(shape, name)
        super().__init__(name, dtype, dims, packed_bytes(dtype, math.prod(dims)) or 0)
        self._fetch = fetch

    def chunks(self) -> Iterator[NDArray[Any]]:
        return iter(self._fetch())


def raw_weight(
    name: str, dtype: str, shape: Iterable[int], source: Source, start: int, length: int
) -> Weight:
    """A weight whose elements lie, little-endian, in a byte range of a source."""

    def fetch() -> Iterator[NDArray[Any]]:
        from opscope.formats.packing import from_raw

        if dtype not in BITS or length != weight.nbytes:
            raise OpscopeError(f"the {length:,} bytes of '{name}' cannot be read as {weight.type}")
        remaining = weight.size  # packed types may end in padding
        for chunk in source.chunks(start, length):
            elements = from_raw(chunk, dtype)[:remaining]
            yield elements
            remaining -= len(elements)

    weight = LazyWeight(name, dtype, shape, fetch)
    return weight


def checked_raw_weight(
    name: str, dtype: str, shape: Iterable[int], source: Source, start: int, length: int
) -> Weight:
    """Like `raw_weight`, but a range outside the source, or of the wrong length, is an error at once."""
    require_range(source, start, length, f"'{name}'")
    weight = raw_weight(name, dtype, shape, source, start, length)
    if dtype in BITS and length != weight.nbytes:
        raise OpscopeError(f"{source.name} is damaged: '{name}' is {weight.type}, but has {length:,} bytes")
    weight.nbytes = length
    return weight


def repeat_of(weight: Weight, counts_parameters: bool = False) -> Weight:
    """A weight that takes no bytes of its own, as another has them."""
    repeat = LazyWeight(weight.name, weight.dtype, weight.shape, weight.chunks)
    repeat.nbytes, repeat.stands_for = 0, weight.stands_for if counts_parameters else 0
    return repeat


def missing_weight(name: str, dtype: str, shape: Iterable[int], why: str) -> Weight:
    """A weight with a type but no values. Reading it raises an error with `why` as its message."""

    def fetch() -> Iterator[NDArray[Any]]:
        raise OpscopeError(why)

    return LazyWeight(name, dtype, shape, fetch)


def weight_from_list(name: str, dtype: str, shape: Iterable[int], elements: Iterable[Any]) -> Weight:
    """A weight whose elements are Python numbers, in row-major order."""
    numbers = list(elements)

    def fetch() -> Iterator[NDArray[Any]]:
        import numpy as np

        from opscope.graph.dtypes import numpy_dtype

        try:
            yield np.array(numbers, numpy_dtype(dtype))
        except (OverflowError, ValueError) as error:
            raise OpscopeError(f"'{name}' does not hold {dtype} values: {error}") from None

    return LazyWeight(name, dtype, shape, fetch)
