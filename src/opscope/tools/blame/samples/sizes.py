"""The sizes that a sample gives to a model's open dimensions."""

from __future__ import annotations

import numpy as np

from opscope.runtime.data import KnownValues
from opscope.runtime.inputs.sizes import is_cache


def open_sizes(inputs: KnownValues) -> dict[str, int]:
    """Each open dimension's size, by its symbol or, if it has none, by a name such as `x[0]`."""
    sizes: dict[str, int] = {}
    unnamed_cache_axes: set[int] = set()
    for value, data in inputs.items():
        if not isinstance(data, np.ndarray) or value not in value.graph.inputs:
            continue
        for axis, (dim, size) in enumerate(zip(value.type.shape or (None,) * data.ndim, data.shape)):
            if isinstance(dim, str) and "+" not in dim:  # a sum follows from its terms
                sizes.setdefault(dim, size)
            elif dim is None and not (is_cache(value) and axis in unnamed_cache_axes):
                sizes[f"{value.name}[{axis}]"] = size
                if is_cache(value):  # the first stands for all
                    unnamed_cache_axes.add(axis)
    return sizes
