"""Tensors that a run has saved, to be shown beside the layers that made them."""

from __future__ import annotations

from opscope.analysis.summary.listing import SavedTensor
from opscope.base.errors import OpscopeError, quoted
from opscope.base.progress import Warn
from opscope.graph.model import Model
from opscope.graph.types import UNKNOWN
from opscope.runtime.data import type_of
from opscope.runtime.inputs.conform import conform
from opscope.runtime.inputs.files import load_inputs
from opscope.runtime.tensor_report import statistics_of


def saved_tensors(model: Model, path: str, warn: Warn) -> dict[str, SavedTensor]:
    """By name, of the first sample."""
    samples = load_inputs(model, [path], "tensors")
    names = {value.name for graph in model.graphs() for value in graph.values()}
    first = samples[0] if samples else {}
    if names.isdisjoint(first):
        raise OpscopeError(f"no tensor in {path} is one of the model's: {quoted(first, 3) or 'it is empty'}")
    if len(samples) > 1:
        warn(f"{path} holds {len(samples)} samples; the first is shown")
    if strays := [name for name in first if name not in names]:
        warn(f"{path} also holds what the model lacks: {quoted(strays, 3)}")
    arrays = {name: conform(held, UNKNOWN, name, warn) for name, held in first.items() if name in names}
    return {
        name: SavedTensor(type_of(held).dtype, type_of(held).shape, statistics_of(held))
        for name, held in arrays.items()
    }
