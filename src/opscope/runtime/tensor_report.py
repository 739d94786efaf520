"""The type and statistics of a value that a run produced."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opscope.analysis.summary.listing import TensorInfo
from opscope.analysis.summary.statistics import Statistics, gather_statistics, plain_values
from opscope.graph.dtypes import dtype_of
from opscope.graph.model import Value
from opscope.runtime.data import Data, type_of

_CHUNK_ELEMENTS = 1 << 20
_MAX_SHOWN_ELEMENTS = 8


@dataclass(frozen=True, slots=True)
class TensorReport(TensorInfo):
    """A tensor's name, type and statistics in one run.

    The statistics of a sequence or map cover all that it contains. Complex numbers count by their magnitude,
    and strings by their length.

    Attributes:
        min: The smallest finite element. None if there is none; likewise `max` and `mean`.
        max: The largest finite element.
        mean: The mean of the finite elements.
        zeros: How many elements are zero.
        nan: How many are NaN.
        inf: How many are infinite.
        values: The elements as a flat list, if there are at most eight.
        runs: How often its graph ran: 0 in a branch that was not taken, more than 1 in a loop.
        sample: The index of the sample of inputs that it is for.
    """

    min: float | None
    max: float | None
    mean: float | None
    zeros: int
    nan: int
    inf: int
    values: list[Any] | None
    runs: int
    sample: int


def stack_iterations(value: Value, results: Sequence[Data]) -> Data:
    """Combine a value's results, one for each time that its graph ran. None if it never ran.

    Inside a loop they are stacked if they are arrays of one shape, and else listed. Elsewhere there is one.
    """
    if not results:
        return None
    if not _is_in_loop(value):
        return results[0]
    if all(isinstance(result, np.ndarray) and result.shape == results[0].shape for result in results):
        return np.stack(results)
    return list(results)


def statistics_of(data: Data) -> Statistics:
    """The statistics of a tensor, or of all the elements in a sequence or map."""
    arrays = list(_arrays_in(data))
    dtype = dtype_of(arrays[0]) if arrays else "float32"
    return gather_statistics(_flat_chunks(arrays), dtype)


def report_tensor(value: Value, data: Data, runs: int = 1, sample: int = 0) -> TensorReport:
    """Describe the data that a value had in a run. If it had none, the report has its declared dtype."""
    if data is None:
        dtype, shape = value.type.name, None
    else:
        data_type = type_of(data)
        dtype, shape = data_type.name, data_type.shape
    statistics = statistics_of(data)
    elements = None
    if isinstance(data, np.ndarray) and data.size <= _MAX_SHOWN_ELEMENTS:
        elements = plain_values(data, dtype_of(data))
    return TensorReport(
        name=value.name,
        dtype=dtype,
        shape=shape,
        min=statistics.min,
        max=statistics.max,
        mean=statistics.mean,
        zeros=statistics.zeros,
        nan=statistics.nan,
        inf=statistics.inf,
        values=elements,
        runs=runs,
        sample=sample,
    )


def _is_in_loop(value: Value) -> bool:
    """Whether the value is nested, at any depth, in a node that is not a mere branch."""
    graph = value.graph
    while graph.owner is not None and graph.dialect.is_branch(graph.owner):
        graph = graph.owner.graph
    return graph.owner is not None


def _arrays_in(data: Data) -> Iterator[NDArray[Any]]:
    """The tensors in the data. A map's values make one."""
    if isinstance(data, list):
        for item in data:
            yield from _arrays_in(item)
    elif isinstance(data, dict):
        yield np.asarray(list(data.values()))
    elif data is not None:
        yield np.asarray(data)


def _flat_chunks(arrays: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
    for array in arrays:
        flat = array.reshape(-1)
        for start in range(0, len(flat), _CHUNK_ELEMENTS):
            yield flat[start : start + _CHUNK_ELEMENTS]
