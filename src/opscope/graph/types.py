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
    """What is known of a value's type. The defaults describe a tensor of which nothing is known."""

    dtype: str | None = None
    """A tensor's element type, a map's key type or an opaque type's name."""
    shape: Shape | None = None
    """None where even the rank is unknown; a scalar has `()`."""
    kind: Kind = "tensor"
    parts: tuple[ValueType, ...] = ()
    """The types that a container holds."""

    @property
    def is_tensor(self) -> bool:
        """Whether it is a dense or a sparse tensor."""
        return self.kind in ("tensor", "sparse_tensor")

    @property
    def name(self) -> str | None:
        """A tensor's element type, or a container's whole type: `sequence(map(string, float32[]))`."""
        if self.kind == "tensor":
            return self.dtype
        arguments = [str(part) for part in self.parts]
        if self.dtype:
            arguments.insert(0, self.dtype)
        return f"{self.kind}({', '.join(arguments)})"

    def __str__(self) -> str:
        name = self.name or "?"
        if self.shape is None:
            return name
        return name + format_shape(self.shape)


UNKNOWN = ValueType()
_MAX_NESTED_PARTS = 256


def format_shape(shape: Shape) -> str:
    """Write a shape as reports do: `[batch, 3, ?]`."""
    return "[" + ", ".join(map(format_dim, shape)) + "]"


def format_dim(dim: Dim) -> str:
    """Write one size. A symbol that would pass for a number is in quotes."""
    if dim is None:
        return "?"
    if isinstance(dim, str) and dim.strip().isdecimal():
        return f'"{dim}"'
    return str(dim)


def common_type(first: ValueType, second: ValueType) -> ValueType:
    """The type of a value that has either of two types. It is unknown wherever they disagree."""
    if first.kind != second.kind:
        return UNKNOWN
    shape = None
    if first.shape is not None and second.shape is not None and len(first.shape) == len(second.shape):
        shape = tuple(dim if dim == other else None for dim, other in zip(first.shape, second.shape))
    dtype = None
    known_dtypes = {first.dtype, second.dtype} - {None}
    if len(known_dtypes) == 1:
        dtype = known_dtypes.pop()
    parts = tuple(map(common_type, first.parts, second.parts))
    return ValueType(dtype, shape, first.kind, parts)


def fill_unknown(first: ValueType, second: ValueType) -> ValueType:
    """The first type, with what it leaves unknown taken from the second."""
    if first.kind != second.kind:
        if first == UNKNOWN:
            return second
        return first
    shape = first.shape
    if shape is None:
        shape = second.shape
    elif second.shape is not None and len(shape) == len(second.shape):
        shape = tuple(other if dim is None else dim for dim, other in zip(shape, second.shape))
    parts = tuple(map(fill_unknown, first.parts, second.parts))
    return ValueType(first.dtype or second.dtype, shape, first.kind, parts)


def tuple_type(parts: Iterable[ValueType]) -> ValueType:
    """The type of a tuple of these parts.

    Tuples of tuples can double in size with each line of a file. So past a limit, the inner tuples lose
    their own parts.
    """
    members = tuple(parts)
    nested = [part for member in members for part in member.parts[:_MAX_NESTED_PARTS]]
    for part in nested:  # the list grows during the loop, to take in every level
        nested += part.parts[:_MAX_NESTED_PARTS]
        if len(nested) > _MAX_NESTED_PARTS:
            return ValueType(kind="tuple", parts=tuple(replace(member, parts=()) for member in members))
    return ValueType(kind="tuple", parts=members)


def is_generated_symbol(dim: Dim) -> bool:
    """Whether a dimension is a symbol that a tool made up for a size that it could not infer.

    onnx makes up names such as `unk__12`, and exporters such as `Concaty_dim_0`.
    """
    return isinstance(dim, str) and re.fullmatch(r"unk__\d+|[A-Z].*_dim_\d+", dim) is not None
