"""Applying the shapes that a user gives to a model's inputs."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opscope.analysis.names import resolve_input_patterns
from opscope.base.errors import OpscopeError
from opscope.graph.model import Model, Value
from opscope.graph.types import Dim, Shape, ValueType, format_shape

InputShapes = Mapping[str, Sequence[Dim]]
"""Shapes by input name or glob."""

_SIGNED_TERM = re.compile(r"(^|[+-])([^+-]*)")
"""One term of a sum such as `past + 1`: its sign, which the first lacks, and its text."""
_NUMBER = re.compile(r"\s*[0-9]{1,18}\s*")


def apply_input_shapes(inputs: Sequence[Value], shapes: InputShapes) -> dict[Value, ValueType]:
    """The type of every input, with the user's shapes in place of the declared ones.

    A size that is given for a symbol also holds for the other inputs that use the symbol.
    """
    by_name = {value.name: value for value in inputs}
    by_pattern = {pattern: normalize_shape(pattern, shape) for pattern, shape in shapes.items()}
    user_shapes = {
        by_name[name]: shape for name, shape in resolve_input_patterns(by_pattern, by_name).items()
    }
    symbol_sizes: dict[str, Dim] = {}
    for value, shape in user_shapes.items():
        _check_fits(value, shape)
        for declared, size in zip(value.type.shape or (), shape):
            if isinstance(declared, str) and size is not None:
                symbol_sizes.setdefault(declared, size)
    return {
        value: replace(
            value.type, shape=_merge_shapes(value.type.shape, user_shapes.get(value), symbol_sizes)
        )
        for value in inputs
    }


def shape_warnings(model: Model, shapes: InputShapes) -> list[str]:
    """Warnings about input shapes that are doubtful, though not plainly wrong."""
    input_types = apply_input_shapes(model.graph.inputs, shapes)
    clashes = symbol_clashes({value: value_type.shape for value, value_type in input_types.items()})
    return clashes + model.dialect.refused_shapes(model, input_types)


def symbol_clashes(shapes: Mapping[Value, Shape | None]) -> list[str]:
    """A message for each symbol that the inputs' sizes contradict.

    These are no errors, since runtimes allow it and exporters misname axes.
    """
    uses: list[tuple[str, int, str]] = []  # a symbol, its size, and the input that has it
    first_uses: dict[str, tuple[int, str]] = {}
    for value, shape in shapes.items():
        for symbol, size in zip(value.type.shape or (), shape or ()):
            if isinstance(symbol, str) and isinstance(size, int):
                uses.append((symbol, size, value.name))
                first_uses.setdefault(symbol, (size, value.name))
    # Sums are left out, so that `substitute` works them out from their terms.
    symbol_sizes = {symbol: size for symbol, (size, _) in first_uses.items() if "+" not in symbol}
    clashes = {}
    for symbol, size, name in uses:
        first_size, first_name = first_uses[symbol]
        if size != first_size:
            clashes[symbol] = f"{symbol} is {first_size} in '{first_name}' but {size} in '{name}'"
            continue
        expected = substitute(symbol, symbol_sizes)
        if isinstance(expected, int) and expected != size:
            clashes[symbol] = f"{symbol} works out as {expected} but is {size} in '{name}'"
    return list(clashes.values())


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """Replace a symbol by its size, and a sum such as `past + 1` by its total if all its symbols have one."""
    if not isinstance(dim, str):
        return dim
    if dim in sizes:
        return sizes[dim]
    if _NUMBER.fullmatch(dim):  # a symbol that only looks like a size
        return dim
    total = 0
    for sign, term in _SIGNED_TERM.findall(dim):
        size = int(term) if _NUMBER.fullmatch(term) else sizes.get(term.strip())
        if not isinstance(size, int):
            return dim
        if sign == "-":
            total -= size
        else:
            total += size
    if total < 0:
        return dim
    return total


def normalize_shape(name: str, shape: Sequence[Dim]) -> Shape:
    """Check that a user's shape is a list of sizes, and make it a `Shape`."""
    try:
        if isinstance(shape, str):
            raise TypeError
        return tuple(_normalize_dim(dim) for dim in shape)
    except TypeError:
        raise OpscopeError(f"the shape for '{name}' must be a list of sizes, not {shape!r}") from None


def _normalize_dim(dim: Dim) -> Dim:
    """Turn any integer, such as numpy's, into an `int`, and a negative one into None."""
    if dim is None or isinstance(dim, str):
        return dim
    size = operator.index(dim)
    if size < 0:
        return None
    return size


def _check_fits(value: Value, shape: Shape) -> None:
    """Raise an error if the shape contradicts what the input declares."""
    declared = value.type.shape
    if not value.type.is_tensor:
        raise OpscopeError(f"input '{value.name}' is a {value.type}, which has no shape")
    if declared is None:
        return
    problem = f"input '{value.name}' is {format_shape(declared)}, so it cannot be {format_shape(shape)}"
    if len(shape) != len(declared):
        raise OpscopeError(f"{problem}: it has {len(declared)} dimensions, not {len(shape)}")
    for axis, (declared_size, size) in enumerate(zip(declared, shape)):
        if isinstance(declared_size, int) and size is not None and size != declared_size:
            raise OpscopeError(f"{problem}: axis {axis} is fixed at {declared_size}")


def _merge_shapes(
    declared: Shape | None, user_shape: Shape | None, symbol_sizes: Mapping[str, Dim]
) -> Shape | None:
    """The user's size on each axis that has one, and else the declared size with its symbols filled in."""
    if declared is None:
        return user_shape
    dims = [substitute(dim, symbol_sizes) for dim in declared]
    for axis, size in enumerate(user_shape or ()):
        if size is not None:
            dims[axis] = size
    return tuple(dims)
