"""Finding the inputs that have no effect, by changing each and running the model again."""

from __future__ import annotations

from collections.abc import Sequence, Set

import numpy as np

from opscope.graph.dtypes import dtype_of, is_float
from opscope.graph.model import Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.inputs.sizes import is_cache, is_mask
from opscope.runtime.metrics import has_no_numbers, identical
from opscope.tools.blame.samples.pairing import PairedModel

_MAX_PROBED = 16
"""Of more inputs than this, the others are taken to have an effect if a node reads them."""


class InputEffects:
    """Which of some inputs have changed a model's outputs so far."""

    def __init__(self, paired: PairedModel, inputs: Sequence[Value]) -> None:
        self._paired = paired
        self._inputs = inputs
        read = [value for value in inputs if value in paired.needed]
        caches = [value for value in read if is_cache(value) and len(value.type.shape or ()) > 2]
        groups = [[value] for value in read if value not in caches][:_MAX_PROBED]
        self._untried = [*groups, caches] if caches else groups  # dozens of caches are changed together
        self._without_effect: list[list[Value]] = []
        self.with_effect: list[Value] = []
        self.proofs: dict[Value, KnownValues] = {}
        """For an input with an effect, inputs in which it is changed, and on which the model runs."""

    @property
    def without_effect(self) -> list[Value]:
        """The inputs that no output depends on, or whose change has changed none."""
        unchanged = {value for group in self._without_effect for value in group}
        return [value for value in self._inputs if value in unchanged or value not in self._paired.needed]

    def leave_out(self, inputs: Set[Value]) -> None:
        """Take these inputs to have an effect if a node reads them."""
        self._untried = [group for group in self._untried if not inputs >= set(group)]

    def probe(self, inputs: KnownValues, outputs: Sequence[Data] | None = None) -> None:
        """Change each input that has shown no effect yet. `outputs` are the model's for this sample."""
        paired = self._paired
        groups = [*self._without_effect, *self._untried]
        if groups and outputs is None:
            outputs = paired.side.try_run(paired.outputs, inputs)
        if outputs is None or all(map(has_no_numbers, outputs)):
            return
        for group in groups:
            changed = {
                value: other for value in group if (other := _changed(value, inputs.get(value))) is not None
            }
            if not changed:
                continue
            results = paired.side.try_run(paired.outputs, {**inputs, **changed})
            (self._untried if group in self._untried else self._without_effect).remove(group)
            if results is not None and all(map(identical, outputs, results)):
                self._without_effect.append(group)
                continue
            if results is None:
                continue
            self.with_effect += group
            if not any(map(has_no_numbers, results)):
                self.proofs[group[0]] = {**inputs, **changed}


def _changed(value: Value, data: Data) -> Data:
    """Other values that the input may well have. None for an input that is empty or not numbers."""
    if not isinstance(data, np.ndarray) or not data.size or data.dtype.kind in "OSUc":
        return None
    if is_mask(value) or data.dtype == bool:
        other = np.array(data == 0)
        if data.ndim and data.shape[-1] > 1:
            # A softmax does not tell all masked from none, and a decoder only looks to the left.
            other[..., -1] = True
    elif is_float(dtype_of(data)):
        other = 0.7 * np.flip(data).astype(np.float64) + 0.0371  # scaling alone seldom changes a label
    elif rows := value.graph.dialect.table_size(value):
        other = (data.astype(np.int64) + 1) % rows
    else:  # never to 0, which may be a divisor
        wide = data.astype(np.int64)
        other = np.where((wide == 0) | (wide == 1), wide + 1, wide - 1)
    return np.asarray(other).astype(data.dtype)
