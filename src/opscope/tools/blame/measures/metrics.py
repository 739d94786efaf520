"""The metrics: each turns one output of one sample, as both models have it, into a loss."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opscope.base.errors import OpscopeError
from opscope.graph.dtypes import HUGE_NEGATIVE
from opscope.runtime.data import Data
from opscope.runtime.metrics import (
    CLIPPED_HUGE_NEGATIVE,
    Array,
    flatten,
    is_float_array,
    relative_error,
    shapes_of,
)
from opscope.tools.blame.measures.outputs import OutputKind

MetricFunction = Callable[[Any, Any], float]
"""A user's metric. It takes an output of the reference and the candidate's, and returns 0 if they agree."""

NEARLY_ZERO = 0.01
"""Values below this may be anything, where larger ones stand beside them."""
_MIN_PROBABILITY = 1e-12
_SUM_SLACK = 0.02
"""How far from 1 the probabilities of a row may add up, as they may be rounded to 8 bits."""


class OutputPair(NamedTuple):
    """One output of one sample."""

    kind: OutputKind
    expected: Data
    actual: Data
    kept: Array | None = None
    """The positions that the mask keeps, as a boolean index into the leading axes. None if it keeps all."""

    @property
    def has_equal_shapes(self) -> bool:
        """Whether the two can be compared element by element."""
        return shapes_of(self.expected) == shapes_of(self.actual)

    def counted(self) -> tuple[Data, Data]:
        """The two without their masked positions."""
        if self.kept is None or not self.has_equal_shapes:
            return self.expected, self.actual
        return self.expected[self.kept], self.actual[self.kept]


class Loss(NamedTuple):
    """A sum of losses, and how many there are. A row of logits, for example, has one."""

    total: float
    items: int = 1

    @property
    def mean(self) -> float:
        """The loss for one item. 0 if there is none."""
        return self.total / max(self.items, 1)


@dataclass(frozen=True, slots=True)
class Metric:
    """A way to measure how wrong an output is."""

    name: str
    loss: Callable[[OutputPair], Loss]
    is_pooled: bool = True
    """Whether the samples' losses are averaged. If not, the worst counts."""

    def over_samples(self, losses: list[Loss]) -> float:
        """One figure for an output's losses in several samples."""
        if not self.is_pooled:
            return max((loss.mean for loss in losses), default=0)
        return Loss(sum(loss.total for loss in losses), sum(loss.items for loss in losses)).mean

    def applies_to(self, kinds: list[OutputKind], are_chosen: bool) -> list[int]:
        """The indices of the outputs that it judges. `are_chosen` says that the user has named them all."""
        indices = [index for index, kind in enumerate(kinds) if are_chosen or not kind.is_cache]
        floats = [index for index in indices if kinds[index].is_float]
        scores = [index for index in floats if are_chosen or kinds[index].is_scores] or floats
        if self is TOP1:
            return [index for index in indices if index in scores or index not in floats]
        if self is KL:
            return scores
        if self is COSINE:
            return floats
        return indices


def as_metric(metric: str | MetricFunction) -> Metric:
    """The metric of this name, or one that calls this function."""
    if callable(metric):
        name = str(getattr(metric, "__name__", type(metric).__name__))
        return Metric("function" if name in ("<lambda>", *METRICS) else name, partial(_users_loss, metric))
    if not isinstance(metric, str) or metric not in METRICS:
        raise OpscopeError(
            f"unknown metric {metric!r:.60}. Choose from: {', '.join(METRICS)}, or give a function"
        )
    return METRICS[metric]


def score_error(pair: OutputPair) -> float:
    """The L2 error of logits once each row's mean is taken off, since a softmax ignores that."""
    rows = score_rows(pair, masked=0) if pair.kind.is_float else None
    if rows is None or rows[0].shape[1] < 2:
        return relative_error(*pair.counted())
    with np.errstate(all="ignore"):
        expected, actual = (side - side.mean(axis=1, keepdims=True) for side in rows)
    return relative_error(expected, actual)


def _l2_loss(pair: OutputPair) -> Loss:
    expected, actual = pair.counted()
    error = relative_error(expected, actual)
    if not error or not pair.has_equal_shapes:
        return Loss(error)
    if (
        isinstance(expected, list) and not pair.kind.is_scores
    ):  # a sequence's large tensors would hide the rest
        tensors = [both for both in zip(expected, actual) if _peak(flatten(both[0])) >= NEARLY_ZERO]
        return Loss(max([error, *(relative_error(*both) for both in tensors)]))
    if pair.kind.is_indices:
        return Loss(max(error, float(np.mean(expected != actual))))
    if is_float_array(expected) and float(expected.min()) <= CLIPPED_HUGE_NEGATIVE:
        return Loss(_error_beside_masked_scores(_as_floats(expected), _as_floats(actual), error))
    return Loss(error)


def _error_beside_masked_scores(expected: Array, actual: Array, whole_error: float) -> float:
    """The error of an output in which large negative values stand for minus infinity, and would hide it."""
    is_masked = expected <= CLIPPED_HUGE_NEGATIVE
    masked, others = expected[is_masked], expected[~is_masked]
    if not others.size or 100 * _peak(others) > -float(masked.max()):
        return whole_error  # they are values like the others
    error = relative_error(others, actual[~is_masked])
    # Each precision has its own such value, and converters to float16 replace it.
    is_filler = masked.max() <= HUGE_NEGATIVE and masked.max() == masked.min()
    if is_filler and (actual[is_masked] <= CLIPPED_HUGE_NEGATIVE).all():
        return error
    return max(error, whole_error)


def _peak(elements: Array) -> float:
    return math.inf if elements.dtype == object else float(np.max(np.abs(elements), initial=0))


def _top1_loss(pair: OutputPair) -> Loss:
    if not pair.kind.is_float:  # the labels themselves
        if not pair.has_equal_shapes:
            return Loss(math.inf)
        expected, actual = pair.counted()
        if not isinstance(expected, np.ndarray):
            expected, actual = flatten(expected), flatten(actual)
        return Loss(float(np.count_nonzero(expected != actual)), expected.size)
    rows = score_rows(pair, masked=-math.inf)
    if rows is None:
        return Loss(math.inf)
    if rows[0].shape[1] == 1:  # a binary classifier has one score
        threshold = 0.5 if pair.kind.is_probabilities else 0
        expected, actual = (side[:, 0] > threshold for side in rows)
    else:
        expected, actual = (side.argmax(axis=1) for side in rows)
    return Loss(float(np.count_nonzero(expected != actual)), len(expected))


def _kl_loss(pair: OutputPair) -> Loss:
    rows = score_rows(pair, masked=-math.inf)
    if rows is None:
        return Loss(math.inf)
    expected, actual = (side.astype(np.float64) for side in rows)
    with np.errstate(all="ignore"):
        are_separate = pair.kind.is_sigmoid or (pair.kind.is_probabilities and expected.shape[1] == 1)
        if are_separate or _are_probabilities(expected):
            if are_separate:
                expected, actual = (np.hstack([side, 1 - side.clip(0)]) for side in (expected, actual))
            p, q = expected.clip(_MIN_PROBABILITY), actual.clip(_MIN_PROBABILITY)
            divergences = p * np.log(p / q) - p + q  # the last two terms cancel unless a sum is not 1
        else:
            log_p, log_q = _log_softmax(expected), _log_softmax(actual)
            p = np.exp(log_p)
            divergences = np.where(p > 0, p * (log_p - log_q), 0)
    total = float(divergences.sum())
    return Loss(math.inf if math.isnan(total) else max(total, 0), len(expected))


def _cosine_loss(pair: OutputPair) -> Loss:
    rows = score_rows(pair, masked=0)
    if rows is None or not np.array_equal(np.isinf(rows[0]), np.isinf(rows[1])):
        return Loss(math.inf)
    if rows[0].shape[1] == 1:  # single numbers have no direction but their sign, so take them as one vector
        rows = rows[0].T, rows[1].T
    directions = []
    for side in rows:
        finite = np.where(np.isfinite(side), side, 0).astype(np.float64)
        directions.append(finite / np.linalg.norm(finite, axis=1, keepdims=True).clip(1e-300))
    # Half the squared distance of two unit vectors is 1 - cosine, and keeps its digits near 0.
    losses = np.square(directions[0] - directions[1]).sum(axis=1) / 2
    losses[directions[0].any(axis=1) != directions[1].any(axis=1)] = 1
    return Loss(float(losses.sum()), len(losses))


def _users_loss(function: MetricFunction, pair: OutputPair) -> Loss:
    if not pair.has_equal_shapes:
        return Loss(math.inf)
    expected, actual = pair.counted()
    if isinstance(expected, np.ndarray) and not expected.size:
        return Loss(0, 0)
    if pair.kind.is_float and _has_new_nan(flatten(expected), flatten(actual)):
        return Loss(math.inf)
    # Copies, as the search uses the arrays again, whatever the function does with them.
    result = function(*(side.copy() if isinstance(side, np.ndarray) else side for side in (expected, actual)))
    try:
        loss = float(result)
    except (TypeError, ValueError):
        raise OpscopeError(f"the metric must return one number, and returned {result!r:.60}") from None
    if isinstance(result, bool | np.bool_) or loss < -1e-6:
        raise OpscopeError(f"the metric returned {result}. It must be a loss: 0 if the two agree, else more")
    return Loss(math.inf if math.isnan(loss) else max(loss, 0))


def score_rows(pair: OutputPair, masked: float) -> tuple[Array, Array] | None:
    """Both outputs as matrices with a row for each vector. None if they differ in shape or NaN.

    Where the mask lies along the vectors, its positions get the value `masked`.
    """
    if not pair.has_equal_shapes:
        return None
    matrices = []
    for data in (pair.expected, pair.actual):
        array = _as_floats(data)
        if pair.kept is not None and pair.kept.ndim == array.ndim:
            array = np.where(pair.kept, array, array.dtype.type(masked))
        elif pair.kept is not None:
            array = array[pair.kept]
        elif pair.kind.class_axis is None:
            array = array[..., None]
        elif pair.kind.class_axis < array.ndim:
            array = np.moveaxis(array, pair.kind.class_axis, -1)
        matrices.append(array.reshape(-1, array.shape[-1]) if array.size else np.empty((0, 1)))
    expected, actual = matrices
    if _has_new_nan(expected, actual):
        return None
    return expected, actual


def _as_floats(data: Data) -> Array:
    if isinstance(data, list):  # a map of scores for each row
        return np.array([flatten(row) for row in data])
    return np.atleast_1d(data if data.dtype.char in "fd" else data.astype(np.float32))


def _has_new_nan(expected: Array, actual: Array) -> bool:
    """Whether NaN or +inf is in other places. Minus infinity is a score like any other."""
    if all(np.max(side, initial=0) < math.inf for side in (expected, actual)):
        return False
    return not all(np.array_equal(test(expected), test(actual)) for test in (np.isnan, np.isposinf))


def _are_probabilities(rows: Array) -> bool:
    counted = np.where(np.isfinite(rows), rows, 0)
    return rows.shape[1] > 1 and bool(
        (counted >= 0).all() and (abs(counted.sum(axis=1) - 1) < _SUM_SLACK).all()
    )


def _log_softmax(logits: Array) -> Array:
    if logits.shape[1] == 1:  # a binary classifier's other class has the logit 0
        logits = np.hstack([logits, np.zeros_like(logits)])
    shifted = logits - logits.max(axis=1, keepdims=True)
    result: Array = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return result


L2 = Metric("l2", _l2_loss, is_pooled=False)
TOP1 = Metric("top1", _top1_loss)
KL = Metric("kl", _kl_loss)
COSINE = Metric("cosine", _cosine_loss)
METRICS = {metric.name: metric for metric in (L2, TOP1, KL, COSINE)}
