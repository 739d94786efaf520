"""Pairing things that have names with others that may have the same names, spelt otherwise."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

_Item = TypeVar("_Item", bound=Hashable)


class Found(NamedTuple, Generic[_Item]):
    """An item's counterpart, and how it was found."""

    item: _Item
    by: str


def plain_name(name: str) -> str:
    """A name without what exporters and file systems change: case, separators, and suffixes such as `:0`."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r":0$", "", name.lower()))
    return "_".join(words)


def pair_by_name(names: Sequence[str], items: Mapping[_Item, Sequence[str]]) -> dict[str, Found[_Item]]:
    """For each name, the only item that goes by it. Each item has its spellings, the most exact first.

    A name that is only a number says nothing: the TorchScript exporter numbers all that it has no name for.
    """
    pairs: dict[str, Found[_Item]] = {}
    spell: Callable[[str], str]
    for spell in (str, plain_name):
        for rank in range(max(map(len, items.values()), default=0)):
            taken = {found.item for found in pairs.values()}
            by_spelling: dict[str, list[_Item]] = {}
            for item, spellings in items.items():
                if item not in taken and rank < len(spellings):
                    by_spelling.setdefault(spell(spellings[rank]), []).append(item)
            for name in names:
                if (
                    name not in pairs
                    and not name.isdigit()
                    and len(matches := by_spelling.pop(spell(name), [])) == 1
                ):
                    pairs[name] = Found(matches[0], "name")
    return pairs
