"""Opening the sizes of a model's inputs, also in the Reshapes that have them baked in.

A Reshape keeps the order of the elements. So each open size is a *factor* of the element count, with a known
number of elements outside it, and that tells which axis of the result holds it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opscope.formats.onnx.shapes.inference import infer_types
from opscope.graph.model import Model, Node, Value
from opscope.graph.types import Dim, Shape, ValueType
from opscope.onnx_edit.draft import Draft, draft_everything
from opscope.onnx_edit.editing import keep_only
from opscope.onnx_edit.rewriter import Rewriter

_STAND_INS = (7, 11, 13, 17, 19, 23, 29, 31)
"""Sizes for what was open before. They are primes, so that a product shows where each has gone."""
_COPIED, _INFERRED = 0, -1
_PASSING_ON = ("Cast", "Identity", "Unsqueeze")


class _OpenSize(NamedTuple):
    """A size that is only known at run time."""

    symbol: str
    old: int
    tensor: Value
    axis: int
    """Where it can be read."""


class _Factor(NamedTuple):
    """An open size within an axis."""

    size: _OpenSize
    outside: int
    """The product of all that is before it in the axis."""


class _Axis(NamedTuple):
    """An axis of a Reshape's result: its old size, which grows with each of its factors."""

    old: int
    factors: list[_Factor]
    is_copied: bool
    """Whether it is the same axis of the input."""


def unbake_reshapes(model: Model, new_types: Mapping[Value, ValueType]) -> tuple[Draft, list[Node]]:
    """Let each Reshape follow the sizes that `new_types` open. Returns the draft, and those Reshapes.

    The inputs themselves are left as they are declared.
    """
    unbaker = _Unbaker(model, new_types)
    infer_types(model, new_types, trusts_file=False, overrule=unbaker.result_of)
    rewriter = Rewriter(model, draft_everything(model))
    changed: dict[Node, None] = {}
    for node, axes in unbaker.targets.items():
        # A function's body is inferred as a copy, whose nodes are in the same order.
        original = node if rewriter.has(node) else _in_function(model, node)
        if original is None or original in changed:
            continue
        if target := _write_target(rewriter, original, axes, may_read_shapes=original is node):
            rewriter.set_input(original, 1, target)
            keep_only(rewriter.change(original).attribute, lambda attribute: attribute.name != "allowzero")
            changed[original] = None
    return rewriter.finish(keep_unread=True), list(changed)


def _in_function(model: Model, node: Node) -> Node | None:
    function = next((graph for graph in model.functions if graph.name == node.graph.name), None)
    return None if function is None or node.graph.owner else function.nodes[node.position]


def _write_target(rewriter: Rewriter, node: Node, axes: Sequence[_Axis], may_read_shapes: bool) -> str | None:
    """Add a Reshape's new target, and return its name. One open size is -1, and others are computed."""
    wish = f"{node.writes()[0].name}_shape"

    def constant(numbers: Sequence[int]) -> str:
        return rewriter.add_constant(node, wish, np.array(numbers, np.int64))

    def apply(op: str, *operands: str, **attributes: int) -> str:
        added = rewriter.new_node(op, operands, wish, **attributes)
        rewriter.insert_before(node, [added])
        return str(added.output[0])

    numbers = [_COPIED if axis.is_copied else _INFERRED if axis.factors else axis.old for axis in axes]
    computed = [at for at, number in enumerate(numbers) if number == _INFERRED][1:]
    if not computed:
        return constant(numbers)
    if not may_read_shapes:
        return None
    parts = []
    for at, axis in enumerate(axes):
        part = constant([axis.old if at in computed else numbers[at]])
        for size, _ in axis.factors if at in computed else ():
            actual = apply("Gather", apply("Shape", rewriter.name_of(size.tensor)), constant([size.axis]))
            part = apply("Div", apply("Mul", part, actual), constant([size.old]))
        parts.append(part)
    return apply("Concat", *parts, axis=0)


class _Unbaker:
    """Follows shape inference with the new types, and decides each Reshape's target on the way."""

    def __init__(self, model: Model, new_types: Mapping[Value, ValueType]) -> None:
        self._before = infer_types(model, {})
        self._numbers = infer_types(model, _with_stand_ins(model), trusts_file=False)
        self._factors: dict[Dim, list[_Factor]] = {}
        """What the inputs' symbols, and those that Reshapes have made, consist of."""
        for value in model.graph.inputs:
            shape, old_shape = new_types.get(value, value.type).shape, self._numbers.of(value).shape
            for axis, (dim, old) in enumerate(zip(shape or (), old_shape or ())):
                if isinstance(dim, str) and isinstance(old, int):
                    self._factors.setdefault(dim, [_Factor(_OpenSize(dim, old, value, axis), 1)])
        self.targets: dict[Node, list[_Axis]] = {}

    def result_of(self, node: Node, given: ValueType) -> ValueType | None:
        """The result's type if the node is a Reshape of a tensor with a size that has been freed."""
        if node.op != "Reshape" or len(node.reads()) < 2 or given.shape is None or not node.writes():
            return None
        source, result = node.reads()[0], node.writes()[0]
        shape, target = (_numbers(self._numbers.of(value).shape) for value in (source, result))
        before = self._before.of(source).shape
        if not shape or not target or before is None or len(shape) != len(given.shape):
            return None
        pairs = zip(before, given.shape)
        is_freed = any(isinstance(old, int) and not isinstance(new, int) for old, new in pairs)
        if not is_freed or not _has_stored_part(node.reads()[1]):
            return None

        by_axis = [
            list(self._factors_of(source, axis, dim, shape[axis])) for axis, dim in enumerate(given.shape)
        ]
        axes = _place_factors(shape, by_axis, target)
        if not _already_follows(node, axes):
            self.targets[node] = axes
        return replace(
            given, shape=tuple(self._dim_of(axis, f"{result.name}_{at}") for at, axis in enumerate(axes))
        )

    def _factors_of(self, tensor: Value, axis: int, dim: Dim, old: int) -> Iterator[_Factor]:
        if isinstance(dim, int):
            return
        if dim in self._factors:
            yield from self._factors[dim]
            return
        terms = [term.strip("() ") for term in str(dim).split("*") if not term.isdecimal()]
        if all(term in self._factors for term in terms):  # a product, such as a Flatten makes
            outside = 1
            for size, _ in (factor for term in terms for factor in self._factors[term]):
                yield _Factor(size, outside)
                outside *= size.old
        else:
            yield _Factor(_OpenSize(dim or f"{tensor.name}_{axis}", old, tensor, axis), 1)

    def _dim_of(self, axis: _Axis, new_symbol: str) -> Dim:
        if not axis.factors:
            return axis.old
        is_plain = len(axis.factors) == 1 and axis.factors[0].size.old == axis.old
        symbol = axis.factors[0].size.symbol if is_plain else new_symbol
        self._factors.setdefault(symbol, axis.factors)
        return symbol


def _place_factors(shape: list[int], by_axis: Sequence[list[_Factor]], target: list[int]) -> list[_Axis]:
    """Find the axis of the result for each factor of the input's axes."""
    starts = [math.prod(target[:at]) for at in range(len(target))]
    placed: list[list[_Factor]] = [[] for _ in target]
    for axis, factors in enumerate(by_axis):
        for size, within in factors:
            outside = math.prod(shape[:axis]) * within
            at = _axis_for(size.old, outside, target, [bool(others) for others in placed])
            placed[at].append(_Factor(size, max(1, outside // starts[at])))
    axes = []
    for at, (old, factors) in enumerate(zip(target, placed)):
        is_copied = bool(factors) and at < len(shape) and (old, factors) == (shape[at], by_axis[at])
        axes.append(_Axis(old, factors, is_copied))
    return axes


def _axis_for(size: int, outside: int, target: list[int], is_taken: list[bool]) -> int:
    """The axis in which a factor starts. One of size 1 lies between two, so it goes where models put it."""
    starts = [math.prod(target[:at]) for at in range(len(target))]
    for at, start in enumerate(starts):
        if size == 1 and (start, target[at]) == (outside, 1) and not is_taken[at]:
            return at
    at = max(at for at, start in enumerate(starts) if start <= outside)
    while target[at] == 1 and at > 0 and size > 1:
        at -= 1
    # The last axis holds the features, so a batch before it has been merged with the rows.
    is_before_features = size == 1 and at == len(target) - 1 and starts[at] == outside
    return at - 1 if is_before_features and at > 0 else at


def _has_stored_part(target: Value) -> bool:
    """Whether a Reshape's target holds numbers that do not come from a tensor's shape."""
    return any(part.is_stored for part in _parts_of(target))


def _parts_of(target: Value) -> list[Value]:
    """What a Reshape's target is joined from, or else the target itself."""
    target = _origin(target)
    if target.producer is not None and target.producer.op == "Concat":
        return list(map(_origin, target.producer.reads()))
    return [target]


def _origin(value: Value) -> Value:
    """The value before it was cast, or made a list of one."""
    while (
        value.producer is not None
        and value.producer.op in (*_PASSING_ON, "Reshape")
        and value.producer.reads()
    ):
        value = value.producer.reads()[0]
    return value


def _already_follows(node: Node, axes: Sequence[_Axis]) -> bool:
    """Whether the node's own target is open wherever the result is."""
    stated: list[int | None] = []
    for part in _parts_of(node.reads()[1]):
        literal = part.graph.dialect.literal(part)
        stated += [None] if literal is None else literal.numpy().ravel().tolist()
    if len(stated) != len(axes):
        return False
    return all(
        number in (None, _INFERRED) or (number == _COPIED and axis.is_copied)
        for number, axis in zip(stated, axes)
        if axis.factors
    )


def _with_stand_ins(model: Model) -> dict[Value, ValueType]:
    """The inputs' types with a number for each open size."""
    numbers: dict[object, int] = {}
    types = {}
    for value in model.graph.inputs:
        if value.type.shape is not None:
            shape = []
            for axis, dim in enumerate(value.type.shape):
                if not isinstance(dim, int):
                    dim = numbers.setdefault(dim or (value, axis), _STAND_INS[len(numbers) % len(_STAND_INS)])
                shape.append(dim)
            types[value] = replace(value.type, shape=tuple(shape))
    return types


def _numbers(shape: Shape | None) -> list[int] | None:
    sizes = [dim for dim in shape or () if isinstance(dim, int) and dim > 0]
    return sizes if shape is not None and len(sizes) == len(shape) else None
