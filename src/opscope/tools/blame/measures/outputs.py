"""What an output holds, to judge by its name, its type and the nodes that make it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from opscope.graph.model import Value
from opscope.runtime.data import Data
from opscope.runtime.inputs.sizes import is_cache
from opscope.runtime.metrics import is_float_array

_SCORES_NAME = re.compile("logit|score|prob|class|softmax", re.IGNORECASE)
_FEATURES_NAME = re.compile("embed|hidden|feature|pool|box|attention", re.IGNORECASE)
_PRODUCTS = {"Gemm", "MatMul"}
_SOFTMAXES = {"LogSoftmax", "Softmax"}
_INDEX_OPS = {"ArgMax", "ArgMin", "NonMaxSuppression", "NonZero", "TopK"}
_PASSING_CATEGORIES = ("conversion", "layout", "quantization")
_PASSING_OPS = ("Concat", "Gather", "Slice", "Split")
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
    has_probabilities: bool = False
    """Whether some of its elements are probabilities."""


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


def class_axis(shape: Sequence[int]) -> int:
    """The axis of the classes: the last, except in a map of scores with its channels first."""
    if len(shape) < 4:
        return len(shape) - 1
    if shape[2] == shape[3] != shape[1]:
        return 1
    if shape[1] == shape[2] or shape[-1] < shape[1] or shape[1] == 1:
        return len(shape) - 1
    return 1


def _kind_of(value: Value, data: Data) -> OutputKind:
    if isinstance(data, list) and data and isinstance(data[0], dict):  # a classifier's ZipMap
        return OutputKind(is_float=True, is_scores=True)
    ops = _computing_ops(value)
    if not is_float_array(data):
        is_integers = isinstance(data, np.ndarray) and data.dtype.kind in "iu"
        return OutputKind(is_cache=is_cache(value), is_indices=is_integers and bool(ops & _INDEX_OPS))
    is_scores = bool(_SCORES_NAME.search(value.name))
    if not is_scores and not _FEATURES_NAME.search(value.name) and ops:
        has_classes = data.ndim in (2, 3) and data.shape[-1] > 1
        is_scores = ops <= _SOFTMAXES or (has_classes and ops <= _PRODUCTS)
    return OutputKind(
        is_float=True,
        is_cache=is_cache(value),
        is_scores=is_scores and data.ndim > 0 and not is_cache(value),
        is_sigmoid=ops == {"Sigmoid"},
        has_probabilities=len(ops) > 1 and not ops.isdisjoint({"Sigmoid", "Softmax"}),
    )


def _computing_ops(output: Value) -> set[str]:
    """The operators that compute the output's elements, before those that only move, convert or bias them."""
    ops = set()
    pending = [output]
    for value in pending:  # grows
        node = value.producer
        if node is None or value.is_stored or len(pending) > _MAX_PASSED_NODES:
            continue
        form = node.graph.dialect.float_form(node)
        operands = [operand for operand in form.operands if operand is not None]
        if form.op == "Concat" or (form.op == "Add" and any(operand.is_stored for operand in operands)):
            pending += operands
        elif form.op in _PASSING_OPS or (node.category in _PASSING_CATEGORIES and form.op not in _PRODUCTS):
            pending += operands[:1]
        else:
            ops.add(form.op)
    return ops
