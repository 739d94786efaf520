"""What is said of one value that a run produced."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
_LONGEST_SHOWN = 8


@dataclass(frozen=True, slots=True)
class TensorReport(TensorInfo):
    min: float | None
    max: float | None
    mean: float | None
    zeros: int
    nan: int
    inf: int
    values: list[Any] | None
    """The elements of a very small tensor, flat."""
    runs: int
    """How often its graph ran: 0 in a branch that was not taken, more than 1 in a loop."""
    sample: int


def stack_iterations(value: Value, results: Sequence[Data]) -> Data:
    """What a loop's iterations made, stacked if it can be and else as a list. None if there was none."""
    graph = value.graph
    while graph.owner is not None and graph.dialect.is_branch(graph.owner):
        graph = graph.owner.graph
    if graph.owner is None or not results:
        return results[0] if results else None
    stackable = all(isinstance(held, np.ndarray) and held.shape == results[0].shape for held in results)
    return np.stack(results) if stackable else list(results)


def statistics_of(held: Data) -> Statistics:
    arrays = list(_arrays(held))
    flat = (array.reshape(-1) for array in arrays)
    chunks = (part[at : at + _CHUNK_ELEMENTS] for part in flat for at in range(0, len(part), _CHUNK_ELEMENTS))
    return gather_statistics(chunks, dtype_of(arrays[0]) if arrays else "float32")


def report_tensor(value: Value, held: Data, runs: int = 1, sample: int = 0) -> TensorReport:
    seen = value.type if held is None else type_of(held)
    found = statistics_of(held)
    is_small = isinstance(held, np.ndarray) and held.size <= _LONGEST_SHOWN
    values = plain_values(held, dtype_of(held)) if is_small else None
    figures = (found.min, found.max, found.mean, found.zeros, found.nan, found.inf)
    return TensorReport(
        value.name, seen.name, None if held is None else seen.shape, *figures, values, runs, sample
    )


def _arrays(held: Data) -> Iterator[NDArray[Any]]:
    if isinstance(held, list):
        for item in held:
            yield from _arrays(item)
    elif held is not None:
        yield np.asarray(list(held.values()) if isinstance(held, dict) else held)
