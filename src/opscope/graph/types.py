"""The type of a value: a tensor, or a container of other types."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

Dim = int | str | None
"""A size, a symbol or an expression of symbols, or None where unknown. Never negative."""
Shape = tuple[Dim, ...]
Kind = Literal["tensor", "sparse_tensor", "sequence", "map", "optional", "tuple", "opaque"]


@dataclass(frozen=True, slots=True)
class ValueType:
    dtype: str | None = None
    """A tensor's element type, a map's key type or an opaque type's name."""
    shape: Shape | None = None
    """None where even the rank is unknown; a scalar has `()`."""
    kind: Kind = "tensor"
    parts: tuple[ValueType, ...] = ()
    """What a container holds."""

    @property
    def is_tensor(self) -> bool:
        return self.kind in ("tensor", "sparse_tensor")

    @property
    def name(self) -> str | None:
        """A tensor's element type, or a container's whole type: `sequence(map(string, float32[]))`."""
        if self.kind == "tensor":
            return self.dtype
        held = [str(part) for part in self.parts]
        return f"{self.kind}({', '.join([self.dtype, *held] if self.dtype else held)})"

    def __str__(self) -> str:
        return (self.name or "?") + ("" if self.shape is None else format_shape(self.shape))


UNKNOWN = ValueType()
_MOST_INNER_PARTS = 256


def format_shape(shape: Shape) -> str:
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in shape) + "]"


def common_type(first: ValueType, second: ValueType) -> ValueType:
    """What is sure of a value that has one type or the other."""
    if first.kind != second.kind:
        return UNKNOWN
    shape = None
    if first.shape is not None and second.shape is not None and len(first.shape) == len(second.shape):
        shape = tuple(dim if dim == other else None for dim, other in zip(first.shape, second.shape))
    dtypes = {first.dtype, second.dtype} - {None}
    parts = tuple(map(common_type, first.parts, second.parts))
    return ValueType(dtypes.pop() if len(dtypes) == 1 else None, shape, first.kind, parts)


def fill_unknown(first: ValueType, second: ValueType) -> ValueType:
    """The first type, with what it leaves unknown taken from the second."""
    if first.kind != second.kind:
        return second if first == UNKNOWN else first
    shape = second.shape if first.shape is None else first.shape
    if first.shape is not None and second.shape is not None and len(first.shape) == len(second.shape):
        shape = tuple(other if dim is None else dim for dim, other in zip(first.shape, second.shape))
    parts = tuple(map(fill_unknown, first.parts, second.parts))
    return ValueType(first.dtype or second.dtype, shape, first.kind, parts)


def tuple_type(parts: Iterable[ValueType]) -> ValueType:
    """Tuples of tuples can double with each line of a file. Past a size, the inner ones lose their parts."""
    listed = tuple(parts)
    inner = [held for part in listed for held in part.parts[:_MOST_INNER_PARTS]]
    for held in inner:  # grows
        inner += held.parts[:_MOST_INNER_PARTS]
        if len(inner) > _MOST_INNER_PARTS:
            return ValueType(kind="tuple", parts=tuple(replace(part, parts=()) for part in listed))
    return ValueType(kind="tuple", parts=listed)


def is_invented(dim: Dim) -> bool:
    """A symbol that an exporter or onnx made up for a size that it could not work out."""
    return isinstance(dim, str) and re.fullmatch(r"unk__\d+|[A-Z].*_dim_\d+", dim) is not None
