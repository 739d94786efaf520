"""Reading the tensors that a run has saved, to show them beside the layers that computed them."""

from __future__ import annotations

from opscope.analysis.summary.listing import SavedTensor
from opscope.base.errors import OpscopeError, quote_names
from opscope.base.progress import Warn
from opscope.graph.model import Model
from opscope.graph.types import UNKNOWN
from opscope.runtime.data import Data, type_of
from opscope.runtime.inputs.conform import conform
from opscope.runtime.inputs.files import load_inputs
from opscope.runtime.tensor_report import statistics_of


def saved_tensors(model: Model, path: str, warn: Warn) -> dict[str, SavedTensor]:
    """The type and statistics of each of the model's tensors in a file's first sample, by name."""
    samples = list(load_inputs(model, [path], noun="tensors"))
    model_names = {value.name for graph in model.graphs() for value in graph.values()}
    sample = samples[0] if samples else {}
    if model_names.isdisjoint(sample):
        raise OpscopeError(
            f"no tensor in {path} is one of the model's: {quote_names(sample, 3) or 'it is empty'}"
        )
    if len(samples) > 1:
        warn(f"{path} holds {len(samples)} samples; the first is shown")
    unknown_names = [name for name in sample if name not in model_names]
    if unknown_names:
        warn(f"{path} also holds what the model lacks: {quote_names(unknown_names, 3)}")
    arrays = {
        name: conform(data, UNKNOWN, name, warn) for name, data in sample.items() if name in model_names
    }
    return {name: _summarize(array) for name, array in arrays.items()}


def _summarize(array: Data) -> SavedTensor:
    array_type = type_of(array)
    return SavedTensor(array_type.dtype, array_type.shape, statistics_of(array))
