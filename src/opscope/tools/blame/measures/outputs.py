"""What an output holds, to judge by its name, its type and the nodes that make it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opscope.graph.model import Node, Value
from opscope.runtime.data import Data
from opscope.runtime.inputs.sizes import is_cache
from opscope.runtime.metrics import is_float_array

_SCORES_NAME = re.compile("logit|score|prob|class|softmax", re.IGNORECASE)
_FEATURES_NAME = re.compile("embed|hidden|feature|pool|box|attention", re.IGNORECASE)
_PRODUCTS = {"Gemm", "MatMul"}
_SOFTMAXES = {"LogSoftmax", "Softmax"}
_INDEX_OPS = {"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK"}
_LABEL_OPS = {
    *("ArrayFeatureExtractor", "CategoryMapper", "LabelEncoder"),
    *("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"),
}
_PASSING_CATEGORIES = ("conversion", "layout", "quantization")
_PASSING_OPS = ("Clip", "Gather", "Slice")
_SCORE_ARITHMETIC = ("Mul", "Pow", "ReduceMax", "Sqrt")
_PROBABILITY_OPS = {"Sigmoid", "Softmax"}
_IMAGE_CHANNELS = (1, 3, 4)
_MIN_ELEMENTS = 16
"""Fewer logits than this may all lie between 0 and 1 by chance."""
_MAX_PASSED_NODES = 64
_MIN_UNNAMED_CACHES = 4


@dataclass(frozen=True, slots=True)
class OutputKind:
    """What the measures need to know of an output."""

    is_float: bool = False
    is_cache: bool = False
    is_scores: bool = False
    """Whether it holds logits or probabilities, with one axis for the classes."""
    is_indices: bool = False
    """Whether it holds integers that select something, so that one that is near is as wrong as any."""
    is_sigmoid: bool = False
    """Whether each element is a probability of its own."""
    is_rectified: bool = False
    """Whether one Relu makes all of it."""
    is_probabilities: bool = False
    has_probabilities: bool = False
    """Whether it joins probabilities with other things."""
    class_axis: int | None = -1
    """The axis of the classes or features. None if each element is the one score of its own row."""


def output_kinds(outputs: Sequence[Value], examples: Sequence[Data]) -> list[OutputKind]:
    """The kind of each of a model's outputs. `examples` is their data in one run."""
    kinds = [_kind_of(value, data) for value, data in zip(outputs, examples)]
    if any(kind.is_scores for kind in kinds):
        # Some exporters only number their outputs. A cache is still many tensors of one shape.
        shapes = [getattr(data, "shape", ()) for data in examples]
        counts = Counter(shapes)
        for index, shape in enumerate(shapes):
            if len(shape) >= 4 and counts[shape] >= _MIN_UNNAMED_CACHES and not kinds[index].is_scores:
                kinds[index] = replace(kinds[index], is_cache=True)
    if all(kind.is_cache for kind in kinds):  # then there is nothing for them to bury
        return [replace(kind, is_cache=False) for kind in kinds]
    return kinds


def _kind_of(value: Value, data: Data) -> OutputKind:
    if isinstance(data, list) and data and isinstance(data[0], dict):  # a classifier's ZipMap
        return OutputKind(is_float=True, is_scores=True)
    ops = _last_ops(value, _PASSING_OPS)
    if not is_float_array(data):
        is_integers = isinstance(data, np.ndarray) and data.dtype.kind in "iu"
        holds_cache = is_cache(value) and (not isinstance(data, np.ndarray) or data.ndim > 2)
        selects = bool(ops & (_INDEX_OPS | _LABEL_OPS)) or _is_looked_up(value)
        return OutputKind(is_cache=holds_cache, is_indices=is_integers and selects)
    is_scores = bool(_SCORES_NAME.search(value.name))
    holds_cache = is_cache(value) and data.ndim > 2  # `object_present` is none
    if not is_scores and not _FEATURES_NAME.search(value.name) and ops:
        has_classes = data.ndim in (2, 3) and data.shape[-1] > 1
        is_scores = ops <= _SOFTMAXES or (has_classes and ops <= _PRODUCTS)
    # A detector multiplies its scores with each other, or takes the best, before it joins them with boxes.
    earlier_ops = _last_ops(value, (*_PASSING_OPS, *_SCORE_ARITHMETIC))
    return OutputKind(
        is_float=True,
        is_cache=holds_cache,
        is_scores=is_scores and data.ndim > 0 and not holds_cache,
        is_sigmoid=ops == {"Sigmoid"},
        is_rectified=ops == {"Relu"} and not _is_joined(value),
        is_probabilities=(bool(ops) and ops <= _PROBABILITY_OPS) or _look_like_probabilities(value, data),
        has_probabilities=_is_joined(value) and not earlier_ops.isdisjoint(_PROBABILITY_OPS),
        class_axis=_class_axis(value, data.shape),
    )


def _is_looked_up(output: Value) -> bool:
    """Whether its elements come from a stored list, as a classifier's own labels do."""
    for node in _nodes_before(output, _PASSING_OPS):
        if node.op == "Gather" and (table := node.reads()[0]).is_stored:
            return len(table.type.shape or ()) <= 1
    return False


def _look_like_probabilities(value: Value, data: Data) -> bool:
    if data.size < _MIN_ELEMENTS and "prob" not in value.name.lower():
        return False
    return bool(((data >= 0) & (data <= 1)).all())


def _class_axis(value: Value, shape: tuple[int, ...]) -> int | None:
    """The axis of the classes, by the last node, else by the declared sizes, else by the input's layout."""
    before = _nodes_before(value, ("Clip", "Resize", "Sigmoid"))
    node = next((node for node in before if not _keeps_axes(node)), None)
    if node is not None and node.op in _SOFTMAXES and isinstance(axis := node.attributes.get("axis"), int):
        return axis if -len(shape) <= axis < len(shape) else -1
    if node is not None and node.graph.dialect.float_form(node).op.startswith("Conv") and len(shape) > 2:
        return 1
    declared = value.type.shape or ()
    fixed_axes = [axis for axis, dim in enumerate(declared) if isinstance(dim, int)]
    input_shapes = [other.type.shape for other in value.graph.inputs if other.type.shape]
    if len(shape) == 1:  # either one row's classes, or one score for each row of a batch
        batches = [other[0] for other in input_shapes if len(other) > 1 and other[0] != 1]
        is_batch = bool(batches) and (not fixed_axes or shape[0] in batches)
        return None if is_batch else -1
    if len(declared) == len(shape) > 2 and len(inner := [axis for axis in fixed_axes if axis]) == 1:
        return inner[0]
    if len(shape) < 4:
        return -1
    if set(shape[2:]) == {1}:  # after a global pooling
        return 1
    images = [other for other in input_shapes if len(other) == len(shape)]
    if images and (images[0][1] in _IMAGE_CHANNELS) != (images[0][-1] in _IMAGE_CHANNELS):
        return 1 if images[0][1] in _IMAGE_CHANNELS else -1
    return -1 if shape[1] == shape[2] > shape[3] else 1


def _keeps_axes(node: Node) -> bool:
    form = node.graph.dialect.float_form(node)
    return form.conversion != "none" or form.op in ("Add", "Clip", "Resize", "Sigmoid")


def _is_joined(output: Value) -> bool:
    return any(node.op.endswith("Concat") for node in _nodes_before(output, (*_PASSING_OPS, "Mul")))


def _last_ops(output: Value, passing_ops: Sequence[str]) -> set[str]:
    """The operators that compute the output's elements, before those that only pass them on."""
    nodes = _nodes_before(output, passing_ops)
    return {
        node.graph.dialect.float_form(node).op for node in nodes if not _passed_operands(node, passing_ops)
    }


def _nodes_before(output: Value, passing_ops: Sequence[str]) -> Iterator[Node]:
    """The output's producer and, behind each node that only passes elements on, those of its operands."""
    pending = [output]
    for value in pending:  # grows
        if value.producer is not None and not value.is_stored and len(pending) <= _MAX_PASSED_NODES:
            yield value.producer
            pending += _passed_operands(value.producer, passing_ops)


def _passed_operands(node: Node, passing_ops: Sequence[str]) -> list[Value]:
    """The operands whose elements a node only moves, converts or biases. Empty if it computes."""
    form = node.graph.dialect.float_form(node)
    operands = [operand for operand in form.operands if operand is not None]
    is_bias = form.op == "Add" and any(operand.is_stored for operand in operands)
    if is_bias or form.op == "Concat" or (form.op == "Mul" and form.op in passing_ops):
        return operands
    is_moving = node.category in _PASSING_CATEGORIES and form.op not in _PRODUCTS
    if is_moving or form.op in passing_ops or form.conversion != "none":
        return operands[:1]
    return []
