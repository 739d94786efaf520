"""Applying the shapes that a user gives to a model's inputs."""

from __future__ import annotations

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opscope.analysis.names import by_input
from opscope.base.errors import OpscopeError
from opscope.graph.model import Model, Value
from opscope.graph.types import Dim, Shape, ValueType, format_shape

InputShapes = Mapping[str, Sequence[Dim]]
"""By input name or glob."""


def apply_input_shapes(inputs: Sequence[Value], shapes: InputShapes) -> dict[Value, ValueType]:
    """The type of every input. A size given for a symbol also holds for other inputs that use it."""
    by_name = {value.name: value for value in inputs}
    by_pattern = {pattern: _dims(pattern, shape) for pattern, shape in shapes.items()}
    given = {by_name[name]: shape for name, shape in by_input(by_pattern, by_name).items()}
    sizes: dict[str, Dim] = {}
    for value, shape in given.items():
        _check(value, shape)
        for declared, size in zip(value.type.shape or (), shape):
            if isinstance(declared, str) and size is not None:
                sizes.setdefault(declared, size)
    types = {}
    for value in inputs:
        declared_shape = value.type.shape
        if declared_shape is None:
            types[value] = replace(value.type, shape=given.get(value))
        else:
            pairs = zip(given.get(value, [None] * len(declared_shape)), declared_shape)
            filled = tuple(substitute(declared, sizes) if size is None else size for size, declared in pairs)
            types[value] = replace(value.type, shape=filled)
    return types


def shape_warnings(model: Model, shapes: InputShapes) -> list[str]:
    """What is doubtful about shapes that are not plainly wrong."""
    inputs = apply_input_shapes(model.graph.inputs, shapes)
    clashes = symbol_clashes({value: held.shape for value, held in inputs.items()})
    return clashes + model.dialect.refused_shapes(model, inputs)


def symbol_clashes(shapes: Mapping[Value, Shape | None]) -> list[str]:
    """Where the inputs' sizes contradict their symbols. Runtimes allow that, and exporters misname axes."""
    given = [
        (value, symbol, size)
        for value, shape in shapes.items()
        for symbol, size in zip(value.type.shape or (), shape or ())
        if isinstance(symbol, str) and isinstance(size, int)
    ]
    first = {symbol: (size, value.name) for value, symbol, size in reversed(given)}
    sizes = {symbol: size for symbol, (size, _) in first.items() if "+" not in symbol}
    clashes = {}
    for value, symbol, size in given:
        if size != first[symbol][0]:
            clashes[symbol] = (
                f"{symbol} is {first[symbol][0]} in '{first[symbol][1]}' but {size} in '{value.name}'"
            )
        elif isinstance(total := substitute(symbol, sizes), int) and total != size:
            clashes[symbol] = f"{symbol} works out as {total} but is {size} in '{value.name}'"
    return list(clashes.values())


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """A symbol's size, or that of a sum such as `past + 1` if all its symbols have one."""
    if not isinstance(dim, str) or dim in sizes:
        return sizes[dim] if isinstance(dim, str) else dim
    total = 0
    for sign, word in re.findall(r"(^|[+-])([^+-]*)", dim):
        size = int(word) if re.fullmatch(r"\s*[0-9]{1,18}\s*", word) else sizes.get(word.strip())
        if not isinstance(size, int):
            return dim
        total += -size if sign == "-" else size
    return total if total >= 0 else dim


def _dims(name: str, shape: Sequence[Dim]) -> Shape:
    try:
        if isinstance(shape, str):
            raise TypeError
        dims = [dim if dim is None or isinstance(dim, str) else operator.index(dim) for dim in shape]
    except TypeError:
        raise OpscopeError(f"the shape for '{name}' must be a list of sizes, not {shape!r}") from None
    return tuple(None if isinstance(dim, int) and dim < 0 else dim for dim in dims)


def _check(value: Value, shape: Shape) -> None:
    declared = value.type.shape
    if not value.type.is_tensor:
        raise OpscopeError(f"input '{value.name}' is a {value.type}, which has no shape")
    if declared is None:
        return
    problem = f"input '{value.name}' is {format_shape(declared)}, so it cannot be {format_shape(shape)}"
    if len(shape) != len(declared):
        raise OpscopeError(f"{problem}: it has {len(declared)} dimensions, not {len(shape)}")
    for axis, (fixed, size) in enumerate(zip(declared, shape)):
        if isinstance(fixed, int) and size is not None and size != fixed:
            raise OpscopeError(f"{problem}: axis {axis} is fixed at {fixed}")
