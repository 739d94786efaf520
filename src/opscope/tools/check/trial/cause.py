"""Whether a node fails by a fault of the model, or only on the inputs that were generated for it."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from opscope.analysis.cuts import cut_between, enclosing_graphs
from opscope.analysis.roles import Role, find_roles
from opscope.analysis.shapes.input_shapes import apply_input_shapes
from opscope.formats.onnx.operators.operands import stored_numbers
from opscope.graph.dtypes import is_float
from opscope.graph.model import Node, Value
from opscope.graph.types import Dim
from opscope.runtime.data import Data, type_of
from opscope.runtime.errors import FAILURES, NodeError
from opscope.runtime.inputs.generate import GenerationOptions
from opscope.runtime.onnx.runner import OnnxRunner

_USUAL_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 32, 64, 256)
_MAX_TRIES, _MAX_ELEMENTS = 400, 1 << 22
_MAX_SETTING_SIZE = 16
"""An operand of up to this many elements may be a shape, a limit or the like."""

_Template = list[int | str]
"""A shape whose open sizes have names."""


def other_input_could_help(runner: OnnxRunner, failure: NodeError, generation: GenerationOptions) -> bool:
    """Run the failing node alone, with other values, and other sizes where the inputs set those."""
    model, node = runner.model, failure.node
    if node is None:
        return False
    roles = find_roles(model.graph)
    is_nested = node not in roles
    if is_nested:
        roles = dict.fromkeys(
            (inner for graph in enclosing_graphs(node.graph) for inner in graph.nodes), Role.COMPUTE
        )
    if node.subgraphs or node.callee:
        return any(not value.type.shape or not _is_fixed(value.type.shape) for value in model.graph.inputs)
    operands = {value: data for value, data in failure.operands.items() if not _is_constant(value, roles)}
    for value, data in operands.items():
        if (
            not isinstance(data, np.ndarray)
            or data.dtype == object
            or _is_computed_setting(node, value, data, roles)
        ):
            return True

    types = model.dialect.infer_types(model, apply_input_shapes(model.graph.inputs, generation.shapes))
    templates: dict[Value, _Template] = {}
    for number, (value, data) in enumerate(operands.items()):
        shape = types.of(value).shape
        if shape is None or len(shape) != data.ndim:
            shape = (None,) * data.ndim
        is_open = is_nested or _has_open_source(value, generation)
        templates[value] = [
            size if isinstance(dim, int) or not is_open else dim or f"{number}:{axis}"
            for axis, (dim, size) in enumerate(zip(shape, data.shape))
        ]
    tries = _operands_to_try(node, operands, templates, roles, str(failure))
    for known in islice(tries, _MAX_TRIES):
        try:
            runner.evaluate(node.writes(), known)
        except FAILURES:
            continue
        return True
    return False


def _is_computed_setting(node: Node, value: Value, data: Data, roles: Mapping[Node, Role]) -> bool:
    """Whether the operand is a shape, a scale or the like that depends on the inputs' values."""
    if value.producer is not None and roles.get(value.producer) is not Role.COMPUTE:
        return False
    if data.size > _MAX_SETTING_SIZE or data.ndim > 1:
        return False
    if node.op in ("ConstantOfShape", "Range"):
        return True
    takes_floats = node.op in ("Dropout", "OneHot", "Resize", "Upsample")
    return value is not node.inputs[0] and (takes_floats or not is_float(type_of(data).dtype))


def _is_fixed(shape: tuple[Dim, ...]) -> bool:
    return all(isinstance(dim, int) for dim in shape)


def _is_constant(value: Value, roles: Mapping[Node, Role]) -> bool:
    return value.is_stored or (value.producer is not None and roles.get(value.producer) is Role.CONSTANT)


def _has_open_source(value: Value, generation: GenerationOptions) -> bool:
    """Whether its shape can differ between runs: by an input's open size, or by the values in a tensor."""
    cut = cut_between((), [value])
    if any(source.graph.owner is not None for source in cut.inputs):
        return True
    if not cut.inputs:
        return False
    types = apply_input_shapes(cut.inputs[0].graph.inputs, generation.shapes)
    if any(
        not _is_fixed(types[source].shape or ()) or not is_float(source.type.dtype) for source in cut.inputs
    ):
        return True
    sized_by_data = ("Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Range", "Unique")
    return any(node.op in sized_by_data for node in cut.nodes)


def _operands_to_try(
    node: Node,
    operands: Mapping[Value, Data],
    templates: Mapping[Value, _Template],
    roles: Mapping[Node, Role],
    message: str,
) -> Iterator[dict[Value, Data]]:
    """Zeros and ones, at sizes that the node's other operands and the error's message suggest."""
    symbols = list(
        dict.fromkeys(dim for shape in templates.values() for dim in shape if isinstance(dim, str))
    )
    as_run: dict[int | str, int] = {
        dim: size for value, shape in templates.items() for dim, size in zip(shape, operands[value].shape)
    }
    kept = {
        value: data
        for value, data in operands.items()
        if value.producer is not None and roles.get(value.producer) is Role.SHAPE and data.ndim <= 1
        if not is_float(type_of(data).dtype) and _is_fixed(tuple(templates[value]))
    }
    assignments: list[Mapping[Any, int]] = [as_run]
    for size in _sizes_to_try(node, templates, kept, message) if symbols else ():
        assignments.append(dict.fromkeys(symbols, size))
        for symbol in symbols:
            assignments += [as_run | {symbol: size}, dict.fromkeys(symbols, 1) | {symbol: size}]
    for sizes in assignments:
        shapes = {
            value: [sizes[dim] if isinstance(dim, str) else dim for dim in shape]
            for value, shape in templates.items()
        }
        if all(math.prod(shape) <= _MAX_ELEMENTS for shape in shapes.values()) or sizes is as_run:
            for fill in (0, 1) if sizes is as_run else (0,):
                yield {
                    value: np.full(shape, fill, operands[value].dtype) for value, shape in shapes.items()
                } | kept


def _sizes_to_try(
    node: Node, templates: Mapping[Value, _Template], kept: Mapping[Value, Data], message: str
) -> list[int]:
    lists = [data.ravel().tolist() for data in kept.values()]
    for value in node.reads():
        if literal := value.graph.dialect.literal(value):
            lists.append(list(literal.shape))
            if (
                literal.size <= _MAX_SETTING_SIZE
                and not is_float(literal.dtype)
                and literal.dtype != "string"
            ):
                lists.append(stored_numbers(value) or [])
    fixed = [[dim for dim in shape if isinstance(dim, int)] for shape in templates.values()]
    numbers = [abs(int(number)) for items in (*lists, *fixed) for number in items]
    # A Reshape needs a certain count, and a Gather one row more than its index.
    totals = [abs(math.prod(int(number) for number in items if number)) for items in lists]
    numbers += [total // max(1, math.prod(shape)) for total in totals for shape in fixed]
    numbers += [*totals, *(sum(map(int, items)) for items in lists), *(number + 1 for number in numbers)]
    numbers += map(int, re.findall(r"\b\d{1,7}\b", message))
    return [size for size in dict.fromkeys([*numbers, *_USUAL_SIZES]) if size > 0]
