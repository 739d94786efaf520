"""A node's path of modules, and what the formats and the analysis both do with one."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

Scope = tuple[str, ...]
"""The names of the modules around a node, outermost first."""


def common_prefix(first: Scope, second: Scope) -> Scope:
    """The innermost scope that contains both."""
    if first is second:
        return first
    length = 0
    for first_name, second_name in zip(first, second):
        if first_name != second_name:
            break
        length += 1
    return first[:length]


def drop_repeated_names(names: Sequence[str]) -> Scope:
    """Drop each name that the next repeats.

    torch names the members of a Sequential after it, so `layer1/layer1.0` becomes `layer1.0`.
    """
    return tuple(name for name, next_name in pairwise([*names, ""]) if not next_name.startswith(f"{name}."))
