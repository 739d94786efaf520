"""How far each segment's result is from the expected one, element by element."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from opscope.graph.dtypes import HUGE_NEGATIVE, dtype_of, is_float
from opscope.graph.model import Value
from opscope.runtime.activations import ActivationCache, MemoryBudget
from opscope.runtime.data import Data
from opscope.runtime.metrics import relative_error
from opscope.runtime.side import Offset
from opscope.tools.blame.comparison import ComparedGraph

_NOWHERE = np.array(False)


class Deviations:
    """Offsets for a graph's tensors, by the result that deviates and by sample.

    They are offsets and not the deviating values, so that several can act at once: replacing a tensor
    would erase the deviations that come from upstream.
    """

    def __init__(self, target: ComparedGraph, budget: MemoryBudget) -> None:
        """`target` is the graph that the offsets will be put into."""
        self._side = target.side
        self._amounts = [ActivationCache(budget, sample=at) for at in range(len(target.samples))]
        self._replaced = [ActivationCache(budget, sample=at) for at in range(len(target.samples))]
        self._errors_without_offset: list[dict[Value, float]] = [{} for _ in target.samples]

    def record(self, result: Value, sample: int, expected: Data, actual: Data) -> None:
        """Note a result's deviation in place of any earlier one. `actual` is None if there is none."""
        self._amounts[sample].discard(result)
        self._replaced[sample].discard(result)
        self._errors_without_offset[sample].pop(result, None)
        if actual is None:
            return
        dtype = None
        if (
            isinstance(expected, np.ndarray)
            and isinstance(actual, np.ndarray)
            and expected.shape == actual.shape
        ):
            dtype = self._side.offset_type(dtype_of(expected))
        if dtype is None:
            self._errors_without_offset[sample][result] = relative_error(expected, actual)
            return
        if dtype == "bool":
            self._amounts[sample][result] = np.asarray(expected != actual)
            return
        with np.errstate(all="ignore"):
            amount = np.asarray(actual.astype(dtype, copy=False) - expected.astype(dtype, copy=False))
            if is_float(dtype):
                replaced = ~np.isfinite(amount) | (expected <= HUGE_NEGATIVE)
                if replaced.any():
                    amount = np.where(replaced, actual.astype(dtype), amount)
                    self._replaced[sample][result] = np.asarray(replaced)
        self._amounts[sample][result] = amount

    def offset(self, results: Iterable[Value], sample: int) -> Offset | None:
        """The sum of the offsets of several results that stand for one tensor. None if none has one."""
        total: Offset | None = None
        for result in results:
            if result not in self._amounts[sample]:
                continue
            amount = self._amounts[sample][result]
            replaces = self._replaced[sample].get(result, _NOWHERE)
            if total is not None:
                with np.errstate(all="ignore"):
                    summed = np.where(total.replaces, total.amount, total.amount + amount)
                    amount = np.where(replaces, amount, summed)
                replaces = np.asarray(replaces | total.replaces)
            total = Offset(amount, replaces)
        return total

    def errors_without_offset(self, results: Iterable[Value]) -> list[float]:
        """The errors of those results that no offset can express, such as ones of another shape."""
        return [
            errors[result] for result in results for errors in self._errors_without_offset if result in errors
        ]
