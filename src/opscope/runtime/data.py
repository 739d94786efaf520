"""What goes into a run and comes out of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opscope.graph.dtypes import dtype_of
from opscope.graph.model import Value
from opscope.graph.types import UNKNOWN, ValueType

Data = Any
"""A value's content: a numpy array, a list for a sequence, a dict for a map, None for an empty optional."""

KnownValues = Mapping[Value, Data]
"""The content of some of a graph's values, such as its inputs."""


def known_or_stored(wanted: Sequence[Value], known: KnownValues) -> dict[Value, Data]:
    """The content of those wanted values that need no computing."""
    results = {}
    for value in wanted:
        if value in known:
            results[value] = known[value]
        elif (literal := value.graph.dialect.literal(value)) is not None:
            results[value] = literal.numpy()
    return results


def is_empty(data: Data) -> bool:
    """Whether it has no elements."""
    if isinstance(data, np.ndarray):
        return not data.size
    return not data


def type_of(data: Data) -> ValueType:
    """The type that the content has. Of a sequence's elements it tells no shape."""
    if isinstance(data, np.ndarray):
        return ValueType(dtype_of(data), data.shape)
    if isinstance(data, list):
        element = type_of(data[0]) if data else UNKNOWN
        if element.is_tensor:
            element = ValueType(element.dtype)
        return ValueType(kind="sequence", parts=(element,))
    if isinstance(data, dict):
        key, item = next(iter(data.items()), ("", 0.0))
        dtype = "float32" if isinstance(item, float) else dtype_of(np.asarray(item))
        return ValueType(dtype_of(np.asarray(key)), kind="map", parts=(ValueType(dtype, ()),))
    return ValueType(kind="optional", parts=(UNKNOWN,))
