"""Leaving out the positions of an output at which an input, such as an attention mask, is 0."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opscope.analysis.names import resolve
from opscope.base.errors import OpscopeError, quote_names
from opscope.base.words import words_in
from opscope.graph.model import Graph, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.metrics import Array


class Mask(NamedTuple):
    """An input of the reference whose zeros mark the positions that do not count, in one sample."""

    value: Value
    data: Array

    def positions_in(self, output: Value, output_data: Data) -> Array | None:
        """Where it is not 0, as an index into the output's leading axes. None if it has no such axes."""
        if not isinstance(output_data, np.ndarray):
            return None
        kept: Array = self.data != 0
        axis = kept.ndim - 1  # the sequence's
        if not 0 < kept.ndim <= output_data.ndim or output_data.shape[:axis] != kept.shape[:axis]:
            return None

        # An axis of classes can have the sequence's length by chance. The file's dimensions tell them apart.
        output_is_fixed = _has_fixed_size(output, axis)
        if output_is_fixed and not _has_fixed_size(self.value, axis):
            return None
        output_is_undeclared = len(output.type.shape or ()) <= axis
        is_by_position = not {"start", "end"}.isdisjoint(words_in(output.name))  # an answer's span
        if output_data.ndim == kept.ndim and (output_is_fixed or output_is_undeclared) and not is_by_position:
            return None

        length = output_data.shape[axis]
        # A decoder's mask also covers the past, so its last positions are the output's.
        covers_past = 0 < length < kept.shape[axis] and output_data.ndim == kept.ndim + 1
        if length == kept.shape[axis] or covers_past:
            return kept[..., -length:]
        return None


def find_mask(graph: Graph, name: str) -> Value:
    """The input that the user has named as the mask."""
    inputs = {value.name: value for value in graph.inputs}
    names = resolve([name], inputs, "input")
    if len(names) > 1:
        raise OpscopeError(f"the mask must be one input, and '{name}' matches {quote_names(names, 3)}")
    return inputs[names[0]]


def mask_in(sample: KnownValues, mask: Value | None) -> Mask | None:
    """A sample's mask, checked. None if the user has named none."""
    if mask is None:
        return None
    data = sample.get(mask)
    if not isinstance(data, np.ndarray):
        raise OpscopeError(f"the mask '{mask.name}' needs a tensor in each sample")
    if not data.any():
        raise OpscopeError(
            f"the mask '{mask.name}' is 0 throughout a sample, which leaves nothing to compare"
        )
    return Mask(mask, data)


def _has_fixed_size(value: Value, axis: int) -> bool:
    shape = value.type.shape or ()
    return axis < len(shape) and isinstance(shape[axis], int)
