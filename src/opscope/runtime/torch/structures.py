"""Finding the tensors in what a module takes or returns, and putting others in their places."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

Path = tuple[str, ...]
"""The keys, indices and attributes that lead to a leaf."""

_MAX_DEPTH = 12


class ListIndex(str):
    """In a path, an index into a list. Unlike a tuple's length, a list's often depends on the inputs."""


def leaves(item: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Every tensor, array and plain value in tuples, dicts, dataclasses, caches and the like, in order."""
    children = _children(item) if len(path) < _MAX_DEPTH else None
    if children is None:
        yield path, item
        return
    is_object = not isinstance(item, Mapping | list | tuple)
    for key, child in children.items():
        for leaf in leaves(child, (*path, ListIndex(key) if isinstance(item, list) else str(key))):
            if not is_object or is_array(leaf[1]):  # an object's other attributes are its own business
                yield leaf


def with_leaves(item: Any, replacements: Mapping[Path, Any], path: Path = ()) -> Any:
    """A copy with other leaves. All containers are new, since a module may change them, such as a cache."""
    if path in replacements:
        return replacements[path]
    children = _children(item) if len(path) < _MAX_DEPTH else None
    if children is None:
        return item
    new = {key: with_leaves(child, replacements, (*path, str(key))) for key, child in children.items()}
    if isinstance(item, tuple) and hasattr(item, "_fields"):
        return type(item)(*new.values())
    if isinstance(item, list | tuple):
        return type(item)(list(new.values()))
    copied = copy.copy(item)
    for key, child in new.items():
        if isinstance(item, Mapping):
            copied[key] = child
        else:
            object.__setattr__(copied, key, child)
    return copied


def is_array(item: Any) -> bool:
    """Whether it is a tensor or a numpy array."""
    return isinstance(item, torch.Tensor | np.ndarray)


def _children(item: Any) -> Mapping[Any, Any] | None:
    """What a container holds, by key. None for a leaf."""
    if isinstance(item, Mapping):
        return item
    if isinstance(item, tuple) and hasattr(item, "_fields"):
        return dict(zip(item._fields, item))
    if isinstance(item, list | tuple):
        return dict(enumerate(item))
    if is_array(item) or isinstance(item, torch.nn.Module | type) or callable(item):
        return None
    names = [*getattr(item, "__dict__", ()), *getattr(type(item), "__slots__", ())]
    public = {name: getattr(item, name) for name in names if not name.startswith("_") and hasattr(item, name)}
    return public or None
