"""Size limits, which keep a small file from claiming all of a machine's memory."""

from __future__ import annotations

import math
from collections.abc import Iterable

from opscope.base.errors import OpscopeError

MAX_NODES = 2_000_000
"""The limit on the nodes of one model."""
MAX_COPIED_NODES = 500_000
"""The limit on the nodes that are copied for function calls.

A few functions that each call the next twice would otherwise expand without end.
"""
NODES_PER_CALL = 25
"""What a call itself counts towards that limit. Each copy of a body takes as long as so many nodes do."""
MAX_CALL_DEPTH = 60
"""The limit on how deeply function calls nest."""
_MAX_ELEMENTS = 1 << 40
_MAX_RANK = 64
_ALWAYS_ALLOWED_BYTES = 1 << 30
_MAX_EXPANSION_RATIO = 100


def check_node_count(count: int) -> None:
    """Raise an error if a model with this many nodes is too large."""
    if count > MAX_NODES:
        raise OpscopeError(f"the model has more than {MAX_NODES:,} nodes, which is opscope's limit")


def checked_shape(dims: Iterable[int], name: str) -> tuple[int, ...]:
    """Return a stored tensor's shape as a tuple, or raise an error if it is impossible or too large."""
    shape = tuple(dims)
    if len(shape) > _MAX_RANK:
        raise OpscopeError(f"the tensor '{name}' has {len(shape):,} axes. opscope's limit is {_MAX_RANK}")
    if shape and min(shape) < 0:
        raise OpscopeError(f"the tensor '{name}' has an impossible shape: {list(shape[:8])}")
    if math.prod(shape) > _MAX_ELEMENTS:
        raise OpscopeError(
            f"the tensor '{name}' claims the shape {list(shape[:8])}. opscope's limit is 2^40 elements"
        )
    return shape


def check_expansion(what: str, stored: int, expanded: int) -> None:
    """Raise an error if `stored` bytes would expand to too many.

    This is for all that a file holds in a shorter form: compressed, sparse, or as one value for many.
    """
    if expanded > max(_ALWAYS_ALLOWED_BYTES, _MAX_EXPANSION_RATIO * stored):
        raise OpscopeError(
            f"{what} would expand from {stored:,} to {expanded:,} bytes. "
            f"opscope's limit is 1 GiB, or {_MAX_EXPANSION_RATIO} times what is stored"
        )
