"""Values worth trying for the inputs that decide what a model computes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from opscope.graph.dtypes import is_float, is_integer
from opscope.graph.model import Node, Value

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_MAX_CONSTANT = 10**6
"""Larger ones stand for "no limit", and as a size would exhaust the memory."""
_MAX_CONSTANTS = 4
_MAX_ROWS = 8
"""An index into a table of up to so many rows selects a head or a mode."""


class Deciders(NamedTuple):
    """What some conditions depend on."""

    inputs: list[Value]
    """The model's inputs whose values matter."""
    depend_on_sizes: bool
    constants: list[float]
    """The numbers that something is compared with."""


def switch_values(value: Value) -> list[float]:
    """For an input with one element, a value for each way that it can make a condition go."""
    if value.type.dtype == "bool":
        return [0, 1]
    values: list[float] = []
    for node in _readers(value):
        if node.op in _COMPARISONS:
            for constant in _constants_among(node.inputs):
                values += values_around(constant, value)
        elif node.op in ("And", "If", "Not", "Or", "Where"):
            values += [0, 1]  # it may have been cast to bool
    rows = value.graph.dialect.table_size(value) if is_integer(value.type.dtype) else None
    if rows and rows <= _MAX_ROWS:
        values += range(rows)
    return list(dict.fromkeys(values))


def padding_token(value: Value) -> int | None:
    """The integer that a model compares its tokens with, to make a mask of them."""
    for node in _readers(value) if is_integer(value.type.dtype) else ():
        if node.op in ("Equal", "Greater"):
            for constant in _constants_among(node.inputs):
                return int(constant)
    return None


def values_around(constant: float, value: Value) -> list[float]:
    """A constant and its neighbours on both sides, for this input."""
    if is_integer(value.type.dtype):
        constant = math.floor(constant)
        step: float = 1
    else:
        step = abs(constant) / 2 or 1
    return [constant, constant + step, constant - step]


def find_deciders(conditions: Sequence[Value], model_inputs: Sequence[Value]) -> Deciders:
    """Walk back from conditions to the inputs, but not past a node that reads only a shape."""
    inputs: dict[Value, None] = {}
    constants: list[float] = []
    depend_on_sizes = False
    pending, seen = list(conditions), set(conditions)
    for value in pending:  # grows
        node = value.producer
        if value.is_stored:
            continue
        if node is None and value in model_inputs:
            inputs[value] = None
        elif node is None:  # an input of a function or a loop's body, which may come from any
            inputs |= dict.fromkeys(model_inputs)
            depend_on_sizes = True
        elif node.category == "shape":
            depend_on_sizes = True
        else:
            if node.op in (*_COMPARISONS, "Sub"):
                constants += _constants_among(node.inputs)
            pending += [operand for operand in dict.fromkeys(node.reads()) if operand not in seen]
            seen.update(node.reads())
    return Deciders(list(inputs), depend_on_sizes, list(dict.fromkeys(constants))[:_MAX_CONSTANTS])


def _readers(value: Value) -> Iterator[Node]:
    """The nodes that read a value, also after it has been cast or reshaped."""
    forms = [value]
    for form in forms:  # grows
        for node in dict.fromkeys(form.consumers):
            if node.category in ("conversion", "layout") and node.inputs[0] is form:
                forms += node.writes()
            elif node.op != "Where" or node.inputs[0] is form:
                yield node


def _constants_among(operands: Sequence[Value | None]) -> Iterator[float]:
    for operand in operands:
        literal = operand.graph.dialect.literal(operand) if operand and operand.is_stored else None
        if literal and literal.size == 1 and (is_float(literal.dtype) or is_integer(literal.dtype)):
            number = float(literal.numpy().item())
            if abs(number) <= _MAX_CONSTANT:
                yield number
