"""Opening the sizes of a model's inputs, also in the Reshapes that have them baked in."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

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


def unbake_reshapes(model: Model, new_types: Mapping[Value, ValueType]) -> tuple[Draft, list[Node]]:
    """Let each Reshape follow the sizes that `new_types` open. Returns the draft, and those Reshapes.

    The inputs themselves are left as they are declared.
    """
    unbaker = _Unbaker(model, new_types)
    infer_types(model, new_types, trusts_file=False, overrule=unbaker.result_of)
    rewriter = Rewriter(model, draft_everything(model))
    changed = []
    for node, target in unbaker.targets.items():
        # A function's body is inferred as a copy, whose nodes are in the same order.
        original = node if rewriter.has(node) else _in_function(model, node)
        if original is not None and original not in changed:
            name = rewriter.add_constant(
                original, f"{original.writes()[0].name}_shape", np.array(target, np.int64)
            )
            rewriter.set_input(original, 1, name)
            keep_only(rewriter.change(original).attribute, lambda attribute: attribute.name != "allowzero")
            changed.append(original)
    return rewriter.finish(keep_unread=True), changed


def _in_function(model: Model, node: Node) -> Node | None:
    function = next((graph for graph in model.functions if graph.name == node.graph.name), None)
    return None if function is None or node.graph.owner else function.nodes[node.position]


class _Unbaker:
    """Follows shape inference with the new types, and decides each Reshape's target on the way."""

    def __init__(self, model: Model, new_types: Mapping[Value, ValueType]) -> None:
        self._before = infer_types(model, {})
        self._numbers = infer_types(model, _with_stand_ins(model), trusts_file=False)
        old_sizes = {
            new: old
            for value, value_type in new_types.items()
            for old, new in zip(value.type.shape or (), value_type.shape or ())
            if isinstance(old, int) and isinstance(new, str)
        }
        self._old_sizes = list(old_sizes.values())
        self.targets: dict[Node, list[int]] = {}

    def result_of(self, node: Node, given: ValueType) -> ValueType | None:
        """The result's type if the node is a Reshape with a size baked in."""
        if node.op != "Reshape" or len(node.inputs) < 2 or given.shape is None or not node.writes():
            return None
        source, result = node.reads()[0], node.writes()[0]
        shape, target = (_numbers(self._numbers.of(value).shape) for value in (source, result))
        before = self._before.of(source).shape
        if shape is None or target is None or before is None or len(shape) != len(given.shape):
            return None
        is_freed = any(
            isinstance(old, int) and not isinstance(new, int) for old, new in zip(before, given.shape)
        )
        if not is_freed or not self._is_baked(node):
            return None

        new_target: list[int] = list(target)
        new_shape: list[Dim] = list(target)
        for axis, dim in enumerate(given.shape):
            if isinstance(dim, int):
                continue
            old_size = shape[axis] if not isinstance(before[axis], int) else self._freed_factor(shape[axis])
            place = _axis_after(
                shape, axis, old_size, target, taken=[at for at, size in enumerate(new_target) if size <= 0]
            )
            if place is None:
                return None
            is_same = shape[axis] == target[place]
            new_target[place] = _COPIED if is_same and place == axis and new_target[place] > 0 else _INFERRED
            new_shape[place] = dim if is_same else f"{result.name}_{place}"
        old_result = self._before.of(result).shape or (None,) * len(target)
        has_other_open_size = any(
            size > 0 and not isinstance(dim, int) for size, dim in zip(new_target, old_result)
        )
        if new_target.count(_INFERRED) > 1 or has_other_open_size:
            return None
        if not self._already_follows(node, new_target):
            self.targets[node] = new_target
        return replace(given, shape=tuple(new_shape))

    def _is_baked(self, node: Node) -> bool:
        """Whether the target holds numbers that do not come from a tensor's shape."""
        pending, seen = [node.reads()[1]], set()
        while pending:
            value = pending.pop()
            if value.is_stored:
                return True
            if value.producer is not None and value.producer.op in (
                "Concat",
                "Unsqueeze",
                "Cast",
                "Identity",
            ):
                operands = (
                    value.producer.reads() if value.producer.op == "Concat" else value.producer.reads()[:1]
                )
                pending += [other for other in operands if other not in seen]
                seen.update(operands)
        return False

    def _already_follows(self, node: Node, target: list[int]) -> bool:
        """Whether the node's own target is open wherever the new one is."""
        value = node.reads()[1]
        literal = value.graph.dialect.literal(value)
        if literal is not None:
            stated = literal.numpy().tolist()
            return all(old == new for old, new in zip(stated, target) if new <= 0)
        parts = value.producer.reads() if value.producer is not None and value.producer.op == "Concat" else []
        if len(parts) != len(target):
            return False
        return not any(_is_positive_constant(part) for part, new in zip(parts, target) if new <= 0)

    def _freed_factor(self, size: int) -> int:
        return max((old for old in self._old_sizes if old and size % old == 0), default=size)


def _is_positive_constant(value: Value) -> bool:
    while value.producer is not None and value.producer.op in ("Unsqueeze", "Cast", "Identity"):
        value = value.producer.reads()[0]
    literal = value.graph.dialect.literal(value)
    return literal is not None and bool((literal.numpy() > 0).all())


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


def _axis_after(shape: list[int], axis: int, size: int, target: list[int], taken: list[int]) -> int | None:
    """The axis of a Reshape's result that holds a factor of one of its input's axes.

    A factor is known by the number of elements outside it. It is the outermost of its axis or, as after a
    Reshape to `[length * batch]`, the innermost.
    """
    outside = math.prod(shape[:axis])
    places = outside, outside * shape[axis] // size

    def axes_at(place: int) -> Iterator[int]:
        return (at for at in range(len(target)) if math.prod(target[:at]) == place)

    for place in places:
        for at in axes_at(place):
            if target[at] == size and at not in taken:
                return at
    for at in axes_at(outside):
        if target[at] % size == 0 and target[at] > 1:
            return at
    for at in range(len(target)):
        if math.prod(target[:at]) <= outside and outside * size <= math.prod(target[: at + 1]):
            return at
    return None
