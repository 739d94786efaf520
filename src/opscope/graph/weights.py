"""A stored tensor whose values stay in their file until someone asks for them."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import numpy_dtype
from opscope.graph.types import ValueType

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Weight(ABC):
    """A tensor that a model file stores. Each format has a subclass that streams the elements."""

    __slots__ = ("dtype", "location", "name", "nbytes", "shape", "stands_for")

    def __init__(self, name: str, dtype: str, shape: tuple[int, ...], nbytes: int) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape
        self.nbytes = nbytes
        self.location: str | None = None
        """The external data file that holds the values, if the model file does not."""
        self.stands_for: int | None = None
        """For packed codes and their scales, the number of parameters, which is not that of the elements."""

    @property
    def parameters(self) -> int:
        """How many of the model's parameters it holds."""
        return self.size if self.stands_for is None else self.stands_for

    @property
    def decoded_dtype(self) -> str:
        """The type of what `chunks` yields, which is not `dtype` for blocks with scales of their own."""
        return self.dtype

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def stored_size(self) -> int:
        """How many elements `chunks` yields: fewer than `size` for a sparse tensor."""
        return self.size

    @property
    def type(self) -> ValueType:
        """The element type and the shape."""
        return ValueType(self.dtype, self.shape)

    def parts(self) -> tuple[Weight, ...]:
        """The dense tensors that it is stored as: for a sparse one, its values and their indices."""
        return (self,)

    @abstractmethod
    def chunks(self) -> Iterator[NDArray[Any]]:
        """The stored elements in row-major order, as flat arrays of a few megabytes at most."""

    def head(self, count: int) -> NDArray[Any]:
        """The first `count` elements, flat."""
        import numpy as np

        pieces = [np.empty(0, numpy_dtype(self.decoded_dtype))]
        for chunk in self.chunks():
            pieces.append(chunk[:count])
            count -= len(chunk)
            if count <= 0:
                break
        return np.concatenate(pieces)

    def numpy(self) -> NDArray[Any]:
        """All the values, in their shape. Strings come as an array of `str` objects."""
        try:
            # Ask for one element too many, so that the stream is read to its end and its length checked.
            return self.head(self.size + 1).reshape(self.shape)
        except (MemoryError, ValueError) as error:
            raise OpscopeError(f"'{self.name}' ({self.type}) does not fit an array: {error}") from None

    def __repr__(self) -> str:
        return f"<Weight {self.name!r} {self.type}>"
