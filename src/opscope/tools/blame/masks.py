"""Leaving out the positions of an output at which an input, such as an attention mask, is 0."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opscope.analysis.names import resolve
from opscope.base.errors import OpscopeError
from opscope.graph.model import Graph, Value
from opscope.runtime.data import Data, KnownValues
from opscope.runtime.metrics import Array


def find_mask(graph: Graph, samples: Sequence[KnownValues], name: str) -> Value:
    """The input that the user has named as the mask, checked against the samples."""
    inputs = {value.name: value for value in graph.inputs}
    mask = inputs[resolve([name], inputs, "input")[0]]
    if not all(isinstance(sample.get(mask), np.ndarray) for sample in samples):
        raise OpscopeError(f"the mask '{mask.name}' needs a tensor in each sample")
    if not all(sample[mask].any() for sample in samples):
        raise OpscopeError(
            f"the mask '{mask.name}' is 0 throughout a sample, which leaves nothing to compare"
        )
    return mask


def counted_positions(mask: Value, mask_data: Data, output: Value, output_data: Data) -> Array | None:
    """Where the mask is not 0, as an index into the output's leading axes. None if it has no such axes."""
    if not isinstance(output_data, np.ndarray):
        return None
    kept: Array = np.asarray(mask_data) != 0
    axis = kept.ndim - 1  # the sequence's
    if not 0 < kept.ndim <= output_data.ndim or output_data.shape[:axis] != kept.shape[:axis]:
        return None

    # An axis of classes can have the sequence's length by chance. The file's dimensions tell them apart.
    output_is_fixed = _has_fixed_size(output, axis)
    if output_is_fixed and not _has_fixed_size(mask, axis):
        return None
    output_is_undeclared = len(output.type.shape or ()) <= axis
    if output_data.ndim == kept.ndim and (output_is_fixed or output_is_undeclared):
        return None

    length = output_data.shape[axis]
    # A decoder's mask also covers the past, so its last positions are the output's.
    covers_past = 0 < length < kept.shape[axis] and output_data.ndim == kept.ndim + 1
    if length == kept.shape[axis] or covers_past:
        return kept[..., -length:]
    return None


def _has_fixed_size(value: Value, axis: int) -> bool:
    shape = value.type.shape or ()
    return axis < len(shape) and isinstance(shape[axis], int)
