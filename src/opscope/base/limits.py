"""What is refused as too large. The limits keep a small file from claiming a whole machine."""

from __future__ import annotations

import math
from collections.abc import Iterable

from opscope.base.errors import OpscopeError

MOST_NODES = 2_000_000
MOST_COPIED_NODES = 500_000
"""For calls of functions. A few that each call the next twice would otherwise expand without end."""
DEEPEST_CALL = 60
_MOST_ELEMENTS = 1 << 40
_MOST_AXES = 64
_FREE_BYTES = 1 << 30
_LARGEST_RATIO = 100


def check_node_count(count: int) -> None:
    if count > MOST_NODES:
        raise OpscopeError(f"the model has more than {MOST_NODES:,} nodes, which is opscope's limit")


def checked_shape(dims: Iterable[int], name: str) -> tuple[int, ...]:
    """Of a stored tensor."""
    shape = tuple(dims)
    if len(shape) > _MOST_AXES:
        raise OpscopeError(f"the tensor '{name}' has {len(shape):,} axes. opscope's limit is {_MOST_AXES}")
    if shape and min(shape) < 0:
        raise OpscopeError(f"the tensor '{name}' has an impossible shape: {list(shape[:8])}")
    if math.prod(shape) > _MOST_ELEMENTS:
        raise OpscopeError(
            f"the tensor '{name}' claims the shape {list(shape[:8])}. opscope's limit is 2^40 elements"
        )
    return shape


def check_expansion(what: str, stored: int, expanded: int) -> None:
    """For all that a file holds in a shorter form: compressed, sparse, or as one value for many."""
    if expanded > max(_FREE_BYTES, _LARGEST_RATIO * stored):
        raise OpscopeError(
            f"{what} would expand from {stored:,} to {expanded:,} bytes. "
            f"opscope's limit is 1 GiB, or {_LARGEST_RATIO} times what is stored"
        )
